"""Feeding the core from the inbox of one-off tasks, one read at a time."""

import time
from functools import partial

from pycron.core.events import Admit, Event
from pycron.core.timers import NEVER
from pycron.journal.inbox import Peek
from pycron.journal.writer import Writer
from pycron.process.poller import Poller


class TaskFeed:
    def __init__(self, journal: Writer, poller: Poller, events: list[Event], window: int) -> None:
        self._journal, self._poller, self._events, self._window = journal, poller, events, window
        self._is_reading = self._is_stale = True  # until the core is ready for the first read
        self.next_due = NEVER

    def poke(self) -> None:
        """The inbox has changed, perhaps after a read that is under way had looked."""
        self._is_stale = True
        self.read()

    def read(self) -> None:
        if not self._is_reading:
            self._is_reading, self._is_stale, self.next_due = True, False, NEVER
            self._journal.read_inbox(
                self._window, lambda peek: self._poller.post(partial(self._deliver, peek))
            )

    def admitted(self) -> None:
        self._is_reading = False
        if self._is_stale:
            self.read()

    def read_if_due(self) -> None:
        if self.next_due <= time.time():
            self.next_due = NEVER
            self.poke()

    def _deliver(self, peek: Peek) -> None:
        self.next_due = peek.next_due or NEVER
        self._events.append(Admit(peek.tasks, peek.more))
