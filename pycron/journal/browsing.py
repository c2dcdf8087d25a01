"""Filtered history, a bounded step at a time, so that a rare match costs no more than a page.

History has two sources, whose ids come from one counter: runs, and slots that were passed over
(skipped or missed) and so had no run.
"""

from typing import NamedTuple

from pycron.journal import rows
from pycron.journal.schema import IS_FAILURE, IS_FOR_EVERY_JOB, IS_PASSED_OVER, Fetch
from pycron.model.filters import ALWAYS, NoteFilter, RunFilter, Timing
from pycron.model.history import Note
from pycron.model.run import FAILURES, FOREVER, NOT_RUN, OPEN, Cause, RunState
from pycron.model.task import is_batch_name

_ROWS_A_STEP = 20_000
_JOB_HAS_PREFIX = "substr(job, 1, length(?1)) = ?1"
_NOT_ENDED_BEFORE = f"coalesce(ended_at, {FOREVER}) >= ?4"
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
    indexed: str  # a test that an index answers
    rest: str


class Browsing:
    """Reads the dashboard's filtered lists of runs, removed jobs and notes."""

    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def step(self, wanted: RunFilter, below: int, floor: int, size: int) -> tuple[list[int], int]:
        """Return the matching ids in [floor, below), newest first, and the lowest id searched.

        The search stops early at `size` matches in a source, or after `_ROWS_A_STEP` rows. Runs
        stored as running are also given when interrupted ones are wanted, since only the reader
        knows whether they are still alive.
        """
        values = wanted.job, wanted.cause, wanted.node, *wanted.period, below
        found: set[int] = set()
        for table, indexed, rest in _sources(wanted):
            ids = f"SELECT id FROM {table} WHERE {indexed} AND id < ?6 AND id >= ?7"
            edge = f"{ids} ORDER BY id DESC LIMIT 1 OFFSET {_ROWS_A_STEP}"
            [(floor,)] = self._rows(edge, *values, floor) or [(floor,)]
            page = self._rows(f"{ids} AND {rest} ORDER BY id DESC LIMIT {size}", *values, floor)
            found.update(each for (each,) in page)
            floor = page[-1][0] if len(page) == size else floor
        return sorted((each for each in found if each >= floor), reverse=True), floor

    def removed_jobs(self, limit: int) -> list[tuple[str, float]]:
        """Return each removed job's name and time of removal, the latest first."""
        gone = "job NOT IN (SELECT name FROM jobs WHERE name = job)"
        return self._rows(
            f"SELECT job, at FROM removals WHERE {gone} ORDER BY at DESC LIMIT ?", limit
        )

    def notes(self, wanted: NoteFilter, offset: int, limit: int) -> list[Note]:
        """Return a page of notes, newest first. A job's include the pauses of all jobs."""
        test = "at >= ?3 AND at < ?4 AND ?2 IN ('', coalesce(topic, level))"
        is_of_job = _JOB_HAS_PREFIX if wanted.is_prefix else "?1 IN ('', job)"
        test += f" AND ({is_of_job} OR {IS_FOR_EVERY_JOB})"
        if wanted.only_trouble:
            test += " AND level IN ('warning', 'error')"
        sql = f"{rows.NOTES.select} WHERE {test} ORDER BY at DESC, id DESC LIMIT ?5 OFFSET ?6"
        values = wanted.job, wanted.kind, *wanted.period, limit, offset
        return rows.NOTES.read(self._rows(sql, *values))


def _sources(wanted: RunFilter) -> list[_Source]:
    """Return the queries that together find the history that a filter wants.

    Their parameters are the job (?1), the cause (?2), the node (?3) and the period (?4 and ?5).
    """
    states, job, tests = set(wanted.states), "1", ["1"]
    if is_batch_name(wanted.job):
        job = "job >= ?1 AND job < ?1 || '/'"
    elif wanted.is_prefix:
        tests.append(_JOB_HAS_PREFIX)  # the index would have to sort all those jobs' history
    elif wanted.job:
        job = "job = ?1"
    if wanted.cause:
        tests.append("cause = ?2")
    if wanted.node:
        tests.append("node = ?3")
    if wanted.period != ALWAYS:
        tests.append(_IS_IN_PERIOD[wanted.timing])
    rest = " AND ".join(tests)

    def in_states(column: str) -> str:
        return (
            f"{rest} AND {column} IN ({', '.join(repr(s.value) for s in states)})"
            if states
            else rest
        )

    narrow = job
    if states and states <= set(FAILURES):
        narrow += f" AND {IS_FAILURE}"
    elif states and states <= set(OPEN):
        narrow += " AND ended_at IS NULL"
    elif wanted.cause is Cause.TASK:
        narrow += " AND cause = 'task'"
    sources = [_Source("runs", narrow, in_states("state"))]
    if RunState.INTERRUPTED in states:
        sources.append(
            _Source("runs", f"{job} AND ended_at IS NULL", f"state = 'running' AND {rest}")
        )
    wants_passed_slots = not wanted.timing and (not states or states & set(NOT_RUN))
    if wants_passed_slots:
        sources.append(_Source("slots", f"{job} AND {IS_PASSED_OVER}", in_states("outcome")))
    return sources
