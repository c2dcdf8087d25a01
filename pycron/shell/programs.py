"""Finds which programs a command line runs, and where the shell will look for each.

A scope is the directory and the variables that a command has. An argv is a command's words, with
None for any that only the shell can tell. A wrapper, such as `nice`, runs the rest of its words as
another command, and `layers` gives the argv of each in turn. A `Command`'s `then` is the operator
after it, and a fallback is a `||` that catches its failure.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycron.shell.expansion import Scope, walk
from pycron.shell.script import PIPES, Command, Script, commands_in, read_script
from pycron.shell.wrappers import INTERPRETER, Argv, layers, program_name

BUILT_IN = re.compile(
    r":|true|echo|printf|cd|pwd|exec|export|unset|set|umask|ulimit|wait|trap|kill|read|readonly"
    r"|shift|times?|local|getopts|jobs|chdir|unalias|break|continue|fg|bg"
)
BASH_BUILT_IN = re.compile(
    "source|shopt|declare|typeset|let|pushd|popd|disown|builtin|mapfile|readarray"
)
_OTHER_BUILT_IN = re.compile(
    r"test|\[\[?|command|type|hash|for|case|select|function|eval|\.|alias|exit|false|return"
    r"|enable|coproc"
)
# After one of these commands, the rest of the line may never run, or may mean something else.
_MAKES_REST_UNSURE = re.compile(
    r"test|\[\[?|command|which|type|hash|for|case|select|function|eval|alias|exit|false"
    r"|return|enable|coproc|mountpoint|grep|pgrep|pidof|ls|stat"
)
# An interpreter with a flag after which the next word is still a script's path. After any other
# flag, such as `python -c`, the next word may be code.
_PLAIN_FLAG = re.compile(
    r"\w*sh (-[aefluvx]+|--login)|(python|pypy)\S* -[bBEIOqsSuv]+|php\S* -[fnq]|(perl|ruby) -[wWT]"
)


class Program(NamedTuple):
    """A program that a command runs, or the script that it hands to an interpreter."""

    name: str
    word: int  # which of the command's words it is
    directory: str | None
    search_path: str | None  # None if PATH is not known, or is not searched for it
    is_script: bool = False  # and so need not be executable

    @property
    def is_searched_for(self) -> bool:
        """Tell whether the shell looks for it on PATH."""
        return not (self.is_script or "/" in self.name)

    def paths(self) -> list[str]:
        """Return the absolute paths at which the shell would look for it, in order.

        If even one of the paths is not known, return an empty list. A partial list could make the
        program seem missing, when it is at the unknown path.
        """
        candidates = [self.name]
        if self.is_searched_for:
            if self.search_path is None or "~" in self.search_path:  # shells differ on a `~`
                return []
            candidates = [os.path.join(folder, self.name) for folder in self.search_path.split(":")]
        scope = Scope(self.directory, {})
        paths = []
        for candidate in candidates:
            path = scope.path(candidate)
            if not path:
                return []
            paths.append(path)
        return paths


class Step(NamedTuple):
    """One command of a line, and what can be told of it without running the line."""

    command: Command
    scope: Scope
    is_alternative: bool  # it is on one side of `||`
    is_guarded: bool  # it comes after a test, an `if`, or a command that is not known

    @property
    def argv(self) -> Argv:
        return self.scope.values(self.command)

    @property
    def programs(self) -> list[Program]:
        """The programs that the command runs, apart from the shell's built-ins."""
        has_own_path = "PATH" in self.command.assigned  # as in `PATH=/opt/bin tool`
        scope = _without_path(self.scope) if has_own_path else self.scope
        return [program for program in programs_of(self.argv, scope) if not _is_built_in(program)]


def steps(script: Script, scope: Scope) -> Iterator[Step]:
    """Yield each command of a line with its scope, and with whether the line can do without it.

    A missing program is no fault in `a || b`, where each is an alternative. Nor is it in
    `test -x a && a`, where the second command is guarded.
    """
    is_guarded = False  # once true, it stays so to the end of the line
    is_after_or = False
    for index, (command, command_scope) in enumerate(walk(script, scope)):
        if command.keyword:  # `if`, `while` and the like
            is_guarded = True
        is_before_or = script.has_fallback(_end_of_pipeline(script, index))
        is_alternative = is_before_or or is_after_or
        yield Step(command, command_scope, is_alternative, is_guarded)

        if _may_guard_the_rest(command, command_scope):
            is_guarded = True
        ends_statement = command.then in (";", "&") and not command.depth
        if command.then == "||":
            is_after_or = True
        elif ends_statement:
            is_after_or = False


