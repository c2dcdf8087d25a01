"""Following a shell command for as long as it is certain what the shell will do."""

import os
import re
from collections.abc import Iterator, Mapping

from pycron.doctor.finding import Finding
from pycron.doctor.looks import looks_once
from pycron.doctor.programs import Place, check_directory, check_found
from pycron.shell.expansion import Scope, destination
from pycron.shell.programs import BASH_BUILT_IN, BUILT_IN, Step, steps
from pycron.shell.script import PIPES, Command, Script, read_script
from pycron.shell.wrappers import program_name

_MAKES_NO_FILE = re.compile("sleep|date|cat|logger|hostname")
_INSTALLS = re.compile(r"apt(-get)?|apk|yum|dnf|pip3?|npm|gem|install|make|ln|cp|mv|mount")
_BUSYBOX_LACKS = re.compile(r"<<<|\|&|\{.*")


def check_command(text: str, shell: str, scope: Scope, user: str) -> Iterator[Finding | None]:
    variables = scope.variables
    kind = _kind_of(shell, user)
    script = read_script(text)
    if not script or kind not in ("sh", "dash", "bash", "ash", "busybox"):
        return
    if kind in ("dash", "busybox"):
        yield from _check_syntax(script, shell, kind, variables)
    if kind == "bash" and variables.get("BASH_ENV"):
        return
    # BusyBox may run its own programs without looking at PATH.
    has_applets = kind == "busybox"
    yield from _follow(script, scope, user, has_applets=has_applets)


@looks_once
def _kind_of(shell: str, user: str) -> str:
    return os.path.basename(os.path.realpath(shell) if "/" in shell else shell)


def _check_syntax(
    script: Script, shell: str, kind: str, variables: Mapping[str, str]
) -> Iterator[Finding]:
    names = (each.name or "" for each in script.commands)
    for written in (*script.bashisms, *filter(BASH_BUILT_IN.fullmatch, names)):
        is_defined = "RANDOM" in written and "RANDOM" in variables
        if (kind == "dash" or _BUSYBOX_LACKS.fullmatch(written)) and not is_defined:
            message = f"{written} is bash syntax, but the job's shell, {shell}, is {kind}"
            yield Finding("error", message, "set SHELL=/bin/bash for the job")


def _follow(
    script: Script, scope: Scope, user: str, *, has_applets: bool
) -> Iterator[Finding | None]:
    """Check each step, but for what an earlier one could have made or installed."""
    line = list(steps(script, scope))
    has_changed_files = may_change_files = has_installed = False
    for step in line:
        name = program_name(step.argv)
        if step.is_guarded:
            return
        place = _place_of(step.scope, user)
        if has_installed:
            place = place._replace(path=None)
        if not step.is_alternative:
            for program in step.programs:
                is_unsure = (
                    has_applets or has_installed if program.is_searched_for else has_changed_files
                )
                if not is_unsure:
                    yield check_found(program, place)
            if not has_changed_files:
                yield from _check_folders(step, place)
        if step is line[-1]:
            return
        if name in (".", "source"):  # it may define a function of any name, or exit
            return
        has_installed |= bool(_INSTALLS.fullmatch(name))
        is_harmless = not name or BUILT_IN.fullmatch(name) or _MAKES_NO_FILE.fullmatch(name)
        may_change_files |= not is_harmless or name == "time" or _writes_program(step, line)
        has_changed_files |= may_change_files and step.command.then not in PIPES


def _writes_program(step: Step, line: list[Step]) -> bool:
    """Return whether a step redirects to a file that the line also runs."""
    programs = (program for each in line for program in each.programs)
    files = set(_redirected_files(step.command, step.scope))
    return bool(files) and any(files.intersection(each.paths()) for each in programs)


def _place_of(scope: Scope, user: str) -> Place:
    """Return where a step stands. A directory that is missing is one finding, at its `cd`."""
    directory = _if_present(scope.directory, user)
    return Place(directory, scope.variables.get("PATH"), scope.variables.get("HOME"), user)


@looks_once
def _if_present(directory: str | None, user: str) -> str | None:
    return directory if os.path.isdir(directory or "") else None


def _check_folders(step: Step, place: Place) -> Iterator[Finding | None]:
    scope = Scope(place.directory, step.scope.variables)
    for path in _redirected_files(step.command, scope):
        if not path.startswith(("/dev/", "/proc/")):
            yield check_directory(os.path.dirname(path), "a redirect", place)
    if step.command.name == "cd":
        target = destination(step.command, scope)
        if target and ".." not in target:  # which the shell takes back along symbolic links
            yield check_directory(target, "cd", place)


def _redirected_files(command: Command, scope: Scope) -> Iterator[str]:
    for operator, target in command.redirects:
        path = scope.path(scope.value(target))
        if path and not operator.endswith(("&", "<<<")):
            yield path
