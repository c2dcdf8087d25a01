"""Every query that readers make. None holds a transaction open, so none can make the WAL grow.

A slot is one time at which a job was due, and a run is one attempt at it. A slot that was skipped
or missed has no run, and is called passed over. Both take ids from one counter. A run is open until
it has ended. A family is one job, or all one-off tasks together, under the name `TASKS`. A concern
is a problem that `status` shows.
"""

import heapq
import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Self

from pycron.journal import breakages, endings, programs, pruning, rows, schema, shared_tasks
from pycron.journal.browsing import Browsing
from pycron.journal.families import FAMILY, family_filter
from pycron.journal.listings import Listings
from pycron.journal.location import JOURNAL, is_owned
from pycron.journal.periods import Periods
from pycron.journal.queue import FIRST_TO_START, JournalQueue
from pycron.journal.rows import R
from pycron.journal.schema import IS_PASSED_OVER, translated
from pycron.journal.slots import Slots
from pycron.journal.timeline import Timeline
from pycron.model import named
from pycron.model.changes import Breakage
from pycron.model.concern import Concern
from pycron.model.history import Entry, Note, Topic
from pycron.model.job import Definition, Listing
from pycron.model.output import Chunk
from pycron.model.reason import Why
from pycron.model.replay import Replay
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
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records
from pycron.model.task import Task, batch_of

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_PAGE = 200


def open_for_reading(path: str, *, frozen: bool = False) -> sqlite3.Connection:
    """Open a journal to read. An older one is shown in today's shape, and is not changed."""
    db = schema.open_read_only(path, frozen=frozen)
    try:
        if (version := schema.version_of(db, path)) == 0:  # created this instant
            db.close()
            return schema.open_empty()
        if version < schema.VERSION:
            from pycron.journal import migration

            migration.show_as_current(db, version)
    except BaseException:
        db.close()
        raise
    return db


