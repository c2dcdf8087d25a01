"""Counting what is gone from each job's history, in the table `pruned`.

A row counts one job's runs that ended in one state and are no longer stored. It also holds the
latest slot time, end time and id among those runs. Slots that were skipped or missed, and so had no
run, count as runs do. A job's totals are the counters in its stored state. Neither the totals nor
this table count trials (runs that only try a job out).

A family is one job, or all one-off tasks together. A gap is history that a job's totals count, but
that never reached the journal. A batch is the changes that are written in one transaction.
"""

import json
import math
import sqlite3
from collections.abc import Sequence
from operator import attrgetter, gt
from typing import TYPE_CHECKING, NamedTuple

from pycron.journal.schema import IS_NO_TRIAL, IS_PASSED_OVER, Fetch, add_to_pruned
from pycron.model.run import NOT_RUN, OPEN, TASKS, RunState

if TYPE_CHECKING:
    from pycron.journal.batch import Batch

_ENDINGS = [state for state in RunState if state not in OPEN]
_IN_LIST = "IN (SELECT value FROM json_each(?2))"

# A job's totals are a number for each ending, in the order of `_ENDINGS`.
_TOTALS = f"""
    SELECT job, {", ".join(_ENDINGS)}
    FROM json_each(?) AS names JOIN job_states ON job = names.value
"""
_NO_TOTALS = (0,) * len(_ENDINGS)
_COLUMN_OF = {state: column for column, state in enumerate(_ENDINGS)}
_totals_of = attrgetter(*map(str, _ENDINGS))

# For each ending, SQL that counts how many of a job's records with that ending are still stored.
_IN_HISTORY = {state: f"total(state = '{state}')" for state in _ENDINGS} | {
    state: f"""total(state = '{state}') + (
        SELECT total(size) FROM slots
        WHERE {IS_PASSED_OVER} AND job = totals.job AND outcome = '{state}' AND {IS_NO_TRIAL})"""
    for state in NOT_RUN
}
# SQL for a JSON object that has, for each ending, a job's total less what is still stored.
_DIFFERENCES = ", ".join(f"'{each}', totals.{each} - ({_IN_HISTORY[each]})" for each in _ENDINGS)
_BY_STATE = f"SELECT json_object({_DIFFERENCES}) FROM runs WHERE {IS_NO_TRIAL}"
# SQL that gives a row for each job and state. `runs` is how many runs the job's totals count beyond
# those in the journal, and `reached` is the time that its schedule has got to. Going through JSON
# lets one pass over a job's runs count every state.
ABSENT = f"""
    SELECT job, key AS state, CAST(value AS INTEGER) AS runs, max(mark, ended_through) AS reached
    FROM job_states AS totals CROSS JOIN json_each(CASE totals.job
        WHEN '{TASKS}' THEN ({_BY_STATE} AND cause = 'task')
        ELSE ({_BY_STATE} AND job = totals.job)
    END) WHERE last_run NOT NULL"""


class Pruned(NamedTuple):
    """Says how many runs are gone, and gives the latest slot, end and id among them."""

    runs: int = 0
    through: float = 0
    ended_through: float = 0
    through_id: int = 0

    @property
    def before(self) -> float:
        """Return the time from which history is complete. Slots before that time may be gone."""
        return math.nextafter(self.through, math.inf) if self.runs else 0


def read(fetch: Fetch, family: str, states: Sequence[RunState]) -> Pruned:
    """Return what is gone from a family's history, summed over these states."""
    sums = "sum(runs), max(through), max(ended_through), max(through_id)"
    sql = f"SELECT {sums} FROM pruned WHERE job = ?1 AND state {_IN_LIST} AND runs > 0"
    [row] = fetch(sql, family, json.dumps(states))
    pruned = Pruned(*row)
    return pruned if pruned.runs else Pruned()  # with no rows, every sum is NULL


