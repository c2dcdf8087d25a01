"""The journal as the loop sees it: records are held a moment, so that many share a transaction."""

import os
import time
from functools import partial

from pycron.clock import NEVER, Now
from pycron.daemon.log import Log
from pycron.journal.location import JOURNAL
from pycron.journal.writer import Writer
from pycron.model.history import Note, Topic
from pycron.model.settings import Settings
from pycron.part import Part
from pycron.process.poller import Poller
from pycron.text import valid

_HOLD_SECONDS = 0.1


class Recorder(Part):
    def __init__(self, settings: Settings, poller: Poller, log: Log) -> None:
        path = settings.state_dir and os.path.join(settings.state_dir, JOURNAL)
        self.journal = Writer(path, settings, lambda *note: poller.post(partial(self.note, *note)))
        self._log = log
        self._flush_at: float | None = None

    def note(self, level: str, text: str, topic: Topic | None = None) -> None:
        """For the log, and for `why`."""
        self._log.say(level, text)
        note = Note(at=time.time(), level=level, text=valid(text), topic=topic)
        self.journal.batch.notes.append(note)

    def warn(self, key: str, text: str) -> None:
        if self._log.may_repeat(key):
            self.note("warning", text)

    def deadline(self, now: Now) -> float:
        if self._flush_at is None and self.journal.batch:
            self._flush_at = now.monotonic + _HOLD_SECONDS
        return self._flush_at or NEVER

    def work(self, now: Now) -> None:
        self._flush_at = None
        if self.journal.batch:
            self.journal.flush()

    def close(self, deadline: float) -> None:
        self._log.flush()
        if not self.journal.close(deadline):
            self._log.say("error", "the journal could not be written: its last records are lost")
