"""The scheduler's side of the journal. A thread does the writing, so no fault can stop the loop.

The loop fills a batch of changes and flushes it to the backlog, which the thread writes. `flushed`
and `written` count batches, so the journal is up to date when they are equal. The bookmark is a
small file that says how far the scheduler had got, even if the journal does not. A task is a
one-off command, and a note is a line of the event log.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from pycron.clock import NEVER
from pycron.errors import JournalError, PycronError
from pycron.journal import rescue, restart
from pycron.journal.batch import MAX_HELD_OUTPUT, Batch
from pycron.journal.bookmark import Bookmark
from pycron.journal.location import fingerprint
from pycron.journal.queue import JournalQueue
from pycron.journal.reader import Journal
from pycron.journal.restart import Recovered
from pycron.journal.schema import NewerJournalError, translated
from pycron.journal.store import Store
from pycron.model.changes import Breakage
from pycron.model.history import Topic
from pycron.model.settings import Settings
from pycron.model.state import Records
from pycron.model.task import Peek
from pycron.runtime.worker import Worker, report_failure
from pycron.text import plural
from pycron.units import rough_size

START_TIMEOUT = 0.1  # how long the start of a run waits for its record to be written
_RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 600
_STUCK_SECONDS = 30


class Tell(Protocol):
    """Logs a message, and stores it as a note."""

    def __call__(self, level: str, text: str, topic: Topic | None = None, /) -> None: ...


class Writer:
    """Writes batches to the journal, and holds them back for as long as that fails.

    Fill `batch`, then `flush`. All callbacks run on the writer's thread.
    """

    def __init__(
        self,
        path: str | None,
        settings: Settings,
        tell: Tell,
        read_bookmark: Callable[[], Bookmark] = Bookmark,
    ) -> None:
        self.batch = Batch()
        self.flushed = 0  # how many batches were handed to the thread
        self.written = 0  # how many of those are on disk
        self.stored_below = 0  # one above the highest id that is on disk
        # Called when the file has been replaced, so that the current state can be written again.
        self.on_fresh_start: Callable[[], None] = lambda: None
        # None if nothing is recorded: there is no state directory, or its journal is too new.
        self._store = Store(path, settings, partial(tell, "info")) if path else None
        self._tell = tell
        self._read_bookmark = read_bookmark
        # How many bytes of output may wait in memory while writes are slow but not failing.
        self._max_output = max(MAX_HELD_OUTPUT, settings.max_journal_size)
        self._lock = threading.Lock()
        self._writing = Batch()  # what the thread is writing now
        self._backlog = Batch()  # what it will write next
        self._worker = Worker("journal", self._work)
        self._after_attempt: list[Callable[[], None]] = []  # called after the next try at writing
        self._after_write: list[Callable[[], None]] = []  # reads that wait for a successful write
        self._retry_at = 0.0  # after a failed write, when to try again
        self._error: str | None = None  # why the last write failed
        self.is_behind = False  # the last write failed, or took longer than someone would wait
        self._was_removed = False  # tells the thread to put the journal's file back
        self._busy_since: float | None = None  # when the write that is under way began
        self._warned_at = 0.0  # when `_error` was last logged

    @property
    def fault(self) -> str | None:
        """Return a sentence on why the journal is not recording, or None if it is.

        Either the last write failed, or the present one has hung for `_STUCK_SECONDS`.
        """
        since = self._busy_since
        is_stuck = since is not None and time.monotonic() - since > _STUCK_SECONDS
        cause = "the journal's disk does not answer" if is_stuck else self._error
        if not cause:
            return None
        return f"{cause}; jobs go on with their records held back, and tasks wait"

    def recover(self) -> Recovered:
        """Return what the last scheduler left, and start the thread. Call it once, and first."""
        store = self._store
        if not store:
            return Recovered()
        bookmark = self._read_bookmark()
        try:
            recovered = self._open_and_read(store, bookmark)
        except PycronError as error:
            recovered = self._salvage(store, error, bookmark)
        if bookmark.backlog.runs:
            # Some open runs had reached only the bookmark, so write them all to the journal now.
            self.batch.add(Records(slots=recovered.records.slots, runs=recovered.records.runs))
        is_journal_too_new = self._store is None  # if so, `_salvage` has dropped the store
        if not is_journal_too_new:
            self._worker.start()
        return recovered

    def _open_and_read(self, store: Store, bookmark: Bookmark) -> Recovered:
        """Return what the journal and the bookmark hold. Warn if only the bookmark has survived."""
        with translated("open", store.path):
            recovered = restart.recover(Journal(store.db, is_live=True), bookmark)
        self.stored_below = recovered.stored_below
        bookmark_was_used = bool(bookmark.next_id)
        journal_was_used = bool(recovered.scheduler.pid)
        if bookmark_was_used and not journal_was_used:
            news = f"{store.path} had gone missing, with its history, pauses and tasks"
            self._tell("warning", news, Topic.JOURNAL_LOST)
        return recovered

    def _salvage(self, store: Store, error: PycronError, bookmark: Bookmark) -> Recovered:
        """Return what can be read from a journal that did not open, and replace it if damaged."""
        if not _is_damage(error):
            self._note_failure(error)
            recovered = restart.salvage(store.path, bookmark)
            self.stored_below = recovered.stored_below
            return recovered
        damaged_path = self._replace_damaged(store)
        recovered = restart.salvage(damaged_path, bookmark)
        # The new journal is empty, so it is given the salvaged records and undelivered alerts.
        self.batch.add(recovered.records)
        self.batch.outbox.update(recovered.outbox)
        return recovered

    def flush(self, timeout: float = 0) -> None:
        """Hand the batch to the thread, and wait up to `timeout` seconds for it to be written.

        If the wait runs out, the journal `is_behind`. Until it catches up, the short waits that
        come before starting a run are skipped, so that a slow disk does not delay every job.
        """
        batch = self.batch
        self.batch = Batch()
        with self._lock:
            self.flushed += 1
            if not self._store:
                self.written = self.flushed
                return
            self._backlog = self._merged(self._backlog, batch) if self._backlog else batch
        is_short_wait = timeout <= START_TIMEOUT
        is_futile = self.is_behind and is_short_wait
        if not timeout or is_futile:
            self._worker.wake()
            return
        attempted = threading.Lock()  # used as an event, which would be slower
        attempted.acquire()
        self._call_after_attempt(attempted.release)
        if not attempted.acquire(timeout=timeout):
            self.is_behind = True

    def unwritten(self) -> Records:
        """Return the latest form of each slot and run that is not on disk yet, for the bookmark."""
        with self._lock:
            batches = self._writing, self._backlog, self.batch  # oldest first, so the newest wins
            slots = {key: slot for batch in batches for key, slot in batch.slots.items()}
            runs = {key: run for batch in batches for key, run in batch.runs.items()}
        return Records(slots=list(slots.values()), runs=list(runs.values()))

    def keep_in_place(self) -> None:
        """Ask the thread to put back a removed journal. The caller must hold the folder's lock."""
        if self._store and not self._store.is_in_place():
            self._was_removed = True
            self._worker.wake()

    def peek_at_queue(self, limit: int, deliver: Callable[[Peek], None]) -> None:
        """Ask the thread to read the first waiting tasks, and to pass them to `deliver`.

        The thread first writes all records. That removes the tasks that have started from the
        queue, so they are not read again.
        """

        def read() -> None:
            assert self._store
            with translated("read", self._store.path):
                deliver(JournalQueue(self._store.db, self._store.path).peek(limit, time.time()))

        self._read_after_write(read)

    def read_breakage(self, job: str, deliver: Callable[[Breakage | None], None]) -> None:
        """Ask the thread to read a job's last success and next failure, and to call `deliver`.

        An alert compares the two to say what changed. The failure may not be stored yet, so all
        records are written first, and while the journal is down nothing is delivered.
        """

        def read() -> None:
            assert self._store
            deliver(Journal(self._store.db, is_live=True).breakage(job))

        self._read_after_write(read)

    def _read_after_write(self, read: Callable[[], None]) -> None:
        """Flush, and have the thread call `read` after its next successful write."""
        if self._store:
            self.flush()
            self._after_write.append(read)
            self._worker.wake()

    def close(self, deadline: float) -> bool:
        """Write what is left, and close. Return whether all was written by this monotonic time."""
        self.flush(timeout=0.5)
        while self._store and self.written < self.flushed and time.monotonic() < deadline:
            time.sleep(0.02)
        closed = threading.Event()
        store = self._store
        if store:  # let the thread close the connection, since it may still be using it
            self._call_after_attempt(store.close)
            self._call_after_attempt(closed.set)
            closed.wait(0.3)
        return not self._store or self.written == self.flushed

    def _merged(self, older: Batch, newer: Batch) -> Batch:
        """Merge `newer` into `older`, and return `older`.

        The jobs' output that waits in memory is capped. While writes are failing, the cap is low,
        since the failure may last a long time. While writes are only slow, the cap is raised to the
        journal's own size limit.
        """
        older.merge(newer, MAX_HELD_OUTPUT if self._error else self._max_output)
        return older

    def _call_after_attempt(self, callback: Callable[[], None]) -> None:
        """Have the thread call this after its next try at writing, whatever the result."""
        # The thread itself adds the callback to the list, between two tries. So a try that is
        # already under way does not call it.
        self._worker.submit(partial(self._after_attempt.append, callback))

    def _work(self) -> float:
        """Do one round of the thread's work, and return the seconds until it should try again.

        It writes the backlog, unless a write failed a moment ago. After a success it returns
        `NEVER`, and the thread sleeps until it is woken.
        """
        store = self._store
        if store and time.monotonic() >= self._retry_at:
            self._retry_at = 0.0
            self._busy_since = time.monotonic()
            try:
                self._attempt(store)
            except Exception as error:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                if _is_damage(error):
                    self._replace_damaged(store)
                else:
                    self._note_failure(error)
            self._busy_since = None
        _call_all(self._after_attempt)
        return _RETRY_SECONDS if self._store and self._retry_at else NEVER

    def _attempt(self, store: Store) -> None:
        """Put back a removed journal, write the backlog, serve the waiting reads, and prune.

        A read stays on the list until it has succeeded, so after an error it is tried again.
        """
        if self._was_removed:
            self._put_back(store)
        reads = self._after_write[:]  # a copy, since later reads must wait for the next write
        batch = self._write(store)
        _call_all(self._after_attempt)  # release whoever waits in `flush`, since pruning is slow
        for read in reads:
            read()
            self._after_write.remove(read)
        if batch:
            store.tidy(batch)

    def _write(self, store: Store) -> Batch:
        """Write the backlog and return it. If that fails, keep it for the next try."""
        with self._lock:
            batch = self._writing = self._backlog
            self._backlog = Batch()
            flushed = self.flushed
        try:
            # After a failure even an empty batch is written, to learn whether the journal works.
            if batch or self._error or store.rescued_tasks:
                store.write(batch)
        except Exception:
            with self._lock:
                self._backlog = self._merged(batch, self._backlog)
            raise
        highest_id = max((*batch.runs, *batch.slots), default=0)
        self.stored_below = max(self.stored_below, highest_id + 1)
        self._writing = Batch()
        self.written = flushed
        self.is_behind = False
        if self._error:
            self._error = None
            self._warned_at = 0.0
            self._tell("info", "the journal is recording again")
        if batch.dropped_slots or batch.dropped_output:
            lost = f"{plural(batch.dropped_slots, 'record')} and {rough_size(batch.dropped_output)}"
            self._tell("warning", f"{lost} of output did not fit in memory, and were not stored")
        return batch

    def _put_back(self, store: Store) -> None:
        """Put a removed journal back, or start a new one if it cannot be copied."""
        self._was_removed = False
        if store.is_in_place():
            return
        try:
            store.put_back()
            self._tell("warning", f"{store.path} was removed, and has been put back")
        except JournalError as error:
            if error.is_damage:
                raise  # `_work` then sets it aside
            self._start_afresh(store, store.path, error.message)
        self.on_fresh_start()

    def _replace_damaged(self, store: Store) -> str:
        """Start a new journal, and return where the damaged one is kept."""
        aside = rescue.set_aside(store.path)
        self._start_afresh(store, aside, f"the journal was damaged, and is kept as {aside}")
        self.on_fresh_start()
        return aside

    def _start_afresh(self, store: Store, old: str, cause: str) -> None:
        """Abandon the journal at the path `old`, so that the next write begins a new one, and warn.

        Its waiting tasks are carried over, except those that the bookmark says have started.
        """
        started = set(self._read_bookmark().tasks)  # the fingerprints of their names
        self.stored_below = 0
        could_read = store.give_up(old, lambda task: fingerprint(task.name) in started)
        more = "" if could_read else ", and may lack pauses and waiting tasks"
        self._tell("warning", f"{cause}; the new one has no history{more}", Topic.JOURNAL_LOST)

    def _note_failure(self, error: Exception) -> None:
        """Note that writing failed, and warn now and then.

        If a newer pycron wrote the journal, drop the store, so that it is never written to again.
        """
        is_unexpected = not isinstance(error, PycronError)
        if is_unexpected:
            report_failure(error)
        self.is_behind = True
        self._error = str(error)
        if not self._warned_at or time.monotonic() - self._warned_at > _REMINDER_SECONDS:
            self._warned_at = time.monotonic()
            self._tell("warning", self.fault or "")
        if isinstance(error, NewerJournalError):
            self._store = None


def _is_damage(error: Exception) -> bool:
    return isinstance(error, JournalError) and error.is_damage


def _call_all(callbacks: list[Callable[[], None]]) -> None:
    """Call and remove each callback, in order."""
    while callbacks:
        callbacks.pop(0)()
