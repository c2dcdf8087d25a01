"""Every query that readers make. None holds a transaction open, so none can make the WAL grow."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pycron.journal import inbox, schema
from pycron.journal.location import JOURNAL, is_owned
from pycron.journal.retention import family_filter
from pycron.journal.store import translated
from pycron.model.job import Listing, Task
from pycron.model.output import Chunk
from pycron.model.run import INTERRUPTED, QUEUED, RUNNING, Note, Run, Standing

_RUNS = f"SELECT {', '.join(Run._fields)} FROM runs"
_STANDINGS = f"SELECT {', '.join(Standing._fields)} FROM standings"
_JOBS = f"SELECT {', '.join(Listing._fields)} FROM jobs"
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_PAGE = 200
_MOST_RUNS_DRAWN = 1200  # all that the default retention keeps of a job


class Journal:
    def __init__(self, db: sqlite3.Connection, is_live: bool, folder: str | None = None) -> None:
        self._db = db
        self.is_live = is_live
        self.folder = folder
        self.exists = True

    @classmethod
    def open(cls, folder: str | None, *, is_live: bool | None = None) -> "Journal":
        """A journal that is not there yet reads as empty."""
        path = os.path.join(folder or "", JOURNAL)
        with translated("read", path):
            if folder and os.path.isdir(folder) and JOURNAL in os.listdir(folder):
                is_live = is_owned(folder) if is_live is None else is_live
                is_read_only = not is_live and not os.access(folder, os.W_OK)
                return cls(schema.open_for_reading(path, frozen=is_read_only), is_live, folder)
        journal = cls(schema.open_empty(), False, folder)
        journal.exists = False
        return journal

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error:
            with translated("read", os.path.join(self.folder or "", JOURNAL)):
                raise

    def _runs(self, clause: str, *values: Any) -> list[Run]:
        runs = map(Run._make, self._rows(f"{_RUNS} {clause}", *values))
        return [self._as_it_stands(run) if run.state == RUNNING else run for run in runs]

    def _as_it_stands(self, run: Run) -> Run:
        """A run whose scheduler died is interrupted, whether or not that is recorded yet."""
        if run.reason:
            return run._replace(state=INTERRUPTED)
        scheduler = {} if self.is_live else self.scheduler()
        if self.is_live or (scheduler.get("cluster") and run.owner != scheduler.get("token")):
            return run
        return run._replace(state=INTERRUPTED, reason="the scheduler died")

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._rows("SELECT * FROM facts")}

    def scheduler(self) -> dict[str, Any]:
        """What the running or the last scheduler said about itself."""
        return dict(self.facts().get("scheduler") or {})

    def cluster(self) -> dict[str, Any]:
        """Its nodes and its count of waiting tasks, as last heard."""
        return dict(self.facts().get("cluster") or {"nodes": [], "waiting_tasks": 0})

    def notes(self, since: float = 0, until: float = 1e11, limit: int = 1000) -> list[Note]:
        sql = "SELECT at, level, text FROM notes WHERE at BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
        return [Note(*row) for row in reversed(self._rows(sql, since, until, limit))]

    def jobs(self, search: str = "", offset: int = 0, limit: int = -1) -> list[Listing]:
        """In the files' order."""
        sql = f"{_JOBS} WHERE {_matches(search)} ORDER BY position LIMIT ?2 OFFSET ?3"
        return list(map(Listing._make, self._rows(sql, search, limit, offset)))

    def jobs_failing_first(self, search: str, offset: int, limit: int) -> tuple[list[Listing], int]:
        """One page, and how many match in all."""
        failing = "(SELECT job FROM standings WHERE streak > 0)"
        page: list[Listing] = []
        for test in ("IN", "NOT IN"):
            where = f"WHERE name {test} {failing} AND {_matches(search)}"
            sql = f"{_JOBS} {where} ORDER BY position LIMIT ?2 OFFSET ?3"
            page += map(Listing._make, self._rows(sql, search, limit - len(page), offset))
            if test == "IN":
                [(passed,)] = self._rows(f"SELECT count(*) FROM jobs {where}", search)
                offset = max(0, offset - passed)
        if not search:
            return page, self.job_count()
        return page, self._rows(f"SELECT count(*) FROM jobs WHERE {_matches(search)}", search)[0][0]

    def job_names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM jobs ORDER BY position")]

    def zones_other_than(self, zone: str) -> dict[str, str]:
        return dict(self._rows("SELECT name, zone FROM jobs WHERE zone != ?", zone))

    def position_of(self, name: str) -> int:
        return int(self._rows("SELECT position - 1 FROM jobs WHERE name = ?", name)[0][0])

    def failing_count(self) -> int:
        sql = "SELECT count(*) FROM standings CROSS JOIN jobs ON name = job WHERE streak > 0"
        return int(self._rows(sql)[0][0])

    def open_counts(self) -> dict[str, int]:
        sql = "SELECT state, count(*) FROM runs WHERE ended_at IS NULL GROUP BY 1"
        counts = dict(self._rows(sql))
        queued = counts.get(QUEUED, 0) + self.waiting_tasks(0)[1]
        return {RUNNING: counts.get(RUNNING, 0) * self.is_live, QUEUED: queued}

    def job_count(self) -> int:
        return int(self._rows("SELECT coalesce(max(position), 0) FROM jobs")[0][0])

    def job(self, name: str) -> Listing | None:
        return next(map(Listing._make, self._rows(f"{_JOBS} WHERE name = ?", name)), None)

    def names_starting(self, prefix: str, limit: int) -> list[str]:
        """Loaded jobs if any match; else removed jobs and tasks."""
        for column, table in (("name", "jobs"), ("job", "runs"), ("name", "inbox")):
            span = f"{column} >= ?1 AND {column} < ?1 || char(1114111)"
            sql = f"SELECT DISTINCT {column} FROM {table} WHERE {span} ORDER BY 1 LIMIT ?2"
            if names := self._rows(sql, prefix, limit):
                return [name for (name,) in names]
        return []

    def knows(self, name: str) -> bool:
        sql = "SELECT 1 FROM jobs WHERE name = ?1 UNION ALL SELECT 1 FROM runs WHERE job = ?1"
        sql += " UNION ALL SELECT 1 FROM inbox WHERE name = ?1 LIMIT 1"
        return bool(self._rows(sql, name))

    def standings(self, names: Iterable[str] | None = None) -> list[Standing]:
        if names is None:
            return list(map(Standing._make, self._rows(_STANDINGS)))
        rows = self._rows(f"{_STANDINGS} WHERE job {_IN_LIST}", json.dumps(list(names)))
        return list(map(Standing._make, rows))

    def standing(self, name: str) -> Standing:
        return next(iter(self.standings([name])), Standing(name))

    def failing(self, streak: int = 1) -> list[Standing]:
        loaded = "job IN (SELECT name FROM jobs WHERE name = job)"
        rows = self._rows(f"{_STANDINGS} WHERE streak > 0 AND streak >= ? AND {loaded}", streak)
        return list(map(Standing._make, rows))

    def last_id(self) -> int:
        return int(self._rows("SELECT coalesce(max(id), 0) FROM runs")[0][0])

    def run(self, run_id: int) -> Run | None:
        return next(iter(self.runs_by_id([run_id])), None)

    def runs_by_id(self, ids: Iterable[int]) -> list[Run]:
        return self._runs(f"WHERE id {_IN_LIST} ORDER BY id", json.dumps(list(ids)))

    def runs_after(self, run_id: int, limit: int) -> list[Run]:
        return self._runs("WHERE id > ? ORDER BY id LIMIT ?", run_id, limit)

    def open_runs(self, *, as_stored: bool = False) -> list[Run]:
        clause = "INDEXED BY runs_by_end WHERE ended_at IS NULL ORDER BY id"
        if as_stored:
            return list(map(Run._make, self._rows(f"{_RUNS} {clause}")))
        return self._runs(clause)

    def history(
        self,
        job: str | None = None,
        *,
        failed: bool = False,
        since: float = 0,
        before: int = 1 << 62,
    ) -> Iterator[Run]:
        """Newest first, fetched a page at a time."""
        tests = ["id < ?2", "id >= ?3", f"coalesce(ended_at, {time.time()}) >= ?4"]
        tests += [family_filter(job) if job is not None else "?1 IS NULL"]
        unrecorded = []
        if failed:
            tests.append(schema.IS_FAILURE)
            unrecorded = [run for run in self.open_runs() if run.state == INTERRUPTED]
        yield from (run for run in unrecorded[::-1] if job in (None, run.job) and run.id < before)
        floor = self.first_id_since(since) if since and job is None else 0
        clause = f"WHERE {' AND '.join(tests)} ORDER BY id DESC LIMIT ?5"
        size = 32
        while page := self._runs(clause, job, before, floor, since, size):
            yield from page
            before, size = page[-1].id, _PAGE

    def first_id_since(self, since: float) -> int:
        """Saves scanning all of history when few runs are that recent."""
        recent = "SELECT id FROM runs INDEXED BY runs_by_end WHERE ended_at >= ?1 LIMIT 5000"
        lowest, count = self._rows(f"SELECT min(id), count(*) FROM ({recent})", since)[0]
        ids = [run.id for run in self.open_runs(as_stored=True)] + [lowest or self.last_id() + 1]
        return 0 if count == 5000 else min(ids)

    def around(self, job: str, start: float, end: float) -> list[Run]:
        """Records of slots in [start, end), and runs that were going on at the time."""
        slot = "scheduled_at < ?3 AND coalesce(last_slot, scheduled_at) >= ?2"
        going_on = "started_at < ?3 AND coalesce(ended_at, ?2) >= ?2"
        return self._runs(f"WHERE job = ?1 AND ({slot} OR {going_on}) ORDER BY id", job, start, end)

    def timings(self, family: str, limit: int) -> list[tuple[float, float]]:
        """Duration and lateness of the latest runs, newest first. A retry is late on purpose."""
        columns = "max(0, ended_at - started_at), iif(attempt = 1, started_at - scheduled_at, NULL)"
        where = f"{family_filter(family)} AND ended_at - started_at IS NOT NULL"
        sql = f"SELECT {columns} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?2"
        return self._rows(sql, family, limit)

    def stretches(
        self, jobs: Iterable[str], start: float, end: float, step: float
    ) -> Iterator[list[tuple[str, float, float, int]]]:
        """For each job, the state, start, end and count of its runs, joined by `step`."""
        begin = "coalesce(started_at, scheduled_at)"
        finish = "iif(started_at, coalesce(ended_at, ?3), coalesce(last_slot, scheduled_at))"
        recent = f"SELECT state, {begin} AS a, {finish} AS b FROM runs WHERE job = ?1 AND id >= ?5"
        recent += f" ORDER BY id DESC LIMIT {_MOST_RUNS_DRAWN}"
        sql = f"SELECT state, min(a), max(b), count(*) FROM ({recent}) WHERE b >= ?2"
        sql += " GROUP BY state, CAST(a / ?4 AS INTEGER) ORDER BY 2"
        floor = self.first_id_since(start)
        return (self._rows(sql, job, start, end, step, floor) for job in jobs)

    def attempts(self, run: Run) -> list[Run]:
        first = run.first_attempt or run.id
        return self._runs("WHERE id = ?1 OR first_attempt = ?1 ORDER BY id", first)

    def overdue(self, before: float) -> list[Standing]:
        return list(map(Standing._make, self._rows(f"{_STANDINGS} WHERE due < ? LIMIT 5", before)))

    def has_waiting_tasks(self, prefix: str) -> bool:
        span = "name >= ?1 AND name < ?1 || char(1114111)"
        return bool(self._rows(f"SELECT 1 FROM inbox WHERE {span} LIMIT 1", prefix))

    def output(self, run_id: int, start: int = 0) -> list[Chunk]:
        sql = "SELECT run, offset, stream, data FROM output WHERE run = ?"
        rows = self._rows(f"{sql} AND offset + length(data) > ? ORDER BY offset", run_id, start)
        return list(map(Chunk._make, rows))

    def waiting_task(self, name: str) -> Task | None:
        with translated("read", JOURNAL):
            return inbox.find(self._db, name)

    def waiting_tasks(self, limit: int) -> tuple[Sequence[Task], int]:
        with translated("read", JOURNAL):
            return inbox.first(self._db, limit)


def _matches(search: str) -> str:
    return "instr(lower(name || ' ' || command), lower(?1))" if search else "?1 = ''"
