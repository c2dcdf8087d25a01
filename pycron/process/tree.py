"""Finding and ending all the descendants of a process. psutil is loaded on first use."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

MARKER = "PYCRON_RUN_MARKER"
_UNKILLABLE_AFTER = 2.0  # a process stuck in the kernel must not be waited for


def is_alive(process: "Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Census:
    """One pass over every process on the machine."""

    def __init__(self) -> None:
        import psutil

        self._by_marker: dict[str | None, list[Process]] = defaultdict(list)
        self._by_session: dict[int, list[Process]] = defaultdict(list)
        self._by_parent: dict[int, list[Process]] = defaultdict(list)
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
                process = psutil.Process(pid)
                if pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                    self._by_parent[process.ppid()].append(process)
                    self._by_session[os.getsid(pid)].append(process)
                    self._by_marker[process.environ().get(MARKER)].append(process)

    def members(self, session: int, marker: str, known: Iterable["Process"] = ()) -> set["Process"]:
        found = {*self._by_session[session], *self._by_marker[marker], *filter(is_alive, known)}
        frontier = list(found)
        while frontier:
            children = set(self._by_parent[frontier.pop().pid]) - found
            found |= children
            frontier += children
        return found

    def first_process(
        self, marker: str, pid: int | None, started_at: float | None
    ) -> "Process | None":
        """The top of a tree that another scheduler started, if it is still there."""
        marked = self._by_marker[marker]
        if pid is None:  # that scheduler died before it could record the pid
            return next((each for each in marked if each in self._by_session[each.pid]), None)
        for process in self._by_session[pid]:
            # The kernel gives start times relative to a boot time in whole seconds.
            same_start = abs(process.create_time() - (started_at or 0)) < 2
            if process.pid == pid and (same_start or process in marked):
                return process
        return None


class _Target:
    def __init__(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        self.pid, self.marker, self.done = pid, marker, done
        self.kill_at = time.monotonic() + kill_after
        self.members: set[Process] | None = None

    def needs_attention(self, now: float) -> bool:
        return self.members is None or now >= self.kill_at or not any(map(is_alive, self.members))


class Terminator:
    """TERM, then KILL, on a thread: looking at every process is too slow for the loop."""

    def __init__(self) -> None:
        self._incoming: queue.SimpleQueue[_Target] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="terminator", daemon=True).start()

    def end(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        """`done` is called, on this thread, once the whole tree is gone."""
        self._incoming.put(_Target(pid, marker, kill_after, done))

    def _work(self) -> None:
        targets: list[_Target] = []
        while True:
            with contextlib.suppress(queue.Empty):
                targets.append(self._incoming.get(timeout=0.03 if targets else None))
                while True:
                    targets.append(self._incoming.get_nowait())
            now = time.monotonic()
            try:
                urgent = [target for target in targets if target.needs_attention(now)]
                census = Census() if urgent else None
            except OSError:  # out of descriptors: the process group is all that can be reached
                urgent, census = list(targets), None
            for target in urgent:
                if not self._signal(target, census, now):
                    targets.remove(target)
                    target.done()

    def _signal(self, target: _Target, census: Census | None, now: float) -> bool:
        """Whether anything may be left."""
        is_first = target.members is None
        known = target.members or set()
        target.members = census.members(target.pid, target.marker, known) if census else known
        if census and not target.members:
            return False
        if is_first:
            # CONT lets a stopped process see its TERM.
            _send(target, signal.SIGTERM, signal.SIGCONT)
        elif now >= target.kill_at:
            _send(target, signal.SIGKILL)
        return now < target.kill_at + _UNKILLABLE_AFTER


def _send(target: _Target, *signals: int) -> None:
    for number in signals:
        with contextlib.suppress(OSError):  # it has just ended, or is not ours to signal
            os.killpg(target.pid, number)
        for process in target.members or ():
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) != target.pid:
                    os.kill(process.pid, number)