def _may_guard_the_rest(command: Command, scope: Scope) -> bool:
    """Tell whether this command may decide if the later ones run.

    That is so for a test or the like, and for a command whose name is not known.
    """
    if not command.words:
        return False
    name = os.path.basename(scope.value(command.words[0]) or "")
    return not name or _MAKES_REST_UNSURE.fullmatch(name) is not None


def programs_of(argv: Argv, scope: Scope) -> Iterator[Program]:
    """Yield the program of one command, those that it wraps, and an interpreter's script.

    `nice python x.py` gives all three of its words.
    """
    for layer in layers(argv):
        name = layer[0]
        if not name:
            return
        name_index = len(argv) - len(layer)  # in the whole command
        # As in `env PATH=/opt/bin tool`, after which the scope's PATH does not apply.
        wrapper_sets_path = any(word and word.startswith("PATH=") for word in argv[:name_index])
        search_path = None if wrapper_sets_path or "/" in name else scope.variables.get("PATH")
        yield Program(name, name_index, scope.directory, search_path)
        script_offset = _find_script(layer)
        if script_offset:
            script = layer[script_offset] or ""  # `_find_script` finds only a word that is known
            yield Program(script, name_index + script_offset, scope.directory, None, is_script=True)


def needed_programs(command: str | Sequence[str], scope: Scope) -> dict[str, Program]:
    """Return the programs that a line, or a list of words, is sure to need.

    Each key is the position of the program's name: "1.0" is word 0 of command 1. The name and the
    path may change when a variable does, but the position stays the same.
    """
    if not isinstance(command, str):
        return {f"0.{program.word}": program for program in programs_of(command, scope)}
    script = read_script(command)
    if not script:
        return {}
    needed = {}
    for index, step in enumerate(steps(script, scope)):
        if step.is_guarded or step.is_alternative:
            continue
        for program in step.programs:
            needed[f"{index}.{program.word}"] = program
    return needed


def possible_programs(command: str | Sequence[str], scope: Scope) -> Iterator[Program]:
    """Yield every program that a line, or a list of words, may run, also inside $( )."""
    if not isinstance(command, str):
        yield from programs_of(command, scope)
        return
    lines = [(command, scope)]  # still to be read; the text of each $( ) is added as it is found
    while lines:
        text, scope = lines.pop()
        # For a line that is not understood, a guess at its commands is good enough.
        script = read_script(text) or Script(tuple(commands_in(text)), bashisms=())
        for part, part_scope in walk(script, scope):
            lines += [(inner, part_scope) for inner in part.subshells]
            yield from Step(part, part_scope, is_alternative=False, is_guarded=False).programs


def _find_script(argv: Argv) -> int | None:
    """Return the index of the script in words like `python -u x.py`, or None if in any doubt."""
    interpreter = program_name(argv)
    if not INTERPRETER.fullmatch(interpreter):
        return None
    for index, word in enumerate(argv[1:], 1):
        if not word:
            return None
        if not word.startswith(("-", "+")):
            is_searched_for = interpreter == "." and "/" not in word  # `. name` looks on PATH
            return None if is_searched_for else index
        if not _PLAIN_FLAG.fullmatch(f"{interpreter} {word}"):
            return None
    return None


def _is_built_in(program: Program) -> bool:
    kinds = BUILT_IN, BASH_BUILT_IN, _OTHER_BUILT_IN
    return not program.is_script and any(each.fullmatch(program.name) for each in kinds)


def _without_path(scope: Scope) -> Scope:
    others = {name: value for name, value in scope.variables.items() if name != "PATH"}
    return scope._replace(variables=others)


def _end_of_pipeline(script: Script, index: int) -> int:
    """Return the index of the last command in the pipeline that the one at `index` is in."""
    while script.commands[index].then in PIPES:
        index += 1
    return index
