"""The scheduler's working directory is a path, and not the folder that was there at the start."""

import os
from collections.abc import Callable

from pycron.part import EverySecond


class WorkingDirectory(EverySecond):
    """Enters the path again and again, so that all that is relative follows a deploy."""

    def __init__(self, path: str | None, note: Callable[[str, str], None]) -> None:
        super().__init__(self.follow)
        self._path, self._note = path, note
        self.fault: str | None = None

    def follow(self) -> None:
        if self._path is None:
            return
        try:
            os.chdir(self._path)
        except OSError as error:
            fault = f"the working directory {self._path} cannot be entered: {error.strerror}"
            if fault != self.fault:
                self._note("error", f"{fault}; jobs that start there fail until it is back")
            self.fault = fault
        else:
            if self.fault:
                self._note("info", f"the working directory {self._path} is back")
            self.fault = None