class Journal:
    """Reads one open journal: runs and states directly, and other subjects by an attribute.

    In history, slots that had no run are given as runs that never started: see `entry`.
    """

    def __init__(self, db: sqlite3.Connection, is_live: bool, folder: str | None = None) -> None:
        self._db = db
        self._path = os.path.join(folder or "", JOURNAL)
        self.is_live = is_live
        self.folder = folder
        self.exists = True
        self.jobs = Listings(db, self._rows)
        self.queue = JournalQueue(db, self._path)
        self.periods = Periods(self._rows)
        self.slots = Slots(self._rows)
        self.timeline = Timeline(self._rows)
        self.browsing = Browsing(self._rows)

    @classmethod
    def open(cls, folder: str | None, *, is_live: bool | None = None) -> "Journal":
        """Open the journal in a state directory. One that is not there yet reads as empty."""
        path = os.path.join(folder or "", JOURNAL)
        with translated("read", path):
            if folder and os.path.isdir(folder) and JOURNAL in os.listdir(folder):
                is_live = is_owned(folder) if is_live is None else is_live
                return cls(open_for_reading(path), is_live, folder)
        journal = cls(schema.open_empty(), False, folder)
        journal.exists = False
        return journal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        return schema.fetch(self._db, self._path, sql, values)

    def _select(self, table: rows.Table[R], clause: str, *values: Any) -> list[R]:
        return table.read(self._rows(f"{table.select} {clause}", *values))

    def _all(self, table: rows.Table[R]) -> list[R]:
        """Read a table row by row, since a list of rows would leave its memory with a scheduler."""
        with translated("read", self._path):
            return table.read(self._db.execute(table.select))

    def _runs(self, clause: str, *values: Any) -> list[Run]:
        """Return the runs that a clause selects, with those of a dead scheduler as interrupted."""
        runs = self._select(rows.RUNS, clause, *values)
        return [self._as_it_stands(run) if run.state is RUNNING else run for run in runs]

    def _passed(self, test: str, *values: Any) -> list[Run]:
        """Return the passed-over slots that meet an SQL test, each as a run that never started."""
        slots = self._select(rows.SLOTS, f"WHERE {IS_PASSED_OVER} AND {test}", *values)
        return [Entry.of_passed(slot).run for slot in slots]

    def _as_it_stands(self, run: Run) -> Run:
        """Show a run whose scheduler died as interrupted, whether or not that is recorded yet."""
        if run.reason:
            return run.become(INTERRUPTED)
        if self.is_live or ((last := self.scheduler()).cluster and run.owner != last.token):
            return run
        return run.become(INTERRUPTED, reason=Why.DIED())

    def _fact(self, name: str, kind: type[R]) -> R:
        """Return a record from the table `facts`, or its defaults if it is not stored."""
        found = self._rows("SELECT value FROM facts WHERE name = ?", name)
        return named.loads(kind, found[0][0] if found else "{}")

    def scheduler(self) -> SchedulerInfo:
        return self._fact("scheduler", SchedulerInfo)

    def cluster(self) -> ClusterInfo:
        return self._fact("cluster", ClusterInfo)

    def held_endings(self) -> list[endings.HeldEnding]:
        """Return the endings of runs that the cluster has not confirmed yet."""
        found = self._rows("SELECT value FROM facts WHERE name GLOB ?", f"{endings.PREFIX}*")
        return [named.loads(endings.HeldEnding, text) for (text,) in found]

    def program_records(self) -> dict[str, programs.ProgramRecord]:
        """Return, by job, which programs it had when it last worked."""
        found = self._rows("SELECT name, value FROM facts WHERE name GLOB ?", f"{programs.PREFIX}*")
        return {
            name.removeprefix(programs.PREFIX): named.loads(programs.ProgramRecord, text)
            for name, text in found
        }

    def outbox(self) -> list[tuple[str, str]]:
        """Return the key and JSON of each alert that is still undelivered, oldest first."""
        return self._rows("SELECT id, body FROM outbox ORDER BY rowid")

    def open_records(self) -> Records:
        """Return the state that a scheduler goes on from."""
        runs = self.open_runs(as_stored=True)
        ids = json.dumps([run.slot for run in runs])
        slots = self._select(rows.SLOTS, f"WHERE id {_IN_LIST}", ids)
        return Records(slots=slots, runs=runs, job_states=self._all(rows.JOB_STATES))

    def job_states(self, names: Iterable[str] | None = None) -> list[JobState]:
        if names is None:
            return self._select(rows.JOB_STATES, "")
        return self._select(rows.JOB_STATES, f"WHERE job {_IN_LIST}", json.dumps(list(names)))

    def last_id(self) -> int:
        """Return the highest id of any run or slot, or 0."""
        last = "coalesce((SELECT id FROM {} ORDER BY id DESC LIMIT 1), 0)".format
        return int(self._rows(f"SELECT max({last('runs')}, {last('slots')})")[0][0])

    def slot(self, slot_id: int) -> Slot | None:
        return next(iter(self._select(rows.SLOTS, "WHERE id = ?", slot_id)), None)

    def definition(self, run: Run) -> Definition | None:
        """Return the job's definition as it was for this run, if that is stored."""
        clause = "WHERE job = ? AND digest = ?"
        return next(iter(self._select(rows.DEFINITIONS, clause, run.job, run.definition)), None)

    def breakage(self, job: str) -> Breakage | None:
        """Return the job's last success and the first failure after it, if it has both."""
        return breakages.read_breakage(self._rows, job)

    def runs_by_id(self, ids: Collection[int]) -> list[Run]:
        """Return the runs and passed-over slots with these ids, in order."""
        test, listed = f"id {_IN_LIST} ORDER BY id", json.dumps(list(ids))
        runs = self._runs(f"WHERE {test}", listed) if ids else []
        return runs if len(runs) == len(ids) else sorted(runs + self._passed(test, listed))

    def open_runs(self, *, as_stored: bool = False) -> list[Run]:
        """Return the runs that have not ended. Unless `as_stored`, dead ones show as interrupted."""
        clause = "WHERE ended_at IS NULL ORDER BY +id"  # the + makes it use the index of ends
        return self._select(rows.RUNS, clause) if as_stored else self._runs(clause)

    def output(self, run_id: int, start: int = 0) -> list[Chunk]:
        """Return the chunks of a run's output that reach past the offset `start`."""
        clause = "WHERE run = ? AND offset + length(data) > ? ORDER BY offset"
        return self._select(rows.OUTPUT, clause, run_id, start)

    def fingerprints(self) -> dict[str, int]:
        """Return each loaded job's fingerprint, reading row by row as `_all` does."""
        with translated("read", self._path):
            listings = map(Listing._make, self._db.execute(rows.JOBS.select))
            return {each.name: each.fingerprint for each in listings}

    def limit_cache(self) -> None:
        """Read through a small cache, for a process that would keep the memory that one took."""
        self._rows("PRAGMA cache_size = -128")

    def shared_tasks(self) -> Iterator[Task]:
        """Yield this node's copy of the tasks that wait in the cluster's queue."""
        after = ""
        query = f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks WHERE name > ? ORDER BY name"
        while page := self._rows(f"{query} LIMIT 10000", after):
            yield from map(Task._make, page)
            after = page[-1][0]

    def first_shared_tasks(self, limit: int, now: float, search: str = "") -> list[Task]:
        """Return the cluster's tasks that will start first, of those with the text `search`."""
        sql = f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks {FIRST_TO_START}"
        return list(map(Task._make, self._rows(sql, limit, now, search)))

    def shared_task(self, name: str) -> Task | None:
        found = self._rows(f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks WHERE name = ?", name)
        return Task._make(found[0]) if found else None

    def is_spent(self, task: str) -> bool:
        """Return whether a task has had a slot, or its batch was killed."""
        killed = f"SELECT 1 FROM notes WHERE topic = '{Topic.KILL}' AND job = ?2"
        query = f"SELECT 1 FROM runs WHERE job = ?1 UNION ALL {killed} LIMIT 1"
        return bool(self._rows(query, task, batch_of(task)))

    def notes(self, since: float = 0, until: float = FOREVER, limit: int = 1000) -> list[Note]:
        """Return the latest `limit` notes of a period, oldest first."""
        clause = "WHERE at BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
        return self._select(rows.NOTES, clause, since, until, limit)[::-1]

    def losses(self, since: float) -> list[Note]:
        """Return the notes of the times that the journal was lost, and begun again."""
        return self._select(rows.NOTES, "WHERE topic = ? AND at > ?", Topic.JOURNAL_LOST, since)

    def open_counts(self) -> dict[RunState, int]:
        """Return how many runs are running, and how many runs and tasks are queued."""
        sql = "SELECT state, count(*) FROM runs WHERE ended_at IS NULL GROUP BY 1"
        counts = dict(self._rows(sql))
        queued = counts.get(QUEUED, 0) + self.queue.count()
        return {RUNNING: counts.get(RUNNING, 0) * self.is_live, QUEUED: queued}

    def state_columns(self, jobs: Sequence[str], *fields: str) -> list[tuple[Any, ...]]:
        """Return these fields of the jobs' states, in order. Whole records cost five times more."""
        defaults = JobState._field_defaults
        wanted = (f"coalesce({each}, 0)" if defaults[each] == 0 else each for each in fields)
        sql = f"SELECT {', '.join(wanted)} FROM json_each(?) LEFT JOIN job_states ON job = value"
        found = self._rows(f"{sql} ORDER BY json_each.rowid", json.dumps(jobs))
        return list(zip(*found, strict=True))

    def open_by_family(self, state: RunState) -> dict[str, int]:
        """Count the open runs in a state. A running one that has a reason has been given up."""
        test = "ended_at IS NULL AND state = ?1 AND (state = 'queued' OR reason IS NULL)"
        sql = f"SELECT {FAMILY}, count(*) FROM runs WHERE {test} GROUP BY 1"
        return dict(self._rows(sql, state))

    def job_state(self, name: str) -> JobState:
        return next(iter(self.job_states([name])), JobState(name))

    def switch(self) -> JobState:
        """Return the state that holds the pause of `pause --all`."""
        return self.job_state(TASKS)

    def failing(self, streak: int = 1) -> list[JobState]:
        """Return the states of the loaded jobs that have failed at least `streak` times in a row."""
        loaded = "job IN (SELECT name FROM jobs WHERE name = job)"
        return self._select(
            rows.JOB_STATES, f"WHERE streak > 0 AND streak >= ? AND {loaded}", streak
        )

    def watched(self) -> list[JobState]:
        """Return the states that may hold concerns, but not the stale last row of a removed job."""
        is_loaded = f"(job = '{TASKS}' OR job IN (SELECT name FROM jobs WHERE name = job))"
        return self._select(rows.JOB_STATES, f"WHERE watch NOT NULL AND {is_loaded}")

    def concerns(self, watched: Sequence[JobState] | None = None) -> list[Concern]:
        """Return the open concerns. A caller that has read `watched` can save reading it again."""
        watched = self.watched() if watched is None else watched
        found = chain(self.cluster().concerns, *(job_state.concerns for job_state in watched))
        return [concern for concern in found if concern.is_open]

    def queued_before(self, at: float) -> list[Run]:
        """Return the queued first attempts at older slots that have no later time set for them."""
        test = "state = 'queued' AND cause = 'schedule' AND attempt = 1 AND not_before IS NULL"
        test += " AND ended_at IS NULL AND scheduled_at < ?"
        return self._runs(f"WHERE {test} ORDER BY +id", at)

    def replays(self) -> list[tuple[str, Replay]]:
        """Return the backfills and reruns that are under way, each with its job."""
        replayed = self._select(rows.JOB_STATES, "WHERE replays NOT NULL")
        return [(each.job, replay) for each in replayed for replay in each.replays_under_way]

    def listed_under_others(self) -> list[JobState]:
        """Return the states of the loaded jobs whose owed slots another job stands for."""
        is_listed = "json_extract(ledger, '$.listed_under') NOT NULL"
        return self._select(rows.JOB_STATES, f"WHERE {is_listed} AND signature")

    def overdue(self, before: float) -> list[JobState]:
        """Return the states of up to five jobs whose next slot was due before this time."""
        return self._select(rows.JOB_STATES, "WHERE due < ? LIMIT 5", before)

    def entry(self, run: Run) -> Entry:
        """Add to a run what only its slot knows: a task's spec, or how many slots it stands for."""
        if (run.is_task or run.state in NOT_RUN) and (slot := self.slot(run.slot)):
            return Entry(run=run, task=slot.task, size=slot.size, until=slot.until)
        return Entry(run)

    def run(self, run_id: int) -> Run | None:
        return next(iter(self.runs_by_id([run_id])), None)

    def start_of_last(self, size: int, run: int, start: int) -> int:
        """Return the offset, not before `start`, after which at most `size` bytes are stored."""
        pieces = "SELECT offset + length(data) AS stop, length(data) FROM output"
        sql = f"{pieces} WHERE run = ? AND stop > ? ORDER BY offset DESC"
        for end, length in self._rows(sql, run, start):
            if length > size:
                return max(start, int(end - size))
            size -= length
        return start

    def runs_after(self, run_id: int, limit: int) -> list[Run]:
        """Return the first `limit` runs and passed-over slots after this id."""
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
        """Yield runs newest first, fetching a page at a time."""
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
        """Return the job's latest record, other than a trial."""
        return next((run for run in self.history(job, page=1) if not run.is_trial), None)

    def first_id_since(self, since: float) -> int:
        """Return an id below which nothing ended since then, or 0 if that would save little."""
        recent = "SELECT id FROM runs WHERE ended_at >= ?1 ORDER BY ended_at LIMIT 5000"
        [(lowest, count)] = self._rows(f"SELECT min(id), count(*) FROM ({recent})", since)
        if count == 5000:
            return 0
        others = "SELECT +id AS id FROM runs WHERE ended_at IS NULL UNION ALL "
        others += f"SELECT +id FROM slots WHERE {IS_PASSED_OVER} AND ended_at >= ?1"
        [(other,)] = self._rows(f"SELECT min(id) FROM ({others})", since)
        return min(filter(None, (lowest, other)), default=0) or self.last_id() + 1

    def around(self, job: str, start: float, end: float) -> list[Run]:
        """Return the history of the slots in [start, end), and the runs that were going on then."""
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

    def pruned(self, family: str, states: Sequence[RunState]) -> pruning.Pruned:
        """Return what is gone from a family's history, summed over these states."""
        return pruning.read(self._rows, family, states)

    def last_started(self, job: str, before: float) -> Run | None:
        """Return the job's latest run that started, among those scheduled by this time."""
        test = "job = ? AND scheduled_at <= ? AND started_at NOT NULL ORDER BY id DESC LIMIT 1"
        return next(iter(self._runs(f"WHERE {test}", job, before)), None)

    def timings(
        self, family: str, limit: int, since: float = 0, until: float = FOREVER
    ) -> list[tuple[float, float]]:
        """Return the duration and lateness of the latest runs, newest first."""
        columns = "max(0, ended_at - started_at), "
        columns += f"CASE WHEN NOT ({schema.IS_LATE_ON_PURPOSE}) THEN started_at - scheduled_at END"
        where = f"{family_filter(family)} AND ended_at - started_at IS NOT NULL"
        where += f" AND +ended_at >= ?3 AND scheduled_at < ?4 AND {schema.IS_NO_TRIAL}"
        sql = f"SELECT {columns} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?2"
        return self._rows(sql, family, limit, since, until)
