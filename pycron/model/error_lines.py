"""Finds the lines of a stream that read as errors, cheaply enough for the scheduler's loop.

A cue is a word such as `failed`, and every error line has at least one. Most output has no cue, and
is dismissed in large pieces. Lines with a cue are judged one by one, which is slow. So if there is
a flood of them, only a sample is judged. Lines with the same cues are of one kind, and the sample
takes the rarest kinds first.

A line's shape is its text without the parts that vary, such as times and counts.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import chain, zip_longest

from pycron.model.error_rules import (
    CUE_WORDS,
    CUES_INSIDE_WORDS,
    JUDGED_LENGTH,
    QUIET_PROGRAMS,
    reads_as_error,
)
from pycron.model.line_shapes import shape_of
from pycron.text import decode

MAX_LINES = 128
MAX_LINE_LENGTH = 2000

_PIECE_SIZE = 1 << 16
# The allowance is the bytes of lines that may be judged. It starts full, and each piece adds to it.
_FULL_ALLOWANCE = 20_000
_ALLOWANCE_PER_PIECE = 1_500
_COST_PER_LINE = 30

_COLOUR_CODE = rb"\x1b\[[0-9;?]{0,40}[A-Za-z]"
# What may come before an error on its line: curl's progress meter, a progress bar or a row of dots.
_METER = r"^(?:[-0-9.:%#=O kMGTPdh]+(?=curl: )|[.#=]{3,}+ *+(?:[0-9.]++%)?)"
_TRACEBACK_HEADER = b"Traceback (most recent call last):"


class ErrorScanner:
    """Reads a stream in arbitrary pieces, and keeps the first error line of each shape."""

    def __init__(self) -> None:
        self._errors_by_shape: dict[str, str] = {}
        self._unfinished_line = b""
        self._traceback = _TracebackReader()
        # How many more bytes of lines may be judged. This limits the time that a flood can cost.
        self._allowance = _FULL_ALLOWANCE

    def add(self, data: bytes) -> None:
        """Scan the next bytes of the stream. An unfinished last line is kept for the next call."""
        for start in range(0, len(data), _PIECE_SIZE):
            if len(self._errors_by_shape) >= MAX_LINES:
                return
            piece = self._unfinished_line + data[start : start + _PIECE_SIZE]
            finished, _, unfinished = piece.replace(b"\r", b"\n").rpartition(b"\n")
            self._unfinished_line = unfinished[:MAX_LINE_LENGTH]
            if finished:
                self._scan(finished)

    def progress(self) -> tuple[list[str], bytes]:
        """Save the scan for `go_on_from`, so that it survives `pycron restart`.

        Return the error lines so far, and the bytes that the next scanner must read first. If the
        scan is in the middle of a traceback, those bytes start with a traceback's header. The next
        scanner then goes on looking for the line with the exception.
        """
        header = _TRACEBACK_HEADER + b"\n" if self._traceback.is_open else b""
        return list(self._errors_by_shape.values()), header + self._unfinished_line

    def go_on_from(self, error_lines: Iterable[str], unscanned: bytes) -> None:
        """Take up where another scanner left off, given what its `progress` returned."""
        for line in error_lines:
            self._keep(line)
        self.add(unscanned)

    def lines(self) -> list[str]:
        """End the stream, and return its error lines in order."""
        self.add(b"\n")
        if self._traceback.is_open:  # It was cut short, so its header is all there is to show.
            self._keep(decode(_TRACEBACK_HEADER))
        return list(self._errors_by_shape.values())

    def _scan(self, text: bytes) -> None:
        """Find the error lines in a piece of output that ends at a line's end, and keep them.

        Text with no cue word is dismissed at once. Otherwise as many lines are judged as the
        allowance permits. Of a Python traceback, the line with the exception is kept.
        """
        self._allowance = min(self._allowance + _ALLOWANCE_PER_PIECE, _FULL_ALLOWANCE)
        text = _without_colour(text)
        words = _words_of(text)
        has_traceback = self._traceback.is_open or _TRACEBACK_HEADER in text
        if not has_traceback and _cues().isdisjoint(words.split()):
            return
        lines = text.split(b"\n")
        exceptions = self._traceback.find_exceptions(lines) if has_traceback else []
        kinds = [exceptions, *_group_by_kind(lines, words.split(b"\n"))]
        exception_numbers = set(exceptions)
        for number in self._choose(lines, kinds):
            line = _readable(lines[number])
            is_header = lines[number].endswith(_TRACEBACK_HEADER)
            if number in exception_numbers or (not is_header and reads_as_error(line)):
                self._keep(line.strip())

    def _choose(self, lines: list[bytes], kinds: list[list[int]]) -> list[int]:
        """Return the numbers of the lines to judge, as many as the allowance of bytes pays for.

        `kinds` has a list of line numbers for each kind of line. They take turns, the rarest first,
        so that a flood of one message cannot hide a lone error.
        """
        turns = zip_longest(*sorted(kinds, key=len))
        chosen: set[int] = set()
        for number in chain.from_iterable(turns):
            if self._allowance <= 0:
                break
            if number is not None:  # None fills in for a kind that has run out
                chosen.add(number)
                self._allowance -= _COST_PER_LINE + min(len(lines[number]), JUDGED_LENGTH)
        return sorted(chosen)

    def _keep(self, line: str) -> None:
        """Store an error line, unless one of its shape is stored or there are too many."""
        if len(self._errors_by_shape) < MAX_LINES:
            self._errors_by_shape.setdefault(shape_of(line), line)


class _TracebackReader:
    """Follows Python's tracebacks to their last lines, which name the exceptions."""

    def __init__(self) -> None:
        self.is_open = False  # a traceback's header has been read, but not yet its last line
        # The width of the prefix, such as a timestamp, that a logger puts before each line. It is
        # None until the traceback's first frame has been read.
        self._margin: int | None = None

    def find_exceptions(self, lines: list[bytes]) -> list[int]:
        """Return the numbers of the lines that end tracebacks, such as `KeyError: 'x'`.

        Frames are indented, so a traceback ends at the first unindented line after its header.
        Indentation is measured after any prefix, such as a timestamp, that a logger puts on every
        line.
        """
        numbers = []
        for number, line in enumerate(lines):
            if line.endswith(_TRACEBACK_HEADER):
                self.is_open = True
                self._margin = None
            elif self.is_open and line:
                if self._margin is None:
                    self._margin = max(line.find(b'  File "'), 0)
                is_unindented = line[self._margin : self._margin + 1].strip()
                if is_unindented:
                    self.is_open = False
                    numbers.append(number)
        return numbers


