"""Ending a whole tree of processes: TERM, and then KILL until nothing is left.

A tree is known by its first process's pid, and by a marker that all its descendants inherit.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable

from pycron.clock import NEVER
from pycron.process.signalling import signal_as_owners
from pycron.process.tree import Process, ProcessTable, is_alive
from pycron.runtime.worker import Worker, report_failure

_ROUND_SECONDS = 0.03
_UNKILLABLE_AFTER = 2.0  # a process stuck in the kernel must not be waited for


class _Target:
    """One tree of processes that is being ended."""

    def __init__(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        self._pid = pid
        self.marker = marker
        self.kill_after = kill_after
        self.done = done
        self._members: set[Process] = set()
        # Each is set when its signal is really sent, so that a stall cannot use up the time.
        self.kill_at = NEVER  # set at TERM
        self._give_up_at = NEVER  # set at the first KILL

    def skip_term(self) -> None:
        """Begin the wait for KILL, since TERM was sent before a restart."""
        self.kill_at = time.monotonic() + self.kill_after

    @property
    def has_had_term(self) -> bool:
        return self.kill_at != NEVER

    def needs_attention(self) -> bool:
        """Return whether to look for its processes: if KILL is due, or none is known to be alive.

        The latter holds before the first look, and once the tree may have gone.
        """
        return time.monotonic() >= self.kill_at or not any(map(is_alive, self._members))

    def signal_next(self, table: ProcessTable | None) -> bool:
        """Send the signal that is due. Return False once the tree is gone, or is given up.

        With no table of processes, only the first process's own group can be reached.
        """
        groups = {self._pid}
        now = time.monotonic()
        if table:
            self._members = table.members(self._pid, self.marker, self._members)
            if not self._members:
                return False
            groups |= table.groups_within(self._members)
        if not self.has_had_term:
            try:
                self._send(signal.SIGTERM, groups)
                self._send(signal.SIGCONT, groups)  # lets a stopped process see its TERM
            finally:
                self.kill_at = now + self.kill_after
        elif now >= self.kill_at:
            self._give_up_at = min(self._give_up_at, now + _UNKILLABLE_AFTER)
            self._send(signal.SIGKILL, groups)
        return now < self._give_up_at

    def _send(self, number: int, groups: set[int]) -> None:
        """Signal every member, by group where possible: that also reaches what was just forked."""
        for group in groups:
            with contextlib.suppress(OSError):  # it has just ended, or is not ours to signal
                os.killpg(group, number)
        for process in self._members:
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) not in groups:
                    os.kill(process.pid, number)
        pids = [each.pid for each in self._members] or [self._pid]
        signal_as_owners(number, pids, groups)  # for those that even root may not signal


class Terminator:
    """Ends trees of processes on a thread, since looking at every process would slow the loop.

    The thread is started beforehand, while there is room for one.
    """

    def __init__(self) -> None:
        self._targets: list[_Target] = []
        self._is_quiescing = False
        self._signalling = threading.Lock()  # makes `quiesce` wait for a signal that is under way
        self._worker = Worker("terminator", self._signal_targets)
        self._worker.start()

    def end(
        self,
        pid: int,
        marker: str,
        kill_after: float,
        done: Callable[[], None],
        *,
        has_had_term: bool = False,
    ) -> None:
        """Begin to end a tree. `done` is called, on the thread, once all of it is gone."""
        target = _Target(pid, marker, kill_after, done)
        if has_had_term:
            target.skip_term()
        self._targets.append(target)
        self._worker.wake()

    def quiesce(self, is_on: bool) -> None:
        """Send no TERM while `is_on`, so that what `progress` returns stays true."""
        with self._signalling:
            self._is_quiescing = is_on

    def progress(self, marker: str) -> tuple[float | None, float | None]:
        """Return how far the ending of a tree has got, for the scheduler after a restart.

        That is `(kill_at, None)` once it has had its TERM, and `(None, kill_after)` before.
        """
        # A tree that was hurried with a second `end` has two targets, and the sooner one counts.
        targets = [target for target in self._targets[:] if target.marker == marker]
        kill_after = min(
            (each.kill_after for each in targets if not each.has_had_term), default=None
        )
        if kill_after is not None:
            return None, kill_after
        # With no target, the tree has just gone, and the next scheduler will find that at once.
        return min((target.kill_at for target in targets), default=time.monotonic()), None

    def _signal_targets(self) -> float:
        """Signal the trees that need it, and report those that are gone. Return the next wait."""
        try:
            urgent = [target for target in self._targets[:] if target.needs_attention()]
            table = ProcessTable() if urgent else None
        except Exception as error:  # processes cannot be listed, so signal every tree without that
            urgent = list(self._targets)
            table = None
            if not isinstance(error, OSError | MemoryError):  # a shortage passes
                report_failure(error)
        for target in urgent:
            try:
                with self._signalling:
                    must_wait = self._is_quiescing and not target.has_had_term
                    may_be_left = must_wait or target.signal_next(table)
                if not may_be_left:
                    self._targets.remove(target)
                    target.done()
            except Exception as error:
                report_failure(error)
        return _ROUND_SECONDS if self._targets else NEVER
