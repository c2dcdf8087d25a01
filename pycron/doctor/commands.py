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
    """Yield the findings for a command line that `shell` would run for `user`.

    Nothing is checked if the line cannot be parsed, or if the shell's rules are not known.
    """
    variables = scope.variables
    kind = _kind_of(shell, user)
    script = read_script(text)
    if not script or kind not in _KNOWN_SHELLS:
        return
    if kind in ("dash", "busybox"):
        yield from _check_syntax(script, shell, kind, variables)
    if kind == "bash" and variables.get("BASH_ENV"):  # that file runs first, and may do anything
        return
    yield from _check_steps(script, scope, user, is_busybox=kind == "busybox")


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
    script: Script, scope: Scope, user: str, *, is_busybox: bool
) -> Iterator[Finding | None]:
    """Check each step's programs and folders, except those that an earlier step may provide.

    In `mkdir out && tool > out/log`, for example, it is no fault that `out` is missing now. The
    steps of a pipe start together, so what one of them creates counts only after the whole pipe.
    """
    line = list(steps(script, scope))
    may_have_installed = False  # an earlier step may have put a program on PATH
    may_have_made_files = False  # a step that has ended may have made a file or a folder
    has_seen_file_maker = False  # an earlier step may make one, though it may not have ended
    for step in line:
        if step.is_guarded:  # it follows a test, so it and the rest may never run
            return
        place = _place_of(step.scope, user)
        if may_have_installed:
            place = place._replace(path=None)  # None means that PATH is not to be searched
        if not step.is_alternative:  # beside `||`, a failure may be expected
            # BusyBox has many programs built in, and may run them without looking at PATH.
            checks_path = not (is_busybox or may_have_installed)
            yield from _check_step(
                step, place, checks_path=checks_path, checks_files=not may_have_made_files
            )
        if step is line[-1]:
            return

        # Note what this step may provide for the later ones.
        name = program_name(step.argv)
        if name in (".", "source"):  # the sourced file may define any function, or exit
            return
        if _INSTALLS.fullmatch(name):
            may_have_installed = True
        if _may_make_files(name) or _writes_program(step, line):
            has_seen_file_maker = True
        is_piped_to_next = step.command.then in PIPES
        if has_seen_file_maker and not is_piped_to_next:
            may_have_made_files = True


def _check_step(
    step: Step, place: Place, *, checks_path: bool, checks_files: bool
) -> Iterator[Finding | None]:
    """Check what one step needs.

    `checks_path` covers the programs that the shell searches for on PATH. `checks_files` covers
    scripts, programs that are given by a path, and folders.
    """
    for program in step.programs:
        is_checked = checks_path if program.is_searched_for else checks_files
        if is_checked:
            yield check_program(program, place)
    if checks_files:
        yield from _check_folders(step, place)


def _may_make_files(name: str) -> bool:
    """Say whether a program of this name might create files. An unknown program counts as yes."""
    if name == "time":  # although it is built into the shell, it runs another program
        return True
    is_harmless = not name or BUILT_IN.fullmatch(name) or _MAKES_NO_FILE.fullmatch(name)
    return not is_harmless


def _writes_program(step: Step, line: list[Step]) -> bool:
    """Return whether a step redirects to a file that the line also runs: `cat x > job; ./job`."""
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
    # If the step's working directory is missing, `place.directory` is None, and relative paths are
    # not checked.
    scope = Scope(place.directory, step.scope.variables)
    for path in _redirected_files(step.command, scope):
        if not path.startswith(("/dev/", "/proc/")):
            yield check_directory(os.path.dirname(path), "a redirect", place)
    if step.command.name == "cd":
        target = destination(step.command, scope)
        # After a symbolic link, `cd` and the kernel disagree on where ".." leads, so do not check a
        # path that has "..".
        if target and ".." not in target:
            yield check_directory(target, "cd", place)


def _redirected_files(command: Command, scope: Scope) -> Iterator[str]:
    """Yield the path of each file that a command redirects to or from, if it is known."""
    for operator, target in command.redirects:
        path = scope.path(scope.value(target))
        names_a_file = not operator.endswith(("&", "<<<"))  # unlike a descriptor or a here-string
        if path and names_a_file:
            yield path
