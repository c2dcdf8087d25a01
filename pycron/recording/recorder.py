"""The journal as the scheduler's loop sees it.

Records gather in a batch for a moment before they are flushed, so that many share a transaction.
The bookmark is a small file that says how far the scheduler has got, even if the journal does not.
A note is a line of the event log.
"""

import os
import time
from collections.abc import Callable
from functools import partial

from pycron.clock import NEVER, Now
from pycron.journal.bookmark import Bookmark
from pycron.journal.location import JOURNAL
from pycron.journal.ownership import Ownership
from pycron.journal.restart import Recovered
from pycron.journal.writer import Writer
from pycron.log.log import Log
from pycron.masking.spans import without_secrets
from pycron.model.history import Note, Topic
from pycron.model.settings import Settings
from pycron.recording.gate import Gate
from pycron.recording.progress import Progress
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.text import valid

_BATCHING_SECONDS = 0.1


class Recorder(Part):
    """Opens the journal, flushes its batches, and writes notes to it and the log."""

    def __init__(
        self, settings: Settings, poller: Poller, log: Log, ownership: Ownership | None
    ) -> None:
        """Open the journal in the folder that `ownership` holds. With None, nothing is stored."""
        self.journal = Writer(
            os.path.join(ownership.folder, JOURNAL) if ownership else None,
            settings,
            tell=lambda *note: poller.post(partial(self.note, *note)),  # run on the loop's thread
            read_bookmark=lambda: Bookmark.decode(ownership.read_bookmark() if ownership else b""),
        )
        self.recovered = self.journal.recover()
        self.gate = Gate(self.journal, is_alone=not settings.redis)
        write = ownership.write_bookmark if ownership else lambda _: None
        self.progress = Progress(self.journal, write, self.recovered.bookmark, self.gate.held)
        self.on_note: Callable[[Note], None] = lambda _: None  # set by the owner, to share notes
        self._log = log
        self._flush_at: float | None = None

    def take_recovered(self) -> Recovered:
        """Return what the last scheduler left, and let go of it, since it may be large."""
        recovered = self.recovered
        self.recovered = Recovered()
        return recovered

    def note(self, level: str, text: str, topic: Topic | None = None) -> None:
        """Log a message with its secrets masked, and store it for `pycron events` and `why`."""
        text = without_secrets(text)
        self._log.say(level, text)
        note = Note(at=time.time(), level=level, text=valid(text), topic=topic)
        self.journal.batch.notes.append(note)
        self.on_note(note)

    def warn(self, key: str, text: str) -> None:
        """Note a warning, unless one with this key was noted in the last minute."""
        if self._log.may_repeat(key):
            self.note("warning", text)

    def note_log_loss(self) -> None:
        """Warn if the log has lost lines since the last call."""
        cause = self._log.take_loss()
        if cause:
            self.warn("log", f"the log is losing lines: {cause}; the journal has the output")

    def flush_soon(self) -> None:
        """Flush the journal and the log in this turn of the loop, without waiting for more.

        Call it when the last run has ended. No more records are coming then, so waiting for more
        would only cost an extra wake-up.
        """
        self._flush_at = time.monotonic()
        self._log.flush_soon()

    def deadline(self, now: Now) -> float:
        """Return when to flush: a moment after the batch is first seen to have records."""
        if self._flush_at is None and self.journal.batch:
            self._flush_at = now.monotonic + _BATCHING_SECONDS
        return self._flush_at or NEVER

    def work(self, now: Now) -> None:
        self._flush_at = None
        if self.journal.batch:
            self.journal.flush()

    def write_all(self, timeout: float) -> bool:
        """Flush the journal and save the bookmark, as before a restart.

        Return whether the journal had written everything within `timeout` seconds.
        """
        self.journal.flush(timeout)
        self.progress.save()
        return self.journal.written == self.journal.flushed

    def close(self, deadline: float) -> None:
        """Flush the log and the journal, and save the bookmark for the last time."""
        self._log.flush()
        if not self.journal.close(deadline):
            self._log.say("error", "the journal could not be written: its last records are lost")
        self.progress.save()
