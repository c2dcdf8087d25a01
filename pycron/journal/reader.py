"""The queries that readers make. No query holds a transaction open, which would grow the WAL.

A slot is one time at which a job was due, and a run is one attempt at it. A slot that was skipped
or missed has no run, and is called passed over. Both take ids from one counter. A run is open until
it has ended. A task is a one-off command, and a batch is tasks that were submitted together. A
family is one job, or all tasks together, under the name `TASKS`. A concern is a problem that
`status` shows. A note is a line of the event log. A trial is a run that only tries a job out. The
WAL is SQLite's write-ahead log.

In SQL, a `+` before a column keeps SQLite from using that column's index.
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
from pycron.journal.schema import IS_OF_LOADED_JOB, IS_PASSED_OVER, translated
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
_SELECT_SHARED_TASKS = f"SELECT {shared_tasks.COLUMNS} FROM shared_tasks"
_PAGE = 200
_MANY_RECENT_RUNS = 5000


def open_for_reading(path: str, *, frozen: bool = False) -> sqlite3.Connection:
    """Open a journal read-only, with today's tables whichever release of pycron wrote it.

    An older journal is not changed: temporary views make it look current. `frozen` is a last resort
    for a locked or damaged file: it takes no locks, and misses what is only in the WAL.
    """
    db = schema.open_read_only(path, frozen=frozen)
    try:
        version = schema.version_of(db, path)
        if version == 0:  # the file has just been created, and has no tables yet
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
    """Reads one open journal. Its attributes, such as `jobs` and `slots`, hold more queries.

    In history, slots that had no run are given as runs that never started: see `entry`.
    `is_live` says whether a scheduler is running on this journal.
    """

    def __init__(self, db: sqlite3.Connection, is_live: bool, folder: str | None = None) -> None:
        self._db = db
        self._path = os.path.join(folder or "", JOURNAL)
        self.is_live = is_live
        self.folder = folder
        self.exists = True  # `open` sets this to False if there is no journal on disk yet
        self.jobs = Listings(db, self._rows)
        self.queue = JournalQueue(db, self._path)
        self.periods = Periods(self._rows)
        self.slots = Slots(self._rows)
        self.timeline = Timeline(self._rows)
        self.browsing = Browsing(self._rows)

    @classmethod
    def open(cls, folder: str | None, *, is_live: bool | None = None) -> "Journal":
        """Open the journal in a state directory. One that is not there yet reads as empty.

        Unless `is_live` is given, the directory's lock shows whether a scheduler is running.
        """
        path = os.path.join(folder or "", JOURNAL)
        with translated("read", path):
            if folder and os.path.isdir(folder) and JOURNAL in os.listdir(folder):
                is_live = is_owned(folder) if is_live is None else is_live
                return cls(open_for_reading(path), is_live, folder)
        journal = cls(schema.open_empty(), is_live=False, folder=folder)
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

    def _read_whole_table(self, table: rows.Table[R]) -> list[R]:
        """Return all of a table's records, converting each row as it is read.

        Fetching all the rows first would take more memory, which a long-lived scheduler would never
        give back.
        """
        with translated("read", self._path):
            return table.read(self._db.execute(table.select))

    def _runs(self, clause: str, *values: Any) -> list[Run]:
        """Return the runs that a clause selects, with those of a dead scheduler as interrupted."""
        runs = self._select(rows.RUNS, clause, *values)
        return [self._interrupted_if_dead(run) if run.state is RUNNING else run for run in runs]

    def _passed_over(self, test: str, *values: Any) -> list[Run]:
        """Return the passed-over slots that meet an SQL test, each as a run that never started."""
        slots = self._select(rows.SLOTS, f"WHERE {IS_PASSED_OVER} AND {test}", *values)
        return [Entry.of_passed(slot).run for slot in slots]

    def _interrupted_if_dead(self, run: Run) -> Run:
        """Take a run that is stored as running, and return it as interrupted if it is in fact dead.

        A scheduler that crashes cannot record its runs' ends. So with no scheduler alive here, a
        run counts as interrupted, unless it belongs to another node of the cluster.
        """
        is_given_up = run.reason is not None  # given up for lost, though it has no end yet
        if is_given_up:
            return run.become(INTERRUPTED)
        if self.is_live:
            return run
        scheduler = self.scheduler()
        is_on_another_node = scheduler.cluster and run.owner != scheduler.token  # a scheduler's id
        return run if is_on_another_node else run.become(INTERRUPTED, reason=Why.DIED())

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
        """Return, by job, which of the programs in its command were there when it last worked.

        A scheduler that starts uses these to notice a program that has since gone missing.
        """
        found = self._rows("SELECT name, value FROM facts WHERE name GLOB ?", f"{programs.PREFIX}*")
        return {
            name.removeprefix(programs.PREFIX): named.loads(programs.ProgramRecord, text)
            for name, text in found
        }

    def outbox(self) -> list[tuple[str, str]]:
        """Return the key and JSON of each alert that is still undelivered, oldest first."""
        return self._rows("SELECT id, body FROM outbox ORDER BY rowid")

    def open_records(self) -> Records:
        """Return the open runs, their slots and all jobs' states, for a scheduler to resume."""
        runs = self.open_runs(as_stored=True)
        ids = json.dumps([run.slot for run in runs])
        slots = self._select(rows.SLOTS, f"WHERE id {_IN_LIST}", ids)
        return Records(slots=slots, runs=runs, job_states=self._read_whole_table(rows.JOB_STATES))

    def job_states(self, names: Iterable[str] | None = None) -> list[JobState]:
        if names is None:
            return self._select(rows.JOB_STATES, "")
        return self._select(rows.JOB_STATES, f"WHERE job {_IN_LIST}", json.dumps(list(names)))

    def last_id(self) -> int:
        """Return the highest id of any run or slot, or 0."""
        last_run = "coalesce((SELECT id FROM runs ORDER BY id DESC LIMIT 1), 0)"
        last_slot = "coalesce((SELECT id FROM slots ORDER BY id DESC LIMIT 1), 0)"
        return int(self._rows(f"SELECT max({last_run}, {last_slot})")[0][0])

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
        """Return the runs and passed-over slots with these ids, in the order of their ids."""
        if not ids:
            return []
        test = f"id {_IN_LIST} ORDER BY id"
        id_list = json.dumps(list(ids))
        runs = self._runs(f"WHERE {test}", id_list)
        if len(runs) == len(ids):  # so none of the ids is a passed-over slot's
            return runs
        return sorted(runs + self._passed_over(test, id_list))

    def open_runs(self, *, as_stored: bool = False) -> list[Run]:
        """Return the open runs.

        Runs that a dead scheduler left running are returned as interrupted, unless `as_stored` is
        true.
        """
        clause = "WHERE ended_at IS NULL ORDER BY +id"  # the + makes it use the index of ends
        return self._select(rows.RUNS, clause) if as_stored else self._runs(clause)

    def output(self, run_id: int, start: int = 0) -> list[Chunk]:
        """Return the chunks of a run's output that reach past the offset `start`."""
        clause = "WHERE run = ? AND offset + length(data) > ? ORDER BY offset"
        return self._select(rows.OUTPUT, clause, run_id, start)

    def fingerprints(self) -> dict[str, int]:
        """Return a hash of each loaded job, by name. Rows are read one by one, to save memory."""
        with translated("read", self._path):
            listings = map(Listing._make, self._db.execute(rows.JOBS.select))
            return {each.name: each.fingerprint for each in listings}

    def limit_cache(self) -> None:
        """Cap SQLite's cache at 128 KiB, for a long-lived process that would keep the memory."""
        self._rows("PRAGMA cache_size = -128")

    def shared_tasks(self) -> Iterator[Task]:
        """Yield this node's backup of the cluster's task queue, to refill Redis after a loss.

        It is read a page at a time, by name, since the queue may be long.
        """
        after = ""
        query = f"{_SELECT_SHARED_TASKS} WHERE name > ? ORDER BY name LIMIT 10000"
        while True:
            page = list(map(Task._make, self._rows(query, after)))
            if not page:
                return
            yield from page
            after = page[-1].name

    def first_shared_tasks(self, limit: int, now: float, search: str = "") -> list[Task]:
        """Return the cluster's first `limit` tasks to start whose name or command has `search`."""
        sql = f"{_SELECT_SHARED_TASKS} {FIRST_TO_START}"
        return list(map(Task._make, self._rows(sql, limit, now, search)))

    def shared_task(self, name: str) -> Task | None:
        """Return the task of this name that waits in the cluster's queue, if there is one."""
        found = self._rows(f"{_SELECT_SHARED_TASKS} WHERE name = ?", name)
        return Task._make(found[0]) if found else None

    def is_spent(self, task: str) -> bool:
        """Return whether a task has left the queue for good: it has a run, or its batch was killed.

        Such a task must not be put back when a cluster's lost queue is restored.
        """
        killed = f"SELECT 1 FROM notes WHERE topic = '{Topic.KILL}' AND job = ?2"
        query = f"SELECT 1 FROM runs WHERE job = ?1 UNION ALL {killed} LIMIT 1"
        return bool(self._rows(query, task, batch_of(task)))

    def notes(self, since: float = 0, until: float = FOREVER, limit: int = 1000) -> list[Note]:
        """Return the latest `limit` notes of a period, oldest first."""
        clause = "WHERE at BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
        return self._select(rows.NOTES, clause, since, until, limit)[::-1]

    def losses(self, since: float) -> list[Note]:
        """Return the notes after `since` which say that the journal was lost and begun anew."""
        return self._select(rows.NOTES, "WHERE topic = ? AND at > ?", Topic.JOURNAL_LOST, since)

    def open_counts(self) -> dict[RunState, int]:
        """Return how many runs are running, and how many runs and tasks are queued."""
        sql = "SELECT state, count(*) FROM runs WHERE ended_at IS NULL GROUP BY 1"
        counts = dict(self._rows(sql))
        queued = counts.get(QUEUED, 0) + self.queue.count()
        # If no scheduler is alive, the runs that are stored as running count as interrupted.
        running = counts.get(RUNNING, 0) if self.is_live else 0
        return {RUNNING: running, QUEUED: queued}

    def state_columns(self, jobs: Sequence[str], *fields: str) -> list[tuple[Any, ...]]:
        """Return some fields of these jobs' states, as one tuple for each field.

        For jobs a and b, "failed" and "due" give [(a.failed, b.failed), (a.due, b.due)]. The
        metrics use this, since reading whole states would cost five times as much. For a job with
        no stored state, a field gives 0 if its default is 0, and otherwise None.
        """
        defaults = JobState._field_defaults
        wanted = (f"coalesce({each}, 0)" if defaults[each] == 0 else each for each in fields)
        sql = f"""
            SELECT {", ".join(wanted)} FROM json_each(?) AS names
            LEFT JOIN job_states ON job = names.value ORDER BY names.rowid
        """
        found = self._rows(sql, json.dumps(jobs))
        return list(zip(*found, strict=True))

    def open_by_family(self, state: RunState) -> dict[str, int]:
        """Count each family's runs in this state, which is either queued or running.

        A running run that has a `reason` has been given up for lost, and is not counted.
        """
        is_not_given_up = "(state = 'queued' OR reason IS NULL)"
        test = f"ended_at IS NULL AND state = ?1 AND {is_not_given_up}"
        sql = f"SELECT {FAMILY}, count(*) FROM runs WHERE {test} GROUP BY 1"
        return dict(self._rows(sql, state))

    def job_state(self, name: str) -> JobState:
        return next(iter(self.job_states([name])), JobState(name))

    def global_pause(self) -> JobState:
        """Return the state whose `paused_until` is the pause of all jobs, from `pause --all`."""
        return self.job_state(TASKS)  # the tasks' state, the only one that is not a job's

    def failing(self, streak: int = 1) -> list[JobState]:
        """Return the states of the loaded jobs with at least `streak` failures in a row."""
        # `streak > 0` lets SQLite use the index of failing jobs.
        clause = f"WHERE streak > 0 AND streak >= ? AND {IS_OF_LOADED_JOB}"
        return self._select(rows.JOB_STATES, clause, streak)

    def watched(self) -> list[JobState]:
        """Return the states that have a `watch`, which is where concerns are kept.

        A removed job's state is left out, since its concerns are out of date. The state that all
        tasks share is included.
        """
        is_current = f"(job = '{TASKS}' OR {IS_OF_LOADED_JOB})"
        return self._select(rows.JOB_STATES, f"WHERE watch NOT NULL AND {is_current}")

    def concerns(self, watched: Sequence[JobState] | None = None) -> list[Concern]:
        """Return the open concerns. Pass the result of `watched()`, if at hand, to save a query."""
        watched = self.watched() if watched is None else watched
        found = chain(self.cluster().concerns, *(job_state.concerns for job_state in watched))
        return [concern for concern in found if concern.is_open]

    def queued_before(self, at: float) -> list[Run]:
        """Return the scheduled runs, due before this time, that are still queued for a first try.

        `health` uses this to find stuck jobs. Runs that are delayed on purpose (`not_before`) are
        left out.
        """
        test = "state = 'queued' AND cause = 'schedule' AND attempt = 1 AND not_before IS NULL"
        test += " AND ended_at IS NULL AND scheduled_at < ?"
        return self._runs(f"WHERE {test} ORDER BY +id", at)

    def replays(self) -> list[tuple[str, Replay]]:
        """Return the backfills and reruns that are under way, each with its job."""
        replayed = self._select(rows.JOB_STATES, "WHERE replays NOT NULL")
        return [(each.job, replay) for each in replayed for replay in each.replays_under_way]

    def listed_under_others(self) -> list[JobState]:
        """Return the states of the loaded jobs whose owed slots are listed under another job.

        An owed slot is one whose work is still to be done. When one job's failure holds up the jobs
        that run after it, `status` lists their owed slots under the job that failed, as one
        problem.
        """
        is_listed = "json_extract(ledger, '$.listed_under') NOT NULL"
        is_loaded = "signature != 0"  # the checksum of its schedule, which is 0 once it is removed
        return self._select(rows.JOB_STATES, f"WHERE {is_listed} AND {is_loaded}")

    def overdue(self, before: float) -> list[JobState]:
        """Return the states of up to five jobs whose next slot was due before this time.

        `health` prints a line for each. The limit keeps that short when every job is overdue.
        """
        return self._select(rows.JOB_STATES, "WHERE due < ? LIMIT 5", before)

    def entry(self, run: Run) -> Entry:
        """Return a run as a line of history, with what only its slot knows.

        For a task, the slot adds its command and options. For passed-over slots, it adds how many
        of them the line stands for. Passed-over slots never ran, but take the form of a `Run` so
        that history is one list.
        """
        needs_slot = run.is_task or run.state in NOT_RUN
        slot = self.slot(run.slot) if needs_slot else None
        if not slot:
            return Entry(run)
        return Entry(run=run, task=slot.task, size=slot.size, until=slot.until)

    def run(self, run_id: int) -> Run | None:
        return next(iter(self.runs_by_id([run_id])), None)

    def start_of_last(self, size: int, run: int, start: int) -> int:
        """Return the offset at which the last `size` stored bytes of a run's output begin.

        This is for showing its tail. The stored output may have gaps, so subtracting `size` from
        the end would not do. Instead, this counts back through the stored chunks. The result is
        never before the offset `start`.
        """
        chunks = "SELECT offset + length(data) AS stop, length(data) FROM output"
        last_first = f"{chunks} WHERE run = ? AND stop > ? ORDER BY offset DESC"
        still_needed = size
        for chunk_end, chunk_length in self._rows(last_first, run, start):
            if chunk_length > still_needed:
                return max(start, int(chunk_end - still_needed))
            still_needed -= chunk_length
        return start

    def runs_after(self, run_id: int, limit: int) -> list[Run]:
        """Return the first `limit` runs and passed-over slots after this id."""
        test = "id > ? ORDER BY id LIMIT ?"
        found = self._runs(f"WHERE {test}", run_id, limit) + self._passed_over(test, run_id, limit)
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
        """Yield runs and passed-over slots, newest first, or with `failed` only the failures.

        `since` and `until` are times, and `before` is an id. `page` is how many to fetch at first.
        """
        # For one job, the index by job keeps the search short. For all jobs, skip the ids that are
        # too old instead.
        floor = self.first_id_since(since) if since and job is None else 0
        # The parameters are `job` (?1), an id to stay below (?2), `floor` (?3) and `since` (?4).
        tests = ["id < ?2", "id >= ?3", f"coalesce(ended_at, {time.time()}) >= ?4"]
        if until is not None:
            tests.append(f"scheduled_at < {float(until)}")
        tests.append("?1 IS NULL" if job is None else family_filter(job))
        test = " AND ".join(tests)

        def in_pages(fetch: Callable[..., list[Run]], where: str) -> Iterator[Run]:
            """Yield what `fetch` finds, newest first, reading a page only when it is needed."""
            clause = f"{where} ORDER BY id DESC LIMIT ?5"
            below = before
            size = page
            while True:
                found = fetch(clause, job, below, floor, since, size)
                yield from found
                if not found or len(found) < size:
                    return
                below = found[-1].id
                size = _PAGE

        if not failed:
            runs = in_pages(self._runs, f"WHERE {test}")
            passed_over = in_pages(self._passed_over, test)
            return heapq.merge(runs, passed_over, reverse=True)

        stored_failures = in_pages(self._runs, f"WHERE {test} AND {schema.IS_FAILURE}")
        return chain(self._left_running(job, until, before), stored_failures)

    def _left_running(self, job: str | None, until: float | None, before: int) -> list[Run]:
        """Return the runs that a dead scheduler left, newest first, filtered as `history` does.

        These runs count as failures. But they are still stored as running, so the query for
        failures does not find them.
        """
        found = []
        for run in reversed(self.open_runs()):
            is_of_job = job in (None, run.job, run.family)
            is_early_enough = run.id < before and (until is None or run.scheduled_at < until)
            if run.state is INTERRUPTED and is_of_job and is_early_enough:
                found.append(run)
        return found

    def latest(self, job: str) -> Run | None:
        """Return the job's latest record, other than a trial."""
        return next((run for run in self.history(job, page=1) if not run.is_trial), None)

    def first_id_since(self, since: float) -> int:
        """Return the lowest id of any record that is still open, or has ended since this time.

        A search by time can skip all lower ids, and so need not scan old history. Finding the
        lowest id is slow if very many runs have ended since that time. In that case return 0, which
        skips nothing.
        """
        recent = "SELECT id FROM runs WHERE ended_at >= ?1"
        recent += f" ORDER BY ended_at LIMIT {_MANY_RECENT_RUNS}"
        [(first_ended, count)] = self._rows(f"SELECT min(id), count(*) FROM ({recent})", since)
        if count == _MANY_RECENT_RUNS:
            return 0
        still_open = "SELECT +id AS id FROM runs WHERE ended_at IS NULL"
        passed_over = f"SELECT +id FROM slots WHERE {IS_PASSED_OVER} AND ended_at >= ?1"
        others = f"SELECT min(id) FROM ({still_open} UNION ALL {passed_over})"
        [(first_other,)] = self._rows(others, since)
        found = [first for first in (first_ended, first_other) if first]
        return min(found) if found else self.last_id() + 1

    def around(self, job: str, start: float, end: float) -> list[Run]:
        """Return a job's history for the period [start, end), to show or explain what it did then.

        That is its runs that were due or were running in the period, and its passed-over slots.
        """
        # The parameters are the job (?1), the period (?2 and ?3) and the lowest id to search (?4).
        going_on = "started_at < ?3 AND coalesce(ended_at, ?2) >= ?2"
        due = "scheduled_at < ?3 AND scheduled_at >= ?2"
        clause = f"WHERE job = ?1 AND id >= ?4 AND ({due} OR {going_on})"
        covering = "job = ?1 AND id >= ?4 AND scheduled_at < ?3 AND until >= ?2"

        def search(lowest_id: int) -> list[Run]:
            """Return the period's records, looking only at ids from this one up."""
            values = job, start, end, lowest_id
            return sorted(self._runs(clause, *values) + self._passed_over(covering, *values))

        floor = self.first_id_since(start)  # to skip what had ended before the period
        found = search(floor)
        # See whether any record found is for a slot in the period. A passed-over stretch always is:
        # even if it began earlier, the query found it because it reaches into the period.
        has_slot_of_period = any(start <= run.scheduled_at or run.state in NOT_RUN for run in found)
        if floor and not has_slot_of_period:
            # If the clock was put back, a slot of the period may have an end time before `start`.
            # The floor would have hidden that slot, so search again without a floor.
            return search(0)
        return found

    def pruned(self, family: str, states: Sequence[RunState]) -> pruning.Pruned:
        """Return how many of a family's runs in these states are no longer stored."""
        return pruning.read(self._rows, family, states)

    def last_started(self, job: str, before: float) -> Run | None:
        """Return the job's latest run that started, among those scheduled by this time."""
        test = "job = ? AND scheduled_at <= ? AND started_at NOT NULL ORDER BY id DESC LIMIT 1"
        return next(iter(self._runs(f"WHERE {test}", job, before)), None)

    def timings(
        self, family: str, limit: int, since: float = 0, until: float = FOREVER
    ) -> list[tuple[float, float]]:
        """Return the duration and lateness, in seconds, of a family's latest runs, newest first.

        Lateness is how long after its slot a run started. A retry, a rerun or a backfill is late
        on purpose, so its lateness is None.
        """
        duration = "max(0, ended_at - started_at)"
        lateness = f"CASE WHEN NOT ({schema.IS_LATE_ON_PURPOSE}) THEN started_at - scheduled_at END"
        has_start_and_end = "ended_at - started_at IS NOT NULL"
        where = f"{family_filter(family)} AND {has_start_and_end}"
        where += f" AND +ended_at >= ?3 AND scheduled_at < ?4 AND {schema.IS_NO_TRIAL}"
        sql = f"SELECT {duration}, {lateness} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?2"
        return self._rows(sql, family, limit, since, until)
