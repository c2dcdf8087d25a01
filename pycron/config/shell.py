"""A cautious reader of shell commands. It runs nothing, and gives up on what it cannot follow."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MAX_LENGTH = 8192
_OPERATOR = re.compile(r"&&|\|\||\|&|;;|[|;()\n]|&(?!>)")
_REDIRECT = re.compile(r"&>>?|[0-9]?(?:<<<|<<|>>|[<>]&|<>|>\||[<>](?!\())")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_GAP_OR_GROUP_END = re.compile(r"[ \t\n]*[})]?")
_LIST_OR_PIPE = re.compile(r";|(?<!\|)\|(?!\|)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_CLOSERS = {"$(": ")", "<(": ")", ">(": ")", "${": "}", "(": ")", "`": "`", '"': '"'}
_ORDINARY = re.compile(r"[\w./:=,+-]+")
_BRACES = re.compile(r"\{(?>[^\s{}'\"]*?(?:,|\.\.))[^\s{}'\"]*+\}")
_BASH_EXPANSION = re.compile(r"\$\{\w+(?::[0-9]|[/^,\[])[^}]*\}|\$\{?RANDOM\b\}?")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!"}


class Word(NamedTuple):
    written: str
    value: str | None  # None if the shell builds it; a leading ~ is kept


class Command(NamedTuple):
    """A simple command, or the end of a group, which has only redirects."""

    words: tuple[Word, ...]
    assigned: tuple[str, ...]
    redirects: tuple[tuple[str, Word], ...]
    keyword: str  # the `if`, `do` or the like before it
    depth: int  # in ( ) and { }
    then: str  # the operator after it; ")" ends either kind of group

    @property
    def name(self) -> str | None:
        return self.words[0].value if self.words else None


class Script(NamedTuple):
    commands: tuple[Command, ...]
    bashisms: tuple[str, ...]
    has_inner_list: bool  # a `|` or a `;` inside $( )

    @property
    def can_hide_failure(self) -> bool:
        """Whether something follows a `|` or a `;`, and so has the last word."""
        filled = [index for index, each in enumerate(self.commands) if each.words]
        before_last = self.commands[: filled[-1]] if filled else ()
        return self.has_inner_list or any(each.then in ("|", "|&", ";") for each in before_last)

    def has_fallback(self, index: int) -> bool:
        """Whether that command's failure leads straight to a `||`."""
        depth, is_skipping = self.commands[index].depth, False
        for each in self.commands[index:]:
            if each.depth > depth or (is_skipping and each.then in ("|", "|&")):
                continue
            if each.then == ")":
                depth, is_skipping = depth - 1, False
            elif each.then == "&&":
                is_skipping = True
            else:
                return each.then == "||"
        return False


class _UnreadableError(Exception):
    pass


@lru_cache(maxsize=32)
def read_script(text: str) -> Script | None:
    """None for a here-document, a `case`, an open quote and the like."""
    if len(text) > _MAX_LENGTH or "\0" in text:
        return None
    lexer = _Lexer(text)
    try:
        commands = tuple(_commands(list(lexer.tokens())))
    except (_UnreadableError, RecursionError):
        return None
    names = (each.name for each in commands if each.name in ("[[", "function"))
    bashisms = tuple(dict.fromkeys([*lexer.bashisms, *filter(None, names)]))
    return Script(commands=commands, bashisms=bashisms, has_inner_list=lexer.has_inner_list)


def _commands(tokens: list[str | Word]) -> Iterator[Command]:
    blank = Command(words=(), assigned=(), redirects=(), keyword="", depth=0, then="")
    now, rest = blank, iter(tokens)
    for token in rest:
        if isinstance(token, Word) and not now.words and token.written in ("{", "}"):
            token = "(" if token.written == "{" else ")"
        if isinstance(token, Word):
            now = _with_word(now, token)
        elif _REDIRECT.fullmatch(token):
            if not isinstance(target := next(rest, None), Word):
                raise _UnreadableError
            now = now._replace(redirects=(*now.redirects, (token, target)))
        elif token == "(":
            if now.words or now.assigned:  # a function or an array
                raise _UnreadableError
            now = now._replace(depth=now.depth + 1)
        elif token != "\n" or now._replace(depth=0) != blank:
            yield now._replace(then=";" if token == "\n" else token)
            now = blank._replace(depth=now.depth - (token == ")"))
    if now.depth:
        raise _UnreadableError
    yield now


