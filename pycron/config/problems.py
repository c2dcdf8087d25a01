"""Problems in a file, reported as a compiler would."""

import re
from typing import Literal, NamedTuple

from pycron.errors import PycronError
from pycron.masking.masker import secrets_for
from pycron.masking.spans import find_secrets, hide, secrets_in, without_secrets
from pycron.text import one_line, printable

MAX_ERRORS = 1000
_EXCERPT_WIDTH = 76


class Problem(NamedTuple):
    """Describes an error or a warning. `column` and `width` mark the culprit within `text`."""

    file: str
    line: int
    severity: Literal["error", "warning"]
    message: str
    hint: str | None = None
    text: str = ""
    column: int = 0
    width: int = 0
    errno: int | None = None  # of a read that failed, though the file seemed to be there

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        lines = [one_line(f"{self.place}: {self.severity}: {self.message}"[:1000])]
        if self.text:
            start = 0 if self.column + self.width <= _EXCERPT_WIDTH else max(0, self.column - 20)
            shown = self.text[start : start + _EXCERPT_WIDTH]
            lines.append("    " + one_line(shown))
            if self.width:
                indent = len(one_line(shown[: self.column - start]))
                lines.append("    " + " " * indent + "^" * min(self.width, len(shown)))
        if self.hint:
            lines.append("    hint: " + printable(self.hint[:1000]).replace("\n", "\n          "))
        return "\n".join(lines)


class Report:
    """Collects one file's problems. The reader keeps `line` and `text` current."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.line = 0
        self.text = ""
        self.problems: list[Problem] = []
        self.errors = 0
        self._said: set[str] = set()

    def error(self, error: PycronError) -> None:
        self.errors += 1
        self._add("error", error)

    def warn(self, message: str, hint: str | None = None, culprit: str | None = None) -> None:
        """Add a warning at the current line, pointing at `culprit` if the line holds it."""
        self._add("warning", PycronError(message, hint, culprit))

    def warn_at(self, column: int, message: str, hint: str) -> None:
        """Warn, and point at one character of the text unless the column is negative."""
        self._append(
            Problem(self.file, self.line, "warning", message, hint),
            max(column, 0),
            int(column >= 0),
        )

    def drop_repeats(self, start: int) -> None:
        """Drop each problem from index `start` on whose message an earlier call has kept.

        One fix cures all of the repeats.
        """
        for problem in [self.problems.pop(start) for _ in self.problems[start:]]:
            if problem.message not in self._said:
                self._said.add(problem.message)
                self.problems.append(problem)

    def _add(self, severity: Literal["error", "warning"], error: PycronError) -> None:
        """Add a problem, pointing at the word that the error names by position or by text."""
        column, width = 0, 0
        position = getattr(error, "position", None)
        words = list(re.finditer(r"\S+", self.text)) if position is not None else []
        if position is not None and position < len(words):
            column, width = words[position].start(), len(words[position][0])
        elif error.culprit and error.culprit in self.text:
            column, width = self.text.index(error.culprit), len(error.culprit)
        problem = Problem(self.file, self.line, severity, error.message, error.hint)
        self._append(problem, column, width)

    def _append(self, problem: Problem, column: int, width: int) -> None:
        """Add a problem with the current line, and with no secret of that line in any part."""
        spans = find_secrets(self.text)
        known = secrets_for(frozenset(secrets_in(self.text)))
        is_mark_in_place = all(column + width <= start for start, _ in spans)
        self.problems.append(
            problem._replace(
                message=known.masked(problem.message),
                hint=problem.hint and without_secrets(known.masked(problem.hint)),
                text=hide(self.text, spans),
                column=column if is_mark_in_place else 0,
                width=width if is_mark_in_place else 0,
            )
        )
