"""Follows a shell command's quotes, backslashes and expansions, and removes its quoting.

A mark is text that may open or close one of those: a quote, `$(`, `${`, a bracket or an escape.
"""

import re

SINGLE_QUOTED = r"'[^']*'"
DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*+"'
# Everything that can open or close a quotation. A backslash takes the next character with it.
MARK = r"""\\.|\$[({]|[()}"'`]"""

_MARK = re.compile(MARK, re.DOTALL)
_CLOSERS = {"$(": ")", "<(": ")", ">(": ")", "${": "}", '"': '"', "'": "'", "`": "`"}
_OPENS_IN_DOUBLE_QUOTES = ("$(", "${", "`")
_QUOTATION = re.compile(rf"{SINGLE_QUOTED}|{DOUBLE_QUOTED}|\\.?", re.DOTALL)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')


class Nesting:
    """The quotes and expansions that are open at one point of a command."""

    def __init__(self) -> None:
        self.closer = ""  # the character that closes the innermost, or empty if none is open
        self._outer: list[str] = []  # the closers of those around it

    def take(self, mark: str) -> None:
        """Update what is open after one more mark: it may close the innermost, or open another."""
        closer = self.closer
        in_single_quotes = closer == "'"
        # Between single quotes a backslash is only text, so `\'` closes them.
        if mark == closer or (in_single_quotes and mark == "\\'"):
            self.closer = self._outer.pop()
            return
        is_only_text = in_single_quotes or (closer == '"' and mark not in _OPENS_IN_DOUBLE_QUOTES)
        if is_only_text:
            return
        # Inside $( ), a plain bracket needs a `)` of its own before the one that closes the $(.
        is_nested_bracket = mark == "(" and closer == ")"
        if mark in _CLOSERS or is_nested_bracket:
            self._outer.append(closer)
            self.closer = ")" if is_nested_bracket else _CLOSERS[mark]


def ends_inside_quotes(text: str) -> bool:
    """Tell whether a quote or an expansion is still open at the end of the text."""
    nesting = Nesting()
    for mark in _MARK.findall(text):
        nesting.take(mark)
    return bool(nesting.closer)


def is_continued(line: str) -> bool:
    """Tell whether a line ends in a backslash that would join it to the next."""
    backslashes = len(line) - len(line.rstrip("\\"))
    return backslashes % 2 == 1


def unquote(word: str) -> str:
    """Remove quotes and backslashes as the shell does. Expansions stay as they are written."""
    return _QUOTATION.sub(_contents, word)


def _contents(found: re.Match[str]) -> str:
    """Return what a matched quotation or backslash escape stands for."""
    quotation = found[0]
    if quotation[0] == "\\":
        return quotation[1:].strip("\n")  # an escaped newline only joins two lines
    if quotation[0] == '"':
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", quotation[1:-1])
    return quotation[1:-1]


def hide_quoted(word: str) -> str:
    """Put underscores in place of all that is quoted, so that the rest keeps its position."""
    return _QUOTATION.sub(lambda found: "_" * len(found[0]), word)
