"""Gathers the scheduler's own faults, such as a journal that cannot be written.

The core turns a fault that lasts into a concern, which `pycron status` lists. Each fault has a
subject, which says what it is about and tells it from the others.
"""

import time
from collections.abc import Callable, Mapping

from pycron.clock import NEVER, Now, scaled
from pycron.config.load import Loaded
from pycron.core.events import Event, Faults
from pycron.log.log import Log
from pycron.masking.spans import without_secrets
from pycron.model.concern import Fault
from pycron.recording.recorder import Recorder
from pycron.runtime.part import Part
from pycron.text import valid

Source = Callable[[], Mapping[str, Fault]]  # returns the present faults, by subject
# How long a path may be missing, since a deploy that swaps a folder takes it away for a moment.
SWAP_SECONDS = scaled(3)
_MOST_FILES = 20
_BUSY_REPORT_SECONDS = 1  # how often a loop that is too busy to sleep still looks for faults


class Failures:
    """Reports unexpected errors. `latest` is never cleared, since an error may have lost work."""

    def __init__(self, recorder: Recorder, log: Log) -> None:
        self._recorder = recorder
        self._log = log
        self.latest: str | None = None

    def report(self, error: Exception) -> None:
        """Keep an unexpected error as `latest`, and log it, once a minute for each line of code."""
        place = _where_raised(error)
        self.latest = without_secrets(f"a part of the scheduler has failed: {error!r} at {place}")
        if self._log.may_repeat(place):
            self._recorder.note("error", self.latest)


def _where_raised(error: Exception) -> str:
    """Return the FILE:LINE of the last frame in an error's traceback."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    return f"{frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else "pycron"


class FaultReport(Part):
    """Asks its sources what is wrong, and tells the core whenever the answer changes.

    It asks each time that the scheduler's loop is about to sleep, and once a second while the loop
    is too busy to sleep. It never wakes the loop, since whatever changes a source's answer does so.
    """

    def __init__(self, send: Callable[[Event], None]) -> None:
        self._next_report_at = 0.0
        self._send = send
        self.sources: list[Source] = []
        self._reported: dict[str, Fault] | None = None  # as last sent; None before the first report

    def watch(self, subject: str, text_of: Callable[[], str | None], delay: float = 0) -> None:
        """Add a source of one fault, which is a concern once it has lasted `delay` seconds."""

        def source() -> dict[str, Fault]:
            text = text_of()
            return {subject: Fault(text, delay)} if text else {}

        self.sources.append(source)

    def deadline(self, now: Now) -> float:
        """Return 0 if a second has passed since the last report, and otherwise NEVER.

        A time in the future would wake a sleeping loop, which this part must not do.
        """
        return 0 if now.monotonic >= self._next_report_at else NEVER

    def work(self, now: Now) -> None:
        self.report()

    def before_sleep(self) -> None:
        self.report()

    def report(self) -> None:
        """Send the core all of the present faults, if they differ from those last sent."""
        self._next_report_at = time.monotonic() + _BUSY_REPORT_SECONDS
        faults = {key: fault for source in self.sources for key, fault in source().items()}
        if faults != self._reported:
            self._reported = faults
            self._send(Faults(faults))


def faults_of_files(loaded: Loaded) -> dict[str, Fault]:
    """Return a fault for each file of jobs that has an error or was skipped, up to a limit.

    `pycron status` then goes on showing that some jobs are not loaded as they are written.
    """
    faults: dict[str, Fault] = {}
    for error in loaded.errors:
        first_line, _, _ = str(error).partition("\n")
        # Make "FILE:LINE: error: TEXT" into "FILE:LINE: TEXT", and escape any invalid UTF-8.
        text = valid(first_line.replace(": error: ", ": ", 1))
        # An error with no line is about the whole file, which a deploy may be replacing.
        delay = 0 if error.line else SWAP_SECONDS
        faults.setdefault(valid(error.file), Fault(text, delay))  # only a file's first error
    for skipped in loaded.skipped:
        if not skipped.is_harmless:
            text = valid(f"{skipped.path} is skipped: {skipped.reason}")
            faults.setdefault(valid(skipped.path), Fault(text, SWAP_SECONDS))
    return {f"file {path}": faults[path] for path in list(faults)[:_MOST_FILES]}
