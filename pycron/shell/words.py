"""Cutting a command into words and operators."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pycron.shell.quoting import MARK, Nesting, unquote

REDIRECT = re.compile(r"&>>?|[0-9]?(?:<<<|<<|>>|[<>]&|<>|>\||[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|\||\|&|;;|[|;()\n]|&(?!>)")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_GAP_OR_GROUP_END = re.compile(r"[ \t\n]*[})]?")
_SEPARATORS = frozenset(" \t\n|&;()<>")
_SPECIAL = re.compile(rf"{MARK}|[<>]\(|\|\|+|[ \t\n|&;<>$*?\[{{]", re.DOTALL)
# A word in which nothing is special to the shell, as most are.
PLAIN_WORD = re.compile(r"[\w./:=,+@%-]++(?![^ \t\n|&;])")
_BRACES = re.compile(r"\{(?>[^\s{}'\"]*?(?:,|\.\.))[^\s{}'\"]*+\}")
_BASH_OPERATORS = ("&>", "&>>", "<<<", "|&")
_BASH_RANGE = re.compile(r"\{\d+\.\.\d+\}")
_BASH_EXPANSION = re.compile(r"\$\{\w+(?::[0-9]|[/^,\[])[^}]{0,500}\}|\$\{?RANDOM\b\}?")


class Word(NamedTuple):
    written: str
    start: int
    value: str | None  # None if the shell builds it; a leading ~ is kept
    subshells: tuple[str, ...]  # the commands in each unquoted $( ) or <( )

    @property
    def end(self) -> int:
        return self.start + len(self.written)


class Lexer:
    """Reads any text to its end, and notes on the way what later readers ask about."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self.bashisms: list[str] = []  # what only bash reads as meant
        self.is_sure = True  # until an open quote, a here-document, a `case` or arithmetic

    def tokens(self) -> Iterator[str | Word]:
        """Yield operators and words. Comments are left out, and an open quote takes the rest."""
        while True:
            self._take(_BLANK)
            start = self._at
            if start >= len(self._text):
                return
            plain = self._take(PLAIN_WORD)
            yield Word(plain, start, plain, ()) if plain else self._operator() or self._word()

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        if not found:
            return ""
        self._at = found.end()
        return found[0]

    def _operator(self) -> str:
        is_arithmetic = self._text.startswith("((", self._at)
        operator = self._take(REDIRECT) or self._take(_OPERATOR)
        if is_arithmetic or operator.lstrip("0123456789") in ("<<", ";;"):
            self.is_sure = False
        if operator in _BASH_OPERATORS:
            self.bashisms.append(operator)
        if operator in (";", "\n") and self._take(_GAP_OR_GROUP_END).strip():
            return ")"
        return operator

    def _word(self) -> Word:
        text, start = self._text, self._at
        nesting = Nesting()
        is_built = False
        subshells = []
        opened_at = start  # where the inside of the outermost quotation begins
        self._at = len(text)
        for found in _SPECIAL.finditer(text, start):
            mark, closer = found[0], nesting.closer
            if not closer and _ends_word(mark):
                self._at = found.start()
                break
            if closer != "'":
                self._note(found, closer)
                is_built |= _expands(found, closer)
            nesting.take(mark)
            if not closer:
                opened_at = found.end()
            elif closer == ")" and not nesting.closer:
                subshells.append(text[opened_at : found.start()])
        if nesting.closer:
            self.is_sure = False
        written = text[start : self._at]
        return Word(written, start, _value_of(written, is_built), tuple(subshells))

    def _note(self, found: re.Match[str], closer: str) -> None:
        mark = found[0]
        if mark in ("<(", ">(") and not closer:
            self.bashisms.append(mark)
        bashism = _BASH_EXPANSION.match(self._text, found.start())
        if not bashism and closer != '"':
            bashism = _BASH_RANGE.match(self._text, found.start())
        if bashism:
            self.bashisms.append(bashism[0])


def _ends_word(mark: str) -> bool:
    return mark[0] in _SEPARATORS and mark not in ("<(", ">(")


def _expands(found: re.Match[str], closer: str) -> bool:
    """Tell whether the shell puts something else in the place of what starts at this mark."""
    mark = found[0]
    if mark[0] in "$`":
        return True
    if closer:
        return False
    return mark in ("*", "?", "[", "<(", ">(") or bool(_BRACES.match(found.string, found.start()))


def _value_of(written: str, is_built: bool) -> str | None:
    if written in ("[", "[["):
        return written
    if is_built:
        return None
    value = unquote(written)
    is_own_home = written == "~" or written.startswith("~/")
    return None if value.startswith("~") and not is_own_home else value


def words_in(text: str) -> list[Word]:
    return [token for token in Lexer(text).tokens() if isinstance(token, Word)]
