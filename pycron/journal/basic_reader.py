"""The few queries that a scheduler makes of its journal. `reader` adds all the others."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable
from typing import Any, Self

from pycron.journal import breakages, endings, rows, schema
from pycron.journal.location import JOURNAL
from pycron.journal.queue import JournalQueue
from pycron.journal.rows import R
from pycron.journal.schema import IS_PASSED_OVER, translated
from pycron.model import named
from pycron.model.changes import Breakage
from pycron.model.history import Entry
from pycron.model.job import Definition, Listing
from pycron.model.output import Chunk
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, RUNNING, Run
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records

_IN_LIST = "IN (SELECT value FROM json_each(?))"


def open_for_reading(path: str, *, frozen: bool = False) -> sqlite3.Connection:
    """An older journal is shown in today's shape, and is not changed."""
    db = schema.open_read_only(path, frozen=frozen)
    try:
        if (version := schema.version_of(db, path)) == 0:  # created this instant
            db.close()
            return schema.open_empty()
        if version < schema.VERSION:
            from pycron.journal import migration

            migration.show_as_current(db)
    except BaseException:
        db.close()
        raise
    return db


class BasicReader:
    def __init__(self, db: sqlite3.Connection, is_live: bool, folder: str | None = None) -> None:
        self._db, self.is_live = db, is_live
        self._path = os.path.join(folder or "", JOURNAL)
        self.queue = JournalQueue(db, self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        return schema.fetch(self._db, self._path, sql, values)

    def _select(self, table: rows.Table[R], clause: str, *values: Any) -> list[R]:
        return table.read(self._rows(f"{table.select} {clause}", *values))

    def _all(self, table: rows.Table[R]) -> list[R]:
        """Row by row, since a list of the rows would leave its memory with the scheduler."""
        with translated("read", self._path):
            return table.read(self._db.execute(table.select))

    def _runs(self, clause: str, *values: Any) -> list[Run]:
        runs = self._select(rows.RUNS, clause, *values)
        return [self._as_it_stands(run) if run.state is RUNNING else run for run in runs]

    def _passed(self, test: str, *values: Any) -> list[Run]:
        slots = self._select(rows.SLOTS, f"WHERE {IS_PASSED_OVER} AND {test}", *values)
        return [Entry.of_passed(slot).run for slot in slots]

    def _as_it_stands(self, run: Run) -> Run:
        """A run whose scheduler died is interrupted, whether or not that is recorded yet."""
        if run.reason:
            return run.become(INTERRUPTED)
        if self.is_live or ((last := self.scheduler()).cluster and run.owner != last.token):
            return run
        return run.become(INTERRUPTED, reason=Why.DIED())

    def _fact(self, name: str, kind: type[R]) -> R:
        found = self._rows("SELECT value FROM facts WHERE name = ?", name)
        return named.loads(kind, found[0][0] if found else "{}")

    def scheduler(self) -> SchedulerInfo:
        return self._fact("scheduler", SchedulerInfo)

    def cluster(self) -> ClusterInfo:
        return self._fact("cluster", ClusterInfo)

    def held_endings(self) -> list[endings.HeldEnding]:
        found = self._rows("SELECT value FROM facts WHERE name GLOB ?", f"{endings.PREFIX}*")
        return [named.loads(endings.HeldEnding, text) for (text,) in found]

    def outbox(self) -> list[tuple[str, str]]:
        return self._rows("SELECT id, body FROM outbox ORDER BY rowid")

    def open_records(self) -> Records:
        """What a scheduler goes on from."""
        runs = self.open_runs(as_stored=True)
        ids = json.dumps([run.slot for run in runs])
        slots = self._select(rows.SLOTS, f"WHERE id {_IN_LIST}", ids)
        return Records(slots=slots, runs=runs, job_states=self._all(rows.JOB_STATES))

    def job_states(self, names: Iterable[str] | None = None) -> list[JobState]:
        if names is None:
            return self._select(rows.JOB_STATES, "")
        return self._select(rows.JOB_STATES, f"WHERE job {_IN_LIST}", json.dumps(list(names)))

    def last_id(self) -> int:
        last = "coalesce((SELECT id FROM {} ORDER BY id DESC LIMIT 1), 0)".format
        return int(self._rows(f"SELECT max({last('runs')}, {last('slots')})")[0][0])

    def slot(self, slot_id: int) -> Slot | None:
        return next(iter(self._select(rows.SLOTS, "WHERE id = ?", slot_id)), None)

    def definition(self, run: Run) -> Definition | None:
        clause = "WHERE job = ? AND digest = ?"
        return next(iter(self._select(rows.DEFINITIONS, clause, run.job, run.definition)), None)

    def breakage(self, job: str) -> Breakage | None:
        return breakages.read_breakage(self._rows, job)

    def runs_by_id(self, ids: Collection[int]) -> list[Run]:
        test, listed = f"id {_IN_LIST} ORDER BY id", json.dumps(list(ids))
        runs = self._runs(f"WHERE {test}", listed) if ids else []
        return runs if len(runs) == len(ids) else sorted(runs + self._passed(test, listed))

    def open_runs(self, *, as_stored: bool = False) -> list[Run]:
        clause = "WHERE ended_at IS NULL ORDER BY +id"  # the + makes it use the index of ends
        return self._select(rows.RUNS, clause) if as_stored else self._runs(clause)

    def output(self, run_id: int, start: int = 0) -> list[Chunk]:
        clause = "WHERE run = ? AND offset + length(data) > ? ORDER BY offset"
        return self._select(rows.OUTPUT, clause, run_id, start)

    def fingerprints(self) -> dict[str, int]:
        """Of the loaded jobs, by name, and also row by row."""
        with translated("read", self._path):
            listings = map(Listing._make, self._db.execute(rows.JOBS.select))
            return {each.name: each.fingerprint for each in listings}
