"""Finding the lines of a stream that read as errors, cheaply enough for the scheduler's loop.

Most output has none of the rules' cue words, and is dismissed a piece at a time. Lines that
have one are judged one by one. In a flood of those only a sample is, the rarest kinds first.
"""

import re
from functools import cache
from itertools import zip_longest

from pycron.model.error_rules import CUE_WORDS, reads_as_error
from pycron.model.line_shapes import shape_of
from pycron.text import decode

__all__ = ["ErrorScanner", "shape_of"]

MAX_LINES = 128
MAX_LINE_LENGTH = 2000

_PIECE_SIZE = 1 << 16
# The allowance is the bytes of lines that may be judged. It starts full, and each piece adds to it.
_FULL_ALLOWANCE = 64_000
_ALLOWANCE_PER_PIECE = 3_000
_COST_PER_LINE = 30

_COLOUR_CODE = rb"\x1b\[[0-9;?]{0,40}[A-Za-z]"
# curl's error may follow a row of its meter, and anyone's may follow a bar or a row of dots.
_METER = r"^(?:[-0-9.:%#=O kMGTPdh]+(?=curl: )|[.#=]{3,}+ *+(?:[0-9.]+%)?)"
_TRACEBACK_HEADER = b"Traceback (most recent call last):"


class ErrorScanner:
    """Reads a stream in arbitrary pieces, and keeps the first error line of each shape."""

    def __init__(self) -> None:
        self._errors_by_shape: dict[str, str] = {}
        self._unfinished_line = b""
        self._is_in_traceback = False
        self._allowance = _FULL_ALLOWANCE

    def add(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE_SIZE):
            if len(self._errors_by_shape) >= MAX_LINES:
                return
            piece = self._unfinished_line + data[start : start + _PIECE_SIZE]
            finished, _, unfinished = piece.replace(b"\r", b"\n").rpartition(b"\n")
            self._unfinished_line = unfinished[:MAX_LINE_LENGTH]
            if finished:
                self._scan(finished)

    def lines(self) -> list[str]:
        """End the stream, and return its error lines in order."""
        self.add(b"\n")
        return list(self._errors_by_shape.values())[:MAX_LINES]

    def _scan(self, text: bytes) -> None:
        self._allowance = min(self._allowance + _ALLOWANCE_PER_PIECE, _FULL_ALLOWANCE)
        words = _words_of(_without_colour(text))
        if not self._is_in_traceback and _cues().isdisjoint(words.split()):
            return
        lines = text.split(b"\n")
        exceptions = self._find_exceptions(lines) if self._has_traceback(text) else {}
        for number in self._choose(lines, words.split(b"\n"), exceptions):
            line = _readable(lines[number])
            if number in exceptions or reads_as_error(line):
                self._errors_by_shape.setdefault(shape_of(line), line)

    def _has_traceback(self, text: bytes) -> bool:
        return self._is_in_traceback or _TRACEBACK_HEADER in text

    def _find_exceptions(self, lines: list[bytes]) -> dict[int, None]:
        """Return the numbers of the lines that end a Python traceback: the first not indented."""
        numbers: dict[int, None] = {}
        for number, line in enumerate(lines):
            if line.endswith(_TRACEBACK_HEADER):
                self._is_in_traceback = True
            elif self._is_in_traceback and line[:1].strip():
                self._is_in_traceback = False
                numbers[number] = None
        return numbers

    def _choose(
        self, lines: list[bytes], words: list[bytes], exceptions: dict[int, None]
    ) -> list[int]:
        """Return the numbers of the lines to judge, in order, and charge for them."""
        cues = _cues()
        kinds: dict[frozenset[bytes], list[int]] = {frozenset(): list(exceptions)}
        for number in _first_of_each(lines):
            found = cues.intersection(words[number].split())
            if found:
                kinds.setdefault(found, []).append(number)
        chosen: set[int] = set()
        for turn in zip_longest(*sorted(kinds.values(), key=len)):
            for number in turn:
                if self._allowance <= 0:
                    return sorted(chosen)
                if number is not None:
                    chosen.add(number)
                    self._allowance -= _COST_PER_LINE + min(len(lines[number]), 600)
        return sorted(chosen)


def _first_of_each(lines: list[bytes]) -> list[int]:
    """Return the number of the first of each set of equal lines."""
    numbers = range(len(lines) - 1, -1, -1)
    return sorted(dict(zip(reversed(lines), numbers, strict=True)).values())


@cache
def _cues() -> frozenset[bytes]:
    words = CUE_WORDS.encode().split()
    spellings = [form for word in words for form in (word, word.capitalize(), word.upper())]
    return frozenset(spellings + [word + b"." for word in spellings])


@cache
def _separators_to_spaces() -> bytes:
    """Return a table for `translate` that keeps a path such as `lib/error.py` as one word."""
    return re.sub(rb"[^A-Za-z/_.\n-]", b" ", bytes(range(256)))


def _words_of(text: bytes) -> bytes:
    """Return the same lines with only spaces between words, and `KeyError` as two words."""
    for suffix in (b"Error", b"Exception", b"ERROR", b"CRITICAL"):
        text = text.replace(suffix, b" " + suffix)
    return text.translate(_separators_to_spaces())


def _without_colour(text: bytes) -> bytes:
    return re.sub(_COLOUR_CODE, b"", text) if b"\x1b" in text else text


def _readable(line: bytes) -> str:
    text = decode(_without_colour(line[:MAX_LINE_LENGTH]))
    return re.sub(_METER, "", text).strip()[:MAX_LINE_LENGTH]
