"""One-off tasks that have been accepted, and that no scheduler has taken yet."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.journal import schema
from pycron.journal.location import JOURNAL
from pycron.journal.store import translated
from pycron.model.job import Task

MAX_TASKS = 1_000_000
_COLUMNS = ", ".join(Task._fields)


class Peek(NamedTuple):
    """The first tasks of each lock, the locks that have more, and when a delayed one is due."""

    tasks: list[Task]
    more: frozenset[str]
    next_due: float | None


class QueueFullError(PycronError):
    def __init__(self) -> None:
        super().__init__(
            f"the queue holds at most {MAX_TASKS:,} waiting tasks, so nothing was added",
            "let it drain, or submit fewer",
        )


@contextlib.contextmanager
def _durable_transaction(folder: str) -> Iterator[sqlite3.Connection]:
    path = os.path.join(folder, JOURNAL)
    with translated("write", path), contextlib.closing(schema.open_for_writing(path, 30)) as db:
        db.execute("PRAGMA synchronous = FULL")  # once acknowledged, a task outlives a power cut
        db.execute("PRAGMA cache_size = -8192")
        with db:
            db.execute("BEGIN IMMEDIATE")
            yield db


def add(folder: str, tasks: Iterable[Task], now: float) -> None:
    """All of them, or none."""
    with _durable_transaction(folder) as db:
        rows = ((*task, task.due > now) for task in tasks)
        db.executemany(f"INSERT INTO inbox ({_COLUMNS}, delayed) VALUES (?, ?, ?, ?, ?, ?)", rows)
        if db.execute("SELECT count(*) FROM inbox").fetchone()[0] > MAX_TASKS:
            raise QueueFullError


def rescue(damaged: str, folder: str) -> bool:
    """Carry the waiting tasks over from a damaged journal, if they can still be read."""
    try:
        with contextlib.closing(schema.open_for_reading(damaged)) as db:
            rows = db.execute(f"SELECT {_COLUMNS} FROM inbox ORDER BY id")
            add(folder, map(Task._make, rows), time.time())
    except (sqlite3.Error, PycronError):
        return False
    return True


def remove(folder: str, name: str) -> int:
    """One task, or all of a batch. Returns how many there were."""
    with _durable_transaction(folder) as db:
        named = "name = ?1 OR (name > ?1 || '.' AND name < ?1 || '/')"
        return db.execute(f"DELETE FROM inbox WHERE {named}", (name,)).rowcount


def find(db: sqlite3.Connection, name: str) -> Task | None:
    row = db.execute(f"SELECT {_COLUMNS} FROM inbox WHERE name = ?", (name,)).fetchone()
    return Task(*row) if row else None


def first(db: sqlite3.Connection, limit: int) -> tuple[list[Task], int]:
    """The oldest few, and how many wait in all."""
    rows = db.execute(f"SELECT {_COLUMNS} FROM inbox ORDER BY id LIMIT ?", (limit,)).fetchall()
    return [Task(*row) for row in rows], db.execute("SELECT count(*) FROM inbox").fetchone()[0]


def peek(db: sqlite3.Connection, limit: int, now: float) -> Peek:
    next_delayed = "SELECT min(due) FROM inbox WHERE delayed"
    next_due = db.execute(next_delayed).fetchone()[0]
    if next_due is not None and next_due <= now:
        db.execute("UPDATE inbox SET delayed = 0 WHERE delayed AND due <= ?", (now,))
        next_due = db.execute(next_delayed).fetchone()[0]
    tasks: list[Task] = []
    more = set()
    ready = "FROM inbox WHERE NOT delayed"
    lock = db.execute(f"SELECT min(lock) {ready}").fetchone()[0]
    while lock is not None:
        order = "ORDER BY priority DESC, due, id LIMIT ?"
        rows = db.execute(
            f"SELECT {_COLUMNS} {ready} AND lock = ? {order}", (lock, limit)
        ).fetchall()
        tasks += map(Task._make, rows)
        if len(rows) == limit:
            more.add(lock)
        lock = db.execute(f"SELECT min(lock) {ready} AND lock > ?", (lock,)).fetchone()[0]
    return Peek(tasks, frozenset(more), next_due)
