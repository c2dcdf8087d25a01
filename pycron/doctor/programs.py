"""Checks that this process's effective user can run a program, or enter a directory.

Each check returns a finding for what is wrong. It returns None if all is well, or if it cannot
tell. `@looks_once` caches a check's results.
"""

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
    """Holds what is needed to look up a command's files. None means that a value is not known."""

    directory: str | None
    path: str | None  # the value of PATH
    home: str | None
    user: str

    def resolve(self, name: str | None) -> str | None:
        """Return the absolute path for a file's name, or None if that cannot be known."""
        return Scope(self.directory, {}).path(name)


def _can_execute(path: str) -> bool:
    return os.access(path, os.X_OK, effective_ids=True)


def _fault_of(path: str, *, is_directory: bool, user: str) -> str | None:
    """Return what is wrong with a directory or a program, such as "does not exist", or else None.

    `is_directory` says which of the two the path should be. It is tested with this process's
    rights, and `user` is only the name to put in the answer.
    """
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except PermissionError:
        return f"is in a directory that {user} cannot enter"
    except (OSError, ValueError):
        return None
    is_wrong_kind = stat.S_ISDIR(mode) != is_directory
    if is_wrong_kind:
        return "is not a directory" if is_directory else "is a directory"
    if _can_execute(path):
        return None
    return f"cannot be entered by {user}" if is_directory else f"is not executable for {user}"


@looks_once
def check_directory(name: str | None, purpose: str, place: Place) -> Finding | None:
    """Check that a directory can be entered. `purpose` says in the message what it is for."""
    path = place.resolve(name)
    fault = path and _fault_of(path, is_directory=True, user=place.user)
    return Finding("error", f"{path}, the directory for {purpose}, {fault}") if fault else None


@looks_once
def check_program_named(name: str, place: Place, *, reads_script: bool = True) -> Finding | None:
    """Check a program that is given by its name or its path, as `check_program` does."""
    program = Program(name, word=0, directory=place.directory, search_path=place.path)
    return check_program(program, place, reads_script=reads_script)


@looks_once
def check_program(program: Program, place: Place, *, reads_script: bool = True) -> Finding | None:
    """Check that a program exists and can be run.

    With `reads_script`, also check the interpreter that its #! line names, if it has one.
    """
    # Use the directory in `place`. That is None if the working directory is missing, which has been
    # reported already, and then a relative path is not checked.
    program = program._replace(directory=place.directory)
    candidates = program.paths()  # its one path, or one for each folder of PATH
    if not candidates:  # it is not known where the shell will look
        return None
    if program.is_script:  # as in `python app.py`
        return _check_script(candidates[0])
    if program.is_searched_for:
        candidates = [path for path in candidates if os.path.isfile(path)]
        if not candidates:
            message = f"{program.name} is not on the job's PATH"
            return Finding("error", message, _hint_for_missing(program.name, place))
    # Like the shell, take the first that can be run. If none can, report on the first.
    path = next(filter(_can_execute, candidates), candidates[0])
    fault = _fault_of(path, is_directory=False, user=place.user)
    if fault:
        return Finding("error", f"{path} {fault}")
    return _check_interpreter(path, place) if reads_script else None


def _check_script(path: str) -> Finding | None:
    """Check that a script which is handed to an interpreter exists. It need not be executable."""
    _, ending = os.path.splitext(path)
    if not ending:  # the interpreter may add one, as `node app` does
        return None
    if _fault_of(path, is_directory=False, user="") == _MISSING:
        return Finding("error", f"{path} {_MISSING}")
    return None


def _hint_for_missing(name: str, place: Place) -> str:
    """Return a hint for a program that is not on PATH: where it is, or else what PATH is."""
    at_home = [f"{place.home}/{each}" for each in _USUAL_FOLDERS_AT_HOME if place.home]
    own_path = os.get_exec_path()  # this process's PATH, and not the job's
    for folder in (*own_path, *_USUAL_FOLDERS, *at_home, "."):
        path = place.resolve(os.path.join(folder, name))
        if path and os.path.isfile(path) and _can_execute(path):
            return f"it is at {path}; write that, or add its directory to PATH"
    return f"PATH is {place.path}"


def _check_interpreter(path: str, place: Place) -> Finding | None:
    """Check that the interpreter in a script's #! line can be run."""
    words = _shebang_words(path)
    if not words:
        return None
    needed = _programs_in_shebang(words)
    if needed[-1].endswith("\r"):
        hint = "save it with Unix line endings"
        return Finding("error", f"{path} has a CRLF line ending in its #! line", hint)
    if "/" not in words[0]:  # the kernel does not search PATH for it
        return None
    for name in needed:
        fault = check_program_named(name, place, reads_script=False)
        if fault:
            return fault._replace(message=f"the interpreter of {path} cannot run: {fault.message}")
    return None


def _programs_in_shebang(words: list[str]) -> list[str]:
    """Return the programs that a #! line needs: the first word, or both in `/usr/bin/env python`.

    If env is given a flag, a variable or more words, only env itself is returned.
    """
    if words[0].endswith("/env") and len(words) == 2:
        is_flag_or_variable = words[1].startswith("-") or "=" in words[1]
        if not is_flag_or_variable:
            return words
    return words[:1]


def _shebang_words(path: str) -> list[str]:
    """Return the words after #! on a file's first line, or none if it has no such line."""
    try:
        if not os.path.isfile(path):
            return []
        # These flags keep the open harmless, even if the file has just become a pipe or a terminal.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            line = os.fsdecode(file.readline(256))
    except OSError:
        return []
    is_whole_text_line = line.endswith("\n") and "\0" not in line
    if not line.startswith("#!") or not is_whole_text_line:
        return []
    return re.findall(r"[^ \t\n]+", line[2:])
