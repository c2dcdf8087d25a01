"""Whether a program can be run, from `stat` alone. Never call this on the loop."""

import os
import stat
import time
from enum import Enum
from functools import partial
from typing import NamedTuple

from pycron.model.process import Identity
from pycron.runtime.file_timeout import FILE_TIMEOUT, with_timeout
from pycron.shell.programs import Program
from pycron.units import DAY

_MOST_HUNG = 16  # each is a thread


class Verdict(Enum):
    RUNNABLE = "can be run"
    UNKNOWN = "may be there"
    MISSING = "does not exist"
    NOT_ON_PATH = "is not on the job's PATH"
    NOT_A_FILE = "is not a regular file"
    NOT_EXECUTABLE = "is not executable"

    @property
    def is_miss(self) -> bool:
        return self not in (Verdict.RUNNABLE, Verdict.UNKNOWN)


class Rights(NamedTuple):
    """Those of a job's user. A thread cannot act as another user, so the mode bits must tell."""

    uid: int
    groups: frozenset[int]

    @classmethod
    def of(cls, identity: Identity | None) -> "Rights":
        uid, gid, groups = identity or (os.geteuid(), os.getegid(), os.getgroups())
        return cls(uid, frozenset([gid, *groups]))

    def may_execute(self, file: os.stat_result) -> bool:
        if self.uid == 0:
            bits = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH
        elif self.uid == file.st_uid:
            bits = stat.S_IXUSR
        else:
            bits = stat.S_IXGRP if file.st_gid in self.groups else stat.S_IXOTH
        return bool(file.st_mode & bits)


class _File(NamedTuple):
    status: os.stat_result
    changed_at: float  # the file, or the link to it


class ProgramFiles:
    """Judges programs. It asks once for each path, and keeps away from folders that hang."""

    def __init__(self, timeout: float = FILE_TIMEOUT) -> None:
        self._timeout = timeout
        self._seen: dict[str, _File | Verdict] = {}
        self._unanswered: dict[str, float] = {}  # paths, and when each was asked for

    def forget(self) -> None:
        """Drop what was seen. A hung path is tried again after a day, in case of a new mount."""
        self._seen = {}
        for path, asked_at in list(self._unanswered.items()):
            if asked_at + DAY < time.monotonic():
                self._unanswered.pop(path, None)

    def judge(self, program: Program, rights: Rights) -> Verdict:
        return self._find(program, rights)[0]

    def was_there(self, program: Program, rights: Rights, at: float) -> bool:
        """Tell whether a program can be run, and has not been made or touched since a time."""
        _, path = self._find(program, rights)
        file = self._seen[path] if path else None
        return isinstance(file, _File) and file.changed_at < at

    def _find(self, program: Program, rights: Rights) -> tuple[Verdict, str | None]:
        """Return the verdict, and the path if it can be run."""
        verdicts = []
        for path in program.paths():
            file = self._file(path)
            if isinstance(file, Verdict):
                verdicts.append(file)
            elif not stat.S_ISREG(file.status.st_mode):
                verdicts.append(Verdict.NOT_A_FILE)
            elif program.is_script or rights.may_execute(file.status):
                return Verdict.RUNNABLE, path
            else:
                verdicts.append(Verdict.NOT_EXECUTABLE)
        if not verdicts or Verdict.UNKNOWN in verdicts:
            return Verdict.UNKNOWN, None
        if not program.is_searched_for:
            return verdicts[0], None
        is_there = Verdict.NOT_EXECUTABLE in verdicts
        return Verdict.NOT_EXECUTABLE if is_there else Verdict.NOT_ON_PATH, None

    def _file(self, path: str) -> _File | Verdict:
        if path not in self._seen:
            try:
                self._seen[path] = self._ask(path)
            except (FileNotFoundError, NotADirectoryError):
                self._seen[path] = Verdict.MISSING
            except (OSError, ValueError):
                self._seen[path] = Verdict.UNKNOWN
        return self._seen[path]

    def _ask(self, path: str) -> _File:
        hung = list(self._unanswered)
        if len(hung) >= _MOST_HUNG or any(f"{path}/".startswith(f"{each}/") for each in hung):
            raise TimeoutError
        try:
            return with_timeout(path, partial(self._read, path), self._timeout)
        except TimeoutError:
            self._find_hung_folder(path)
            raise

    def _find_hung_folder(self, path: str) -> None:
        """Ask for each folder above a path, from the top. One that hangs keeps us out of it."""
        names = path.split("/")
        for depth in range(2, len(names)):
            folder = "/".join(names[:depth])
            with_timeout(folder, partial(self._read, folder), self._timeout)

    def _read(self, path: str) -> _File:
        self._unanswered[path] = time.monotonic()
        try:
            own = os.lstat(path)
            target = os.stat(path) if stat.S_ISLNK(own.st_mode) else own
            return _File(target, max(own.st_ctime, target.st_ctime))
        finally:
            self._unanswered.pop(path, None)
