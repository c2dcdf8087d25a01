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
        """Find the count of kills in our own cgroup, or in the nearest above it that has one."""
        nearest_first = reversed(list(cgroups(root, "memory")))
        paths = (os.path.join(folder, name) for folder in nearest_first for name in _COUNTERS)
        self._path = next((path for path in paths if _kills_in(path) is not None), None)
        self._accounted_for = self._count()  # how many kills are old, or were matched with a run
        self._samples = deque([self._accounted_for], maxlen=3)  # the count in the last few seconds

    def start_afresh(self) -> None:
        """Treat every kill so far as too old to explain the death of a run."""
        self._samples.clear()
        self.sample()

    def sample(self) -> None:
        self._samples.append(self._count())

    def has_killed(self, ending: Exit) -> bool:
        """Return whether a run that has just ended was killed by the kernel for lack of memory.

        The kernel gives only a count of its kills, and does not say which processes it killed. So
        a run that died of KILL is matched with a recent kill that no other run was matched with.
        """
        if ending.fatal_signal != signal.SIGKILL:
            return False
        kills_a_few_seconds_ago = self._samples[0]
        accounted_for = max(self._accounted_for, kills_a_few_seconds_ago)
        kills = self._count()
        if kills > accounted_for:
            self._accounted_for = accounted_for + 1
            return True
        self._accounted_for = kills
        return False

    def _count(self) -> int:
        return (_kills_in(self._path) or 0) if self._path else 0


def _kills_in(path: str) -> int | None:
    """Return the count of kills in a cgroup's file of counters, or None if it has none."""
    with contextlib.suppress(OSError, ValueError):
        words = read_file(*os.path.split(path)).split()  # each line is like "oom_kill 3"
        counters = dict(zip(words[::2], words[1::2], strict=False))
        return int(counters.get("oom_kill", ""))
    return None
