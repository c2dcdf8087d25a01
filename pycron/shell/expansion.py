"""Works out what a shell command's words stand for, and its directory, without running a shell.

A scope is the directory and the variables that a command has. Whatever is not certain counts as
unknown: None, or a variable that is left out. A `Word` has its text as it is `written`. A
`Command`'s `then` is the operator after it. A group is `( )`, `{ }`, an `if` or a loop.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pycron.shell.quoting import DOUBLE_QUOTED, SINGLE_QUOTED, unquote
from pycron.shell.script import PIPES, Command, Script
from pycron.shell.words import PLAIN_WORD, Word

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = rf"\$(?:(?P<bare>{_NAME})|\{{(?P<braced>{_NAME})\}})"
_PIECE = re.compile(rf"{_VARIABLE}|{SINGLE_QUOTED}|{DOUBLE_QUOTED}|[\w./-]+|\\.|.", re.DOTALL)
_PIECE_IN_QUOTES = re.compile(rf"{_VARIABLE}|\\.|[$`]", re.DOTALL)
_VARIABLE_OR_HOME = re.compile(rf"{_VARIABLE}|^~(?=/|$)")
_SPLITS_OR_MATCHES = re.compile(r"[\s*?\[]")
# Each starts an expansion or a wildcard, or is a quote that is never closed.
_NEEDS_A_SHELL = frozenset("$`*?[{<>'\"")
_BEFORE_HOME = re.compile(r"(?<!\\):(?=~)")
_DECLARES = ("export", "readonly", "declare", "typeset")
_SETS_ANYTHING = (".", "source", "eval", "read", "unset", "for", "getopts")
_CHANGES_DIRECTORY = ("cd", "chdir", "pushd", "popd")


class UnknownValueError(Exception):
    """Says that only the shell can tell a word's value. The message is the part that is unknown."""


class Scope(NamedTuple):
    """The directory and the variables that a command has. What is not known is left out."""

    directory: str | None
    variables: Mapping[str, str]

    def value(self, word: Word) -> str | None:
        """Return the word with `$NAME` and `~` expanded, or None if it holds anything else."""
        if PLAIN_WORD.fullmatch(word.written):
            return word.written
        try:
            text = _expand(word.written, self.variables)
        except UnknownValueError:
            return None
        has_quotes = "'" in word.written or '"' in word.written
        if not text and not has_quotes:  # the shell drops such a word altogether
            return None
        return text

    def values(self, command: Command) -> list[str | None]:
        """Return each of a command's words expanded, with None for those that are not known."""
        return [self.value(word) for word in command.words]

    def path(self, name: str | None) -> str | None:
        """Return a file name's absolute path in this directory, or None if that is not known."""
        if not name:
            return None
        if not self.directory and not os.path.isabs(name):
            return None
        path = os.path.join(self.directory or "", name)
        # `normpath` would shorten `a/../b` to `b`, which is wrong if `a` is a symbolic link.
        return path if ".." in path.split("/") else os.path.normpath(path)

    def entering(self, directory: str | None) -> "Scope":
        """Return the scope after a `cd` to that directory, with $PWD set as the shell sets it."""
        variables = dict(self.variables)
        variables.pop("OLDPWD", None)  # `cd` sets it too, so the old value is now wrong
        if directory and os.path.isabs(directory) and ".." not in directory:
            variables["PWD"] = directory
        else:
            variables.pop("PWD", None)
        return Scope(directory, variables)


def variables_named(text: str) -> list[str]:
    """Return the names of the variables that a command may expand."""
    return [bare or braced for bare, braced in re.findall(_VARIABLE, text)] if "$" in text else []


