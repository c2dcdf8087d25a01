"""The scheduler's side of the journal. A thread does the writing, so no fault can stop the loop."""

import contextlib
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from pycron.errors import JournalError, PycronError
from pycron.journal.batch import Batch
from pycron.journal.queue import JournalQueue, rescue
from pycron.journal.reader import Journal, open_for_reading
from pycron.journal.schema import NewerJournalError, translated
from pycron.journal.store import Store
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.settings import Settings
from pycron.model.state import Records
from pycron.model.task import Peek

START_PATIENCE = 0.1
_RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 600


class Recovered(NamedTuple):
    records: Records = Records()
    next_id: int = 1
    outbox: Sequence[tuple[str, str]] = ()
    scheduler: SchedulerInfo = SchedulerInfo()
    cluster: ClusterInfo = ClusterInfo()


def time_based_id() -> int:
    """Above any id that counting could have reached, for when the last one cannot be known."""
    return max(1, int((time.time() - 1_767_225_600) * 100))


class Writer:
    """Fill `batch`, then `flush`. The callbacks run on the writer's thread."""

    def __init__(
        self, path: str | None, settings: Settings, tell: Callable[[str, str], None]
    ) -> None:
        self.batch = Batch()
        self.fault: str | None = None
        self.on_fresh_start: Callable[[], None] = lambda: None
        self._store = Store(path, settings, partial(tell, "info")) if path else None
        self._tell = tell
        self._lock = threading.Lock()
        self._backlog = Batch()
        self._signals: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._after_write: list[Callable[[], None]] = []
        self._is_behind = False
        self._told_at = 0.0

    def recover(self) -> Recovered:
        """What the last scheduler left. Call it once, before anything else."""
        recovered = Recovered()
        if store := self._store:
            try:
                with translated("open", store.path):
                    recovered = _read_state(Journal(store.db, is_live=True))
            except PycronError as error:
                self._handle(error)
                recovered = self._recover_frozen()
        if self._store:
            threading.Thread(
                target=self._work, args=[self._store], name="journal", daemon=True
            ).start()
        return recovered

    def _recover_frozen(self) -> Recovered:
        """Pauses and marks still count when the disk is full or the journal is locked."""
        recovered = Recovered()
        if not self._store or not os.path.exists(self._store.path):
            return recovered
        with (
            contextlib.suppress(sqlite3.Error, PycronError),
            Journal(open_for_reading(self._store.path, frozen=True), is_live=True) as journal,
        ):
            recovered = _read_state(journal)
        return recovered._replace(next_id=max(recovered.next_id, time_based_id()))

    def flush(self, patience: float = 0) -> None:
        """Hand the batch over, and wait that long for it to be on disk."""
        batch, self.batch = self.batch, Batch()
        if not self._store:
            return
        with self._lock:
            if self._backlog:
                self._backlog.merge(batch)
            else:
                self._backlog = batch
        # Once a wait has run out, no start waits again until the journal has caught up.
        if patience <= START_PATIENCE and (not patience or self._is_behind):
            self._signals.put(_nothing)
            return
        written = threading.Lock()
        written.acquire()
        self._signals.put(written.release)
        if not written.acquire(timeout=patience):
            self._is_behind = True

    def peek_at_queue(self, limit: int, deliver: Callable[[Peek], None]) -> None:
        """After what is flushed has been written, so that no task is read twice."""

        def read() -> None:
            assert self._store
            with translated("read", self._store.path):
                deliver(JournalQueue(self._store.db, self._store.path).peek(limit, time.time()))

        if self._store:
            self.flush()
            self._after_write.append(read)
            self._signals.put(_nothing)

    def close(self, deadline: float) -> bool:
        """Whether everything was written by that monotonic time."""
        self.flush(patience=0.5)
        while self._store and self._is_behind and time.monotonic() < deadline:
            time.sleep(0.02)
        closed = threading.Event()
        if store := self._store:
            self._signals.put(store.close)
            self._signals.put(closed.set)
            closed.wait(0.3)
        return not (self._store and self._is_behind)

    def _work(self, store: Store) -> None:
        retry_at = 0.0
        while True:
            waiting = []
            with contextlib.suppress(queue.Empty):
                waiting.append(self._signals.get(timeout=_RETRY_SECONDS if retry_at else None))
                while not self._signals.empty():
                    waiting.append(self._signals.get())
            if time.monotonic() < retry_at:
                _call_all(waiting)
                continue
            readers, retry_at = self._after_write[:], 0.0
            with self._lock:
                batch, self._backlog = self._backlog, Batch()
            try:
                self._write(store, batch)
                _call_all(waiting)
                for read in readers:
                    read()
                    self._after_write.remove(read)
                self._tidy(store, batch)
            except PycronError as error:
                retry_at = time.monotonic() + _RETRY_SECONDS
                self._handle(error)
                _call_all(waiting)

    def _write(self, store: Store, batch: Batch) -> None:
        try:
            if batch or self.fault:
                store.write(batch)
        except PycronError:
            with self._lock:
                batch.merge(self._backlog)
                self._backlog = batch
            raise
        self._is_behind = False
        if self.fault or batch.dropped_slots:
            dropped = batch.dropped_slots
            lost = f"; {dropped} records did not fit in memory" if dropped else ""
            self.fault, self._told_at = None, 0.0
            self._tell("info", f"the journal is recording again{lost}")

    def _tidy(self, store: Store, batch: Batch) -> None:
        if batch and not store.tidy(batch):
            store.close()
            self._tell("warning", f"{store.path} was removed; starting a new journal")
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(store.path), 0o700, exist_ok=True)
            self.on_fresh_start()

    def _handle(self, error: PycronError) -> None:
        if self._store and isinstance(error, JournalError) and error.is_damage:
            aside = self._store.set_aside()
            rescued = rescue(aside, os.path.dirname(self._store.path))
            lost = "" if rescued else ", with any one-off tasks that were waiting"
            self._tell("warning", f"the journal was damaged; it is kept as {aside}{lost}")
            self.on_fresh_start()
            return
        self._is_behind, self.fault = True, error.message
        if not self._told_at or time.monotonic() - self._told_at > _REMINDER_SECONDS:
            self._told_at = time.monotonic()
            self._tell("warning", f"{error.message}; jobs go on, and their records are held back")
        if isinstance(error, NewerJournalError):
            self._store = None


def _nothing() -> None:
    pass


def _call_all(callbacks: list[Callable[[], None]]) -> None:
    while callbacks:
        callbacks.pop(0)()


def _read_state(journal: Journal) -> Recovered:
    return Recovered(
        records=journal.open_records(),
        next_id=journal.last_id() + 1,
        outbox=journal.outbox(),
        scheduler=journal.scheduler(),
        cluster=journal.cluster(),
    )
