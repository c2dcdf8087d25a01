"""Checks a job's shell command for missing programs and folders, and for the wrong syntax.

It follows the command only as far as it is certain what the shell will do, so that it raises no
false alarms. A step is one simple command in the line. Its scope is its directory and variables,
and its place is the directory, PATH, HOME and user that files are looked up with. A check yields a
finding, or None if all is well.
"""

import os
import re
from collections.abc import Iterator, Mapping

from pycron.doctor.finding import Finding
from pycron.doctor.looks import looks_once
from pycron.doctor.programs import Place, check_directory, check_program
from pycron.shell.expansion import Scope, destination
from pycron.shell.programs import BASH_BUILT_IN, BUILT_IN, Step, steps
from pycron.shell.script import PIPES, Command, Script, read_script
from pycron.shell.wrappers import program_name

_KNOWN_SHELLS = ("sh", "dash", "bash", "ash", "busybox")
_MAKES_NO_FILE = re.compile("sleep|date|cat|logger|hostname")
_INSTALLS = re.compile(r"apt(-get)?|apk|yum|dnf|pip3?|npm|gem|install|make|ln|cp|mv|mount")
_BUSYBOX_LACKS = re.compile(r"<<<|\|&|\{.*")  # the last is a range, such as {1..5}


def check_command(text: str, shell: str, scope: Scope, user: str) -> Iterator[Finding | None]:
    """Yield the findings for a command line that `shell` would run for `user`."""
    variables = scope.variables
    kind = _kind_of(shell, user)
    script = read_script(text)
    if not script or kind not in _KNOWN_SHELLS:
        return
    if kind in ("dash", "busybox"):
        yield from _check_syntax(script, shell, kind, variables)
    if kind == "bash" and variables.get("BASH_ENV"):  # that file runs first, and may do anything
        return
    # BusyBox may run its own programs without looking at PATH.
    has_applets = kind == "busybox"
    yield from _check_steps(script, scope, user, has_applets=has_applets)


@looks_once
def _kind_of(shell: str, user: str) -> str:
    """Return the name of the program behind a shell's path, such as "dash" for /bin/sh.

    `user` is only a key for the cache, since what a path leads to depends on who looks.
    """
    return os.path.basename(os.path.realpath(shell) if "/" in shell else shell)


def _check_syntax(
    script: Script, shell: str, kind: str, variables: Mapping[str, str]
) -> Iterator[Finding]:
    """Yield an error for each piece of bash syntax that the job's shell, dash or BusyBox, lacks."""
    names = (each.name or "" for each in script.commands)
    bash_builtins = filter(BASH_BUILT_IN.fullmatch, names)
    for written in (*script.bashisms, *bash_builtins):
        is_unsupported = kind == "dash" or _BUSYBOX_LACKS.fullmatch(written)
        # $RANDOM works in any shell if the job sets it as an ordinary variable.
        is_set_by_job = "RANDOM" in written and "RANDOM" in variables
        if is_unsupported and not is_set_by_job:
            message = f"{written} is bash syntax, but the job's shell, {shell}, is {kind}"
            yield Finding("error", message, "set SHELL=/bin/bash for the job")


def _check_steps(
    script: Script, scope: Scope, user: str, *, has_applets: bool
) -> Iterator[Finding | None]:
    """Check each step's programs and folders, except those that an earlier step may provide.

    `has_applets` says that the shell has programs built in, which need not be on PATH.
    """
    line = list(steps(script, scope))
    has_installed = False  # an earlier step may have put a program on PATH
    has_changed_files = False  # a step that has finished may have made a file or a folder
    may_change_files = False  # the same, counting the steps of a pipe that are still running
    for step in line:
        if step.is_guarded:  # it follows a test, so it and the rest may never run
            return
        place = _place_of(step.scope, user)
        if has_installed:
            place = place._replace(path=None)  # None means that PATH is not to be searched
        if not step.is_alternative:  # beside `||`, a failure may be expected
            for program in step.programs:
                if program.is_searched_for:  # on PATH
                    may_be_provided = has_applets or has_installed
                else:
                    may_be_provided = has_changed_files
                if not may_be_provided:
                    yield check_program(program, place)
            if not has_changed_files:
                yield from _check_folders(step, place)
        if step is line[-1]:  # the rest only notes what this step does for later ones
            return
        name = program_name(step.argv)
        if name in (".", "source"):  # it may define a function of any name, or exit
            return
        if _INSTALLS.fullmatch(name):
            has_installed = True
        if _may_make_files(name) or _writes_program(step, line):
            may_change_files = True
        is_piped_to_next = step.command.then in PIPES
        if may_change_files and not is_piped_to_next:
            has_changed_files = True


def _may_make_files(name: str) -> bool:
    """Say whether a program of this name might create files. Few are known not to."""
    if name == "time":  # it runs another program
        return True
    is_harmless = not name or BUILT_IN.fullmatch(name) or _MAKES_NO_FILE.fullmatch(name)
    return not is_harmless


def _writes_program(step: Step, line: list[Step]) -> bool:
    """Return whether a step redirects to a file that the line also runs."""
    programs = (program for each in line for program in each.programs)
    files = set(_redirected_files(step.command, step.scope))
    return bool(files) and any(files.intersection(each.paths()) for each in programs)


def _place_of(scope: Scope, user: str) -> Place:
    """Return the place in which a step's files are looked up.

    A missing directory counts as unknown, so that it is reported only once, at its `cd`.
    """
    directory = _if_present(scope.directory, user)
    return Place(directory, scope.variables.get("PATH"), scope.variables.get("HOME"), user)


@looks_once
def _if_present(directory: str | None, user: str) -> str | None:
    """Return the directory if it exists, and else None. `user` is only a key for the cache."""
    return directory if os.path.isdir(directory or "") else None


def _check_folders(step: Step, place: Place) -> Iterator[Finding | None]:
    """Check the folders that a step redirects into, and the one that its `cd` enters."""
    scope = Scope(place.directory, step.scope.variables)
    for path in _redirected_files(step.command, scope):
        if not path.startswith(("/dev/", "/proc/")):
            yield check_directory(os.path.dirname(path), "a redirect", place)
    if step.command.name == "cd":
        target = destination(step.command, scope)
        # The shell resolves ".." without following symbolic links, so we might look elsewhere.
        if target and ".." not in target:
            yield check_directory(target, "cd", place)


def _redirected_files(command: Command, scope: Scope) -> Iterator[str]:
    """Yield the path of each file that a command redirects to or from, if it is known."""
    for operator, target in command.redirects:
        path = scope.path(scope.value(target))
        names_a_file = not operator.endswith(("&", "<<<"))  # unlike a descriptor or a here-string
        if path and names_a_file:
            yield path
