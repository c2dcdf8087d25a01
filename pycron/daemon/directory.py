"""The scheduler's working directory is a path, and not the folder that was there at the start."""

import os
import time
from collections.abc import Callable
from functools import partial

from pycron.config.patience import patiently
from pycron.errors import PycronError
from pycron.part import EverySecond

_JUST_NOW = 0.1


class WorkingDirectory(EverySecond):
    """Enters the path again and again, so that all that is relative follows a deploy."""

    def __init__(self, path: str | None, note: Callable[[str, str], None]) -> None:
        super().__init__(self._tick)
        self._path, self._note = path, note
        self.fault: str | None = None
        self._answered_at: dict[str, float] = {}

    def require(self, directory: str | None) -> None:
        """That a process can start there. One stuck before its `exec` would hold the loop too."""
        if self.fault and not os.path.isabs(directory or ""):
            raise PycronError(self.fault)  # or it would run in the folder that is gone
        if directory:
            try:
                self._touch(directory, os.stat)
            except TimeoutError as error:
                raise PycronError(f"{directory}: {error.strerror}") from None
            except OSError:
                pass  # the start itself says what is wrong, with the rights of the job's user

    def follow(self) -> None:
        if self._path is None:
            return
        try:
            self._touch(self._path, os.chdir)
        except OSError as error:
            fault = f"the working directory {self._path} cannot be entered: {error.strerror}"
            if fault != self.fault:
                self._note("error", f"{fault}; jobs that start there fail until it is back")
            self.fault = fault
        else:
            if self.fault:
                self._note("info", f"the working directory {self._path} is back")
            self.fault = None

    def _tick(self) -> None:
        self._answered_at.clear()
        self.follow()

    def _touch(self, path: str, call: Callable[[str], object]) -> None:
        """With a time limit, unless it has only just answered."""
        if time.monotonic() < self._answered_at.get(path, 0) + _JUST_NOW:
            call(path)
        else:
            patiently(path, partial(call, path))
            self._answered_at[path] = time.monotonic()
