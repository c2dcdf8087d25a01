"""The one way that a run's output goes: cut to its limit and stored, and logged line by line."""

import codecs
from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now
from pycron.daemon.backpressure import Delay
from pycron.daemon.log import Log
from pycron.daemon.stderr import StderrSample
from pycron.model.job import Job
from pycron.model.output import STDERR, Chunk, Trim, with_gaps_marked
from pycron.model.run import Run
from pycron.part import Part
from pycron.process.capture import Capture
from pycron.process.supervisor import READ_SIZE

_SAVE_SECONDS = 0.4
_MAX_MAIL = 1 << 20
# A write of this size is part of a flood, which can wait for a slow log.
_FLOOD = 1024


class RunOutput:
    """What one run has printed."""

    def __init__(self, run: Run, job: Job, wants_mail: bool) -> None:
        self.run, self.job = run, job
        self.stored = Capture(run.id, job.options.max_output)
        self.mailed = Capture(run.id, _MAX_MAIL) if wants_mail else None
        self.stderr: StderrSample | None = None
        self.unfinished_lines: dict[int, bytes] = {}  # by stream
        self.delay = Delay()
        self.is_over = False  # what a background child prints from then on is only logged

    def for_mail(self) -> bytes | None:
        if self.mailed is None:
            return None
        chunks = [item for item in self.mailed.drain() if isinstance(item, Chunk)]
        return b"".join(chunk.data for chunk in with_gaps_marked(chunks))


class Output(Part):
    def __init__(self, log: Log, save: Callable[[Sequence[Chunk | Trim]], None]) -> None:
        self._log, self._save = log, save
        self._unsaved: set[RunOutput] = set()
        # An unfinished line is logged as it is once it has waited a whole round.
        self._has_waited: dict[tuple[RunOutput, int], bool] = {}
        self._save_at = NEVER

    def write(self, output: RunOutput, stream: int, data: bytes) -> bool:
        """Whether the writer should be made to wait. Empty data ends the stream."""
        if not data:
            if output.unfinished_lines:
                self._log_unfinished(output, stream, is_last=True)
            return False
        if not output.is_over:
            output.stored.add(stream, data)
            self._unsaved.add(output)
            if output.mailed:
                output.mailed.add(stream, data)
            if stream == STDERR:
                output.stderr = output.stderr or StderrSample(output.job)
                output.stderr.add(data)
        self._log_lines(output, stream, data)
        return len(data) >= _FLOOD and self._log.holds_up(output.delay, stream)

    def end(self, output: RunOutput) -> None:
        output.is_over = True
        if output in self._unsaved:
            self._unsaved.remove(output)
            self._save(output.stored.drain())

    def deadline(self, now: Now) -> float:
        if self._save_at == NEVER and (self._unsaved or self._has_waited):
            self._save_at = now.monotonic + _SAVE_SECONDS
        return self._save_at

    def work(self, now: Now) -> None:
        self._save_at = NEVER
        for line, has_waited in list(self._has_waited.items()):
            self._has_waited[line] = True
            if has_waited:
                self._log_unfinished(*line)
        unsaved, self._unsaved = self._unsaved, set()
        self._save([item for output in unsaved for item in output.stored.drain()])

    def _log_lines(self, output: RunOutput, stream: int, data: bytes) -> None:
        rest = output.unfinished_lines.pop(stream, b"")
        if end := data.rfind(b"\n") + 1 if self._log.whole_lines else len(data):
            self._log.output(output.run, output.job, stream, rest + data[:end])
            self._has_waited.pop((output, stream), None)
            rest = b""
        if rest := rest + data[end:]:
            output.unfinished_lines[stream] = rest
            self._has_waited.setdefault((output, stream), False)
        if len(rest) >= READ_SIZE:
            self._log_unfinished(output, stream)

    def _log_unfinished(self, output: RunOutput, stream: int, is_last: bool = False) -> None:
        self._has_waited.pop((output, stream), None)
        line = output.unfinished_lines.pop(stream, b"")
        whole_characters = codecs.utf_8_decode(line, "ignore", is_last)[1]
        if whole_characters:
            self._log.output(output.run, output.job, stream, line[:whole_characters] + b"\n")
        if whole_characters < len(line):
            output.unfinished_lines[stream] = line[whole_characters:]
