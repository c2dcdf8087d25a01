"""Cuts a shell command into words and operators.

A word is "built" if the shell makes its value at run time, from a variable, a command or a
wildcard. A mark is a character or two that is special to the shell. A `closer` is the character
that will close the innermost open quote or expansion, or empty if none is open. A bashism is syntax
that only bash reads as it was meant.
"""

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
    """Holds one word of a command: its text as written, where it starts, and what it stands for."""

    written: str
    start: int
    value: str | None  # None if the shell builds it; a leading ~ is kept
    subshells: tuple[str, ...]  # the commands in each unquoted $( ) or <( )

    @property
    def end(self) -> int:
        return self.start + len(self.written)


class Lexer:
    """Cuts any text into tokens, and notes its bashisms and whether all of it was understood."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self.bashisms: list[str] = []  # what only bash reads as meant
        # Whether all of the text so far was understood. It becomes false at a quote that is never
        # closed, a here-document, a `case` or arithmetic.
        self.is_sure = True

    def tokens(self) -> Iterator[str | Word]:
        """Yield operators and words, but no comments. An unclosed quote runs to the text's end."""
        while True:
            self._consume(_BLANK)
            start = self._position
            if start >= len(self._text):
                return
            plain = self._consume(PLAIN_WORD)
            if plain:
                yield Word(plain, start, value=plain, subshells=())
            else:
                yield self._read_operator() or self._read_word()

    def _consume(self, pattern: re.Pattern[str]) -> str:
        """Move past what a pattern matches here, and return that text. It is empty for no match."""
        found = pattern.match(self._text, self._position)
        if not found:
            return ""
        self._position = found.end()
        return found[0]

    def _read_operator(self) -> str:
        """Move past an operator or a redirect, and return it. It is empty if none is here.

        On the way, note any operator that only bash has, or whose syntax this lexer cannot follow.
        """
        is_arithmetic = self._text.startswith("((", self._position)
        operator = self._consume(REDIRECT) or self._consume(_OPERATOR)
        is_here_document_or_case = operator.lstrip("0123456789") in ("<<", ";;")
        if is_arithmetic or is_here_document_or_case:
            self.is_sure = False
        if operator in _BASH_OPERATORS:
            self.bashisms.append(operator)
        if operator in (";", "\n"):
            ends_group = self._consume(_GAP_OR_GROUP_END).strip()
            if ends_group:  # `; }` and `; )` become one `)`, so no empty command lies between
                return ")"
        return operator

    def _read_word(self) -> Word:
        """Move past a word that has quotes or expansions in it, and return it.

        It steps from one special character to the next, tracking which quotes are open. The word
        ends at the first separator that is outside all of them.
        """
        text = self._text
        start = self._position
        end = len(text)  # unless a separator comes first
        nesting = Nesting()
        is_built = False
        subshells = []
        inside_start = start  # where the contents of the outermost quote or $( ) begin
        for found in _SPECIAL.finditer(text, start):
            mark = found[0]
            closer_before = nesting.closer
            is_outside_quotes = not closer_before
            if is_outside_quotes and _ends_word(mark):
                end = found.start()
                break
            if closer_before != "'":  # nothing is special in single quotes
                self._note_bashisms(found, closer_before)
                is_built |= _expands(found, closer_before)
            nesting.take(mark)
            ends_outermost_subshell = closer_before == ")" and not nesting.closer
            if is_outside_quotes:
                inside_start = found.end()
            elif ends_outermost_subshell:
                subshells.append(text[inside_start : found.start()])
        if nesting.closer:  # a quote was never closed
            self.is_sure = False
        self._position = end
        written = text[start:end]
        return Word(written, start, _value_of(written, is_built), tuple(subshells))

    def _note_bashisms(self, found: re.Match[str], closer: str) -> None:
        """Record `<(`, `${NAME/a/b}`, `{1..5}` or the like, if one starts at this mark."""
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
    """Tell whether this mark starts an expansion: a variable, a command, a wildcard or braces."""
    mark = found[0]
    if mark[0] in "$`":
        return True
    if closer:  # wildcards and braces count only outside quotes and expansions
        return False
    return mark in ("*", "?", "[", "<(", ">(") or bool(_BRACES.match(found.string, found.start()))


def _value_of(written: str, is_built: bool) -> str | None:
    """Return a word without its quotes, or None if only the shell can tell its value."""
    if written in ("[", "[["):  # the test commands, which are not wildcards
        return written
    if is_built:
        return None
    value = unquote(written)
    is_own_home = written == "~" or written.startswith("~/")
    # Callers take a leading ~ for the user's own home, which would be wrong for `~bob` and `'~'`.
    return None if value.startswith("~") and not is_own_home else value


def words_in(text: str) -> list[Word]:
    return [token for token in Lexer(text).tokens() if isinstance(token, Word)]
