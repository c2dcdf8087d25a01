"""One connection that writes batches, and what it does about a damaged or missing file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import filterfalse

from pycron.errors import JournalError
from pycron.journal import pruning, rescue, rows, schema
from pycron.journal.batch import Batch
from pycron.journal.breakages import BreakageWriter
from pycron.journal.location import identity
from pycron.journal.queue import JournalQueue
from pycron.journal.retention import Retention
from pycron.journal.schema import translated
from pycron.journal.space import TYPICAL_RECORD
from pycron.model.job import Definition, Job, Listing, definition_of
from pycron.model.settings import Settings
from pycron.model.task import Task

_SECONDS_BETWEEN_SYNCS = 0.05


class Store:
    """Whoever has one must hold the folder's lock, since it migrates an older journal."""

    def __init__(
        self, path: str, settings: Settings, tell: Callable[[str], None] = lambda news: None
    ) -> None:
        self.path, self._tell = path, tell
        self._jobs: Mapping[str, Job | Listing] = {}
        self._defined: dict[str, int] = {}  # the definition of each job's latest run
        self._retention = Retention(settings)
        self._breakages = BreakageWriter()
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self.rescued_tasks: list[Task] = []  # from a journal that was given up
        self._next_upkeep = self._next_sync = 0.0
        self._owes_sync = False
        self._unchecked_bytes = 0

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = self._open()
            self._file = identity(self.path)
            pages = max(16, min(1000, self._retention.wal_budget // 8192))
            self._db.execute(f"PRAGMA wal_autocheckpoint = {pages}")
            self._db.execute(f"PRAGMA journal_size_limit = {pages * 4096}")
        return self._db

    def _open(self) -> sqlite3.Connection:
        with contextlib.ExitStack() as on_error:
            db = schema.open_for_writing(self.path, timeout=1)
            on_error.callback(db.close)
            version = schema.version_of(db, self.path)
            if version < schema.VERSION:
                from pycron.journal import migration

                backup = migration.migrate(db, self.path, version)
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
        with translated("write", self.path), self._syncing(batch), self.db as db:
            db.execute("BEGIN IMMEDIATE")
            if self.rescued_tasks:
                JournalQueue(db, self.path).take_in(self.rescued_tasks)
            gaps = pruning.jobs_with_gaps(db, batch)
            batch.write(db)
            pruning.note_gaps(db, batch, gaps)
            self._breakages.write(db, batch)
            if definitions:
                rows.DEFINITIONS.put(db, definitions)
            if batch.jobs is not None:
                self._retention.forget_removed_jobs(db)
        self.rescued_tasks = []
        self._breakages.forget_ended(batch)
        if batch.jobs is not None:
            self._jobs, self._defined = batch.jobs, {}
        self._defined.update((each.job, each.digest) for each in definitions)
        self._unchecked_bytes += batch.output_size + len(batch.runs) * TYPICAL_RECORD

    @contextlib.contextmanager
    def _syncing(self, batch: Batch) -> Iterator[None]:
        """In a flood, a commit that must last leaves the forcing to one of the next."""
        self._owes_sync |= batch.must_last
        if not self._owes_sync or time.monotonic() < self._next_sync:
            yield
            return
        self.db.execute("PRAGMA synchronous = FULL")
        try:
            yield
        finally:
            self.db.execute("PRAGMA synchronous = NORMAL")
        self._owes_sync, self._next_sync = False, time.monotonic() + _SECONDS_BETWEEN_SYNCS

    def _new_definitions(self, batch: Batch) -> list[Definition]:
        """A definition is stored with its first run, so loading a large crontab stores none."""
        found = []
        old_names = {new: old for old, new in batch.renames}
        for run in batch.runs.values():
            if run.definition is not None and self._defined.get(run.job) != run.definition:
                self._defined.pop(run.job, None)
                names = {run.job, old_names.get(run.job, run.job)}
                forms = (
                    jobs.get(name) for jobs in (self._jobs, batch.jobs or {}) for name in names
                )
                known = (definition_of(job) for job in forms if isinstance(job, Job))
                found += [
                    each._replace(job=run.job) for each in known if each.digest == run.definition
                ]
        return found

    def tidy(self, batch: Batch) -> None:
        """Pruning, apart from `write` so that no start waits for it."""
        with translated("prune", self.path):
            # Upkeep would compete with the start of a process, whose pid or end will follow soon.
            is_due = time.monotonic() >= self._next_upkeep and not batch.has_only_starts
            is_due = is_due or self._unchecked_bytes > self._retention.wal_budget // 4
            families = self._retention.due_for_pruning(batch)
            if families or is_due:
                with self.db as db:
                    db.execute("BEGIN IMMEDIATE")
                    for family in families:
                        self._retention.prune(db, family)
                    if is_due:
                        self._retention.enforce_size(db)
            if is_due:
                self._next_upkeep, self._unchecked_bytes = time.monotonic() + 1, 0
                self._shorten_log()
                self.db.execute("PRAGMA shrink_memory")  # or the cache would hide a ruined file

    def _shorten_log(self) -> None:
        """Overlapping readers keep the write-ahead log from restarting; this waits briefly."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.getsize(self.path + "-wal") > self._retention.wal_budget:
                self.db.executescript(
                    "PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE);"
                    "PRAGMA busy_timeout = 1000;"
                )

    def is_in_place(self) -> bool:
        """Whether readers would find what is being written. Any thread may ask."""
        try:
            status, _ = os.stat(self.path), os.stat(self.path + "-wal")
        except OSError:
            return self._db is None
        return self._db is None or (
            (status.st_dev, status.st_ino) == self._file and status.st_size > 0
        )

    def put_back(self) -> None:
        """The open file can still be read, so all of it is copied to where it belongs."""
        with translated("put back", self.path):
            if identity(self.path) == self._file:
                if not os.path.getsize(self.path):
                    raise JournalError(f"{self.path} was emptied", is_damage=True)
                self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # only its log is gone
            else:
                self._open().close()
                rescue.copy(self.db, self.path)
        self.close()

    def give_up(self, path: str, has_started: Callable[[Task], bool]) -> bool:
        """Start afresh with the tasks that wait in the old file. False if they cannot be read."""
        waiting = rescue.waiting_tasks(self._db, path)
        self.rescued_tasks += filterfalse(has_started, waiting or ())
        self.close()
        return waiting is not None

    def close(self) -> None:
        if self._db:
            with contextlib.suppress(sqlite3.Error):
                self._db.close()
        self._db, self._defined = None, {}
