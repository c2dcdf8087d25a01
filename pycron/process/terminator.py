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
        self._members: set[Process] = set()  # the tree's processes, as of the last scan
        # Each of these deadlines counts from when the signal before it is really sent. So if this
        # thread is delayed, the processes still get their full time.
        self.kill_at = NEVER  # when to send KILL; set when TERM is sent
        self._give_up_at = NEVER  # when to stop waiting for the tree; set at the first KILL

    def skip_term(self) -> None:
        """Begin the wait for KILL, since TERM was sent before a restart."""
        self.kill_at = time.monotonic() + self.kill_after

    @property
    def has_had_term(self) -> bool:
        return self.kill_at != NEVER

    def needs_scan(self) -> bool:
        """Return whether this tree needs a new list of all processes, which is slow to make.

        It needs one if KILL is due. It also needs one if no member is known to be alive, which
        means either that there has been no scan yet, or that the tree may have gone.
        """
        return time.monotonic() >= self.kill_at or not any(map(is_alive, self._members))

    def signal_next(self, table: ProcessTable | None) -> bool:
        """Send TERM the first time, and KILL once it is due. Return whether to keep at this tree.

        The result is False once the tree is gone, or has outlasted KILL for too long. `table` is
        None if processes could not be listed. The signal then reaches only the first process's
        group, and the members that were found earlier.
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
            finally:  # even after an error, go on to KILL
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

    The thread is started at once, and not when it is first needed: by then a runaway job may have
    used up the system's limit on processes, which threads count against.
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

        The result is `(kill_at, None)` if the tree has had its TERM, and else `(None, kill_after)`.
        """
        # A tree that was hurried with a second `end` has two targets, and the sooner one counts.
        targets = [target for target in self._targets[:] if target.marker == marker]
        awaiting_term = [target for target in targets if not target.has_had_term]
        if awaiting_term:
            return None, min(target.kill_after for target in awaiting_term)
        # With no target, the tree has just gone, and the next scheduler will find that at once.
        return min((target.kill_at for target in targets), default=time.monotonic()), None

    def _signal_targets(self) -> float:
        """Signal the trees that need it, and call `done` for those that are gone.

        The thread calls this over and over. It returns the seconds until the next call.
        """
        try:
            urgent = [target for target in self._targets[:] if target.needs_scan()]
            table = ProcessTable() if urgent else None
        except Exception as error:  # processes cannot be listed, so signal every tree without that
            urgent = list(self._targets)
            table = None
            if not isinstance(error, OSError | MemoryError):  # a shortage is no bug, and passes
                report_failure(error)
        for target in urgent:
            try:
                with self._signalling:
                    if self._is_quiescing and not target.has_had_term:
                        continue  # a restart is near, so its TERM waits
                    is_unfinished = target.signal_next(table)
                if not is_unfinished:
                    self._targets.remove(target)
                    target.done()
            except Exception as error:
                report_failure(error)
        return _ROUND_SECONDS if self._targets else NEVER
