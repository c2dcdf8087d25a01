"""Changes on their way into the journal, written as one transaction."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pycron.model.job import Job, Listing, listing_of
from pycron.model.output import Chunk, Trim
from pycron.model.run import OPEN, Note, Run, Standing

# What is held while the journal cannot be written.
_MAX_RUNS = 20_000
_MAX_OUTPUT = 32 << 20
_MAX_NOTES = 1000
_ROW_COST = 200

# sqlite3 looks for an adapter for every None, and failing to find one doubles the cost of a row.
sqlite3.register_adapter(type(None), {None: None}.get)


def _upsert(table: str, fields: tuple[str, ...]) -> str:
    return f"REPLACE INTO {table} ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})"


_PUT_RUN = _upsert("runs", Run._fields)
_PUT_STANDING = _upsert("standings", Standing._fields)
_PUT_CHUNK = _upsert("output", Chunk._fields)
_PUT_JOB = _upsert("jobs", Listing._fields)


class Batch:
    def __init__(self) -> None:
        self.runs: dict[int, Run] = {}
        self.standings: dict[str, Standing] = {}
        self.output: list[Chunk | Trim] = []
        self.notes: list[Note] = []
        self.outbox: dict[str, str | None] = {}  # None removes
        self.facts: dict[str, Any] = {}
        self.jobs: Mapping[str, Job | Listing] | None = None
        self.output_size = 0
        self.dropped_runs = 0

    def __bool__(self) -> bool:
        parts = self.runs, self.standings, self.output, self.notes, self.outbox, self.facts
        return any(parts) or self.jobs is not None

    def add(self, runs: Iterable[Run] = (), standings: Iterable[Standing] = ()) -> None:
        for run in runs:
            self.runs[run.id] = run
        for standing in standings:
            self.standings[standing.job] = standing

    def add_output(self, items: Iterable[Chunk | Trim]) -> None:
        for item in items:
            if self.output_size < _MAX_OUTPUT:  # past it, readers see a gap in the offsets
                self.output_size += _ROW_COST + (len(item.data) if isinstance(item, Chunk) else 0)
                self.output.append(item)

    def merge(self, newer: "Batch") -> None:
        """Hold more while the journal is behind, within bounds."""
        self.runs.update(newer.runs)
        self.standings.update(newer.standings)
        self.add_output(newer.output)
        self.notes = (self.notes + newer.notes)[-_MAX_NOTES:]
        self.outbox.update(newer.outbox)
        self.facts.update(newer.facts)
        self.jobs = self.jobs if newer.jobs is None else newer.jobs
        self.dropped_runs += newer.dropped_runs
        if len(self.runs) > _MAX_RUNS + len(newer.runs):
            # The oldest stay: their rows may exist already, and must not be left open.
            middle = list(self.runs.values())[_MAX_RUNS // 2 : -(_MAX_RUNS // 4 + len(newer.runs))]
            for run in [run for run in middle if run.state not in OPEN and not run.task]:
                del self.runs[run.id]
                self.dropped_runs += 1

    def write(self, db: sqlite3.Connection) -> None:
        if self.jobs is not None:
            db.execute("DELETE FROM jobs")
            _put(db, _PUT_JOB, _listings(self.jobs.values()))
        _put(db, _PUT_RUN, self.runs.values())
        _put(db, _PUT_STANDING, map(self.standings.__getitem__, sorted(self.standings)))
        # A task leaves the inbox in the same transaction that gives it a run.
        if tasks := [(run.job,) for run in self.runs.values() if run.task]:
            db.executemany("DELETE FROM inbox WHERE name = ?", tasks)
        for item in self.output:
            if isinstance(item, Chunk):
                db.execute(_PUT_CHUNK, item)
            else:
                _trim(db, item)
        if self.notes:
            db.executemany("INSERT INTO notes (at, level, text) VALUES (?, ?, ?)", self.notes)
            db.execute(f"DELETE FROM notes WHERE id <= last_insert_rowid() - {_MAX_NOTES}")
        for key, body in self.outbox.items():
            db.execute("DELETE FROM outbox WHERE id = ?", (key,))
            if body is not None:
                db.execute("INSERT INTO outbox VALUES (?, ?)", (key, body))
        for name, value in self.facts.items():
            db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


def _put(db: sqlite3.Connection, sql: str, records: Iterable[tuple[Any, ...]]) -> None:
    db.executemany(sql, map(tuple, records))  # plain tuples bind much faster than named ones


def _listings(jobs: Iterable[Job | Listing]) -> Iterator[Listing]:
    return (listing_of(job) if isinstance(job, Job) else job for job in jobs)


def _trim(db: sqlite3.Connection, trim: Trim) -> None:
    inside = "run = ?1 AND offset >= ?2 AND offset < ?3"
    shortened = "data = substr(data, ?3 - offset + 1), offset = ?3"
    db.execute(f"DELETE FROM output WHERE {inside} AND offset + length(data) <= ?3", trim)
    db.execute(f"UPDATE OR REPLACE output SET {shortened} WHERE {inside}", trim)
