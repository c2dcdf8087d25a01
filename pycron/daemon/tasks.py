"""Feeding the core from this machine's queue of one-off tasks, one read at a time."""

from functools import partial

from pycron.clock import NEVER, Now
from pycron.core.actions import Admitted, WantTasks
from pycron.core.events import Admit
from pycron.daemon.decisions import Decisions
from pycron.journal.inbox import Peek
from pycron.journal.writer import Writer
from pycron.part import Part
from pycron.process.poller import Poller


class TaskFeed(Part):
    is_punctual = True

    def __init__(self, journal: Writer, poller: Poller, decisions: Decisions, window: int) -> None:
        self._journal, self._poller, self._send = journal, poller, decisions.send
        self._window = window
        self._is_reading = self._is_stale = True  # until the core is ready for the first read
        self._next_due = NEVER
        decisions.on(WantTasks, lambda _: self._read())
        decisions.on(Admitted, self._admitted)

    def poke(self) -> None:
        """The queue has changed, perhaps after a read that is under way had looked."""
        self._is_stale = True
        self._read()

    def deadline(self, now: Now) -> float:
        return now.monotonic_of(self._next_due)

    def work(self, now: Now) -> None:
        self._next_due = NEVER
        self.poke()

    def _read(self) -> None:
        if not self._is_reading:
            self._is_reading, self._is_stale, self._next_due = True, False, NEVER
            self._journal.read_inbox(
                self._window, lambda peek: self._poller.post(partial(self._deliver, peek))
            )

    def _admitted(self, _: Admitted) -> None:
        self._is_reading = False
        if self._is_stale:
            self._read()

    def _deliver(self, peek: Peek) -> None:
        self._next_due = peek.next_due or NEVER
        self._send(Admit(peek.tasks, peek.more))
