"""Ending a whole tree of processes: TERM, and then KILL until nothing is left."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from pycron.clock import NEVER
from pycron.process.signalling import signal_as_owners
from pycron.process.tree import Census, Process, is_alive
from pycron.runtime.worker import Worker, report_failure

_ROUND_SECONDS = 0.03
_UNKILLABLE_AFTER = 2.0  # a process stuck in the kernel must not be waited for


class _Target:
    """One tree of processes that is being ended."""

    def __init__(self, pid: int, marker: str, kill_after: float, done: Callable[[], None]) -> None:
        self._pid, self._marker, self._kill_after, self.done = pid, marker, kill_after, done
        self._members: set[Process] = set()
        # Each counts from the signal before it, so that a stall cannot use up the time for KILL.
        self._kill_at = self._give_up_at = NEVER

    def skip_term(self) -> None:
        self._kill_at = time.monotonic() + self._kill_after

    @property
    def has_had_term(self) -> bool:
        return self._kill_at != NEVER

    def needs_attention(self) -> bool:
        return time.monotonic() >= self._kill_at or not any(map(is_alive, self._members))

    def pursue(self, census: Census | None) -> bool:
        """Send the signal that is due, and return whether anything may be left.

        With no census, only the first process's own group can be reached.
        """
        groups, now = {self._pid}, time.monotonic()
        if census:
            self._members = census.members(self._pid, self._marker, self._members)
            if not self._members:
                return False
            groups |= census.groups_within(self._members)
        if self._kill_at == NEVER:
            try:
                self._send(signal.SIGTERM, groups)
                self._send(signal.SIGCONT, groups)  # lets a stopped process see its TERM
            finally:
                self._kill_at = now + self._kill_after
        elif now >= self._kill_at:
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
        signal_as_owners(number, [each.pid for each in self._members] or [self._pid], groups)


class Terminator:
    """Ends trees of processes on a thread, since looking at every process would slow the loop.

    The thread is started beforehand, while there is room for one.
    """

    def __init__(self) -> None:
        self._targets: list[_Target] = []
        self._worker = Worker("terminator", self._pursue_targets)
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

    def has_sent_every_term(self) -> bool:
        return all(target.has_had_term for target in self._targets[:])

    def _pursue_targets(self) -> float:
        try:
            urgent = [target for target in self._targets[:] if target.needs_attention()]
            census = Census() if urgent else None
        except Exception as error:
            urgent, census = list(self._targets), None
            if not isinstance(error, OSError | MemoryError):  # a shortage passes
                report_failure(error)
        for target in urgent:
            try:
                if not target.pursue(census):
                    self._targets.remove(target)
                    target.done()
            except Exception as error:
                report_failure(error)
        return _ROUND_SECONDS if self._targets else NEVER
