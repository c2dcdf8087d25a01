"""Finds words in the middle of a command, where the text may itself stand inside quotes.

To the shell, the argument of `sh -c 'TOKEN=a run-parts b'` is one word. A search for a secret or a
folder must look inside it, and must find as much in a command that no shell could read. So these
functions go by the nearest characters alone, and never give up.
"""

import re

from pycron.shell.quoting import DOUBLE_QUOTED, SINGLE_QUOTED

Span = tuple[int, int]  # a start and an end, as in a slice

_ORDINARY = r"""[^\s;&|<>()'"]"""
# A word ends at a quote that follows plain text. Such a quote is more likely to close a quotation
# around the word than to open a new one.
_WORD = re.compile(
    rf"(?:{SINGLE_QUOTED}|{DOUBLE_QUOTED}|\\')++{_ORDINARY}*|(?:\\.|(?!\\){_ORDINARY})++"
)
_GAP = re.compile(r"(?:[ \t]|\\\n)++(?![-#])")
_QUOTATION = re.compile(rf"{SINGLE_QUOTED}|{DOUBLE_QUOTED}|\\.")
_EXPANSION = re.compile(r'"?(?:\$[\w{(]|\$$|`)')
_SEPARATOR = re.compile("[;&|]")


def assigned_value(command: str, name_start: int, start: int) -> Span:
    """Return the span of the value in `NAME=value`, given where the name and the value start.

    In `docker run -e "NAME=a b"` the value is `a b`, up to the closing quote. In
    `sh -c "NAME=a b"` the quotes hold a command, and the value is only the word `a`.
    """
    opens_quotation = command.endswith(("'", '"'), 0, name_start)
    if opens_quotation:
        quote_index = name_start - 1
        holds_command = command.endswith("c ", 0, quote_index)  # after -c, or flags such as -lc
        if not holds_command:
            closing_quote = command.find(command[quote_index], start)
            if closing_quote > start:
                return start, closing_quote
    return word_at(command, start)


def word_at(command: str, start: int) -> Span:
    """Return the span of the word at index `start`, or an empty span if no word starts there."""
    word = _WORD.match(command, start)
    return word.span() if word else (start, start)


def next_operand(command: str, at: int) -> Span | None:
    """Return the span of the word after the blanks that start at index `at`.

    Return None if there is no such word, or if it is a flag or a comment.
    """
    gap = _GAP.match(command, at)
    word = _WORD.match(command, gap.end()) if gap else None
    return word.span() if word else None


def strip_quotes(word: str) -> str:
    """Remove one level of quoting, and keep what was inside just as it is written."""
    return _QUOTATION.sub(_inside, word)


def _inside(found: re.Match[str]) -> str:
    """Return a matched quotation without its quotes, or an escape without its backslash."""
    quotation = found[0]
    return quotation[1] if quotation[0] == "\\" else quotation[1:-1]


def starts_with_expansion(word: str) -> bool:
    """Tell whether a word starts with a variable or a command, such as `$X`, `"${X}"` or `$(x)`."""
    return _EXPANSION.match(word) is not None


def split_commands(line: str) -> list[str]:
    """Cut a line at each `;`, `&` and `|` up to its first `#`, whether or not they are quoted."""
    return _SEPARATOR.split(line.partition("#")[0])
