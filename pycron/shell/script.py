"""Parses a shell command line into a flat list of simple commands.

A simple command is a program with its words, assignments and redirects. A group is `( )`, `{ }`,
an `if` or a loop. Groups are not nested in the list: the first command of one `opens` it, and an
extra command, which holds only the group's redirects, `closes` it. A bashism is syntax that only
bash reads as it was meant.
"""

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
    depth: int = 0  # how many ( ) and { } it is inside
    then: str = ""  # the operator after it; ")" ends either kind of group
    opens: tuple[str, ...] = ()  # each `(`, `{`, `if` or loop that begins with it
    closes: bool = False  # it is the end of a group
    end: int = 0  # where its last word ends in the text

    @property
    def name(self) -> str | None:
        """The first word, or None if there is none or the shell builds it."""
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

    def group_ends(self) -> list[int | None]:
        """Return, for each command, the index of the command that closes its innermost group.

        It is None for a command that is in no group. `(a; b) >log` has the commands `a`, `b` and
        the closing `>log`, and gives [2, 2, None].
        """
        found: list[int | None] = []
        # Going backwards, we enter a group at its end and leave it at its start.
        entered: list[int] = []
        for index, command in reversed(list(enumerate(self.commands))):
            found.append(entered[-1] if entered else None)
            if command.closes:
                entered.append(index)
            for _ in command.opens:
                if entered:
                    entered.pop()
        return found[::-1]

    @property
    def is_one_chain(self) -> bool:
        """Tell whether only `&&` and pipes join its parts, so that nothing runs after a failure.

        A group counts as one part, whatever is inside it.
        """
        operators = [
            command.then
            for command, group_end in zip(self.commands, self.group_ends(), strict=True)
            if group_end is None and not command.is_empty
        ]
        if not operators:
            return False
        *between, last = operators
        ends_in_foreground = last in ("", ";")
        return ends_in_foreground and all(each in ("&&", *PIPES) for each in between)

    def has_fallback(self, index: int) -> bool:
        """Tell whether the failure of the command at `index` leads straight to a `||`.

        After a failure, the shell skips the commands that `&&` joins on. If it then reaches the end
        of a group, the whole group has failed. So `a` has a fallback in `a && b || c` and in
        `(a) || c`, but not in `a; b || c`.
        """
        depth = self.commands[index].depth
        is_skipping = False  # the commands after `&&`, which a failure does not run
        for command in self.commands[index:]:
            is_in_later_group = command.depth > depth
            is_in_skipped_pipeline = is_skipping and command.then in PIPES
            if is_in_later_group or is_in_skipped_pipeline:
                continue
            if command.then == ")":  # the failure becomes that of its group
                depth -= 1
                is_skipping = False
            elif command.then == "&&":
                is_skipping = True
            else:
                return command.then == "||"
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
    bash_keywords = [each.name for each in commands if each.name in ("[[", "function")]
    bashisms = tuple(dict.fromkeys([*lexer.bashisms, *filter(None, bash_keywords)]))
    return Script(commands=commands, bashisms=bashisms)


def commands_in(text: str) -> Iterator[Command]:
    """Yield the commands of any text. Where `read_script` would give up, they are only a guess."""
    return _commands(Lexer(text))


def _commands(lexer: Lexer) -> Iterator[Command]:
    """Gather the lexer's tokens into commands, and yield them.

    Syntax that is not understood does not raise, since some callers can use a guess. It sets
    `lexer.is_sure` to False instead.
    """
    draft = _Draft(depth=0)
    tokens = lexer.tokens()  # each is a `Word`, or an operator as a string
    for token in tokens:
        # A brace is an operator only where a command would start. `}` is then treated as `)`.
        if isinstance(token, Word) and not draft.words and token.written in ("{", "}"):
            token = ")" if token.written == "}" else "{"
        if isinstance(token, Word):
            draft.add(token)
        elif REDIRECT.fullmatch(token):
            target = next(tokens, None)
            if isinstance(target, Word):
                draft.redirects.append((token, target))
                draft.end = target.end
            else:  # a redirect with no file
                lexer.is_sure = False
        elif token in ("(", "{"):
            if draft.words or draft.assignments:  # a function, `f()`, or an array, `A=(1 2)`
                lexer.is_sure = False
                yield draft.finish(then=token)
                draft = _Draft(draft.depth)
            draft.depth += 1
            draft.opens.append(token)
        elif token == ")":
            yield draft.finish(then=")")
            draft = _Draft(draft.depth - 1)
            draft.closes = True  # the extra command that will hold the group's redirects
        elif token == "\n":
            if not draft.is_empty:  # a blank line, or one that ended in `&&`, ends no command
                yield draft.finish(then=";")
                draft = _Draft(draft.depth)
        else:  # `;`, `&&`, `|` and the like
            yield draft.finish(then=token)
            draft = _Draft(draft.depth)
    if draft.depth:  # the brackets do not match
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
        """Add a word as a keyword, an assignment, or else the program or an argument."""
        self.end = word.end
        if self.words:  # after the program, every word is an argument
            self.words.append(word)
            return
        if word.written in _OPENING_KEYWORDS:
            self.opens.append(word.written)
        if word.written in _CLOSING_KEYWORDS:
            self.closes = True
        if word.written in _KEYWORDS:
            self.keyword = word.written
        elif _ASSIGNMENT.match(word.written):
            self.assignments.append(word)
        else:
            self.words.append(word)

    def finish(self, then: str) -> Command:
        """Return the command as it stands, with `then` as the operator after it."""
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
