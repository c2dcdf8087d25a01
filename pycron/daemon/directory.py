"""Keeps the scheduler in the directory at a path, even when a deploy puts a new folder there."""

import os
from collections.abc import Callable
from functools import partial

from pycron.errors import PycronError
from pycron.model.process import Process
from pycron.runtime.file_timeout import Probes


class WorkingDirectory:
    """Changes into the same path again and again, so that relative paths follow a deploy."""

    def __init__(self, path: str | None, note: Callable[[str, str], None]) -> None:
        self._path = path  # None if the directory has no path; we then just stay in it
        self._note = note  # takes a level and a text
        self.fault: str | None = None  # why the path cannot be entered
        self._probes = Probes()  # makes calls with a timeout, since a mount may hang

    def require(self, directory: str | None) -> None:
        """Raise an error if a process cannot safely be started in this directory.

        A directory is unsafe if it is on a mount that hangs, since a child that is stuck before its
        `exec` would hold up the loop too. It is also unsafe if it is None or relative, and the
        scheduler's own directory has gone.
        """
        if self.fault and not os.path.isabs(directory or ""):
            raise PycronError(self.fault)  # or it would run in the folder that is gone
        if directory:
            try:
                self._probes.call(directory, partial(os.stat, directory))
            except TimeoutError as error:
                raise PycronError(f"{directory}: {error.strerror}") from None
            except OSError:
                pass  # the start itself says what is wrong, with the rights of the job's user

    def path_of(self, process: Process) -> str:
        """Return the absolute path that a process starts in."""
        directory = process.directory or ""
        if os.path.isabs(directory):
            return directory
        base = self._path or os.getcwd()
        return os.path.join(base, directory) if directory else base

    def anchor(self, process: Process) -> Process:
        """Make a process's directory absolute, so that it starts in the folder that is there now.

        A deploy may have swapped the scheduler's directory since the last `follow`. Another user's
        process is left as it is, since that user may lack the rights to walk the whole path.
        """
        if not self._path or process.identity:
            return process
        path = os.path.join(self._path, process.directory) if process.directory else self._path
        return process._replace(directory=path)

    def follow(self) -> None:
        """Change into the path again, in case a deploy has put a new folder there.

        If that fails, `fault` says why. The failure and the recovery are each noted once.
        """
        if self._path is None:
            return
        try:
            self._probes.call(self._path, partial(os.chdir, self._path))
        except OSError as error:
            fault = f"the working directory {self._path} cannot be entered: {error.strerror}"
            if fault != self.fault:
                self._note("error", f"{fault}; jobs that start there fail until it is back")
            self.fault = fault
        else:
            if self.fault:
                self._note("info", f"the working directory {self._path} is back")
            self.fault = None
