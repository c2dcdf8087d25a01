"""This machine's queue of one-off tasks: the journal's table `inbox`.

A task is ready, or else delayed until it is due. Tasks that share a `lock` wait for each other, so
the queue is read lock by lock. Tasks that were submitted together are a batch: NAME.1, NAME.2...
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from pycron.journal import schema
from pycron.journal.location import JOURNAL
from pycron.model import task as tasks
from pycron.model.task import Peek, QueueFullError, Task, TaskQueue

_COLUMNS = ", ".join(Task._fields)
_INTO = f"INTO inbox ({_COLUMNS}, delayed) VALUES (?, ?, ?, ?, ?, ?)"
_READY = "FROM inbox WHERE NOT delayed"
# SQL that picks the tasks which will start first. Its parameters are a limit (?1), the present time
# (?2) and a text to search for (?3). Tasks that are already due tie on `max(due, ?2)`, so priority
# decides among them. Sorting by length puts NAME.9 before NAME.10.
FIRST_TO_START = """
    WHERE ?3 = '' OR instr(lower(name || ' ' || json_extract(spec, '$.command')), lower(?3))
    ORDER BY max(due, ?2), priority DESC, due, length(name), name LIMIT ?1
"""


class JournalQueue:
    """Implements `TaskQueue` on the journal's table `inbox`."""

    def __init__(self, db: sqlite3.Connection, path: str) -> None:
        self._db = db
        self._path = path

    def add(self, new: Iterable[Task], now: float) -> None:
        """Add all of these tasks, or add none and raise `QueueFullError`."""
        with schema.translated("write", self._path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(f"INSERT {_INTO}", ((*task, task.due > now) for task in new))
            if self.count() > tasks.MAX_WAITING:
                raise QueueFullError

    def peek(self, limit: int, now: float) -> Peek:
        """Return the first `limit` ready tasks of each lock, after marking due tasks as ready.

        The limit applies to each lock separately. Otherwise a long line of tasks waiting for one
        busy lock could hide other tasks that are free to start. Tasks with no lock have the lock
        "". The result also says which locks may have more, and when the next delayed task is due.
        """
        next_due = self._release_due(now)
        order = "ORDER BY priority DESC, due, id LIMIT ?"
        found: list[Task] = []
        locks_with_more = set()
        lock = self._value(f"SELECT min(lock) {_READY}")
        while lock is not None:
            rows = self._rows(f"SELECT {_COLUMNS} {_READY} AND lock = ? {order}", lock, limit)
            found += map(Task._make, rows)
            if len(rows) == limit:
                locks_with_more.add(lock)
            lock = self._value(f"SELECT min(lock) {_READY} AND lock > ?", lock)
        return Peek(tasks=found, more=frozenset(locks_with_more), next_due=next_due)

    def _release_due(self, now: float) -> float | None:
        """Mark the delayed tasks that are due as ready, and return when the next one is due."""
        earliest = "SELECT min(due) FROM inbox WHERE delayed"
        next_due: float | None = self._value(earliest)
        if next_due is not None and next_due <= now:
            self._rows("UPDATE inbox SET delayed = 0 WHERE delayed AND due <= ?", now)
            next_due = self._value(earliest)
        return next_due

    def find(self, name: str) -> Task | None:
        rows = self._rows(f"SELECT {_COLUMNS} FROM inbox WHERE name = ?", name)
        return Task._make(rows[0]) if rows else None

    def remove(self, name: str) -> int:
        """Delete a task, or all tasks of the batch with this name. Return how many went."""
        named = "name = ?1 OR (name > ?1 || '.' AND name < ?1 || '/')"  # "/" follows "."
        with schema.translated("write", self._path):
            count = self._db.execute(f"DELETE FROM inbox WHERE {named}", (name,)).rowcount
            schema.empty_wal(self._db)  # the deleted commands may have held secrets
        return count

    def count(self) -> int:
        return int(self._value("SELECT count(*) FROM inbox"))

    def first(self, limit: int, now: float, search: str = "") -> list[Task]:
        """Return the first `limit` tasks to start whose name or command contains `search`."""
        rows = self._rows(f"SELECT {_COLUMNS} FROM inbox {FIRST_TO_START}", limit, now, search)
        return list(map(Task._make, rows))

    def everything(self) -> Iterator[Task]:
        with schema.translated("read", self._path):
            rows = self._db.execute(f"SELECT {_COLUMNS} FROM inbox ORDER BY id")
            yield from map(Task._make, rows)

    def add_rescued(self, old: Iterable[Task]) -> None:
        """Add tasks that were saved from a lost journal, within the caller's transaction.

        They have been accepted once already, so the limit on the queue's size does not apply.
        """
        delayed = True  # the next `peek` releases those that are due
        self._db.executemany(f"INSERT OR IGNORE {_INTO}", ((*task, delayed) for task in old))

    def has_any(self, prefix: str) -> bool:
        """Return whether any waiting task's name starts with this prefix."""
        span = "name >= ?1 AND name < ?1 || char(1114111)"  # the last character of Unicode
        return bool(self._rows(f"SELECT 1 FROM inbox WHERE {span} LIMIT 1", prefix))

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        return schema.fetch(self._db, self._path, sql, values)

    def _value(self, sql: str, *values: Any) -> Any:
        return self._rows(sql, *values)[0][0]


@contextlib.contextmanager
def open_queue(folder: str) -> Iterator[TaskQueue]:
    """Open a state directory's task queue, for a command such as `submit` to write to directly.

    No scheduler need be running.
    """
    path = os.path.join(folder, JOURNAL)
    with (
        schema.translated("write", path),
        contextlib.closing(schema.open_for_writing(path, timeout=30)) as db,
    ):
        db.execute("PRAGMA synchronous = FULL")  # once acknowledged, a task outlives a power cut
        db.execute("PRAGMA cache_size = -8192")  # 8 MiB, since a batch may have many tasks
        yield JournalQueue(db, path)