def expand_path(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$NAME` and `~` in an option's path, where quotes and blanks are only text."""
    return _VARIABLE_OR_HOME.sub(lambda found: _look_up(found, variables), text)


def walk(script: Script, scope: Scope) -> Iterator[tuple[Command, Scope]]:
    """Yield each command with the scope that it runs in, following `cd` and assignments.

    In `cd /app && ./run`, the second command gets the directory /app. The end of a group is yielded
    as a command too, which holds the group's redirects. The shell opens those before it runs the
    group, so that command gets the scope from the group's start.
    """
    open_groups: list[_OpenGroup] = []
    chain = _Chain(scope)
    for command in script.commands:
        for opener in command.opens:
            open_groups.append(_OpenGroup(opener, scope_before=scope, outer_chain=chain))
            chain = _Chain(scope)
        if command.keyword in ("else", "elif") and open_groups:
            # If this branch runs, the one before it did not. So forget what changed since the `if`.
            scope = _in_common(open_groups[-1].scope_before, scope)
            chain = _Chain(scope)
        if command.closes and open_groups:
            # To the chain around it, the whole group is one command.
            group = open_groups.pop()
            chain = group.outer_chain
            before = group.scope_before
            after = group.scope_after(at_its_end=scope)
        else:
            before = scope
            after = _scope_after(command, scope)
        yield command, before
        scope = chain.advance(before, after, command.then)


class _OpenGroup(NamedTuple):
    """A group that `walk` is inside."""

    opener: str  # `(`, `{`, `if`, or a loop's keyword
    scope_before: Scope
    outer_chain: "_Chain"

    def scope_after(self, at_its_end: Scope) -> Scope:
        """Return the scope after the group. `at_its_end` is the scope after its last command."""
        if self.opener == "(":  # a subshell's changes end with it
            return self.scope_before
        return _in_common(self.scope_before, at_its_end)  # the group's body may not have run


class _Chain:
    """Follows commands joined by `&&`, `||` and pipes, to tell which changes of scope will last.

    In `a && cd /x && b; c`, `b` runs only after the `cd`, and so is in /x. But the chain may have
    stopped at `a`, so the directory of `c` is not known.
    """

    def __init__(self, start: Scope) -> None:
        self._start = start  # the scope in which the current chain began
        # The part of the scope that is the same no matter which command the chain stops at. It is
        # None until the chain's first command has been passed.
        self._certain: Scope | None = None
        self._previous_operator = ""

    def advance(self, before: Scope, after: Scope, operator: str) -> Scope:
        """Move past one command, and return the scope in which the next one runs.

        `before` and `after` are the scopes on either side of the command, if it succeeds.
        `operator` is the operator after the command.
        """
        # After `||` a command may not run, and in a pipe it may run in a subshell.
        may_have_no_effect = self._previous_operator in ("||", *PIPES) or operator in PIPES
        if may_have_no_effect:
            after = _in_common(before, after)
        self._previous_operator = operator
        certain = after if self._certain is None else _in_common(self._certain, after)
        chain_goes_on = operator in ("&&", "||", *PIPES)
        if chain_goes_on:
            self._certain = certain
            return after
        ran_in_background = operator == "&"  # and so in a subshell
        if not ran_in_background:
            self._start = certain
        self._certain = None
        return self._start


def _scope_after(command: Command, scope: Scope) -> Scope:
    """Return the scope that a command leaves behind, if it succeeds."""
    name = command.name
    if name in _CHANGES_DIRECTORY:
        return scope.entering(destination(command, scope))
    if name in _SETS_ANYTHING:
        # After `. ~/.profile` or the like, no variable is known. HOME is assumed not to change.
        kept = {"HOME": scope.variables["HOME"]} if "HOME" in scope.variables else {}
        return scope._replace(variables=kept)
    if name in _DECLARES:
        # In `export A=1 B=$A`, B gets the old A: all words are expanded before any is assigned.
        assignments = [word for word in command.words[1:] if "=" in word.written]
        return _with_assignments(scope, assignments, expand_with=scope.variables)
    if command.words:  # assignments before a program last only for that program
        return scope
    return _with_assignments(scope, list(command.assignments))


def destination(command: Command, scope: Scope) -> str | None:
    """Return the directory that a `cd` enters, or None if that is not known."""
    if command.name != "cd":  # `pushd` and the like are not followed
        return None
    operands = scope.values(command)[1:] or [scope.variables.get("HOME")]  # a bare `cd` goes home
    target = operands[0]
    if len(operands) > 1 or not target or target.startswith("-"):  # as in `cd -P x` and `cd -`
        return None
    depends_on_cdpath = "CDPATH" in scope.variables and not os.path.isabs(target)
    return None if depends_on_cdpath else scope.path(target)


def _with_assignments(
    scope: Scope, assignments: list[Word], expand_with: Mapping[str, str] | None = None
) -> Scope:
    """Return the scope after some `NAME=value` words. A value that is not known is forgotten.

    Each value is expanded with `expand_with` if given, and otherwise with the variables so far.
    """
    if not assignments:
        return scope
    variables = dict(scope.variables)
    known = variables if expand_with is None else expand_with
    for word in assignments:
        name, _, written = word.written.partition("=")
        # A `~` is expanded after a colon too, as in PATH=/bin:~/bin, so cut the value there.
        parts = _BEFORE_HOME.split(written)
        try:
            variables[name] = ":".join(_expand(part, known) for part in parts)
        except UnknownValueError:
            variables.pop(name, None)
        if name.endswith("+"):  # bash's NAME+=value, after which NAME is not known
            variables.pop(name.removesuffix("+"), None)
    return scope._replace(variables=variables)


def _in_common(one: Scope, other: Scope) -> Scope:
    """Return a scope with only what two scopes agree on, for when either may be the real one."""
    if one is other:
        return one
    return Scope(
        directory=one.directory if one.directory == other.directory else None,
        variables=dict(one.variables.items() & other.variables.items()),
    )


def _expand(written: str, variables: Mapping[str, str]) -> str:
    """Return a word with its variables and `~` filled in, and its quotes removed.

    Raise UnknownValueError if it needs a shell: for a command, a wildcard or an unknown variable.
    """
    if written in ("[", "[["):  # the test commands, which are not wildcards
        return written
    parts = []
    for found in _PIECE.finditer(written):
        piece = found[0]
        is_variable = found["bare"] or found["braced"]
        is_double_quoted = piece[0] == '"' and len(piece) > 1  # a lone quote is never closed
        if is_variable:
            value = _look_up(found, variables)
            # Outside quotes, the shell goes on to split a value at blanks and to match wildcards.
            is_unknown = bool(_SPLITS_OR_MATCHES.search(value))
        elif piece == "~" and found.start() == 0:
            value = _look_up(found, variables)
            is_unknown = written[1:2] not in ("", "/")  # `~bob` is another user's home
        elif is_double_quoted:
            value = _expand_in_quotes(piece[1:-1], variables)
            is_unknown = False
        else:
            value = unquote(piece)
            is_unknown = piece in _NEEDS_A_SHELL
        if is_unknown:
            raise UnknownValueError(piece)
        parts.append(value)
    return "".join(parts)


def _expand_in_quotes(text: str, variables: Mapping[str, str]) -> str:
    """Expand the text between double quotes. Raise UnknownValueError if it needs a shell."""

    def expand(found: re.Match[str]) -> str:
        if found["bare"] or found["braced"]:
            return _look_up(found, variables)
        if found[0] in ("$", "`"):
            raise UnknownValueError(found[0])
        return unquote(f'"{found[0]}"')  # a backslash escape, read as between double quotes

    return _PIECE_IN_QUOTES.sub(expand, text)


def _look_up(found: re.Match[str], variables: Mapping[str, str]) -> str:
    """Return the value of a matched `$NAME`, `${NAME}` or `~`. Raise if it is not known."""
    name = found["bare"] or found["braced"] or "HOME"
    if name not in variables:
        raise UnknownValueError(name)
    return variables[name]
