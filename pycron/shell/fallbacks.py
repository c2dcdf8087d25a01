"""Tells whether an error that a job printed was expected, since its command has a fallback.

A fallback is a `||` after the command. A `Word`'s `value` is None if the shell builds it, from a
variable for example.
"""

import os
import re
from collections.abc import Callable

from pycron.shell.guards import is_test
from pycron.shell.script import Command, Script, read_script
from pycron.shell.wrappers import layers, program_name

# How dash, bash and BusyBox say, after their own name, that they could not find, run or open
# something. The line number is optional, since BusyBox and bash before 5.1 leave it out.
_SHELL_COMPLAINT = re.compile(
    r"(?:(?:line )?[0-9]+: )?(?:(?:cd|exec|eval|source|\.): (?:line [0-9]+: )?)?"
    r"(?:(?:cannot|can't) (?:create|open|execute|cd to) '?(?P<opened>.+?)'?(?:: .*)?"
    r"|(?P<named>.+?): (?:(?:command )?not found|Permission denied|No such file or directory"
    r"|(?:Is|Not) a directory|Read-only file system|Exec format error|Text file busy"
    r"|cannot execute.*|.*bad interpreter.*))$"
)
_PRINTS_NOTHING = ("true", ":", "cd")


def has_fallback(line: str, shell: str, text: str) -> bool:
    """Tell whether every command that may have printed an error is followed by `||`.

    If so, the job's author expected the error, and it is no sign of trouble. `line` is the error,
    and `text` is the whole command line that `shell` ran.
    """
    script = read_script(text) if "||" in text else None
    if not script:
        return False
    sources = _possible_sources(line, shell, script)
    return bool(sources) and all(map(script.has_fallback, sources))


def _possible_sources(line: str, shell: str, script: Script) -> list[int]:
    """Return the indexes of the commands that may have printed an error line.

    If the line names a file or a program, return the commands that use that name. If there are
    none, return every command that can print.
    """

    def indexes_where(test: Callable[[Command], bool]) -> list[int]:
        return [index for index, command in enumerate(script.commands) if test(command)]

    file = _subject_of_complaint(line, shell)  # as in "/bin/sh: 1: ./run: not found"
    if file:
        sources = indexes_where(lambda command: file in _words_to_find(command))
        if not sources:  # its name may have come from a variable
            sources = indexes_where(_has_unknown_word_to_find)
    else:
        program = os.path.basename(line.partition(":")[0])  # as in "tar: cannot open"
        sources = indexes_where(lambda command: program in _programs(command))
    return sources or indexes_where(_may_print)


def _subject_of_complaint(line: str, shell: str) -> str | None:
    """Return the file that the shell says it could not find, run or open. None for other lines."""
    prefix = f"{shell}: "
    if not line.startswith(prefix):
        return None
    complaint = _SHELL_COMPLAINT.match(line.removeprefix(prefix))
    if not complaint:
        return None
    return complaint["opened"] or complaint["named"]


def _words_to_find(command: Command) -> list[str | None]:
    """Return the words that the shell itself must find or open: the program, and redirects' files.

    A built-in such as `cd` adds its argument.
    """
    count = 2 if command.name in ("cd", "exec", "command", ".", "source") else 1
    words = [*command.words[:count], *(target for _, target in command.redirects)]
    return [word.value for word in words]


def _has_unknown_word_to_find(command: Command) -> bool:
    """Tell whether the shell must find or open a name that it first builds, as from `$DIR`."""
    return any(value is None or value.startswith("~") for value in _words_to_find(command))


def _programs(command: Command) -> list[str]:
    """List the names of a command's program, and of those that it wraps."""
    return [program_name(argv) for argv in layers([word.value for word in command.words])]


def _may_print(command: Command) -> bool:
    """Tell whether a command could be the source of an error that does not say whose it is."""
    if command.subshells:  # what is inside $( ) may print
        return True
    if not command.words or command.name in _PRINTS_NOTHING or is_test(command):
        return False
    # `exit 1` prints nothing either, but counts as a source on purpose. Only the errors of runs
    # that succeeded are judged here, and a run of `x || exit 1` that succeeded never took the
    # fallback. Since `exit 1` has no fallback of its own, counting it makes `has_fallback` false.
    is_exit_zero = [word.value for word in command.words] == ["exit", "0"]
    return not is_exit_zero
