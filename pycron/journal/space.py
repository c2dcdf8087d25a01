"""Keeping the journal within its size, at the cost of the family that has the most in it.

A family is one job, or all one-off tasks together. The largest family loses its old output first,
and then its old records. A record is a run, or a slot that was skipped or missed. Sizes are
estimates in bytes. A family's share is how many bytes it must give up.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from heapq import heapify, heapreplace
from itertools import pairwise
from typing import NamedTuple

from pycron.journal.families import FAMILY, delete, ended_of, family_filter
from pycron.journal.schema import IS_FAILURE, IS_PASSED_OVER

TYPICAL_RECORD = 250  # bytes
_MAX_ROUNDS = 20
# SQL for the size of a run's output, and of its record. The 30 and the 100 are overheads.
# A task's record is larger: its slot holds its command (`_SPEC`), and its name is in two indexes.
_OUTPUT = "(SELECT coalesce(sum(length(data) + 30), 0) FROM output WHERE run = runs.id)"
_SPEC = "(SELECT total(length(task)) + 100 FROM slots WHERE id = runs.slot)"
_RECORD = f"{TYPICAL_RECORD} + CASE cause WHEN 'task' THEN {_SPEC} ELSE 0 END"


class _LatestRun(NamedTuple):
    """A family's latest success or failure. These sort by the size of their output."""

    output_size: int
    id: int
    family: str


def keep_within(db: sqlite3.Connection, budget: int) -> None:
    """Delete history until the journal fits its budget, and then shrink the file.

    If `_MAX_ROUNDS` of deleting are not enough, the rest is left to the next call.
    """
    for _ in range(_MAX_ROUNDS):
        excess = _bytes_used(db, budget) - budget
        has_deleted = excess > 0 and _delete_some(db, excess, budget)
        if not has_deleted:
            _shrink_file(db, budget)
            return


def _shrink_file(db: sqlite3.Connection, budget: int) -> None:
    """Give free pages back to the disk, while the file is larger than its budget."""
    pages_over = _pragma(db, "page_count") - budget // _pragma(db, "page_size")
    if pages_over > 0:
        for _ in range(min(pages_over, _pragma(db, "freelist_count"))):
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _bytes_used(db: sqlite3.Connection, budget: int) -> int:
    """Return how many of the journal's bytes count against its budget.

    Waiting tasks (the table `inbox`) do not count: a long queue must not push history out.
    Measuring them takes a scan, so they are subtracted only if the journal would otherwise be over
    budget.
    """
    pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
    used = pages * _pragma(db, "page_size")
    if used > budget:
        used -= int(db.execute("SELECT total(length(spec) + 100) FROM inbox").fetchone()[0])
    return used


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _delete_some(db: sqlite3.Connection, excess: int, budget: int) -> bool:
    """Delete about `excess` bytes and a margin, and return whether anything could be deleted.

    The largest families pay, with their oldest output first, and then their oldest records. The
    records of each family's latest success and latest failure are kept.
    """
    orphaned_output = db.execute("DELETE FROM output WHERE run NOT IN (SELECT id FROM runs)")
    if orphaned_output.rowcount:
        return True
    # Free a margin as well. Finding the largest family takes a scan, so it should not be needed
    # again soon.
    excess += budget // 10
    changes_before = db.total_changes
    failures = _latest_of_each_family(db, IS_FAILURE)
    successes = _latest_of_each_family(db, "state = 'succeeded'")
    kept_records = {run.id for run in failures + successes}
    sizes = _deletable_sizes(db)

    # The output of the latest failures is spared too, up to three quarters of the budget.
    kept_output = set()
    room = budget * 3 // 4
    for failure in failures:  # the smallest first, so that as many as possible fit
        room -= failure.output_size
        if room >= 0:
            kept_output.add(failure.id)
            sizes[failure.family] -= failure.output_size

    for family, share in _fair_shares(sizes, excess).items():
        share_left = _delete_output(db, family, share, spared=kept_output)
        if share_left > 0:
            _delete_records(db, family, share_left, spared=kept_records)
    if db.total_changes == changes_before:  # nothing was deleted, so take even the spared output
        for family, share in _fair_shares(_sizes(db, _OUTPUT), excess).items():
            _delete_output(db, family, share, spared=())
    return db.total_changes > changes_before


