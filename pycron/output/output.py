"""The one way that a run's output goes: masked, cut to its limit and stored, and logged."""

import codecs
from collections.abc import Callable, Sequence
from functools import partial

from pycron.clock import NEVER, Now
from pycron.log.backpressure import Holdup
from pycron.log.log import Log
from pycron.masking.masker import Masker, Secrets, secrets_for
from pycron.model.error_lines import ErrorScanner
from pycron.model.handover import SavedOutput, SavedStream
from pycron.model.job import Job
from pycron.model.output import LOG, STDERR, STDOUT, Chunk, Trim, with_gaps_marked
from pycron.model.run import Run
from pycron.process.capture import Capture
from pycron.process.supervisor import READ_SIZE
from pycron.runtime.part import Part
from pycron.shell.guards import REFUSAL

_SAVE_SECONDS = 0.4
_MAX_MAIL = 1 << 20
_MAX_SEARCHED = 2 << 20  # of each stream, by a user's pattern
# A write of this size is part of a flood, which can wait for a slow log.
_FLOOD = 1024


class RunOutput:
    """What one run has printed."""

    def __init__(self, run: Run, job: Job, wants_mail: bool) -> None:
        self.run = run
        self.job = job
        self.stored = Capture(run.id, job.options.max_output)
        self.mailed = Capture(run.id, _MAX_MAIL) if wants_mail else None
        self.has_errors_on_stdout = False
        self.has_guard = self.has_refusal = False
        self._scanners: dict[int, ErrorScanner] = {}  # by stream
        self._searched: dict[int, Capture] = {}  # by stream, for the user's pattern
        self.unfinished_lines: dict[int, bytes] = {}  # by stream
        self.find_secrets: Callable[[], frozenset[str]] = frozenset
        self.maskers: dict[int, Masker] = {}  # by stream
        self._secrets: Secrets | None = None
        self.holdup = Holdup()
        self.is_over = False  # what a background child prints from then on is only logged

    @property
    def secrets(self) -> Secrets:
        self._secrets = self._secrets or secrets_for(self.find_secrets())
        return self._secrets

    def for_mail(self) -> bytes | None:
        return None if self.mailed is None else _text_of(self.mailed)

    def keep_for_pattern(self) -> None:
        self._searched = {stream: Capture(0, _MAX_SEARCHED) for stream in (STDERR, STDOUT)}

    def for_pattern(self) -> str:
        """Return both streams as Latin-1, if they were kept."""
        return b"\n".join(filter(None, map(_text_of, self._searched.values()))).decode("latin-1")

    def hold_for_pattern(self, stream: int, unmasked: bytes) -> None:
        """Keep text as it was printed, since a mask could hide the very words that are sought."""
        if self._searched and not self.is_over:
            self._searched[stream].add(stream, unmasked)

    def look_for_errors(self, stream: int, data: bytes) -> None:
        if stream == STDERR or self.has_errors_on_stdout:
            if stream not in self._scanners:
                self._scanners[stream] = ErrorScanner()
            self._scanners[stream].add(data)

    def error_lines(self) -> list[str]:
        """Return the lines that read as errors by the default rule."""
        return [line for scanner in self._scanners.values() for line in scanner.lines()]

    def save(self) -> SavedOutput:
        return SavedOutput(
            total=self.stored.total,
            tail=self.stored.tail,
            secrets=list(self.find_secrets()),
            for_mail=_text_so_far(self.mailed) if self.mailed else None,
            streams=[self._save_stream(stream) for stream in (STDOUT, STDERR)],
            has_errors_on_stdout=self.has_errors_on_stdout,
            has_guard=self.has_guard,
            has_refusal=self.has_refusal,
        )

    def _save_stream(self, stream: int) -> SavedStream:
        masker, scanner = self.maskers.get(stream), self._scanners.get(stream)
        error_lines, unscanned = scanner.progress() if scanner else ([], b"")
        return SavedStream(
            stream=stream,
            masker=masker.state if masker else None,
            unlogged=self.unfinished_lines.get(stream, b""),
            error_lines=error_lines,
            unscanned=unscanned,
            for_pattern=_text_so_far(self._searched[stream]) if self._searched else None,
        )

    def restore(self, saved: SavedOutput) -> None:
        """Go on from where the scheduler before a restart had got to."""
        self.stored.total = saved.total
        self.stored.tail = saved.tail
        self.find_secrets = partial(frozenset, saved.secrets)
        self.has_errors_on_stdout = saved.has_errors_on_stdout
        self.has_guard = saved.has_guard
        self.has_refusal = saved.has_refusal
        if self.mailed and saved.for_mail:
            self.mailed.add(STDOUT, saved.for_mail)
        if any(each.for_pattern is not None for each in saved.streams):
            self.keep_for_pattern()
        for each in saved.streams:
            self._restore_stream(each)

    def _restore_stream(self, saved: SavedStream) -> None:
        stream = saved.stream
        if saved.masker:
            self.maskers[stream] = Masker(self.secrets, saved.masker)
        if saved.unlogged:
            self.unfinished_lines[stream] = saved.unlogged
        if saved.error_lines or saved.unscanned:
            self._scanners[stream] = ErrorScanner()
            self._scanners[stream].go_on_from(saved.error_lines, saved.unscanned)
        self.hold_for_pattern(stream, saved.for_pattern or b"")


