"""Tells whether a program can be run, from `stat` alone.

It may block, so never call it on the scheduler's loop. A path is hung while a `stat` of it has not
returned, as happens on a dead network mount.
"""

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

_MOST_HUNG = 16  # each hung path ties up a thread


class Verdict(Enum):
    """Says whether a program can be run. Each value ends a sentence about the program."""

    RUNNABLE = "can be run"
    UNKNOWN = "may be there"
    MISSING = "does not exist"
    NOT_ON_PATH = "is not on the job's PATH"
    NOT_A_FILE = "is not a regular file"
    NOT_EXECUTABLE = "is not executable"

    @property
    def cannot_run(self) -> bool:
        """Tell whether it is certain that the program cannot be run."""
        return self not in (Verdict.RUNNABLE, Verdict.UNKNOWN)


class Rights(NamedTuple):
    """Holds the ids of a job's user, to compare with a file's mode bits.

    A thread cannot act as another user, so the kernel cannot be asked what that user may do.
    """

    uid: int
    groups: frozenset[int]

    @classmethod
    def of(cls, identity: Identity | None) -> "Rights":
        """Return the rights of this user, or of the scheduler's own for None."""
        uid, gid, groups = identity or (os.geteuid(), os.getegid(), os.getgroups())
        return cls(uid, frozenset([gid, *groups]))

    def may_execute(self, file: os.stat_result) -> bool:
        """Apply the kernel's rule: the owner's bit, the group's or the others', or for root any."""
        if self.uid == 0:
            bits = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH
        elif self.uid == file.st_uid:
            bits = stat.S_IXUSR
        else:
            bits = stat.S_IXGRP if file.st_gid in self.groups else stat.S_IXOTH
        return bool(file.st_mode & bits)


class _File(NamedTuple):
    """Holds what `stat` said of a path that exists."""

    status: os.stat_result
    changed_at: float  # the later of the file's ctime and that of the link to it


class ProgramFiles:
    """Judges programs by their files. It caches each `stat`, and avoids folders that hang."""

    def __init__(self, timeout: float = FILE_TIMEOUT) -> None:
        self._timeout = timeout
        self._cache: dict[str, _File | Verdict] = {}
        self._unanswered: dict[str, float] = {}  # when each pending `stat` began, by path

    def forget(self) -> None:
        """Empty the cache, and stop avoiding paths that hung over a day ago.

        The file system may have been mounted afresh since, though the old `stat` never returns.
        """
        self._cache = {}
        for path, asked_at in list(self._unanswered.items()):
            if asked_at + DAY < time.monotonic():
                self._unanswered.pop(path, None)

    def judge(self, program: Program, rights: Rights) -> Verdict:
        verdict, _ = self._find(program, rights)
        return verdict

    def was_there(self, program: Program, rights: Rights, at: float) -> bool:
        """Tell whether a program can be run, and has not been made or touched since a time."""
        _, path = self._find(program, rights)
        file = self._cache[path] if path else None
        return isinstance(file, _File) and file.changed_at < at

    def _find(self, program: Program, rights: Rights) -> tuple[Verdict, str | None]:
        """Look for a program as a shell would. Return the verdict, and its path if it can be run.

        The first place with a runnable file wins. If there is none, the verdict is UNKNOWN if any
        place could not be checked, and otherwise says what is wrong.
        """
        verdicts = []
        for path in program.paths():
            file = self._cached_stat(path)
            if isinstance(file, Verdict):  # MISSING or UNKNOWN
                verdicts.append(file)
            elif not stat.S_ISREG(file.status.st_mode):
                verdicts.append(Verdict.NOT_A_FILE)
            elif program.is_script or rights.may_execute(file.status):
                return Verdict.RUNNABLE, path  # a script given to an interpreter needs no x bit
            else:
                verdicts.append(Verdict.NOT_EXECUTABLE)
        if not verdicts or Verdict.UNKNOWN in verdicts:
            return Verdict.UNKNOWN, None
        if not program.is_searched_for:  # it is not sought on PATH, so it has only one place
            return verdicts[0], None
        if Verdict.NOT_EXECUTABLE in verdicts:
            return Verdict.NOT_EXECUTABLE, None
        return Verdict.NOT_ON_PATH, None

    def _cached_stat(self, path: str) -> _File | Verdict:
        """Return the file at a path, or else MISSING or UNKNOWN."""
        if path not in self._cache:
            try:
                self._cache[path] = self._stat_with_timeout(path)
            except (FileNotFoundError, NotADirectoryError):
                self._cache[path] = Verdict.MISSING
            except (OSError, ValueError):
                self._cache[path] = Verdict.UNKNOWN
        return self._cache[path]

    def _stat_with_timeout(self, path: str) -> _File:
        """Return the file at a path, or raise TimeoutError if its `stat` hangs.

        Each hung `stat` ties up a thread. So TimeoutError is raised at once, with no `stat`, if the
        path is at or under a path that already hangs, or if too many paths hang.
        """
        hung = list(self._unanswered)
        is_within_hung_path = any(f"{path}/".startswith(f"{each}/") for each in hung)
        if is_within_hung_path or len(hung) >= _MOST_HUNG:
            raise TimeoutError
        try:
            return with_timeout(path, partial(self._stat, path), self._timeout)
        except TimeoutError:
            self._find_hung_folder(path)
            raise

    def _find_hung_folder(self, path: str) -> None:
        """Try each folder above a path, from the top, until one hangs and raises TimeoutError.

        The hung folder stays in `_unanswered`, and so everything under it is avoided from then on.
        """
        names = path.split("/")
        for depth in range(2, len(names)):  # from 2, since the name before the first "/" is empty
            folder = "/".join(names[:depth])
            with_timeout(folder, partial(self._stat, folder), self._timeout)

    def _stat(self, path: str) -> _File:
        """Return the file at a path, which is listed as unanswered until the call returns."""
        self._unanswered[path] = time.monotonic()
        try:
            own = os.lstat(path)
            target = os.stat(path) if stat.S_ISLNK(own.st_mode) else own
            return _File(target, max(own.st_ctime, target.st_ctime))
        finally:
            self._unanswered.pop(path, None)