def _with_word(command: Command, word: Word) -> Command:
    if not command.words:
        if word.written in _KEYWORDS:
            return command._replace(keyword=word.written)
        if assignment := _ASSIGNMENT.match(word.written):
            return command._replace(assigned=(*command.assigned, assignment[1]))
    return command._replace(words=(*command.words, word))


class _Lexer:
    """Cuts a command into operators and words, and notes what only bash reads as meant."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.bashisms: list[str] = []
        self.has_inner_list = False

    def tokens(self) -> Iterator[str | Word]:
        while True:
            self._take(_BLANK)
            if self._at >= len(self._text):
                return
            if self._text.startswith("((", self._at):
                raise _UnreadableError
            operator = self._take(_REDIRECT) or self._take(_OPERATOR)
            if operator.lstrip("0123456789") in ("<<", ";;"):
                raise _UnreadableError
            if operator in ("&>", "&>>", "<<<", "|&"):
                self.bashisms.append(operator)
            if operator in (";", "\n") and self._take(_GAP_OR_GROUP_END).strip():
                operator = ")"
            yield operator or self._word()

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _word(self) -> Word:
        start, pieces = self._at, []
        while self._at < len(self._text):
            if self._text.startswith(("<(", ">("), self._at):
                self.bashisms.append(self._text[self._at : self._at + 2])
            elif self._text[self._at] in " \t\n|&;()<>":
                break
            pieces.append(self._take(_ORDINARY) or self._piece())
        written = self._text[start : self._at]
        is_built = None in pieces and written not in ("[", "[[")
        value = written if written in ("[", "[[") else "".join(filter(None, pieces))
        is_odd_tilde = value.startswith("~") and not re.match("~(/|$)", written)
        return Word(written, None if is_built or is_odd_tilde else value)

    def _piece(self, is_quoted: bool = False) -> str | None:
        """One character or quotation as the program would get it; None for an expansion."""
        text, start = self._text, self._at
        character = text[start]
        if character == "'" and not is_quoted:
            self._at = text.find("'", start + 1) + 1
            if not self._at:
                raise _UnreadableError
            return text[start + 1 : self._at - 1]
        if character == "\\":
            self._at += 2
            escaped = text[start + 1 : start + 2].strip("\n")
            return "\\" + escaped if is_quoted and escaped not in '$`"\\' else escaped
        if expansion := _BASH_EXPANSION.match(text, start):
            self.bashisms.append(expansion[0])
        for opener in ("$(", "${", "`") if is_quoted else ("$(", "${", "`", '"', "<(", ">("):
            if text.startswith(opener, start):
                return self._enclosed(opener)
        if not is_quoted and (braces := self._take(_BRACES)):
            self.bashisms += [braces] * bool(re.fullmatch(r"\{\d+\.\.\d+\}", braces))
            return None
        self._at += 1
        return None if character in ("$" if is_quoted else "$*?[") else character

    def _enclosed(self, opener: str) -> str | None:
        self._at += len(opener)
        closer, pieces = _CLOSERS[opener], []
        while not self._text.startswith(closer, self._at):
            if self._at >= len(self._text):
                raise _UnreadableError
            if closer in ")`" and _LIST_OR_PIPE.match(self._text, self._at):
                self.has_inner_list = True
            is_nested = closer == ")" and self._text[self._at] == "("
            pieces.append(self._enclosed("(") if is_nested else self._piece(opener == '"'))
        self._at += 1
        return "".join(filter(None, pieces)) if opener == '"' and None not in pieces else None
