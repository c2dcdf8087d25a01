"""Whether an error was provided for, by a `||` after the command that it came from."""

import os
import re

from pycron.shell.guards import is_test
from pycron.shell.script import Command, read_script
from pycron.shell.wrappers import layers, program_name

# How dash, bash and BusyBox say, after their own name, that they could not find, run or open
# something. Only BusyBox leaves out the line, and bash before 5.1.
_SHELL_COMPLAINT = re.compile(
    r"(?:(?:line )?[0-9]+: )?(?:(?:cd|exec|eval|source|\.): (?:line [0-9]+: )?)?"
    r"(?:(?:cannot|can't) (?:create|open|execute|cd to) '?(?P<opened>.+?)'?(?:: .*)?"
    r"|(?P<named>.+?): (?:(?:command )?not found|Permission denied|No such file or directory"
    r"|(?:Is|Not) a directory|Read-only file system|Exec format error|Text file busy"
    r"|cannot execute.*|.*bad interpreter.*))$"
)
_PRINTS_NOTHING = ("true", ":", "cd")


def has_fallback(line: str, shell: str, text: str) -> bool:
    """Tell whether every command that an error may have come from is followed by `||`."""
    script = read_script(text) if "||" in text else None
    if not script:
        return False
    commands = dict(enumerate(script.commands))
    if subject := _subject_of_complaint(line, shell):
        authors = [index for index, each in commands.items() if subject in _needs(each)]
        authors = authors or [index for index, each in commands.items() if _is_built(each)]
    else:
        signed = os.path.basename(line.partition(":")[0])
        authors = [index for index, each in commands.items() if signed in _programs(each)]
    authors = authors or [index for index, each in commands.items() if _may_print(each)]
    return bool(authors) and all(map(script.has_fallback, authors))


def _subject_of_complaint(line: str, shell: str) -> str | None:
    """Return what the job's own shell says that it could not find, run or open."""
    rest = line.removeprefix(f"{shell}: ")
    found = _SHELL_COMPLAINT.match(rest) if rest != line else None
    return found["opened"] or found["named"] if found else None


def _needs(command: Command) -> list[str | None]:
    """Return the words that the shell itself must find or open."""
    count = 2 if command.name in ("cd", "exec", "command", ".", "source") else 1
    words = [*command.words[:count], *(target for _, target in command.redirects)]
    return [word.value for word in words]


def _is_built(command: Command) -> bool:
    return any(value is None or value.startswith("~") for value in _needs(command))


def _programs(command: Command) -> list[str]:
    return [program_name(argv) for argv in layers([word.value for word in command.words])]


def _may_print(command: Command) -> bool:
    # `|| exit 1` provides for nothing: a run that succeeded did not get there.
    is_success = [word.value for word in command.words] == ["exit", "0"]
    is_silent = (
        not command.words or command.name in _PRINTS_NOTHING or is_success or is_test(command)
    )
    return bool(command.subshells) or not is_silent
