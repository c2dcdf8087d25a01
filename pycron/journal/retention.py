"""Keeping the journal bounded, without letting a noisy job evict a quiet one."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from heapq import heapify, heapreplace

from pycron.journal.schema import IS_FAILURE
from pycron.model.run import TASKS, Run
from pycron.model.settings import Settings

_FAMILY = f"CASE WHEN task IS NULL THEN job ELSE '{TASKS}' END"
_MAX_REMOVED_JOBS = 10_000
TYPICAL_RECORD = 200  # bytes


def family_filter(family: str) -> str:
    """SQL that takes the family's name as ?1."""
    return "task IS NOT NULL AND ?1 = ?1" if family == TASKS else "job = ?1"


class Retention:
    def __init__(self, settings: Settings) -> None:
        self._keep, self._keep_failures = settings.keep, settings.keep_failures
        self.wal_budget = min(16 << 20, settings.max_journal_size // 8)
        self._budget = settings.max_journal_size - 2 * self.wal_budget
        # Finding the thousandth newest run is too slow to do after every run.
        self._stride = max(1, settings.keep // 20)
        self._ends: Counter[str] = Counter()

    def due_for_pruning(self, runs: Iterable[Run]) -> set[str]:
        due = set()
        for run in runs:
            if run.ended_at is not None:
                if self._ends[run.family] % self._stride == 0:
                    due.add(run.family)
                self._ends[run.family] += 1
        return due

    def forget_removed_jobs(self, db: sqlite3.Connection) -> None:
        oldest = f"SELECT job FROM standings WHERE signature = 0 AND job != '{TASKS}'"
        oldest += f" ORDER BY mark DESC LIMIT -1 OFFSET {_MAX_REMOVED_JOBS}"
        _delete(db, db.execute(f"SELECT id FROM runs WHERE job IN ({oldest})").fetchall())
        db.execute(f"DELETE FROM standings WHERE job IN ({oldest})")

    def prune(self, db: sqlite3.Connection, family: str) -> None:
        ours = f"SELECT id FROM runs WHERE {family_filter(family)}"
        ended = f"{ours} AND ended_at NOT NULL"
        # Old by both measures: a long run must not go before anyone has seen its end, and after
        # a clock correction the newest runs have the earliest ends.
        old = f"SELECT id FROM ({ended} ORDER BY id DESC LIMIT -1 OFFSET ?2)"
        old += f" WHERE id NOT IN ({ended} ORDER BY ended_at DESC, id DESC LIMIT ?2)"
        old += f" AND id NOT IN ({ours} AND {IS_FAILURE} ORDER BY id DESC LIMIT ?3)"
        _delete(db, db.execute(old, (family, self._keep, self._keep_failures)).fetchall())

    def enforce_size(self, db: sqlite3.Connection) -> None:
        """Old output goes before any record; either is taken from the job that has most."""
        for _ in range(20):
            if (excess := self._used(db) - self._budget) <= 0:
                break
            excess += self._budget // 10  # finding the largest job is a scan, so do it rarely
            if not (_shed_output(db, excess) or _shed_records(db, excess)):
                break
        else:
            return
        pages, size = _pragma(db, "page_count"), _pragma(db, "page_size")
        if (spare := pages - self._budget // size) > 0:
            for _ in range(min(spare, _pragma(db, "freelist_count"))):
                db.execute("PRAGMA incremental_vacuum(1)").fetchall()

    def _used(self, db: sqlite3.Connection) -> int:
        """Waiting tasks are never dropped, so they must not push history out either."""
        pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
        used = pages * _pragma(db, "page_size")
        if used > self._budget:
            used -= int(db.execute("SELECT total(length(spec) + 100) FROM inbox").fetchone()[0])
        return used


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _fair_shares(sizes: Counter[str], excess: int) -> Counter[str]:
    """How much each family gives up: always the largest, until the sum is reached."""
    heap = [(-size, family) for family, size in sizes.items() if size > 0]
    heapify(heap)
    shares: Counter[str] = Counter()
    step = max(1, excess // max(200, 4 * len(heap)))
    while heap and excess > 0 and heap[0][0] < 0:
        size, family = heap[0]
        taken = min(step, -size)
        shares[family] += taken
        excess -= taken
        heapreplace(heap, (size + taken, family))
    return shares


def _by_family(db: sqlite3.Connection, amount: str) -> Counter[str]:
    """Grouped along the index by job: any other grouping is sorted in memory, output and all."""
    totals: Counter[str] = Counter()
    for family, total in db.execute(f"SELECT {_FAMILY}, total({amount}) FROM runs GROUP BY job"):
        totals[family] += int(total)
    return totals


def _shed_output(db: sqlite3.Connection, excess: int) -> bool:
    if db.execute("DELETE FROM output WHERE run NOT IN (SELECT id FROM runs)").rowcount:
        return True
    size = "(SELECT sum(length(data) + 30) FROM output WHERE run = runs.id)"
    shares = _fair_shares(_by_family(db, size), excess)
    for family, share in shares.items():
        by_run = f"SELECT id, {size} FROM runs WHERE {family_filter(family)} ORDER BY id"
        doomed = []
        for run, taken in db.execute(by_run, (family,)):
            if share <= 0:
                break
            if taken:
                doomed.append((run,))
                share -= taken
        db.executemany("DELETE FROM output WHERE run = ?", doomed)
    return bool(shares)


def _shed_records(db: sqlite3.Connection, excess: int) -> bool:
    counts = _by_family(db, "ended_at IS NOT NULL")
    counts.subtract(list(counts))  # each keeps its last
    shares = _fair_shares(counts, excess // TYPICAL_RECORD + 1)
    for family, share in shares.items():
        oldest = f"SELECT id FROM runs WHERE {family_filter(family)} AND ended_at IS NOT NULL"
        _delete(db, db.execute(f"{oldest} ORDER BY id LIMIT ?2", (family, share)).fetchall())
    return bool(shares)


def _delete(db: sqlite3.Connection, ids: list[tuple[int]]) -> None:
    db.executemany("DELETE FROM output WHERE run = ?", ids)
    db.executemany("DELETE FROM runs WHERE id = ?", ids)
