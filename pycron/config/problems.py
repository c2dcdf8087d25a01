"""Collects the errors and warnings in a file of jobs, and shows them as a compiler would.

A problem's culprit is the word of the line that it is about, which is underlined with `^`.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pycron.errors import PycronError
from pycron.masking.masker import Secrets, compile_secrets
from pycron.masking.spans import hide, secret_forms_in, without_secrets
from pycron.model.secrets import secret_spans
from pycron.shell.fragments import Span
from pycron.text import one_line, printable

MAX_ERRORS = 1000
_EXCERPT_WIDTH = 76
_CONTEXT_WIDTH = 20  # characters shown before a culprit that is far to the right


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
    errno: int | None = None  # set if the file seemed to be there, but reading it failed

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
        start = 0 if culprit_fits else max(0, self.column - _CONTEXT_WIDTH)
        shown = self.text[start : start + _EXCERPT_WIDTH]
        lines = ["    " + one_line(shown)]
        if self.width:
            # `one_line` escapes control characters, which makes the text wider.
            before_culprit = one_line(shown[: self.column - start])
            underline = "^" * min(self.width, len(shown))
            lines.append("    " + " " * len(before_culprit) + underline)
        return lines


class Report:
    """Collects one file's problems.

    As the file's parser moves on, it sets `line` and `text` to the number and the text of the
    current line. It also sets `secret_names` and `variables` to the `secrets` option and the
    variables of the current job. Those two say what to mask when a problem quotes the line.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.line = 0
        self.text = ""
        self.secret_names: tuple[str, ...] = ()
        self.variables: Mapping[str, str] = {}
        self.problems: list[Problem] = []
        self.errors = 0
        self._reported_once: set[str] = set()  # the messages that `drop_repeats` has let through

    def error(self, error: PycronError) -> None:
        self.errors += 1
        self._add("error", error)

    def warn(self, message: str, hint: str | None = None, culprit: str | None = None) -> None:
        """Add a warning at the current line, pointing at `culprit` if the line holds it."""
        self._add("warning", PycronError(message, hint, culprit))

    def warn_at(self, column: int, message: str, hint: str) -> None:
        """Add a warning that underlines one character of the line, or none if `column` is -1."""
        problem = Problem(self.file, self.line, "warning", message, hint, self.text)
        if column >= 0:
            problem = problem._replace(column=column, width=1)
        self.problems.append(self._with_secrets_masked(problem))

    def warn_of_line(self, line: int, message: str, hint: str) -> None:
        """Add a warning about an earlier line, without quoting it."""
        self.problems.append(Problem(self.file, line, "warning", message, hint))

    def secret_spans_in_line(self) -> list[Span]:
        """Return where the current line holds a secret."""
        return secret_spans(self.text, self.secret_names, self.variables)

    def drop_repeats(self, start: int) -> None:
        """Remove duplicates from `problems[start:]`, so that a fault of many jobs is shown once.

        A missing user is such a fault. A problem is a duplicate if this method has already kept
        one with the same message, in this call or an earlier one.
        """
        recent = self.problems[start:]
        del self.problems[start:]
        for problem in recent:
            if problem.message not in self._reported_once:
                self._reported_once.add(problem.message)
                self.problems.append(problem)

    def _add(self, severity: Literal["error", "warning"], error: PycronError) -> None:
        """Add a problem that quotes the current line, and underlines the error's culprit."""
        column, width = self._locate_culprit(error)
        problem = Problem(
            self.file, self.line, severity, error.message, error.hint, self.text, column, width
        )
        self.problems.append(self._with_secrets_masked(problem))

    def _locate_culprit(self, error: PycronError) -> tuple[int, int]:
        """Return the column and width of an error's culprit in the current line, or (0, 0)."""
        # A schedule's error gives its culprit as the index of a field, since fields can look alike.
        word_index = getattr(error, "position", None)
        if word_index is not None:
            words = list(re.finditer(r"\S+", self.text))
            if word_index < len(words):
                word = words[word_index]
                return word.start(), len(word[0])
        if error.culprit and error.culprit in self.text:
            return self.text.index(error.culprit), len(error.culprit)
        return 0, 0

    def _with_secrets_masked(self, problem: Problem) -> Problem:
        """Return a problem of the current line that is safe to print or log.

        The line's secrets are masked in the quoted line, and in the message and the hint, which
        may repeat parts of it.
        """
        spans = self.secret_spans_in_line()
        secrets = self._secret_values(spans)
        message = secrets.masked(problem.message)
        hint = problem.hint
        if hint:
            hint = without_secrets(secrets.masked(hint), self.secret_names)
        masked = problem._replace(message=message, hint=hint, text=hide(self.text, spans))

        # A mask is shorter or longer than its secret, so the text after it shifts. Drop the
        # underline if it would then point at the wrong place.
        underline_end = problem.column + problem.width
        is_underline_shifted = any(start < underline_end for start, _ in spans)
        return masked._replace(column=0, width=0) if is_underline_shifted else masked

    def _secret_values(self, spans: list[Span]) -> Secrets:
        """Return the current line's secrets, as an object that can mask them in any other text."""
        as_written = [self.text[start:end] for start, end in spans]
        unquoted_forms = secret_forms_in(self.text, self.secret_names)
        return compile_secrets(frozenset([*as_written, *unquoted_forms]))
