"""Which of a job's own files were modified since it last worked. Never call this on the loop."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile

from pycron.config.places import find_program
from pycron.config.variables import ASSIGNMENT
from pycron.model.job import Job
from pycron.model.process import Process
from pycron.runtime.file_timeout import with_timeout
from pycron.shell.quoting import unquote
from pycron.shell.script import commands_in

_TIMEOUT = 0.5
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|(python|pypy|php|lua)[\d.]*|perl|ruby|node|\.|source")
# After these flags comes code, a module or a setting.
_NO_SCRIPT = re.compile(r"-\w*[cdemoprEIWX]$")
_WRAPPERS = ("exec", "env", "nice", "nohup", "time")


def modified_files(job: Job, process: Process, since: float) -> list[str] | None:
    """Describe each change in a sentence, or return None if the file system does not answer."""
    try:
        return with_timeout(job.command, partial(_modified, job, process, since), _TIMEOUT)
    except OSError:
        return None


def _modified(job: Job, process: Process, since: float) -> list[str]:
    files = dict.fromkeys(_programs(job, process), "the program")
    if job.options.env_file:
        files[job.options.env_file] = "the env-file"
    # Root looks on a user's behalf, and must tell them nothing of files that are not theirs.
    owner = process.identity.uid if process.identity and job.origin.private_to else None
    fates = ((kind, path, _fate(path, since, owner)) for path, kind in files.items())
    return [f"{kind} {path} {fate}" for kind, path, fate in fates if fate]


def _fate(path: str, since: float, owner: int | None) -> str | None:
    def has_changed(name: str) -> bool:
        """ctime also shows a chmod, and an older file that was moved into place."""
        target, link = os.stat(name), os.lstat(name)
        return max(target.st_ctime, link.st_ctime) > since and owner in (None, target.st_uid)

    with contextlib.suppress(OSError, ValueError):
        try:
            return "was modified" if has_changed(path) else None
        except FileNotFoundError:
            is_literal = not re.search(r"[$`*?<>]", path)
            if is_literal and has_changed(os.path.dirname(path) or "."):
                return "is missing"
    return None


def _programs(job: Job, process: Process) -> Iterator[str]:
    """Yield the first word of each command, and the script that an interpreter is given."""
    directory = process.directory or ""
    search = os.fsdecode(process.variables.get(b"PATH", b""))
    home = os.fsdecode(process.variables.get(b"HOME", b"~"))
    for command in [job.program] if job.program else _simple_commands(job.command):
        name, *rest = (re.sub(r"^(~|\$HOME)(?=/)", lambda _: home, word) for word in command)
        operand = next((word for word in rest if not word.startswith("-")), "")
        if name == "cd":
            directory = os.path.join(directory, operand or home)
        elif "/" in name:
            yield os.path.normpath(os.path.join(directory, name))
        elif path := find_program(name, search, os.F_OK):
            yield path
        has_script = operand and not _NO_SCRIPT.search(" ".join(rest[: rest.index(operand)]))
        if has_script and _INTERPRETER.fullmatch(os.path.basename(name)):
            yield os.path.normpath(os.path.join(directory, operand))


def _simple_commands(line: str) -> Iterator[Sequence[str]]:
    """Yield the words of each command from its program on, also of those inside $( )."""
    texts = [line]
    while texts:
        for command in commands_in(texts.pop()):
            texts += command.subshells
            words = (unquote(word.written) for word in command.words)
            if from_program := list(dropwhile(_is_prefix, words)):
                yield from_program


def _is_prefix(word: str) -> bool:
    return word in _WRAPPERS or ASSIGNMENT.fullmatch(word) is not None
