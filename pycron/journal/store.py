"""The one connection that writes the journal, and what it does about a damaged or missing file.

A batch is the changes that are written in one transaction. A definition is a job's schedule,
command and options, as they were for a run. A task is a one-off command. A family is one job, or
all tasks together. The WAL is SQLite's write-ahead log.
"""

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
from pycron.model.task import Task, is_masked

_SECONDS_BETWEEN_SYNCS = 0.05
_PAGE_SIZE = 4096


class Store:
    """Writes batches to the journal, prunes it, and replaces its file when that is lost.

    The caller must hold the state directory's lock, since opening an older journal migrates it.
    """

    def __init__(
        self, path: str, settings: Settings, tell: Callable[[str], None] = lambda news: None
    ) -> None:
        self.path = path
        self._log_info = tell
        self._jobs: Mapping[str, Job | Listing] = {}  # as last written; definitions come from these
        # By job, the digest of the definition that was last stored, so that it is not written again
        # for every run.
        self._stored_digests: dict[str, int] = {}
        self._retention = Retention(settings)
        self._breakages = BreakageWriter()
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None  # the open file's device and inode
        self.rescued_tasks: list[Task] = []  # from a lost journal, for the next write to store
        self._next_size_check = 0.0
        self._next_sync = 0.0
        self._needs_sync = False  # a batch asked to be forced to disk, and that is still to be done
        self._wal_has_secret = False  # the WAL may still hold the secrets of a task that has ended
        self._unchecked_bytes = 0  # written since the size was last checked

    @property
    def db(self) -> sqlite3.Connection:
        """Return the connection, opening it on first use."""
        if self._db is None:
            self._db = self._open()
            self._file = identity(self.path)
            # To keep the WAL within its budget, have SQLite checkpoint it at about half of that.
            half_budget = self._retention.wal_budget // 2
            pages = max(16, min(1000, half_budget // _PAGE_SIZE))
            self._db.execute(f"PRAGMA wal_autocheckpoint = {pages}")
            self._db.execute(f"PRAGMA journal_size_limit = {pages * _PAGE_SIZE}")
        return self._db

    def _open(self) -> sqlite3.Connection:
        """Open the journal to write, and migrate it if it has an older schema."""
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
                self._log_info(f"the journal has been upgraded; {kept}")
            on_error.pop_all()
        return db

    def write(self, batch: Batch) -> None:
        """Write a batch in one transaction, with any rescued tasks and new definitions.

        Rescued tasks are those that were waiting in a journal that was lost. The same transaction
        counts the runs that never reached the journal as pruned, and updates each job's breakage:
        its last success and the failure after it.
        """
        definitions = self._new_definitions(batch)
        with translated("write", self.path), self._syncing(batch), self.db as db:
            db.execute("BEGIN IMMEDIATE")
            if self.rescued_tasks:
                JournalQueue(db, self.path).add_rescued(self.rescued_tasks)
            jobs_with_gaps = pruning.jobs_with_gaps(db, batch)
            batch.write(db)
            pruning.note_gaps(db, batch, jobs_with_gaps)
            self._breakages.write(db, batch)
            if definitions:
                rows.DEFINITIONS.put(db, definitions)
            if batch.jobs is not None:  # the list of jobs has been replaced
                self._retention.forget_removed_jobs(db)
        # What is in memory changes only after the commit, so that a failed write can be retried.
        self.rescued_tasks = []
        self._breakages.forget_ended(batch)
        if batch.jobs is not None:
            self._jobs = batch.jobs
            self._stored_digests = {}
        self._stored_digests.update((each.job, each.digest) for each in definitions)
        self._unchecked_bytes += batch.output_size + len(batch.runs) * TYPICAL_RECORD

    @contextlib.contextmanager
    def _syncing(self, batch: Batch) -> Iterator[None]:
        """Force the enclosed commit to disk, if the batch must outlast a power cut.

        Syncing is slow, so it is done at most every `_SECONDS_BETWEEN_SYNCS`. A sync that is asked
        for sooner is put off until a later commit.
        """
        self._needs_sync |= batch.must_last
        if not self._needs_sync or time.monotonic() < self._next_sync:
            yield
            return
        self.db.execute("PRAGMA synchronous = FULL")
        try:
            yield
        finally:
            self.db.execute("PRAGMA synchronous = NORMAL")
        self._needs_sync = False
        self._next_sync = time.monotonic() + _SECONDS_BETWEEN_SYNCS

    def _new_definitions(self, batch: Batch) -> list[Definition]:
        """Return the definitions that the batch's runs use and that may not be stored yet.

        A run names its definition by a digest. The definition is stored with its first run, and not
        when the job is loaded, so that loading a large crontab stores none.
        """
        found = []
        old_names = {new: old for old, new in batch.renames}
        for run in batch.runs.values():
            digest = run.definition
            if digest is None or self._stored_digests.get(run.job) == digest:
                continue
            # The job is new or has changed. Pruning may now delete any earlier definition, so no
            # longer assume that it is stored.
            self._stored_digests.pop(run.job, None)
            names = {run.job, old_names.get(run.job, run.job)}
            for definition in self._known_definitions(names, batch):
                if definition.digest == digest:
                    found.append(definition._replace(job=run.job))
        return found

    def _known_definitions(self, names: set[str], batch: Batch) -> Iterator[Definition]:
        """Yield the definitions of the jobs with these names, from the old and the new job lists.

        If the batch replaces the list of jobs, each of its runs may have been started under either
        list.
        """
        for jobs in (self._jobs, batch.jobs or {}):
            for name in names:
                job = jobs.get(name)
                if isinstance(job, Job):  # a `Listing` is only a summary, and gives no definition
                    yield definition_of(job)

    def tidy(self, batch: Batch) -> None:
        """Prune old history after a batch has been written, and keep the journal within its size.

        This is not part of `write`, because jobs that are about to start wait for `write` to
        finish.
        """
        with translated("prune", self.path):
            must_check_size = self._is_size_check_due(batch)
            families = self._retention.due_for_pruning(batch)
            if families or must_check_size:
                with self.db as db:
                    db.execute("BEGIN IMMEDIATE")
                    for family in families:
                        self._retention.prune(db, family)
                    if must_check_size:
                        self._retention.enforce_size(db)
            if must_check_size:
                self._next_size_check = time.monotonic() + 1
                self._unchecked_bytes = 0
                self._truncate_wal()
                # Empty SQLite's cache, so that pages are read from the file again and any damage to
                # it is noticed.
                self.db.execute("PRAGMA shrink_memory")
            self._erase_task_secrets(batch)

    def _is_size_check_due(self, batch: Batch) -> bool:
        """Return whether to check the journal's size now: after much writing, or once a second."""
        if self._unchecked_bytes > self._retention.wal_budget // 4:
            return True
        # Skip the check if the batch has only runs that are about to start, since it would delay
        # them. Another batch will follow soon.
        return time.monotonic() >= self._next_size_check and not batch.has_only_starts

    def _truncate_wal(self) -> None:
        """Truncate the write-ahead log if it is over its budget.

        SQLite normally reuses the log's space by itself. It cannot while some reader is always in
        the middle of a query, and the log then keeps growing.
        """
        with contextlib.suppress(FileNotFoundError):
            if os.path.getsize(self.path + "-wal") > self._retention.wal_budget:
                schema.empty_wal(self.db)

    def _erase_task_secrets(self, batch: Batch) -> None:
        """Empty the write-ahead log if this batch has masked the secrets of a task that ended.

        The write-ahead log still has the task as it was submitted, secrets included. If a reader is
        in the way, this is tried again after the next batch.
        """
        self._wal_has_secret |= any(is_masked(slot.task) for slot in batch.slots.values())
        if self._wal_has_secret and schema.empty_wal(self.db):
            self._wal_has_secret = False

    def is_in_place(self) -> bool:
        """Return whether the open journal is still on disk, at its path.

        It is not if somebody has deleted, replaced or emptied the file, or deleted its WAL. With no
        journal open, nothing can be wrong, and the answer is True.
        """
        # Check the files first and `_db` second. Another thread may be closing the journal, which
        # removes the WAL, and a normal close must not be mistaken for a deletion.
        try:
            status = os.stat(self.path)
            os.stat(self.path + "-wal")
        except OSError:
            return self._db is None
        if self._db is None:
            return True
        is_same_file = (status.st_dev, status.st_ino) == self._file
        return is_same_file and status.st_size > 0

    def put_back(self) -> None:
        """Restore a journal whose files were deleted or replaced while it was open.

        The open connection can still read the deleted files, so their contents are written to the
        journal's path. The connection is then closed, so that the next write opens the restored
        file.
        """
        with translated("put back", self.path):
            is_same_file = identity(self.path) == self._file
            if is_same_file:
                if not os.path.getsize(self.path):
                    raise JournalError(f"{self.path} was emptied", is_damage=True)
                self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # only its WAL is gone
            else:
                self._open().close()  # creates a journal to copy into, if there is none
                rescue.copy(self.db, self.path)
        self.close()

    def give_up(self, path: str, has_started: Callable[[Task], bool]) -> bool:
        """Close a lost journal, and rescue its waiting tasks for the next write.

        A task for which `has_started` returns true is left out, so that it does not run twice.
        `path` is where the lost journal is now, since it may have been renamed. Return whether its
        tasks could be read.
        """
        waiting = rescue.waiting_tasks(self._db, path)
        self.rescued_tasks += filterfalse(has_started, waiting or ())
        self.close()
        return waiting is not None

    def close(self) -> None:
        if self._db:
            with contextlib.suppress(sqlite3.Error):
                self._db.close()
        self._db = None
        self._stored_digests = {}
