"""Making room in the journal. It comes from the family that has most: old output, then records.

A family is one job, or all one-off tasks together. Sizes are estimates in bytes. A family's share
is how many bytes it must give up.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from heapq import heapify, heapreplace
from itertools import pairwise

from pycron.journal.families import FAMILY, delete, ended_of, family_filter
from pycron.journal.schema import IS_FAILURE, IS_PASSED_OVER

TYPICAL_RECORD = 250  # bytes
# What a row of `runs` weighs. A task's slot holds its command, and its name is in two indexes.
_OUTPUT = "(SELECT coalesce(sum(length(data) + 30), 0) FROM output WHERE run = runs.id)"
_SPEC = "(SELECT total(length(task)) + 100 FROM slots WHERE id = runs.slot)"
_RECORD = f"{TYPICAL_RECORD} + CASE cause WHEN 'task' THEN {_SPEC} ELSE 0 END"


def keep_within(db: sqlite3.Connection, budget: int) -> None:
    """Delete history until the journal fits its budget, and then shrink the file."""
    for _ in range(20):
        if (excess := _used(db, budget) - budget) <= 0 or not _shed(db, excess, budget):
            break
    else:
        return
    if (spare := _pragma(db, "page_count") - budget // _pragma(db, "page_size")) > 0:
        for _ in range(min(spare, _pragma(db, "freelist_count"))):
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _used(db: sqlite3.Connection, budget: int) -> int:
    """Return the bytes in use. If they exceed the budget, waiting tasks are not counted.

    Waiting tasks are never dropped, so they must not push history out either.
    """
    pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
    used = pages * _pragma(db, "page_size")
    if used > budget:
        used -= int(db.execute("SELECT total(length(spec) + 100) FROM inbox").fetchone()[0])
    return used


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _shed(db: sqlite3.Connection, excess: int, budget: int) -> bool:
    """Delete about `excess` bytes and a margin, and return whether anything could be deleted.

    Each family's latest success and latest failure are kept.
    """
    if db.execute("DELETE FROM output WHERE run NOT IN (SELECT id FROM runs)").rowcount:
        return True
    excess += budget // 10  # finding the largest family is a scan, so do it rarely
    changes, failures = db.total_changes, _latest(db, IS_FAILURE)
    kept_records = {run for _, run, _ in failures + _latest(db, "state = 'succeeded'")}
    sizes = _sizes(db, f"{_OUTPUT} + (ended_at NOT NULL) * ({_RECORD})")
    passed = f"SELECT job, count(*) FROM slots WHERE {IS_PASSED_OVER} GROUP BY 1"
    sizes.update({job: count * TYPICAL_RECORD for job, count in db.execute(passed)})
    sizes.subtract(dict.fromkeys(sizes, 2 * TYPICAL_RECORD))  # about what each keeps
    # The output of the latest failures goes last, short of pushing out all other history.
    kept_output, room = set(), budget * 3 // 4
    for weight, run, family in failures:
        if (room := room - weight) >= 0:
            kept_output.add(run)
            sizes[family] -= weight
    for family, share in _fair_shares(sizes, excess).items():
        if (left := _shed_output(db, family, share, kept_output)) > 0:
            _shed_records(db, family, left, kept_records)
    if db.total_changes == changes:
        for family, share in _fair_shares(_sizes(db, _OUTPUT), excess).items():
            _shed_output(db, family, share, ())
    return db.total_changes > changes


def _sizes(db: sqlite3.Connection, weight: str) -> Counter[str]:
    """Return each family's sum of the SQL expression `weight` over its runs.

    It groups along the index by job: any other grouping is sorted in memory, output and all.
    """
    totals: Counter[str] = Counter()
    for family, total in db.execute(f"SELECT {FAMILY}, total({weight}) FROM runs GROUP BY job"):
        totals[family] += int(total)
    return totals


def _latest(db: sqlite3.Connection, test: str) -> list[tuple[int, int, str]]:
    """Return (output size, id, family) for each family's latest matching run, smallest first."""
    by_job = f"SELECT {FAMILY} AS family, max(id) AS id FROM runs WHERE {test} GROUP BY job"
    latest = f"SELECT max(id) FROM ({by_job}) GROUP BY family"
    return sorted(db.execute(f"SELECT {_OUTPUT}, id, {FAMILY} FROM runs WHERE id IN ({latest})"))


def _fair_shares(sizes: Counter[str], excess: int) -> Counter[str]:
    """Split `excess` among the families, always taking from the one that is largest."""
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


def _shed_output(db: sqlite3.Connection, family: str, share: int, spared: Collection[int]) -> int:
    """Delete a family's oldest output, and return how much of its share is still to be found."""
    by_run = f"SELECT id, {_OUTPUT} FROM runs WHERE {family_filter(family)} ORDER BY id"
    doomed = []
    for run, weight in db.execute(by_run, (family,)):
        if share <= 0:
            break
        if weight and run not in spared:
            doomed.append((run,))
            share -= weight
    db.executemany("DELETE FROM output WHERE run = ?", doomed)
    return share


def _shed_records(db: sqlite3.Connection, family: str, share: int, spared: Collection[int]) -> None:
    """Delete `share` bytes of a family's oldest records, but not the spared or the newest."""
    weight = f"coalesce((SELECT {_RECORD} FROM runs WHERE id = ended.id), {TYPICAL_RECORD})"
    history = f"SELECT id, {weight} FROM ({ended_of(family)}) AS ended ORDER BY id"
    doomed = []
    for (record, size), _ in pairwise(db.execute(history, (family,))):  # the last always stays
        if share <= 0:
            break
        if record not in spared:
            doomed.append(record)
            share -= size
    delete(db, family, "SELECT value FROM json_each(?2) WHERE ?1 = ?1", json.dumps(doomed))
