"""Every query that readers make. None holds a transaction open, so none can make the WAL grow."""

import heapq
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from itertools import chain

from pycron.journal import rows, schema, shared_tasks
from pycron.journal.basic_reader import BasicReader, open_for_reading
from pycron.journal.browsing import Browsing
from pycron.journal.families import family_filter
from pycron.journal.location import JOURNAL, is_owned
from pycron.journal.matching import matches, teach_folding
from pycron.journal.periods import Periods
from pycron.journal.schema import IS_PASSED_OVER, translated
from pycron.journal.slots import Slots
from pycron.journal.timeline import Timeline
from pycron.model.concern import Concern
from pycron.model.history import Entry, Note, Topic
from pycron.model.job import Listing
from pycron.model.pipeline import Backfill
from pycron.model.run import (
    FOREVER,
    INTERRUPTED,
    NO_RUN,
    NOT_RUN,
    QUEUED,
    RUNNING,
    TASKS,
    Run,
    RunState,
)
from pycron.model.state import JobState
from pycron.model.task import Task, batch_of

_NAMES = ("name", "jobs"), ("job", "job_states"), ("job", "runs"), ("name", "inbox")
_PAGE = 200


class Journal(BasicReader):
    """In history, slots that had no run are given as runs that never started: see `entry`."""

    def __init__(self, db: sqlite3.Connection, is_live: bool, folder: str | None = None) -> None:
        super().__init__(db, is_live, folder)
        teach_folding(db)
        self.folder = folder
        self.exists = True
        self.periods = Periods(self._rows)
        self.slots = Slots(self._rows)
        self.timeline = Timeline(self._rows)
        self.browsing = Browsing(self._rows)

    @classmethod
    def open(cls, folder: str | None, *, is_live: bool | None = None) -> "Journal":
        """A journal that is not there yet reads as empty."""
        path = os.path.join(folder or "", JOURNAL)
        with translated("read", path):
            if folder and os.path.isdir(folder) and JOURNAL in os.listdir(folder):
                is_live = is_owned(folder) if is_live is None else is_live
                return cls(open_for_reading(path), is_live, folder)
        journal = cls(schema.open_empty(), False, folder)
        journal.exists = False
        return journal

    def shared_tasks(self) -> Iterator[Task]:
        after = ""
        query = f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks WHERE name > ? ORDER BY name"
        while page := self._rows(f"{query} LIMIT 10000", after):
            yield from map(Task._make, page)
            after = page[-1][0]

    def first_shared_tasks(self, limit: int) -> list[Task]:
        sql = f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks ORDER BY due LIMIT ?"
        return list(map(Task._make, self._rows(sql, limit)))

    def is_spent(self, task: str) -> bool:
        """Whether it has had a slot, or its batch was killed."""
        killed = f"SELECT 1 FROM notes WHERE topic = '{Topic.KILL}' AND job = ?2"
        query = f"SELECT 1 FROM runs WHERE job = ?1 UNION ALL {killed} LIMIT 1"
        return bool(self._rows(query, task, batch_of(task)))

    def notes(self, since: float = 0, until: float = FOREVER, limit: int = 1000) -> list[Note]:
        clause = "WHERE at BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
        return self._select(rows.NOTES, clause, since, until, limit)[::-1]

    def losses(self, since: float) -> list[Note]:
        """The times that the journal was lost, and begun again."""
        return self._select(rows.NOTES, "WHERE topic = ? AND at > ?", Topic.JOURNAL_LOST, since)

    def jobs(self, search: str = "", offset: int = 0, limit: int = -1) -> list[Listing]:
        """In the files' order."""
        clause = f"WHERE {matches(search)} ORDER BY position LIMIT ?2 OFFSET ?3"
        return self._select(rows.JOBS, clause, search, limit, offset)

    def jobs_failing_first(self, search: str, offset: int, limit: int) -> tuple[list[Listing], int]:
        """One page, and how many match in all."""
        retrying = "SELECT job FROM runs WHERE ended_at IS NULL AND attempt > 1"
        failing = f"(SELECT job FROM job_states WHERE streak > 0 UNION ALL {retrying})"
        page: list[Listing] = []
        for test in ("IN", "NOT IN"):
            where = f"WHERE name {test} {failing} AND {matches(search)}"
            clause = f"{where} ORDER BY position LIMIT ?2 OFFSET ?3"
            page += self._select(rows.JOBS, clause, search, limit - len(page), offset)
            if test == "IN":
                [(passed,)] = self._rows(f"SELECT count(*) FROM jobs {where}", search)
                offset = max(0, offset - passed)
        if not search:
            return page, self.job_count()
        return page, self._rows(f"SELECT count(*) FROM jobs WHERE {matches(search)}", search)[0][0]

    def linked_jobs(self) -> list[Listing]:
        """List every job that follows or needs another or is disabled, and perhaps a few more."""
        test = """trigger LIKE '@after%' OR instr(options, '"needs"')"""
        test += """ OR instr(options, '"enabled"')"""
        return self._select(rows.JOBS, f"WHERE {test} ORDER BY position")

    def job_names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM jobs ORDER BY position")]

    def zones_other_than(self, zone: str) -> dict[str, str]:
        return dict(self._rows("SELECT name, zone FROM jobs WHERE zone != ?", zone))

    def failing_count(self) -> int:
        sql = "SELECT count(*) FROM job_states CROSS JOIN jobs ON name = job WHERE streak > 0"
        return int(self._rows(sql)[0][0])

    def open_counts(self) -> dict[RunState, int]:
        sql = "SELECT state, count(*) FROM runs WHERE ended_at IS NULL GROUP BY 1"
        counts = dict(self._rows(sql))
        queued = counts.get(QUEUED, 0) + self.queue.count()
        return {RUNNING: counts.get(RUNNING, 0) * self.is_live, QUEUED: queued}

    def removed_but_running(self) -> list[str]:
        live = "ended_at IS NULL AND state = 'running' AND cause IS NOT 'task'"
        is_loaded = "EXISTS (SELECT 1 FROM job_states WHERE job = runs.job AND signature)"
        found = self._rows(f"SELECT job FROM runs WHERE {live} AND NOT {is_loaded}")
        return sorted({job for (job,) in found})

    def job_count(self) -> int:
        return int(self._rows("SELECT coalesce(max(position), 0) FROM jobs")[0][0])

    def job(self, name: str) -> Listing | None:
        return next(iter(self._select(rows.JOBS, "WHERE name = ?", name)), None)

    def names_starting(self, prefix: str, limit: int) -> list[str]:
        """Loaded jobs if any match; else removed jobs and tasks."""
        for column, table in _NAMES:
            span = f"{column} >= ?1 AND {column} < ?1 || char(1114111)"
            sql = f"SELECT DISTINCT {column} FROM {table} WHERE {span} ORDER BY 1 LIMIT ?2"
            if names := self._rows(sql, prefix, limit):
                return [name for (name,) in names]
        return []

    def knows(self, name: str) -> bool:
        tests = (f"SELECT 1 FROM {table} WHERE {column} = ?1" for column, table in _NAMES)
        return bool(name and self._rows(f"{' UNION ALL '.join(tests)} LIMIT 1", name))

    def job_state(self, name: str) -> JobState:
        return next(iter(self.job_states([name])), JobState(name))

    def switch(self) -> JobState:
        """That of `pause --all`."""
        return self.job_state(TASKS)

    def failing(self, streak: int = 1) -> list[JobState]:
        loaded = "job IN (SELECT name FROM jobs WHERE name = job)"
        return self._select(
            rows.JOB_STATES, f"WHERE streak > 0 AND streak >= ? AND {loaded}", streak
        )

    def concerns(self) -> list[Concern]:
        """The open ones. A cluster forgets a removed job, so its last row here may be old."""
        is_loaded = f"(job = '{TASKS}' OR job IN (SELECT name FROM jobs WHERE name = job))"
        watched = self._select(rows.JOB_STATES, f"WHERE watch NOT NULL AND {is_loaded}")
        found = chain(self.cluster().concerns, *(job_state.concerns for job_state in watched))
        return [concern for concern in found if concern.is_open]

    def queued_before(self, at: float) -> list[Run]:
        """First attempts at slots older than that, with no later time set for them."""
        test = "state = 'queued' AND cause = 'schedule' AND attempt = 1 AND not_before IS NULL"
        test += " AND ended_at IS NULL AND scheduled_at < ?"
        return self._runs(f"WHERE {test} ORDER BY +id", at)

    def backfills(self) -> dict[str, Backfill]:
        """Those that are not over, by job."""
        piped = self._select(rows.JOB_STATES, "WHERE pipeline NOT NULL")
        latest = {each.job: each.pipeline.backfill for each in piped if each.pipeline}
        return {job: each for job, each in latest.items() if each and not each.is_over}

    def overdue(self, before: float) -> list[JobState]:
        return self._select(rows.JOB_STATES, "WHERE due < ? LIMIT 5", before)

    def entry(self, run: Run) -> Entry:
        """With what only its slot knows: a task's spec, or how many slots were passed over."""
        if (run.is_task or run.state in NOT_RUN) and (slot := self.slot(run.slot)):
            return Entry(run=run, task=slot.task, size=slot.size, until=slot.until)
        return Entry(run)

    def removed_at(self, job: str) -> float | None:
        return next(
            (at for (at,) in self._rows("SELECT at FROM removals WHERE job = ?", job)), None
        )

    def run(self, run_id: int) -> Run | None:
        return next(iter(self.runs_by_id([run_id])), None)

    def start_of_last(self, size: int, run: int, start: int) -> int:
        """The offset, not before `start`, from which at most `size` bytes of output are kept."""
        pieces = "SELECT offset + length(data) AS stop, length(data) FROM output"
        sql = f"{pieces} WHERE run = ? AND stop > ? ORDER BY offset DESC"
        for end, length in self._rows(sql, run, start):
            if length > size:
                return max(start, int(end - size))
            size -= length
        return start

    def runs_after(self, run_id: int, limit: int) -> list[Run]:
        test = "id > ? ORDER BY id LIMIT ?"
        found = self._runs(f"WHERE {test}", run_id, limit) + self._passed(test, run_id, limit)
        return sorted(found)[:limit]

    def history(
        self,
        job: str | None = None,
        *,
        failed: bool = False,
        since: float = 0,
        until: float | None = None,
        before: int = NO_RUN,
        page: int = 32,
    ) -> Iterator[Run]:
        """Newest first, fetched a page at a time."""
        floor = self.first_id_since(since) if since and job is None else 0
        test = f"id < ?2 AND id >= ?3 AND coalesce(ended_at, {time.time()}) >= ?4 AND "
        if until is not None:
            test += f"scheduled_at < {float(until)} AND "
        test += family_filter(job) if job is not None else "?1 IS NULL"

        def pages(fetch: Callable[..., list[Run]], where: str) -> Iterator[Run]:
            clause, below, size = f"{where} ORDER BY id DESC LIMIT ?5", before, page
            while found := fetch(clause, job, below, floor, since, size):
                yield from found
                if len(found) < size:
                    return
                below, size = found[-1].id, _PAGE

        if not failed:
            both = pages(self._runs, f"WHERE {test}"), pages(self._passed, test)
            return heapq.merge(*both, reverse=True)
        unrecorded = [run for run in self.open_runs() if run.state is INTERRUPTED]
        unrecorded = [run for run in unrecorded[::-1] if job in (None, run.job) and run.id < before]
        unrecorded = [run for run in unrecorded if until is None or run.scheduled_at < until]
        return chain(unrecorded, pages(self._runs, f"WHERE {test} AND {schema.IS_FAILURE}"))

    def latest(self, job: str) -> Run | None:
        return next(self.history(job, page=1), None)

    def first_id_since(self, since: float) -> int:
        """Saves scanning all of history when few runs are that recent."""
        recent = "SELECT id FROM runs WHERE ended_at >= ?1 ORDER BY ended_at LIMIT 5000"
        [(lowest, count)] = self._rows(f"SELECT min(id), count(*) FROM ({recent})", since)
        if count == 5000:
            return 0
        others = "SELECT +id AS id FROM runs WHERE ended_at IS NULL UNION ALL "
        others += f"SELECT +id FROM slots WHERE {IS_PASSED_OVER} AND ended_at >= ?1"
        [(other,)] = self._rows(f"SELECT min(id) FROM ({others})", since)
        return min(filter(None, (lowest, other)), default=0) or self.last_id() + 1

    def around(self, job: str, start: float, end: float) -> list[Run]:
        """History of the slots in [start, end), and runs that were going on at the time."""
        going_on = "started_at < ?3 AND coalesce(ended_at, ?2) >= ?2"
        due = "scheduled_at < ?3 AND scheduled_at >= ?2"
        clause = f"WHERE job = ?1 AND id >= ?4 AND ({due} OR {going_on})"
        covering = "job = ?1 AND id >= ?4 AND scheduled_at < ?3 AND until >= ?2"
        # They ended after the start, unless the clock was put back: only then is all of it read.
        for floor in dict.fromkeys([self.first_id_since(start), 0]):
            values = job, start, end, floor
            found = self._runs(clause, *values) + self._passed(covering, *values)
            if any(start <= run.scheduled_at or run.state in NOT_RUN for run in found):
                break
        return sorted(found)

    def kept(self, family: str) -> tuple[dict[str, int], float | None]:
        """How many runs are kept in each state, and the slot from which none has been pruned."""
        sql = f"SELECT state, count(*), min(scheduled_at), {schema.IS_FAILURE} FROM runs"
        found = self._rows(f"{sql} WHERE {family_filter(family)} GROUP BY 1 ORDER BY 4, 3", family)
        # Failures are kept for longer, so they tell only when there is nothing else.
        return {state: count for state, count, *_ in found}, found[0][2] if found else None

    def last_started(self, job: str, before: float) -> Run | None:
        test = "job = ? AND scheduled_at <= ? AND started_at NOT NULL ORDER BY id DESC LIMIT 1"
        return next(iter(self._runs(f"WHERE {test}", job, before)), None)

    def timings(
        self, family: str, limit: int, since: float = 0, until: float = FOREVER
    ) -> list[tuple[float, float]]:
        """Duration and lateness of the latest runs, newest first."""
        columns = "max(0, ended_at - started_at), "
        columns += f"CASE WHEN NOT ({schema.IS_LATE_ON_PURPOSE}) THEN started_at - scheduled_at END"
        where = f"{family_filter(family)} AND ended_at - started_at IS NOT NULL"
        where += " AND +ended_at >= ?3 AND scheduled_at < ?4"
        sql = f"SELECT {columns} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?2"
        return self._rows(sql, family, limit, since, until)
