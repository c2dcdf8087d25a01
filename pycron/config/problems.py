"""Collects the errors and warnings in a file of jobs, and shows them as a compiler would.

A problem's culprit is the word of the line that it is about, which is underlined with `^`.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pycron.errors import PycronError
from pycron.masking.masker import compile_secrets
from pycron.masking.spans import hide, secret_forms_in, without_secrets
from pycron.model.secrets import secret_spans
from pycron.shell.fragments import Span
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
            lines += self._excerpt()
        if self.hint:
            lines.append("    hint: " + printable(self.hint[:1000]).replace("\n", "\n          "))
        return "\n".join(lines)

    def _excerpt(self) -> list[str]:
        """Return the part of the line around the culprit, and a line that underlines it."""
        culprit_fits = self.column + self.width <= _EXCERPT_WIDTH
        start = 0 if culprit_fits else max(0, self.column - 20)
        shown = self.text[start : start + _EXCERPT_WIDTH]
        lines = ["    " + one_line(shown)]
        if self.width:
            indent = len(one_line(shown[: self.column - start]))
            lines.append("    " + " " * indent + "^" * min(self.width, len(shown)))
        return lines


class Report:
    """Collects one file's problems. The reader keeps `line` and `text` current.

    It also keeps `secret_names` and `variables` current, which tell what to mask in the text. They
    are the `secrets` option and the variables of the job that is being read.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.line = 0
        self.text = ""
        self.secret_names: tuple[str, ...] = ()
        self.variables: Mapping[str, str] = {}
        self.problems: list[Problem] = []
        self.errors = 0
        self._reported_once: set[str] = set()

    def error(self, error: PycronError) -> None:
        self.errors += 1
        self._add("error", error)

    def warn(self, message: str, hint: str | None = None, culprit: str | None = None) -> None:
        """Add a warning at the current line, pointing at `culprit` if the line holds it."""
        self._add("warning", PycronError(message, hint, culprit))

    def warn_at(self, column: int, message: str, hint: str) -> None:
        """Warn, and point at one character of the text unless the column is negative."""
        problem = Problem(self.file, self.line, "warning", message, hint)
        if column < 0:
            self._append(problem, column=0, width=0)
        else:
            self._append(problem, column, width=1)

    def warn_of_line(self, line: int, message: str, hint: str) -> None:
        """Add a warning about an earlier line, without quoting it."""
        self.problems.append(Problem(self.file, line, "warning", message, hint))

    def secret_spans_in_line(self) -> list[Span]:
        """Return where the current line holds a secret."""
        return secret_spans(self.text, self.secret_names, self.variables)

    def drop_repeats(self, start: int) -> None:
        """Drop those problems from index `start` onwards whose message has been reported already.

        Only the messages that this method has seen count. It is for faults that many jobs share,
        such as a missing user, which one fix cures.
        """
        recent = self.problems[start:]
        del self.problems[start:]
        for problem in recent:
            if problem.message not in self._reported_once:
                self._reported_once.add(problem.message)
                self.problems.append(problem)

    def _add(self, severity: Literal["error", "warning"], error: PycronError) -> None:
        """Add a problem at the current line, pointing at the error's culprit."""
        column, width = self._locate_culprit(error)
        problem = Problem(self.file, self.line, severity, error.message, error.hint)
        self._append(problem, column, width)

    def _locate_culprit(self, error: PycronError) -> tuple[int, int]:
        """Return the column and width of an error's culprit in the current line, or (0, 0)."""
        word_index = getattr(error, "position", None)  # only a schedule's errors have it
        if word_index is not None:
            words = list(re.finditer(r"\S+", self.text))
            if word_index < len(words):
                word = words[word_index]
                return word.start(), len(word[0])
        if error.culprit and error.culprit in self.text:
            return self.text.index(error.culprit), len(error.culprit)
        return 0, 0

    def _append(self, problem: Problem, column: int, width: int) -> None:
        """Add a problem with the current line, and with no secret of that line in any part."""
        spans = self.secret_spans_in_line()
        as_written = (self.text[start:end] for start, end in spans)
        secrets = frozenset([*as_written, *secret_forms_in(self.text, self.secret_names)])
        # The message and the hint may quote the line's secrets too, which `known` masks there.
        known = compile_secrets(secrets)
        hint = problem.hint and without_secrets(known.masked(problem.hint), self.secret_names)
        # Masking changes the line's length, so a mark at or after a secret would be misplaced.
        is_mark_in_place = all(column + width <= start for start, _ in spans)
        self.problems.append(
            problem._replace(
                message=known.masked(problem.message),
                hint=hint,
                text=hide(self.text, spans),
                column=column if is_mark_in_place else 0,
                width=width if is_mark_in_place else 0,
            )
        )