def _text_so_far(capture: Capture) -> bytes:
    return b"".join(chunk.data for chunk in with_gaps_marked(capture.undrained()))


def _text_of(capture: Capture) -> bytes:
    chunks = [item for item in capture.drain() if isinstance(item, Chunk)]
    return b"".join(chunk.data for chunk in with_gaps_marked(chunks))


class Output(Part):
    """Masks what runs print, logs it, and stores it a few times a second."""

    def __init__(self, log: Log, save: Callable[[Sequence[Chunk | Trim]], None]) -> None:
        self._log = log
        self._save = save
        self._unsaved: set[RunOutput] = set()
        # An unfinished line is logged as it is once it has waited a whole round.
        self._has_waited: dict[tuple[RunOutput, int], bool] = {}
        self._held: dict[tuple[RunOutput, int], bool] = {}  # likewise, for a masker's tail
        self._save_at = NEVER

    def write(self, output: RunOutput, stream: int, data: bytes) -> bool:
        """Take a run's output, and return whether the run should wait for a slow log.

        Empty data ends the stream.
        """
        if output.has_guard and stream == STDERR and data.endswith(REFUSAL):
            output.has_refusal = True
            data = data.removesuffix(REFUSAL)
        output.hold_for_pattern(stream, data)
        if data or (stream in output.maskers and output.maskers[stream].is_holding):
            masked = self._mask(output, stream, data) if output.job.options.mask else data
            self._keep(output, stream, masked)
        if data and self._log.passes_through:
            self._log_lines(output, stream, data)
        if not data and output.unfinished_lines:
            self._log_unfinished(output, stream, is_last=True)
        return len(data) >= _FLOOD and self._log.holds_up(output.holdup, stream)

    def _mask(self, output: RunOutput, stream: int, data: bytes) -> bytes:
        if not (masker := output.maskers.get(stream)):
            masker = output.maskers[stream] = Masker(output.secrets)
        masked = masker.feed(data, is_complete=not data)
        if masker.is_holding:
            self._held[output, stream] = False
        else:
            self._held.pop((output, stream), None)
        return masked

    def _keep(self, output: RunOutput, stream: int, data: bytes) -> None:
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
        """Look after what a restored run had left unfinished."""
        self._has_waited |= {(output, stream): False for stream in output.unfinished_lines}
        holding = (stream for stream, masker in output.maskers.items() if masker.is_holding)
        self._held |= {(output, stream): False for stream in holding}

    def end(self, output: RunOutput) -> None:
        for stream, masker in output.maskers.items():  # a background child may hold one open
            if masker.is_holding:
                self._keep(output, stream, self._mask(output, stream, b""))
        output.is_over = True
        if output in self._unsaved:
            self._unsaved.remove(output)
            self._save(output.stored.drain())

    def add_logged(self, output: RunOutput, data: bytes) -> None:
        """Store what a run that is over wrote to its log files."""
        is_mid_line = output.stored.tail and not output.stored.tail.endswith(b"\n")
        output.stored.add(LOG, b"\n" + data if is_mid_line else data)
        self._save(output.stored.drain())
        self._log.read_from_log(output.run, data)

    def deadline(self, now: Now) -> float:
        if self._save_at == NEVER and (self._unsaved or self._has_waited or self._held):
            self._save_at = now.monotonic + _SAVE_SECONDS
        return self._save_at

    def work(self, now: Now) -> None:
        self._save_at = NEVER
        held, self._held = self._held, {key: True for key, old in self._held.items() if not old}
        for (output, stream), has_waited in held.items():
            if has_waited:
                self._keep(output, stream, output.maskers[stream].release_if_harmless())
        for line, has_waited in list(self._has_waited.items()):
            self._has_waited[line] = True
            if has_waited:
                self._log_unfinished(*line)
        self.save_all()

    def save_all(self) -> None:
        """Store what each run has printed since it was last stored."""
        unsaved, self._unsaved = self._unsaved, set()
        self._save([item for output in unsaved for item in output.stored.drain()])

    def _log_lines(self, output: RunOutput, stream: int, data: bytes) -> None:
        rest = output.unfinished_lines.pop(stream, b"")
        end = data.rfind(b"\n") + 1 if self._log.whole_lines else len(data)
        if end:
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
