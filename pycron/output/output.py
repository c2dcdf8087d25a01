"""The one way that a run's output goes: masked, cut to its limit and stored, and logged.

To mask is to hide secrets. To log is to write to the scheduler's own log, which gets the masked
text, unless it `passes_through` what was printed. A round is one call of `Output.work`.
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

_SAVE_SECONDS = 0.4
# A write of this size is part of a flood, which can wait for a slow log.
_FLOOD = 1024

_Stream = tuple[RunOutput, int]  # one run's stdout or stderr


class Output(Part):
    """Masks what runs print, logs it, and stores it a few times a second."""

    def __init__(self, log: Log, save: Callable[[Sequence[Chunk | Trim]], None]) -> None:
        self._log = log
        self._save = save
        self._unsaved: set[RunOutput] = set()
        # The streams that have text held back, each with whether that has waited since the last
        # round. If it has, the next round lets it go.
        self._unfinished_lines: dict[_Stream, bool] = {}  # a line with no newline yet
        self._masker_tails: dict[_Stream, bool] = {}  # text that may be the start of a secret
        self._save_at = NEVER

    def write(self, output: RunOutput, stream: int, data: bytes) -> bool:
        """Take a run's output, and return whether the run should wait for a slow log.

        Empty data ends the stream.
        """
        # A command's opening test, such as `test -e FILE &&`, reports a no with these bytes.
        if output.has_guard and stream == STDERR and data.endswith(REFUSAL):
            output.has_refusal = True
            data = data.removesuffix(REFUSAL)
        output.add_for_pattern(stream, data)
        has_masker_tail = stream in output.maskers and output.maskers[stream].is_holding
        if data or has_masker_tail:  # the end of the stream releases that tail
            masked = self._mask(output, stream, data) if output.job.options.mask else data
            self._keep(output, stream, masked)
        if data and self._log.passes_through:  # the log gets it as it was printed
            self._log_lines(output, stream, data)
        if not data and output.unfinished_lines:
            self._log_unfinished(output, stream, is_last=True)
        return len(data) >= _FLOOD and self._log.holds_up(output.holdup, stream)

    def _mask(self, output: RunOutput, stream: int, data: bytes) -> bytes:
        """Return the data with secrets masked, less any end that may be the start of one."""
        masker = output.maskers.get(stream)
        if not masker:
            masker = output.maskers[stream] = Masker(output.secrets)
        masked = masker.feed(data, is_complete=not data)
        if masker.is_holding:
            self._masker_tails[output, stream] = False
        else:
            self._masker_tails.pop((output, stream), None)
        return masked

    def _keep(self, output: RunOutput, stream: int, data: bytes) -> None:
        """Log masked data. While the run lasts, also keep it and search it for errors."""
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
        """Begin to time the unfinished text of a run that a restart has handed over."""
        self._unfinished_lines |= {(output, stream): False for stream in output.unfinished_lines}
        holding = (stream for stream, masker in output.maskers.items() if masker.is_holding)
        self._masker_tails |= {(output, stream): False for stream in holding}

    def end(self, output: RunOutput) -> None:
        """Store the rest of a run's output, now that the run has exited."""
        # A background child may hold a stream open, so do not wait for its end to release a tail.
        for stream, masker in output.maskers.items():
            if masker.is_holding:
                self._keep(output, stream, self._mask(output, stream, b""))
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
        has_work = self._unsaved or self._unfinished_lines or self._masker_tails
        if has_work and self._save_at == NEVER:
            self._save_at = now.monotonic + _SAVE_SECONDS
        return self._save_at

    def work(self, now: Now) -> None:
        """Release the unfinished text that has waited a whole round, and store all new output."""
        self._save_at = NEVER
        for (output, stream), has_waited in list(self._masker_tails.items()):
            if has_waited:
                del self._masker_tails[output, stream]
                self._keep(output, stream, output.maskers[stream].release_if_harmless())
            else:
                self._masker_tails[output, stream] = True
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
        rest = output.unfinished_lines.pop(stream, b"")
        end = data.rfind(b"\n") + 1 if self._log.whole_lines else len(data)
        if end:
            self._log.output(output.run, output.job, stream, rest + data[:end])
            self._unfinished_lines.pop((output, stream), None)
            rest = b""
        rest += data[end:]
        if rest:
            output.unfinished_lines[stream] = rest
            self._unfinished_lines.setdefault((output, stream), False)
        if len(rest) >= READ_SIZE:  # too long to wait for its newline
            self._log_unfinished(output, stream)

    def _log_unfinished(self, output: RunOutput, stream: int, is_last: bool = False) -> None:
        """Log a stream's unfinished line as if it were whole.

        Half of a character at its end is kept for later, unless this `is_last` in the stream.
        """
        self._unfinished_lines.pop((output, stream), None)
        line = output.unfinished_lines.pop(stream, b"")
        _, complete_bytes = codecs.utf_8_decode(line, "ignore", is_last)
        if complete_bytes:
            self._log.output(output.run, output.job, stream, line[:complete_bytes] + b"\n")
        if complete_bytes < len(line):
            output.unfinished_lines[stream] = line[complete_bytes:]