def note_deletion(db: sqlite3.Connection, family: str, ids: Sequence[int]) -> None:
    """Count these runs, and skipped or missed slots, as pruned. Call it before deleting them.

    The counts let a reader tell history that is gone from work that never happened.
    """
    chosen = f"id {_IN_LIST} AND {IS_NO_TRIAL}"
    runs = f"""
        SELECT ?1, state, count(*), max(scheduled_at), max(ended_at), max(id)
        FROM runs WHERE {chosen} GROUP BY state"""
    # A slot with a `reason` had no run, and stands for `size` slots, the last of them at `until`.
    # The + makes SQLite go by the ids, and not by an index.
    passed = f"""
        SELECT ?1, outcome, sum(size), max(coalesce(until, scheduled_at)), max(ended_at), max(id)
        FROM slots WHERE {chosen} AND +reason NOT NULL GROUP BY outcome"""
    for query in (runs, passed):
        db.execute(add_to_pruned(query), (family, json.dumps(ids)))


def jobs_with_gaps(db: sqlite3.Connection, batch: "Batch") -> list[str]:
    """Return the jobs that have had runs which never reached the journal.

    A job's stored totals plus the endings in this batch should equal its new totals. If the new
    totals are higher, runs are missing: they were trimmed from a cluster's log before it was read,
    did not fit in memory while the journal was down, or were in a lost journal. Call this before
    the batch is written.
    """
    new_totals = {
        name: _totals_of(job_state)
        for name, job_state in batch.job_states.items()
        if job_state.last_run is not None
    }
    if not new_totals:
        return []
    stored = db.execute(_TOTALS, (json.dumps(list(new_totals)),))
    expected = {job: totals for job, *totals in stored}  # the batch's endings are added below

    def expect(job: str, state: RunState | None, number: int) -> None:
        """Add `number` endings in this state to the totals that the job is expected to have."""
        if state in _COLUMN_OF:  # an open run counts for nothing yet
            totals = expected.setdefault(job, list(_NO_TOTALS))
            totals[_COLUMN_OF[state]] += number

    for run in batch.runs.values():
        expect(run.family, run.state, 1)
    for slot in batch.slots.values():
        if slot.reason:  # it was skipped or missed
            expect(slot.job, slot.outcome, slot.size)
    return [
        job
        for job, totals in new_totals.items()
        if any(map(gt, totals, expected.get(job, _NO_TOTALS)))  # any total is above the expected
    ]


def note_gaps(db: sqlite3.Connection, batch: "Batch", jobs: Sequence[str]) -> None:
    """Count as pruned the runs that these jobs' totals include, but that never reached the journal.

    Readers then know that this history is incomplete. Call it after writing the batch.
    """
    if not jobs:
        return
    gap_ends = _gap_ends(batch)
    counted = "SELECT total(runs) FROM pruned WHERE job = absent.job AND state = absent.state"
    query = f"SELECT state, runs - ({counted}), reached FROM ({ABSENT}) AS absent WHERE job = ?"
    add_row = add_to_pruned("VALUES (?, ?, ?, ?, ?, ?)")
    for job in jobs:
        for state, uncounted, reached in db.execute(query, (job,)).fetchall():
            if uncounted > 0:
                # If the gap's end is unknown, it is taken to reach as far as the job has got.
                at, last_id = gap_ends.get(job, (reached, batch.job_states[job].last_run))
                db.execute(add_row, (job, state, uncounted, at, at, last_id))


def _gap_ends(batch: "Batch") -> dict[str, tuple[float, int]]:
    """Return, for each family, the latest time and id that its missing runs can have.

    The missing runs came before this batch, so the gap ends at the family's first ended run in the
    batch. But if the batch itself has dropped records to save memory, a gap may be anywhere, and
    the result is empty.
    """
    if batch.dropped_slots:
        return {}
    ends = {}
    for run in sorted(batch.runs.values()):  # by id
        if run.ended_at and run.family not in ends:
            ends[run.family] = (run.started_at or run.ended_at, run.id - 1)
    return ends
