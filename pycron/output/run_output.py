"""What one run has printed so far, in each of the forms that something needs."""

from collections.abc import Callable
from functools import partial

from pycron.log.backpressure import Holdup
from pycron.masking.masker import Masker, Secrets, compile_secrets
from pycron.model.error_lines import ErrorScanner
from pycron.model.handover import SavedOutput, SavedStream
from pycron.model.job import Job
from pycron.model.output import STDERR, STDOUT, Chunk, with_gaps_marked
from pycron.model.run import Run
from pycron.process.capture import Capture

_MAX_MAIL = 1 << 20
_MAX_SEARCHED = 2 << 20  # of each stream, by a user's pattern


class RunOutput:
    """Keeps a run's output for the journal, for its mail and for the search for errors.

    It also keeps what is unfinished in each stream: a line, or text that may begin a secret.
    """

    def __init__(self, run: Run, job: Job, wants_mail: bool) -> None:
        self.run = run
        self.job = job
        self.stored = Capture(run.id, job.options.max_output)  # for the journal
        self.mailed = Capture(run.id, _MAX_MAIL) if wants_mail else None
        self.has_errors_on_stdout = False  # as after `2>&1`
        self.has_guard = False  # its command starts with a test, such as `test -e FILE &&`
        self.guard_said_no = False  # that test failed, so the rest of the command did not run
        self._scanners: dict[int, ErrorScanner] = {}  # by stream; they look for error lines
        self._for_pattern: dict[int, Capture] = {}  # by stream, for the job's `error-pattern`
        self.unfinished_lines: dict[int, bytes] = {}  # by stream; not logged until a newline comes
        # Returns the values to mask: none, until whoever starts the run sets the real function. It
        # is a function so that a run that prints nothing does not pay for finding its secrets.
        self.find_secrets: Callable[[], frozenset[str]] = frozenset
        self.maskers: dict[int, Masker] = {}  # by stream
        self._secrets: Secrets | None = None  # the cache behind `secrets`
        self.holdup = Holdup()  # how long a slow log has made the run wait
        # The run has exited. What its background children print after that is logged, not stored.
        self.is_over = False

    @property
    def secrets(self) -> Secrets:
        self._secrets = self._secrets or compile_secrets(self.find_secrets())
        return self._secrets

    def take_for_mail(self) -> bytes | None:
        """Return and forget the text to mail, or return None if the job sends no mail."""
        return None if self.mailed is None else _take_text(self.mailed)

    def keep_for_pattern(self) -> None:
        """Keep both streams from now on, for the job's own `error-pattern` to search."""
        self._for_pattern = {stream: Capture(0, _MAX_SEARCHED) for stream in (STDERR, STDOUT)}

    def take_for_pattern(self) -> str:
        """Return and forget what `keep_for_pattern` kept, as Latin-1 so that JSON can hold it."""
        texts = [_take_text(capture) for capture in self._for_pattern.values()]
        return b"\n".join(text for text in texts if text).decode("latin-1")

    def add_for_pattern(self, stream: int, unmasked: bytes) -> None:
        """Keep text as it was printed, since a mask could hide the very words that are sought."""
        if self._for_pattern and not self.is_over:
            self._for_pattern[stream].add(stream, unmasked)

    def look_for_errors(self, stream: int, data: bytes) -> None:
        """Scan for lines that read as errors: on stderr, and on stdout after a `2>&1`."""
        if stream == STDERR or self.has_errors_on_stdout:
            if stream not in self._scanners:
                self._scanners[stream] = ErrorScanner()
            self._scanners[stream].add(data)

    def error_lines(self) -> list[str]:
        """Return the lines that read as errors by the default rule."""
        return [line for scanner in self._scanners.values() for line in scanner.lines()]

    def save(self) -> SavedOutput:
        """Describe this output for a restart.

        The text in `stored` is left out, so the caller must have written it to the journal.
        """
        return SavedOutput(
            total=self.stored.total,
            tail=self.stored.tail,
            secrets=list(self.find_secrets()),
            for_mail=_text_so_far(self.mailed) if self.mailed else None,
            streams=[self._save_stream(stream) for stream in (STDOUT, STDERR)],
            has_errors_on_stdout=self.has_errors_on_stdout,
            has_guard=self.has_guard,
            has_refusal=self.guard_said_no,
        )

    def _save_stream(self, stream: int) -> SavedStream:
        """Describe for a restart how far one stream's masking, logging and searching have got."""
        masker, scanner = self.maskers.get(stream), self._scanners.get(stream)
        error_lines, unscanned = scanner.progress() if scanner else ([], b"")
        return SavedStream(
            stream=stream,
            masker=masker.state if masker else None,
            unlogged=self.unfinished_lines.get(stream, b""),
            error_lines=error_lines,
            unscanned=unscanned,
            for_pattern=_text_so_far(self._for_pattern[stream]) if self._for_pattern else None,
        )

    def restore(self, saved: SavedOutput) -> None:
        """Go on from where the scheduler before a restart had got to."""
        self.stored.total = saved.total
        self.stored.tail = saved.tail
        self.find_secrets = partial(frozenset, saved.secrets)
        self.has_errors_on_stdout = saved.has_errors_on_stdout
        self.has_guard = saved.has_guard
        self.guard_said_no = saved.has_refusal
        if self.mailed and saved.for_mail:
            self.mailed.add(STDOUT, saved.for_mail)
        if any(each.for_pattern is not None for each in saved.streams):
            self.keep_for_pattern()
        for each in saved.streams:
            self._restore_stream(each)

    def _restore_stream(self, saved: SavedStream) -> None:
        """Put one stream's masking, logging and searching back as `_save_stream` found them."""
        stream = saved.stream
        if saved.masker:
            self.maskers[stream] = Masker(self.secrets, saved.masker)
        if saved.unlogged:
            self.unfinished_lines[stream] = saved.unlogged
        if saved.error_lines or saved.unscanned:
            self._scanners[stream] = ErrorScanner()
            self._scanners[stream].go_on_from(saved.error_lines, saved.unscanned)
        self.add_for_pattern(stream, saved.for_pattern or b"")


def _text_so_far(capture: Capture) -> bytes:
    """Return a capture's text, and leave it there."""
    return b"".join(chunk.data for chunk in with_gaps_marked(capture.undrained()))


def _take_text(capture: Capture) -> bytes:
    """Return a capture's text, and empty the capture."""
    chunks = [item for item in capture.drain() if isinstance(item, Chunk)]
    return b"".join(chunk.data for chunk in with_gaps_marked(chunks))
