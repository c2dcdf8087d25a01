"""Saving what can be saved from a journal that was removed or damaged.

A task is a one-off command. Those that have not started wait in the table `inbox`.
"""

import contextlib
import os
import sqlite3
import time

from pycron.errors import PycronError
from pycron.journal import schema
from pycron.journal.queue import JournalQueue
from pycron.model.task import Task


def copy(db: sqlite3.Connection, path: str) -> None:
    """Copy a journal whose file was deleted, but which `db` still has open, back to `path`.

    Our journal is merged into whichever journal is at `path` now: either a new one, or an older
    copy of ours that somebody has restored. Any tasks that were submitted to that journal in the
    meantime are kept. In the SQL, `main` is our journal and `new` is the one at `path`.
    """
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'inbox'")
    other_tables = [name for (name,) in tables]
    db.execute("ATTACH ? AS new", (path,))
    with db:
        db.execute("BEGIN")
        # An older copy may show runs as open, and tasks as waiting, that have since ended.
        db.execute("DELETE FROM new.runs WHERE ended_at IS NULL")
        db.execute("DELETE FROM new.inbox WHERE name IN (SELECT job FROM main.runs)")
        # Its list of jobs and its undelivered alerts are out of date too.
        db.execute("DELETE FROM new.jobs")
        db.execute("DELETE FROM new.outbox")
        for table in other_tables:
            db.execute(f"REPLACE INTO new.{table} SELECT * FROM main.{table}")
        # Our tasks are copied without their ids, since other tasks in `new` may have the same ids.
        columns = f"{', '.join(Task._fields)}, delayed"
        waiting = f"SELECT {columns} FROM main.inbox ORDER BY id"
        db.execute(f"REPLACE INTO new.inbox ({columns}) {waiting}")


def set_aside(path: str) -> str:
    """Rename a damaged journal and its write-ahead log, and return the journal's new path.

    This frees the path for a new journal, and keeps the old one for whoever wants to repair it.
    """
    aside = f"{path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(OSError):
            os.rename(path + suffix, aside + suffix)
    return aside


def waiting_tasks(db: sqlite3.Connection | None, path: str) -> list[Task] | None:
    """Return the tasks that wait in a journal, or None if they cannot be read.

    If `db` is given, the tasks are read through it, since an open connection can read a journal
    even after the file was deleted. `db` is then closed. Otherwise the file at `path` is opened.
    """
    try:
        with contextlib.closing(db or schema.open_read_only(path)) as old:
            return list(JournalQueue(old, path).everything())
    except (sqlite3.Error, PycronError):
        return None
