"""What a word stands for, and in which directory, as far as that is certain without a shell."""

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
_BEFORE_HOME = re.compile(r"(?<!\\):(?=~)")  # in an assignment, as in PATH=/bin:~/bin
_DECLARES = ("export", "readonly", "declare", "typeset")
_SETS_ANYTHING = (".", "source", "eval", "read", "unset", "for", "getopts")
_CHANGES_DIRECTORY = ("cd", "chdir", "pushd", "popd")


class UnknownValueError(Exception):
    """Only the shell can tell what this stands for. Its text is the part that is not known."""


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
        is_dropped = not (text or "'" in word.written or '"' in word.written)  # as $EMPTY is
        return None if is_dropped else text

    def values(self, command: Command) -> list[str | None]:
        return [self.value(word) for word in command.words]

    def path(self, name: str | None) -> str | None:
        """Return the absolute path that a name has here."""
        if not name or not (self.directory or os.path.isabs(name)):
            return None
        path = os.path.join(self.directory or "", name)
        return path if ".." in path.split("/") else os.path.normpath(path)

    def entering(self, directory: str | None) -> "Scope":
        """Return this scope in another directory, which the shell also puts in $PWD."""
        variables = {**self.variables, "PWD": directory or ""}
        variables.pop("OLDPWD", None)
        if not os.path.isabs(variables["PWD"]) or ".." in variables["PWD"]:
            del variables["PWD"]
        return Scope(directory, variables)


def variables_named(text: str) -> list[str]:
    """Return the names of the variables that a command may expand."""
    return [bare or braced for bare, braced in re.findall(_VARIABLE, text)] if "$" in text else []


def expand_path(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$NAME` and `~` in an option's path, where quotes and blanks are only text."""
    return _VARIABLE_OR_HOME.sub(lambda found: _look_up(found, variables), text)


def walk(script: Script, scope: Scope) -> Iterator[tuple[Command, Scope]]:
    """Yield each command with its scope, following `cd` and assignments.

    The end of a group has the scope of the group's start, which is when its redirects are made.
    """
    # The groups that are open, each with the scope before it and the chain that it is part of.
    around: list[tuple[str, Scope, _Chain]] = []
    chain = _Chain(scope)
    for command in script.commands:
        for opener in command.opens:
            around.append((opener, scope, chain))
            chain = _Chain(scope)
        if command.keyword in ("else", "elif") and around:
            scope = _in_common(around[-1][1], scope)
            chain = _Chain(scope)
        if command.closes and around:
            opener, before, chain = around.pop()
            after = before if opener == "(" else _in_common(before, scope)
        else:
            before, after = scope, _after(command, scope)
        yield command, before
        scope = chain.take(before, after, command.then)


class _Chain:
    """Commands that `&&`, `||` and pipes join. It knows which of their changes are sure to last."""

    def __init__(self, start: Scope) -> None:
        self._start = start
        self._at_any_end: Scope | None = None  # what holds wherever the chain stops
        self._joint = ""  # the operator before the command

    def take(self, before: Scope, after: Scope, then: str) -> Scope:
        """Move past a command, and return the scope of the next."""
        if self._joint in ("||", *PIPES) or then in PIPES:
            after = _in_common(before, after)
        self._at_any_end = _in_common(self._at_any_end or after, after)
        self._joint = then
        if then in ("&&", "||", *PIPES):
            return after
        self._start = self._start if then == "&" else self._at_any_end
        self._at_any_end = None
        return self._start


def _after(command: Command, scope: Scope) -> Scope:
    """Return the scope that a command leaves behind, if it succeeds."""
    name, operands = command.name, command.words[1:]
    if name in _CHANGES_DIRECTORY:
        return scope.entering(destination(command, scope))
    if name in _SETS_ANYTHING:  # a profile may set any variable, but has no reason to move HOME
        kept = {"HOME": scope.variables["HOME"]} if "HOME" in scope.variables else {}
        return scope._replace(variables=kept)
    if name in _DECLARES:
        # All of its words are expanded before any is assigned.
        return _assigned(scope, [word for word in operands if "=" in word.written], scope.variables)
    return scope if command.words else _assigned(scope, list(command.assignments))


def destination(command: Command, scope: Scope) -> str | None:
    """Return the directory that a `cd` enters."""
    operands = scope.values(command)[1:] or [scope.variables.get("HOME")]
    target = operands[0] if command.name == "cd" and len(operands) == 1 else None
    if not target or target.startswith("-"):
        return None
    is_searched_for = "CDPATH" in scope.variables and not os.path.isabs(target)
    return None if is_searched_for else scope.path(target)


def _assigned(
    scope: Scope, assignments: list[Word], seen: Mapping[str, str] | None = None
) -> Scope:
    if not assignments:
        return scope
    variables = dict(scope.variables)
    for word in assignments:
        name, _, written = word.written.partition("=")
        try:
            parts = _BEFORE_HOME.split(written)
            known = variables if seen is None else seen
            variables[name] = ":".join(_expand(part, known) for part in parts)
        except UnknownValueError:
            variables.pop(name, None)
        if name.endswith("+"):  # bash appends
            variables.pop(name.removesuffix("+"), None)
    return scope._replace(variables=variables)


def _in_common(one: Scope, other: Scope) -> Scope:
    """Return what holds whichever of two scopes it is."""
    if one is other:
        return one
    return Scope(
        directory=one.directory if one.directory == other.directory else None,
        variables=dict(one.variables.items() & other.variables.items()),
    )


def _expand(written: str, variables: Mapping[str, str]) -> str:
    if written in ("[", "[["):
        return written
    parts = []
    for found in _PIECE.finditer(written):
        piece = found[0]
        if found.lastgroup:
            parts.append(_look_up(found, variables))
            is_unknown = bool(_SPLITS_OR_MATCHES.search(parts[-1]))
        elif piece == "~" and not found.start():
            parts.append(_look_up(found, variables))
            is_unknown = written[1:2] not in ("", "/")  # another user's home
        elif piece[0] == '"' and len(piece) > 1:
            parts.append(_expand_in_quotes(piece[1:-1], variables))
            is_unknown = False
        else:
            parts.append(unquote(piece))
            is_unknown = piece in "$`*?[{<>'\""
        if is_unknown:
            raise UnknownValueError(piece)
    return "".join(parts)


def _expand_in_quotes(text: str, variables: Mapping[str, str]) -> str:
    def expand(found: re.Match[str]) -> str:
        if found.lastgroup:
            return _look_up(found, variables)
        if found[0] in ("$", "`"):
            raise UnknownValueError(found[0])
        return unquote(f'"{found[0]}"')

    return _PIECE_IN_QUOTES.sub(expand, text)


def _look_up(found: re.Match[str], variables: Mapping[str, str]) -> str:
    name = found["bare"] or found["braced"] or "HOME"
    if name not in variables:
        raise UnknownValueError(name)
    return variables[name]
