"""One connection that writes batches, and what it does about a damaged file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Mapping

from pycron.journal import rows, schema
from pycron.journal.batch import Batch
from pycron.journal.retention import TYPICAL_RECORD, Retention
from pycron.journal.schema import translated
from pycron.model.job import Definition, Job, Listing, definition_of
from pycron.model.settings import Settings


class Store:
    """Whoever has one must hold the folder's lock, since it migrates an older journal."""

    def __init__(
        self, path: str, settings: Settings, tell: Callable[[str], None] = lambda news: None
    ) -> None:
        self.path, self._tell = path, tell
        self._jobs: Mapping[str, Job | Listing] = {}
        self._defined: dict[str, int] = {}  # the definition of each job's latest run
        self._retention = Retention(settings)
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._next_upkeep = 0.0
        self._unchecked_bytes = 0

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = self._open()
            self._inode = os.stat(self.path).st_ino
            pages = max(16, min(1000, self._retention.wal_budget // 8192))
            self._db.execute(f"PRAGMA wal_autocheckpoint = {pages}")
            self._db.execute(f"PRAGMA journal_size_limit = {pages * 4096}")
        return self._db

    def _open(self) -> sqlite3.Connection:
        with contextlib.ExitStack() as on_error:
            db = schema.open_for_writing(self.path, timeout=1)
            on_error.callback(db.close)
            if schema.version_of(db, self.path) < schema.VERSION:
                from pycron.journal import migration

                backup = migration.migrate(db, self.path)
                kept = (
                    f"the old one is kept as {backup}"
                    if backup
                    else "there was no room to keep the old one"
                )
                self._tell(f"the journal has been upgraded; {kept}")
            on_error.pop_all()
        return db

    def write(self, batch: Batch) -> None:
        definitions = self._new_definitions(batch)
        with translated("write", self.path), self.db as db:
            db.execute("BEGIN IMMEDIATE")
            batch.write(db)
            if definitions:
                rows.DEFINITIONS.put(db, definitions)
            if batch.jobs is not None:
                self._retention.forget_removed_jobs(db)
        if batch.jobs is not None:
            self._jobs, self._defined = batch.jobs, {}
        self._defined.update((each.job, each.digest) for each in definitions)
        self._unchecked_bytes += batch.output_size + len(batch.runs) * TYPICAL_RECORD

    def _new_definitions(self, batch: Batch) -> list[Definition]:
        """A definition is stored with its first run, so loading a large crontab stores none."""
        found = []
        for run in batch.runs.values():
            if run.definition is not None and self._defined.get(run.job) != run.definition:
                self._defined.pop(run.job, None)
                forms = (jobs.get(run.job) for jobs in (self._jobs, batch.jobs or {}))
                known = (definition_of(job) for job in forms if isinstance(job, Job))
                found += [each for each in known if each.digest == run.definition]
        return found

    def tidy(self, batch: Batch) -> bool:
        """Pruning, apart from `write` so that no start waits for it. False if the file is gone."""
        with translated("prune", self.path):
            is_due = time.monotonic() >= self._next_upkeep
            is_due = is_due or self._unchecked_bytes > self._retention.wal_budget // 4
            families = self._retention.due_for_pruning(batch)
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
        self._db, self._defined = None, {}
