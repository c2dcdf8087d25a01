"""Keeping the journal bounded, without letting a noisy job evict a quiet one."""

import json
import sqlite3
from collections import Counter
from heapq import heapify, heapreplace

from pycron.journal.batch import Batch
from pycron.journal.schema import IS_FAILURE, IS_PASSED_OVER
from pycron.model.run import TASKS
from pycron.model.settings import Settings

_FAMILY = f"CASE WHEN cause = 'task' THEN '{TASKS}' ELSE job END"
_MAX_REMOVED_JOBS = 10_000
TYPICAL_RECORD = 250  # bytes


def family_filter(family: str) -> str:
    """SQL that takes the family's name as ?1."""
    return "cause = 'task' AND ?1 = ?1" if family == TASKS else "job = ?1"


class Retention:
    def __init__(self, settings: Settings) -> None:
        self._keep, self._keep_failures = settings.keep, settings.keep_failures
        self.wal_budget = min(16 << 20, settings.max_journal_size // 8)
        self._budget = settings.max_journal_size - 2 * self.wal_budget
        # Finding the thousandth newest run is too slow to do after every run.
        self._stride = max(1, settings.keep // 20)
        self._ends: Counter[str] = Counter()

    def due_for_pruning(self, batch: Batch) -> set[str]:
        ended = [run.family for run in batch.runs.values() if run.ended_at is not None]
        due = set()
        for family in ended + [slot.job for slot in batch.slots.values() if slot.reason]:
            if self._ends[family] % self._stride == 0:
                due.add(family)
            self._ends[family] += 1
        return due

    def forget_removed_jobs(self, db: sqlite3.Connection) -> None:
        self._ends.clear()
        oldest = f"SELECT job FROM job_states WHERE signature = 0 AND job != '{TASKS}'"
        oldest += f" ORDER BY mark DESC LIMIT -1 OFFSET {_MAX_REMOVED_JOBS}"
        for (job,) in db.execute(oldest).fetchall():
            _delete(db, job, f"SELECT id FROM ({_ended(job)})")
            db.execute("DELETE FROM job_states WHERE job = ?", (job,))

    def prune(self, db: sqlite3.Connection, family: str) -> None:
        ended = _ended(family)
        failures = f"SELECT id FROM runs WHERE {family_filter(family)} AND {IS_FAILURE}"
        # Old by both measures: a long run must not go before anyone has seen its end, and after
        # a clock correction the newest runs have the earliest ends.
        old = f"SELECT id FROM ({ended} ORDER BY id DESC LIMIT -1 OFFSET ?2)"
        old += (
            f" WHERE id NOT IN (SELECT id FROM ({ended}) ORDER BY ended_at DESC, id DESC LIMIT ?2)"
        )
        old += f" AND id NOT IN ({failures} ORDER BY id DESC LIMIT ?3)"
        _delete(db, family, old, self._keep, self._keep_failures)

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


def _ended(family: str) -> str:
    """SQL for the ids and ends of a family's history: its runs, and its slots that had none."""
    runs = f"SELECT id, ended_at FROM runs WHERE {family_filter(family)} AND ended_at NOT NULL"
    passed = f"SELECT id, ended_at FROM slots WHERE job = ?1 AND {IS_PASSED_OVER}"
    return runs if family == TASKS else f"{runs} UNION ALL {passed}"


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
    counts.update(
        dict(db.execute(f"SELECT job, count(*) FROM slots WHERE {IS_PASSED_OVER} GROUP BY 1"))
    )
    counts.subtract(list(counts))  # each keeps its last
    shares = _fair_shares(counts, excess // TYPICAL_RECORD + 1)
    for family, share in shares.items():
        _delete(db, family, f"SELECT id FROM ({_ended(family)} ORDER BY id LIMIT ?2)", share)
    return bool(shares)


def _delete(db: sqlite3.Connection, family: str, query: str, *values: int) -> None:
    """The history that this query names. A slot and a definition go with their last run."""
    if not (found := [row[0] for row in db.execute(query, (family, *values))]):
        return
    doomed, listed = (json.dumps(found),), "(SELECT value FROM json_each(?))"
    slots = [slot for (slot,) in db.execute(f"SELECT slot FROM runs WHERE id IN {listed}", doomed)]
    db.execute(f"DELETE FROM output WHERE run IN {listed}", doomed)
    db.execute(f"DELETE FROM runs WHERE id IN {listed}", doomed)
    has_runs = "EXISTS (SELECT 1 FROM runs WHERE id = slots.id OR slot = slots.id AND slot != id)"
    spent = f"id IN {listed} AND ended_at NOT NULL AND NOT {has_runs}"
    db.execute(f"DELETE FROM slots WHERE {spent}", (json.dumps(found + slots),))
    is_used = "EXISTS (SELECT 1 FROM runs WHERE job = ?1 AND definition = digest)"
    db.execute(f"DELETE FROM definitions WHERE job = ?1 AND NOT {is_used}", (family,))
