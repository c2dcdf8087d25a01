"""Ending a whole tree of processes: TERM, and then KILL until nothing is left."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable

from pycron.clock import NEVER
from pycron.process.signalling import signal_as_owners
from pycron.process.tree import Census, Process, is_alive

_ROUND_SECONDS = 0.03
_UNKILLABLE_AFTER = 2.0  # a process stuck in the kernel must not be waited for


class _Target:
    def __init__(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        self._pid, self._marker, self._kill_after, self.done = pid, marker, kill_after, done
        self._members: set[Process] = set()
        # Each counts from the signal before it, so that a stall cannot use up the time for KILL.
        self._kill_at = self._give_up_at = NEVER

    def needs_attention(self) -> bool:
        return time.monotonic() >= self._kill_at or not any(map(is_alive, self._members))

    def pursue(self, census: Census | None) -> bool:
        """Whether anything may be left. With no census, only its own group can be reached."""
        groups, now = {self._pid}, time.monotonic()
        if census:
            self._members = census.members(self._pid, self._marker, self._members)
            if not self._members:
                return False
            groups |= census.groups_within(self._members)
        if self._kill_at == NEVER:
            self._kill_at = now + self._kill_after
            self._send(signal.SIGTERM, groups)
            self._send(signal.SIGCONT, groups)  # lets a stopped process see its TERM
        elif now >= self._kill_at:
            self._give_up_at = min(self._give_up_at, now + _UNKILLABLE_AFTER)
            self._send(signal.SIGKILL, groups)
        return now < self._give_up_at

    def _send(self, number: int, groups: set[int]) -> None:
        """A signal to a group also reaches what has been forked since the census."""
        for group in groups:
            with contextlib.suppress(OSError):  # it has just ended, or is not ours to signal
                os.killpg(group, number)
        for process in self._members:
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) not in groups:
                    os.kill(process.pid, number)
        signal_as_owners(number, [each.pid for each in self._members] or [self._pid], groups)


class Terminator:
    """Works on a thread, since looking at every process is too slow for the loop.

    The thread is started beforehand, while there is room for one, and no error ends it.
    """

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._incoming: queue.SimpleQueue[_Target] = queue.SimpleQueue()
        self._targets: list[_Target] = []
        threading.Thread(target=self._work, name="terminator", daemon=True).start()

    def end(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        """`done` is called, on this thread, once the whole tree is gone."""
        self._incoming.put(_Target(pid, marker, kill_after, done))

    def _work(self) -> None:
        while True:
            try:
                self._take_new_targets()
                self._pursue_targets()
            except Exception as error:
                self._on_failure(error)

    def _take_new_targets(self) -> None:
        with contextlib.suppress(queue.Empty):
            patience = _ROUND_SECONDS if self._targets else None
            self._targets.append(self._incoming.get(timeout=patience))
            while True:
                self._targets.append(self._incoming.get_nowait())

    def _pursue_targets(self) -> None:
        try:
            urgent = [target for target in self._targets if target.needs_attention()]
            census = Census() if urgent else None
        except Exception as error:
            urgent, census = list(self._targets), None
            if not isinstance(error, OSError | MemoryError):  # a shortage passes
                self._on_failure(error)
        for target in urgent:
            try:
                if not target.pursue(census):
                    self._targets.remove(target)
                    target.done()
            except Exception as error:
                self._on_failure(error)