def _deletable_sizes(db: sqlite3.Connection) -> Counter[str]:
    """Estimate how many bytes could be deleted from each family.

    That is its output and its ended records, less the two records that it always keeps: its latest
    success and its latest failure.
    """
    sizes = _sizes(db, f"{_OUTPUT} + (ended_at NOT NULL) * ({_RECORD})")
    skipped_or_missed = f"SELECT job, count(*) FROM slots WHERE {IS_PASSED_OVER} GROUP BY 1"
    for job, count in db.execute(skipped_or_missed):
        sizes[job] += count * TYPICAL_RECORD
    for family in sizes:
        sizes[family] -= 2 * TYPICAL_RECORD
    return sizes


def _sizes(db: sqlite3.Connection, weight: str) -> Counter[str]:
    """Return each family's sum of the SQL expression `weight` over its runs.

    SQLite sums by job, for which it has an index. Those sums are then added up by family in Python.
    Grouping by family in SQL would sort all the runs in memory, output and all.
    """
    totals: Counter[str] = Counter()
    for family, total in db.execute(f"SELECT {FAMILY}, total({weight}) FROM runs GROUP BY job"):
        totals[family] += int(total)
    return totals


def _latest_of_each_family(db: sqlite3.Connection, test: str) -> list[_LatestRun]:
    """Return each family's latest run that meets an SQL test, those with the least output first."""
    by_job = f"SELECT {FAMILY} AS family, max(id) AS id FROM runs WHERE {test} GROUP BY job"
    latest = f"SELECT max(id) FROM ({by_job}) GROUP BY family"
    found = db.execute(f"SELECT {_OUTPUT}, id, {FAMILY} FROM runs WHERE id IN ({latest})")
    return sorted(map(_LatestRun._make, found))


def _fair_shares(sizes: Counter[str], excess: int) -> Counter[str]:
    """Return how many bytes each family must give up, so that together they free `excess`.

    Bytes are taken in small steps, each from the family that is then the largest. So the large ones
    are levelled down, and a small one loses nothing until they have come down to its size.
    """
    # A heap gives its smallest first, so the sizes are negated.
    heap = [(-size, family) for family, size in sizes.items() if size > 0]
    heapify(heap)
    shares: Counter[str] = Counter()
    step_count = max(200, 4 * len(heap))  # enough to level the largest families evenly
    step = max(1, excess // step_count)
    while heap and excess > 0 and heap[0][0] < 0:
        negated_size, family = heap[0]  # the largest, which has something left
        taken = min(step, -negated_size)
        shares[family] += taken
        excess -= taken
        heapreplace(heap, (negated_size + taken, family))
    return shares


def _delete_output(db: sqlite3.Connection, family: str, share: int, spared: Collection[int]) -> int:
    """Delete about `share` bytes of a family's oldest output, but not that of the `spared` runs.

    Return how many bytes are still to be freed, which is 0 or less if there was enough output.
    """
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


def _delete_records(
    db: sqlite3.Connection, family: str, share: int, spared: Collection[int]
) -> None:
    """Delete `share` bytes of a family's oldest records, but no `spared` one, nor its newest."""
    weight = f"coalesce((SELECT {_RECORD} FROM runs WHERE id = ended.id), {TYPICAL_RECORD})"
    history = f"SELECT id, {weight} FROM ({ended_of(family)}) AS ended ORDER BY id"
    doomed = []
    # Taking the first of each pair leaves out the newest.
    for (record, size), _ in pairwise(db.execute(history, (family,))):
        if share <= 0:
            break
        if record not in spared:
            doomed.append(record)
            share -= size
    # `delete` always passes the family as ?1, which this query has no other use for.
    delete(db, family, "SELECT value FROM json_each(?2) WHERE ?1 = ?1", json.dumps(doomed))
