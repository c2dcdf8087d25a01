"""Whether this process's effective user can run a program, enter a folder or write a file."""

import os
import re
import stat
from typing import NamedTuple

from pycron.doctor.finding import Finding
from pycron.doctor.looks import looks_once
from pycron.shell.expansion import Scope
from pycron.shell.programs import Program

_MISSING = "does not exist"
_USUAL_FOLDERS = (
    *("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"),
    *("/snap/bin", "/opt/homebrew/bin", "/usr/local/go/bin"),
)
_USUAL_FOLDERS_AT_HOME = (".local/bin", "bin", ".cargo/bin", "go/bin")


class Place(NamedTuple):
    """Where a command stands. None is for what cannot be known."""

    directory: str | None
    path: str | None
    home: str | None
    user: str

    def resolve(self, name: str | None) -> str | None:
        return Scope(self.directory, {}).path(name)


def _can_execute(path: str) -> bool:
    return os.access(path, os.X_OK, effective_ids=True)


def _fault_of(path: str, *, is_directory: bool, user: str) -> str | None:
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except PermissionError:
        return f"is in a directory that {user} cannot enter"
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(mode) != is_directory:
        return "is not a directory" if is_directory else "is a directory"
    if _can_execute(path):
        return None
    return f"cannot be entered by {user}" if is_directory else f"is not executable for {user}"


@looks_once
def check_directory(name: str | None, purpose: str, place: Place) -> Finding | None:
    path = place.resolve(name)
    fault = path and _fault_of(path, is_directory=True, user=place.user)
    return Finding("error", f"{path}, the directory for {purpose}, {fault}") if fault else None


@looks_once
def check_program(name: str, place: Place, *, reads_script: bool = True) -> Finding | None:
    return check_found(
        Program(name, 0, place.directory, place.path), place, reads_script=reads_script
    )


@looks_once
def check_found(program: Program, place: Place, *, reads_script: bool = True) -> Finding | None:
    """Check a program that was found in a command."""
    paths = program._replace(directory=place.directory).paths()
    if not paths:
        return None
    if program.is_script:
        return _check_script(paths[0])
    if program.is_searched_for:
        paths = [path for path in paths if os.path.isfile(path)]
    if not paths:
        message = f"{program.name} is not on the job's PATH"
        return Finding("error", message, _whereabouts(program.name, place))
    path = next(filter(_can_execute, paths), paths[0])
    if fault := _fault_of(path, is_directory=False, user=place.user):
        return Finding("error", f"{path} {fault}")
    return _check_first_line(path, place) if reads_script else None


def _check_script(path: str) -> Finding | None:
    """Find a script that is missing. An interpreter may add an ending to a name that has none."""
    if os.path.splitext(path)[1] and _fault_of(path, is_directory=False, user="") == _MISSING:
        return Finding("error", f"{path} {_MISSING}")
    return None


def _whereabouts(name: str, place: Place) -> str:
    at_home = [f"{place.home}/{each}" for each in _USUAL_FOLDERS_AT_HOME if place.home]
    for folder in (*os.get_exec_path(), *_USUAL_FOLDERS, *at_home, "."):
        path = place.resolve(os.path.join(folder, name))
        if path and os.path.isfile(path) and _can_execute(path):
            return f"it is at {path}; write that, or add its directory to PATH"
    return f"PATH is {place.path}"


def _check_first_line(path: str, place: Place) -> Finding | None:
    try:
        if not os.path.isfile(path):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            line = os.fsdecode(file.readline(256))
    except OSError:
        return None
    words = re.findall(r"[^ \t\n]+", line[2:])
    if not (line.startswith("#!") and line.endswith("\n") and words) or "\0" in line:
        return None
    uses_env = words[0].endswith("/env") and len(words) == 2 and not re.search("^-|=", words[1])
    needed = words[:2] if uses_env else words[:1]
    if needed[-1].endswith("\r"):
        hint = "save it with Unix line endings"
        return Finding("error", f"{path} has a CRLF line ending in its #! line", hint)
    for name in needed if "/" in words[0] else ():
        if found := check_program(name, place, reads_script=False):
            return found._replace(message=f"the interpreter of {path} cannot run: {found.message}")
    return None
