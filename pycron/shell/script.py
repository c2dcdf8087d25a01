"""A command line as a list of simple commands."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pycron.shell.words import REDIRECT, Lexer, Word

PIPES = ("|", "|&")
_MAX_LENGTH = 8192
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!"}
_OPENING_KEYWORDS = ("if", "while", "until", "for")
_CLOSING_KEYWORDS = ("fi", "done")


class Command(NamedTuple):
    """A simple command, or the end of a group, which has only redirects."""

    words: tuple[Word, ...] = ()
    assignments: tuple[Word, ...] = ()
    redirects: tuple[tuple[str, Word], ...] = ()
    keyword: str = ""  # the `if`, `do` or the like before it
    depth: int = 0  # in ( ) and { }
    then: str = ""  # the operator after it; ")" ends either kind of group
    opens: tuple[str, ...] = ()  # each `(`, `{`, `if` or loop that begins with it
    closes: bool = False  # it is the end of one of those
    end: int = 0  # where its last word ends in the text

    @property
    def name(self) -> str | None:
        return self.words[0].value if self.words else None

    @property
    def is_empty(self) -> bool:
        return not (self.words or self.assignments or self.redirects or self.keyword or self.closes)

    @property
    def assigned(self) -> list[str]:
        """The names of the variables that are set before its first word."""
        return [word.written.partition("=")[0].removesuffix("+") for word in self.assignments]

    @property
    def subshells(self) -> list[str]:
        """The commands in each unquoted $( ) or <( ), wherever it stands."""
        targets = [target for _, target in self.redirects]
        words = [*self.assignments, *self.words, *targets]
        return [text for word in words for text in word.subshells]


class Script(NamedTuple):
    """A whole command line that was understood."""

    commands: tuple[Command, ...]
    bashisms: tuple[str, ...]

    def enclosing(self) -> list[int | None]:
        """Find, for each command, the end of the innermost group, `if` or loop around it."""
        found: list[int | None] = []
        ends: list[int] = []
        for index, command in reversed(list(enumerate(self.commands))):
            found.append(ends[-1] if ends else None)
            if command.closes:
                ends.append(index)
            del ends[max(0, len(ends) - len(command.opens)) :]
        return found[::-1]

    @property
    def is_one_chain(self) -> bool:
        """Tell whether only `&&` and pipes join its parts, so that nothing follows a failure."""
        parts = zip(self.commands, self.enclosing(), strict=True)
        outermost = [each for each, end in parts if end is None and not each.is_empty]
        is_joined = all(each.then in ("&&", *PIPES) for each in outermost[:-1])
        return is_joined and bool(outermost) and outermost[-1].then in ("", ";")

    def has_fallback(self, index: int) -> bool:
        """Tell whether that command's failure leads straight to a `||`."""
        depth, is_skipping = self.commands[index].depth, False
        for each in self.commands[index:]:
            if each.depth > depth or (is_skipping and each.then in PIPES):
                continue
            if each.then == ")":
                depth, is_skipping = depth - 1, False
            elif each.then == "&&":
                is_skipping = True
            else:
                return each.then == "||"
        return False


@lru_cache(maxsize=32)
def read_script(text: str) -> Script | None:
    """Read a command line, or return None for a here-document, an open quote and the like."""
    if len(text) > _MAX_LENGTH or "\0" in text:
        return None
    lexer = Lexer(text)
    commands = tuple(_commands(lexer))
    if not lexer.is_sure:
        return None
    keywords = [each.name for each in commands if each.name in ("[[", "function")]
    bashisms = tuple(dict.fromkeys([*lexer.bashisms, *filter(None, keywords)]))
    return Script(commands=commands, bashisms=bashisms)


def commands_in(text: str) -> Iterator[Command]:
    """Yield the commands of any text. Past what `read_script` gives up on, they are a guess."""
    return _commands(Lexer(text))


def _commands(lexer: Lexer) -> Iterator[Command]:
    """Gather the lexer's tokens, and clear its `is_sure` if they make no plain list of commands."""
    draft = _Draft(depth=0)
    tokens = lexer.tokens()
    for token in tokens:
        if isinstance(token, Word) and not draft.words and token.written in ("{", "}"):
            token = ")" if token.written == "}" else "{"
        if isinstance(token, Word):
            draft.add(token)
        elif REDIRECT.fullmatch(token):
            target = next(tokens, None)
            if isinstance(target, Word):
                draft.redirects.append((token, target))
                draft.end = target.end
            else:
                lexer.is_sure = False
        elif token in ("(", "{"):
            if draft.words or draft.assignments:  # a function or an array
                lexer.is_sure = False
                yield draft.finish(then=token)
                draft = _Draft(draft.depth)
            draft.depth += 1
            draft.opens.append(token)
        elif token != "\n" or not draft.is_empty:
            yield draft.finish(then=";" if token == "\n" else token)
            draft = _Draft(draft.depth - 1 if token == ")" else draft.depth)
            draft.closes = token == ")"
    if draft.depth:
        lexer.is_sure = False
    yield draft.finish(then="")


class _Draft:
    """The command that is being read."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.keyword = ""
        self.words: list[Word] = []
        self.assignments: list[Word] = []
        self.redirects: list[tuple[str, Word]] = []
        self.opens: list[str] = []
        self.closes = False
        self.end = 0

    @property
    def is_empty(self) -> bool:
        return self.finish(then="").is_empty

    def add(self, word: Word) -> None:
        self.end = word.end
        if not self.words and word.written in _OPENING_KEYWORDS:
            self.opens.append(word.written)
        self.closes |= not self.words and word.written in _CLOSING_KEYWORDS
        if not self.words and word.written in _KEYWORDS:
            self.keyword = word.written
        elif not self.words and _ASSIGNMENT.match(word.written):
            self.assignments.append(word)
        else:
            self.words.append(word)

    def finish(self, then: str) -> Command:
        return Command(
            words=tuple(self.words),
            assignments=tuple(self.assignments),
            redirects=tuple(self.redirects),
            keyword=self.keyword,
            depth=self.depth,
            then=then,
            opens=tuple(self.opens),
            closes=self.closes,
            end=self.end,
        )
