"""What is gone from each job's history, as the table `pruned` stores it.

A row counts one job's runs, or slots without a run, that ended in one state and are not kept. Its
times and its id are those of the latest of them. Trials are not counted, as in a job's totals.

A family is one job, or all one-off tasks together. A gap is history that a job's totals count, but
that never reached the journal.
"""

import json
import math
import sqlite3
from collections.abc import Sequence
from operator import attrgetter, gt
from typing import TYPE_CHECKING, NamedTuple

from pycron.journal.schema import ADD_TO_PRUNED, IS_NO_TRIAL, IS_PASSED_OVER, Fetch
from pycron.model.run import NOT_RUN, OPEN, TASKS, RunState

if TYPE_CHECKING:
    from pycron.journal.batch import Batch

_ENDINGS = [state for state in RunState if state not in OPEN]
_IN_LIST = "IN (SELECT value FROM json_each(?2))"

# A job's totals are a number for each ending, in that order.
_TOTALS = f"SELECT job, {', '.join(_ENDINGS)} FROM json_each(?) JOIN job_states ON job = value"
_NO_TOTALS = (0,) * len(_ENDINGS)
_COLUMN_OF = {state: column for column, state in enumerate(_ENDINGS)}
_totals_of = attrgetter(*map(str, _ENDINGS))

_IN_HISTORY = {state: f"total(state = '{state}')" for state in _ENDINGS} | {
    state: f"""total(state = '{state}') + (
        SELECT total(size) FROM slots
        WHERE {IS_PASSED_OVER} AND job = totals.job AND outcome = '{state}' AND {IS_NO_TRIAL})"""
    for state in NOT_RUN
}
_DIFFERENCES = ", ".join(f"'{each}', totals.{each} - ({_IN_HISTORY[each]})" for each in _ENDINGS)
_BY_STATE = f"SELECT json_object({_DIFFERENCES}) FROM runs WHERE {IS_NO_TRIAL}"
# For each job and state, how many of those that its totals count are not in the journal.
# Going through JSON makes that one pass over a job's runs.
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
        """Return the slot time from which history is whole."""
        return math.nextafter(self.through, math.inf) if self.runs else 0


def read(fetch: Fetch, family: str, states: Sequence[RunState]) -> Pruned:
    """Return what is gone from a family's history, summed over these states."""
    sums = "sum(runs), max(through), max(ended_through), max(through_id)"
    sql = f"SELECT {sums} FROM pruned WHERE job = ?1 AND state {_IN_LIST} AND runs > 0"
    [row] = fetch(sql, family, json.dumps(states))
    return Pruned(*row) if row[0] else Pruned()


def note_deletion(db: sqlite3.Connection, family: str, ids: Sequence[int]) -> None:
    """Count these runs, and slots without a run, just before they are deleted."""
    chosen = f"id {_IN_LIST} AND {IS_NO_TRIAL}"
    runs = f"""
        SELECT ?1, state, count(*), max(scheduled_at), max(ended_at), max(id)
        FROM runs WHERE {chosen} GROUP BY state"""
    passed = f"""
        SELECT ?1, outcome, sum(size), max(coalesce(until, scheduled_at)), max(ended_at), max(id)
        FROM slots WHERE {chosen} AND +reason NOT NULL GROUP BY outcome"""
    for query in (runs, passed):
        db.execute(ADD_TO_PRUNED(query), (family, json.dumps(ids)))


def jobs_with_gaps(db: sqlite3.Connection, batch: "Batch") -> list[str]:
    """Return the jobs whose totals grow by more than a batch brings. Ask before it is written.

    Such runs were trimmed from a cluster's log before it was read, did not fit in memory while the
    journal could not be written, or were in a journal that was lost.
    """
    totals = {
        name: _totals_of(job_state)
        for name, job_state in batch.job_states.items()
        if job_state.last_run is not None
    }
    if not totals:
        return []
    known = {job: stored for job, *stored in db.execute(_TOTALS, (json.dumps(list(totals)),))}

    def count(job: str, state: RunState | None, number: int) -> None:
        if state in _COLUMN_OF:
            known.setdefault(job, list(_NO_TOTALS))[_COLUMN_OF[state]] += number

    for run in batch.runs.values():
        count(run.family, run.state, 1)
    for slot in batch.slots.values():
        if slot.reason:
            count(slot.job, slot.outcome, slot.size)
    return [job for job, new in totals.items() if any(map(gt, new, known.get(job, _NO_TOTALS)))]


def note_gaps(db: sqlite3.Connection, batch: "Batch", jobs: Sequence[str]) -> None:
    """Count what these jobs' histories lack, once the batch is written, as if it were pruned."""
    if not jobs:
        return
    # What a batch drops is from its middle. Any other gap comes before all that it brings.
    gap_ends = {}
    if not batch.dropped_slots:
        for run in sorted(batch.runs.values(), reverse=True):
            if run.ended_at:
                gap_ends[run.family] = (run.started_at or run.ended_at, run.id - 1)
    noted = "SELECT total(runs) FROM pruned WHERE job = absent.job AND state = absent.state"
    query = f"SELECT state, runs - ({noted}), reached FROM ({ABSENT}) AS absent WHERE job = ?"
    for job in jobs:
        for state, count, reached in db.execute(query, (job,)).fetchall():
            if count > 0:
                at, last_id = gap_ends.get(job, (reached, batch.job_states[job].last_run))
                db.execute(
                    ADD_TO_PRUNED("VALUES (?, ?, ?, ?, ?, ?)"), (job, state, count, at, at, last_id)
                )
