"""The one way that a run's output goes: masked, cut to its limit and stored, and logged.

To mask is to hide secrets. To store is to write to the journal, and to log is to write to the
scheduler's own log. That log gets the masked text too, unless `log.passes_through` is set: then it
gets the text just as it was printed. A round is one call of `Output.work`.
"""

import codecs
from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now
from pycron.log.log import Log
from pycron.masking.masker import Masker
from pycron.model.output import LOG, STDERR, Chunk, Trim
from pycron.output.run_output import RunOutput
from pycron.process.supervisor import READ_SIZE
from pycron.runtime.part import Part
from pycron.shell.guards import REFUSAL

_ROUND_SECONDS = 0.4
# A piece of output of at least this many bytes counts as a flood. Only a run that floods may be
# made to wait for a slow log.
_FLOOD = 1024

_Stream = tuple[RunOutput, int]  # one run's stdout or stderr


class Output(Part):
    """Masks what runs print, logs it, and stores it a few times a second."""

    def __init__(self, log: Log, save: Callable[[Sequence[Chunk | Trim]], None]) -> None:
        self._log = log
        self._save = save  # stores output in the journal
        self._unsaved: set[RunOutput] = set()  # the runs that have output still to be stored
        # The streams whose last text is being held back, for one of two reasons. A stream's value
        # starts as False. The next round sets it to True, and the round after releases the text,
        # unless the masker finds that unsafe.
        self._unfinished_lines: dict[_Stream, bool] = {}  # a line with no newline yet
        self._held_by_maskers: dict[_Stream, bool] = {}  # text that may be the start of a secret
        self._next_round_at = NEVER

    def write(self, output: RunOutput, stream: int, data: bytes) -> bool:
        """Take a run's output, and return whether the run should wait for a slow log.

        Empty data ends the stream.
        """
        # pycron has the shell print `REFUSAL` if a guard, such as `test -e FILE &&`, says no.
        if output.has_guard and stream == STDERR and data.endswith(REFUSAL):
            output.guard_said_no = True
            data = data.removesuffix(REFUSAL)
        output.add_for_pattern(stream, data)
        # A masker holds back text that may be the start of a secret. So even empty data must go to
        # the masker, which then knows that the stream has ended, and releases that text.
        has_held_text = stream in output.maskers and output.maskers[stream].is_holding
        if data or has_held_text:
            masked = self._mask(output, stream, data) if output.job.options.mask else data
            self._store_and_log(output, stream, masked)
        if data and self._log.passes_through:  # the log gets it as it was printed
            self._log_lines(output, stream, data)
        if not data and output.unfinished_lines:
            self._log_unfinished(output, stream, is_last=True)
        is_flood = len(data) >= _FLOOD
        return is_flood and self._log.holds_up(output.holdup, stream)

    def _mask(self, output: RunOutput, stream: int, data: bytes) -> bytes:
        """Return the data with secrets masked. Last bytes that may begin a secret are held back."""
        masker = output.maskers.get(stream)
        if not masker:
            masker = output.maskers[stream] = Masker(output.secrets)
        masked = masker.feed(data, is_complete=not data)
        if masker.is_holding:
            self._held_by_maskers[output, stream] = False
        else:
            self._held_by_maskers.pop((output, stream), None)
        return masked

    def _store_and_log(self, output: RunOutput, stream: int, data: bytes) -> None:
        """Add masked data to a run's stored output, its mail and its search for errors, and log it.

        Once the run is over, the data comes from a background child, and is only logged.
        """
        if not data:
            return
        if not output.is_over:
            output.stored.add(stream, data)
            self._unsaved.add(output)
            if output.mailed:
                output.mailed.add(stream, data)
            output.look_for_errors(stream, data)
        if not self._log.passes_through:
            self._log_lines(output, stream, data)

    def resume(self, output: RunOutput) -> None:
        """Take up a run that a restart has handed over, so that its held-back text is released.

        Without this, an unfinished line would wait until the run printed more.
        """
        for stream in output.unfinished_lines:
            self._unfinished_lines[output, stream] = False  # it has not waited a round yet
        for stream, masker in output.maskers.items():
            if masker.is_holding:
                self._held_by_maskers[output, stream] = False

    def end(self, output: RunOutput) -> None:
        """Store the rest of a run's output, now that the run has exited."""
        # Flush the maskers now, since a background child may keep a stream from ever ending.
        for stream, masker in output.maskers.items():
            if masker.is_holding:
                self._store_and_log(output, stream, self._mask(output, stream, b""))
        output.is_over = True
        if output in self._unsaved:
            self._unsaved.remove(output)
            self._save(output.stored.drain())

    def add_from_log_files(self, output: RunOutput, data: bytes) -> None:
        """Store what a run that is over wrote to its log files."""
        is_mid_line = output.stored.tail and not output.stored.tail.endswith(b"\n")
        output.stored.add(LOG, b"\n" + data if is_mid_line else data)
        self._save(output.stored.drain())
        self._log.read_from_log(output.run, data)

    def deadline(self, now: Now) -> float:
        """Return when the next round is due. Its timer starts here, once there is work for it."""
        has_work = self._unsaved or self._unfinished_lines or self._held_by_maskers
        if has_work and self._next_round_at == NEVER:
            self._next_round_at = now.monotonic + _ROUND_SECONDS
        return self._next_round_at

    def work(self, now: Now) -> None:
        """Store all new output, and release the text that has been held back for a whole round.

        So a prompt or a progress bar with no newline still shows. Text that is seen here for the
        first time is only flagged, and goes in the next round.
        """
        self._next_round_at = NEVER
        for (output, stream), has_waited in list(self._held_by_maskers.items()):
            if has_waited:
                del self._held_by_maskers[output, stream]
                self._store_and_log(output, stream, output.maskers[stream].release_if_harmless())
            else:
                self._held_by_maskers[output, stream] = True
        for (output, stream), has_waited in list(self._unfinished_lines.items()):
            if has_waited:
                self._log_unfinished(output, stream)
            else:
                self._unfinished_lines[output, stream] = True
        self.save_all()

    def save_all(self) -> None:
        """Store what each run has printed since it was last stored."""
        unsaved, self._unsaved = self._unsaved, set()
        self._save([item for output in unsaved for item in output.stored.drain()])

    def _log_lines(self, output: RunOutput, stream: int, data: bytes) -> None:
        """Log the whole lines in the data, and keep an unfinished last line for later."""
        unfinished = output.unfinished_lines.pop(stream, b"")
        end_of_lines = data.rfind(b"\n") + 1 if self._log.whole_lines else len(data)
        if end_of_lines:
            self._log.output(output.run, output.job, stream, unfinished + data[:end_of_lines])
            self._unfinished_lines.pop((output, stream), None)
            unfinished = b""
        unfinished += data[end_of_lines:]
        if unfinished:
            output.unfinished_lines[stream] = unfinished
            self._unfinished_lines.setdefault((output, stream), False)  # it has not waited yet
        if len(unfinished) >= READ_SIZE:  # too long to wait for its newline
            self._log_unfinished(output, stream)

    def _log_unfinished(self, output: RunOutput, stream: int, is_last: bool = False) -> None:
        """Log a stream's unfinished line as if it were whole.

        If the line stops in the middle of a UTF-8 character, those last bytes are kept until the
        rest arrives. With `is_last`, the stream has ended, so nothing is kept.
        """
        self._unfinished_lines.pop((output, stream), None)
        line = output.unfinished_lines.pop(stream, b"")
        _, complete_bytes = codecs.utf_8_decode(line, "ignore", is_last)
        if complete_bytes:
            self._log.output(output.run, output.job, stream, line[:complete_bytes] + b"\n")
        if complete_bytes < len(line):
            output.unfinished_lines[stream] = line[complete_bytes:]
