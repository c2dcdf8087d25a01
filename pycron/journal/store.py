"""One connection that writes batches, and what it does about a damaged file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator

from pycron.errors import JournalError
from pycron.journal import schema
from pycron.journal.batch import Batch
from pycron.journal.retention import TYPICAL_RECORD, Retention
from pycron.model.settings import Settings


@contextlib.contextmanager
def translated(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise JournalError(f"cannot {action} {path}: {cause}", schema.is_damage(error)) from None


class Store:
    def __init__(self, path: str, settings: Settings) -> None:
        self.path = path
        self._retention = Retention(settings)
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._next_upkeep = 0.0
        self._unchecked_bytes = 0

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = schema.open_for_writing(self.path, timeout=1)
            self._inode = os.stat(self.path).st_ino
            pages = max(16, min(1000, self._retention.wal_budget // 8192))
            self._db.execute(f"PRAGMA wal_autocheckpoint = {pages}")
            self._db.execute(f"PRAGMA journal_size_limit = {pages * 4096}")
        return self._db

    def write(self, batch: Batch) -> None:
        with translated("write", self.path), self.db as db:
            db.execute("BEGIN IMMEDIATE")
            batch.write(db)
            if batch.jobs is not None:
                self._retention.forget_removed_jobs(db)
        self._unchecked_bytes += batch.output_size + len(batch.runs) * TYPICAL_RECORD

    def tidy(self, batch: Batch) -> bool:
        """Pruning, apart from `write` so that no start waits for it. False if the file is gone."""
        with translated("prune", self.path):
            is_due = time.monotonic() >= self._next_upkeep
            is_due = is_due or self._unchecked_bytes > self._retention.wal_budget // 4
            families = self._retention.due_for_pruning(batch.runs.values())
            if families or is_due:
                with self.db as db:
                    db.execute("BEGIN IMMEDIATE")
                    for family in families:
                        self._retention.prune(db, family)
                    if is_due:
                        self._retention.enforce_size(db)
            if not is_due:
                return True
            self._next_upkeep, self._unchecked_bytes = time.monotonic() + 1, 0
            try:
                is_ours = os.stat(self.path).st_ino == self._inode
                wal_size = os.stat(self.path + "-wal").st_size
            except FileNotFoundError:
                return False
            if wal_size > self._retention.wal_budget:
                # Overlapping readers keep the WAL from restarting; this waits briefly for them.
                self.db.executescript(
                    "PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE);"
                    "PRAGMA busy_timeout = 1000;"
                )
            return is_ours

    def set_aside(self) -> str:
        """Keep a damaged journal for whoever wants to rescue it."""
        aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        for suffix in ("-wal", "-shm", ""):
            with contextlib.suppress(OSError):
                os.rename(self.path + suffix, aside + suffix)
        self.close()
        return aside

    def close(self) -> None:
        if self._db:
            with contextlib.suppress(sqlite3.Error):
                self._db.close()
        self._db = None
