"""Telling the out-of-memory killer's KILL from any other, by the cgroup's count of its kills."""

import contextlib
import os
import signal
from collections import deque

from pycron.model.process import Exit
from pycron.process.host import cgroups, read_file

_COUNTERS = ("memory.oom_control", "memory.events")  # of cgroup v1 and v2


class OomWatch:
    """Matches runs that died of KILL with the out-of-memory kills in the cgroup that they share.

    Call `sample` each second while jobs run, so that only a recent kill is matched.
    """

    def __init__(self, root: str = "/") -> None:
        nearest_first = reversed(list(cgroups(root, "memory")))
        paths = (os.path.join(folder, name) for folder in nearest_first for name in _COUNTERS)
        self._path = next((path for path in paths if _kills_in(path) is not None), None)
        self._explained = self._count()  # the kills that are old, or were matched with a run
        self._samples = deque([self._explained], maxlen=3)  # the count in the last few seconds

    def start_afresh(self) -> None:
        """Treat every kill so far as too old to be matched."""
        self._samples.clear()
        self.sample()

    def sample(self) -> None:
        self._samples.append(self._count())

    def has_killed(self, ending: Exit) -> bool:
        """Return whether the kernel killed a run for memory. Each kill explains only one run."""
        if ending.fatal_signal != signal.SIGKILL:
            return False
        too_old = self._samples[0]
        explained = max(self._explained, too_old)
        kills = self._count()
        has_unexplained_kill = kills > explained
        self._explained = explained + 1 if has_unexplained_kill else kills
        return has_unexplained_kill

    def _count(self) -> int:
        return (_kills_in(self._path) or 0) if self._path else 0


def _kills_in(path: str) -> int | None:
    """Return the count of kills in a cgroup's file of counters, or None if it has none."""
    with contextlib.suppress(OSError, ValueError):
        words = read_file(*os.path.split(path)).split()
        counters = dict(zip(words[::2], words[1::2], strict=False))
        return int(counters.get("oom_kill", ""))
    return None
