"""Searching history by a filter, in bounded steps, so that no query is slow if matches are rare.

History has two sources, whose ids come from one counter: runs, and slots that were passed over
(skipped or missed) and so had no run. A note is a line of the event log, and a task is a one-off
command.
"""

from typing import NamedTuple

from pycron.journal import rows
from pycron.journal.schema import (
    IS_FAILURE,
    IS_FOR_EVERY_JOB,
    IS_OF_LOADED_JOB,
    IS_PASSED_OVER,
    Fetch,
)
from pycron.model.filters import ALWAYS, NoteFilter, RunFilter, Timing
from pycron.model.history import Note
from pycron.model.run import FAILURES, FOREVER, NOT_RUN, OPEN, Cause, RunState
from pycron.model.task import is_batch_name

_ROWS_A_STEP = 20_000
_ANY_ROW = "1"  # the SQL test that is always true
_JOB_HAS_PREFIX = "substr(job, 1, length(?1)) = ?1"
_NOT_ENDED_BEFORE = f"coalesce(ended_at, {FOREVER}) >= ?4"
# SQL tests for whether a run falls in the period from ?4 to ?5. The key is the filter's `timing`,
# which says what the run must have done in that period.
_IS_IN_PERIOD = {
    None: f"{_NOT_ENDED_BEFORE} AND scheduled_at < ?5",
    Timing.UNDER_WAY: (
        f"{_NOT_ENDED_BEFORE} AND coalesce(started_at, ended_at) < ?5 AND state != 'queued'"
    ),
    # A run whose scheduler died has no end, so its start stands in.
    Timing.ENDED: "coalesce(ended_at, started_at) >= ?4 AND coalesce(ended_at, started_at) < ?5",
}


class _Source(NamedTuple):
    """Names a table to search, with the two halves of its WHERE clause."""

    table: str
    indexed: str  # the test that an index answers
    unindexed: str  # the test that is made row by row


class Browsing:
    """Reads the dashboard's filtered lists of runs, removed jobs and notes."""

    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def step(self, wanted: RunFilter, below: int, floor: int, size: int) -> tuple[list[int], int]:
        """Search history downwards from the id `below`, for about `size` matches of a filter.

        Return the matching ids, newest first, and the lowest id searched, from which the next step
        can go on. The search goes down to the id `floor`, unless it stops early: each source stops
        at `size` matches, or after `_ROWS_A_STEP` rows.

        If the filter asks for interrupted runs, the runs that are stored as running are returned
        too, since their scheduler may have died.
        """
        values = wanted.job, wanted.cause, wanted.node, *wanted.period, below  # ?1 to ?6
        found: set[int] = set()
        for table, indexed, unindexed in _sources(wanted):
            candidates = f"SELECT id FROM {table} WHERE {indexed} AND id < ?6 AND id >= ?7"
            row_at_limit = f"{candidates} ORDER BY id DESC LIMIT 1 OFFSET {_ROWS_A_STEP}"
            step_end = self._rows(row_at_limit, *values, floor)
            if step_end:  # there are more rows than one step may search, so raise the floor
                floor = step_end[0][0]
            matching = f"{candidates} AND {unindexed} ORDER BY id DESC LIMIT {size}"
            page = [each for (each,) in self._rows(matching, *values, floor)]
            found.update(page)
            if len(page) == size:  # the page is full, so no id below its last was searched
                floor = page[-1]
        # A later source may have raised the floor. Matches below it are left for the next step,
        # which will find them again.
        return sorted((each for each in found if each >= floor), reverse=True), floor

    def removed_jobs(self, limit: int) -> list[tuple[str, float]]:
        """Return each removed job's name and time of removal, the latest first."""
        sql = f"SELECT job, at FROM removals WHERE NOT {IS_OF_LOADED_JOB} ORDER BY at DESC LIMIT ?"
        return self._rows(sql, limit)

    def notes(self, wanted: NoteFilter, offset: int, limit: int) -> list[Note]:
        """Return a page of the event log, newest first.

        Notes about pausing or resuming all jobs at once match whichever job the filter names.
        """
        # An empty job or kind matches every note. A note's kind is its topic, or else its level.
        is_of_job = _JOB_HAS_PREFIX if wanted.is_prefix else "?1 IN ('', job)"
        is_of_kind = "?2 IN ('', coalesce(topic, level))"
        test = f"at >= ?3 AND at < ?4 AND {is_of_kind} AND ({is_of_job} OR {IS_FOR_EVERY_JOB})"
        if wanted.only_trouble:
            test += " AND level IN ('warning', 'error')"
        sql = f"{rows.NOTES.select} WHERE {test} ORDER BY at DESC, id DESC LIMIT ?5 OFFSET ?6"
        values = wanted.job, wanted.kind, *wanted.period, limit, offset
        return rows.NOTES.read(self._rows(sql, *values))


def _sources(wanted: RunFilter) -> list[_Source]:
    """Return the queries that together find the history that a filter wants.

    Their parameters are the job (?1), the cause (?2), the node (?3) and the period (?4 and ?5).
    """
    states = set(wanted.states)
    # A prefix is tested row by row: with the index by job, SQLite would have to sort the whole
    # history of every job that has the prefix.
    of_job = _ANY_ROW if wanted.is_prefix else _job_test(wanted.job)
    details = _details_test(wanted)

    def details_and_state(column: str) -> str:
        if not states:
            return details
        listed = ", ".join(repr(state.value) for state in states)
        return f"{details} AND {column} IN ({listed})"

    # These extra tests change no result, but each lets SQLite use a smaller index.
    indexed = of_job
    if states and states <= set(FAILURES):
        indexed += f" AND {IS_FAILURE}"
    elif states and states <= set(OPEN):
        indexed += " AND ended_at IS NULL"
    elif wanted.cause is Cause.TASK:
        indexed += " AND cause = 'task'"
    sources = [_Source("runs", indexed, details_and_state("state"))]
    if RunState.INTERRUPTED in states:  # a dead scheduler's runs are still stored as running
        is_open = f"{of_job} AND ended_at IS NULL"
        sources.append(_Source("runs", is_open, f"state = 'running' AND {details}"))
    # A `timing` asks what runs did in the period, which leaves out the slots that had none.
    wants_passed_slots = not wanted.timing and (not states or states & set(NOT_RUN))
    if wants_passed_slots:
        is_passed_over = f"{of_job} AND {IS_PASSED_OVER}"
        sources.append(_Source("slots", is_passed_over, details_and_state("outcome")))
    return sources


def _job_test(name: str) -> str:
    """Return an SQL test for the rows of a job or a batch of tasks. An empty name matches all."""
    if is_batch_name(name):
        return "job >= ?1 AND job < ?1 || '/'"  # its tasks are NAME.1 and so on; "/" follows "."
    return "job = ?1" if name else _ANY_ROW


def _details_test(wanted: RunFilter) -> str:
    """Return an SQL test for a filter's prefix, cause, node and period."""
    tests = [_ANY_ROW]
    if wanted.is_prefix:
        tests.append(_JOB_HAS_PREFIX)
    if wanted.cause:
        tests.append("cause = ?2")
    if wanted.node:
        tests.append("node = ?3")
    if wanted.period != ALWAYS:
        tests.append(_IS_IN_PERIOD[wanted.timing])
    return " AND ".join(tests)