def _group_by_kind(lines: list[bytes], words: list[bytes]) -> list[list[int]]:
    """Return the numbers of the distinct lines that have cue words, a list for each kind.

    Lines are of a kind if they have the same cue words. `words` has each line without its digits
    and punctuation, so `job 2 failed` counts as a repeat of `job 1 failed`. Repeats form a kind of
    their own, so that they cannot crowd a new message out of the sample that is judged.
    """
    cues = _cues()
    kinds: dict[tuple[frozenset[bytes], bool], list[int]] = {}
    seen: set[tuple[bytes, ...]] = set()
    for number in _first_of_each(lines):
        wording = tuple(words[number].split())
        found = cues.intersection(wording)
        if found:
            is_repeat = wording in seen
            kinds.setdefault((found, is_repeat), []).append(number)
            seen.add(wording)
    return list(kinds.values())


def _first_of_each(lines: list[bytes]) -> list[int]:
    """Return the index of each line that is not a repeat of an earlier one."""
    # Going backwards, an earlier line overwrites its repeats. This is quicker than a loop.
    numbers = range(len(lines) - 1, -1, -1)
    return sorted(dict(zip(reversed(lines), numbers, strict=True)).values())


@cache
def _cues() -> frozenset[bytes]:
    """Return every spelling of the cue words, and the names of the programs that are cues."""
    words = CUE_WORDS.encode().split()
    spellings = [form for word in words for form in (word, word.capitalize(), word.upper())]
    # Digits separate words, so the cue for `bzip2` is `bzip`.
    programs = _words_of(QUIET_PROGRAMS.encode()).split()
    # Dots do not separate words, so at the end of a sentence the word to find is `failed.`.
    ending_a_sentence = [word + b"." for word in spellings]
    return frozenset(spellings + ending_a_sentence + programs)


@cache
def _separators_to_spaces() -> bytes:
    """Return a `translate` table that turns digits and punctuation into spaces.

    It keeps `/_.-`, so that a path such as `lib/error.py` stays one word and is no cue.
    """
    return re.sub(rb"[^A-Za-z/_.\n-]", b" ", bytes(range(256)))


def _words_of(text: bytes) -> bytes:
    """Return the same lines with only spaces between words, and `KeyError` as two words."""
    for part, cue in CUES_INSIDE_WORDS.items():
        text = text.replace(part, cue)
    return text.translate(_separators_to_spaces())


def _without_colour(text: bytes) -> bytes:
    return re.sub(_COLOUR_CODE, b"", text) if b"\x1b" in text else text


def _readable(line: bytes) -> str:
    """Return a line as text of a bounded length, without a progress meter before it."""
    text = decode(line[:MAX_LINE_LENGTH])
    return re.sub(_METER, "", text)[:MAX_LINE_LENGTH]
