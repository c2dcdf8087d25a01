"""The scheduler's helper processes: deliveries, checks of jobs, the heartbeat and the dashboard."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pycron.clock import NEVER, Now
from pycron.masking.masker import Masker, compile_secrets
from pycron.masking.spans import without_secrets
from pycron.model.output import STDOUT
from pycron.model.process import Exit, Process
from pycron.process.supervisor import Child, Supervisor
from pycron.runtime.part import Part
from pycron.text import decode

_TAIL_BYTES = 2000
_KILL_AFTER = 1.0
_GIVE_UP_AFTER = 4.0  # a helper that is stuck on a hung mount may never exit


class HelperEnding(NamedTuple):
    failure: str | None  # why it failed, in words; None if it succeeded
    timed_out: bool = False


OnEnd = Callable[[HelperEnding], None]
OnData = Callable[[bytes], None]


class Helper:
    """One running helper process."""

    def __init__(self, process: Process, on_end: OnEnd, timeout: float) -> None:
        self._find_secrets = process.secrets
        self.on_end = on_end
        self.timeout = timeout
        # When to end the process. Once it has timed out, when to stop waiting for it to exit.
        self.deadline = time.monotonic() + timeout
        self.has_timed_out = False
        # This may still be false after `on_end`, which is also called for a process that outlasts
        # KILL.
        self.has_exited = False
        self._tail = b""  # its last output, masked, which should say why it failed
        self._masker: Masker | None = None

    def add_output(self, data: bytes) -> None:
        """Mask what it has printed, and keep the end of that."""
        self._masker = self._masker or Masker(compile_secrets(self._find_secrets()))
        self._tail = (self._tail + self._masker.feed(data))[-_TAIL_BYTES:]

    def output_tail(self) -> bytes:
        """Return the masked end of what it printed, with anything that the masker still has."""
        return self._tail + (self._masker.feed(b"", is_complete=True) if self._masker else b"")


class Helpers(Part):
    """Starts helper processes, ends those that outlast their timeout, and says how each ended."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._running: dict[Helper, Child] = {}

    def start(
        self,
        process: Process,
        on_end: OnEnd,
        *,
        timeout: float = NEVER,
        on_stdout: OnData | None = None,
        on_stderr: OnData | None = None,
    ) -> Helper:
        """Start a helper process, or raise OSError.

        `on_end` is called once, unless the helper is ended with `kill`. The helper's last output is
        kept, to say why it failed. If `on_stdout` is given, for a helper that prints an answer,
        stdout goes only there and is not kept. `on_stderr` gets a copy of all the other output.
        Both callbacks are given empty data at the end of a stream.
        """
        helper = Helper(process, on_end, timeout)

        def on_output(stream: int, data: bytes) -> None:
            if helper not in self._running:  # it was killed, or has been reported
                return
            if stream == STDOUT and on_stdout:
                on_stdout(data)
                return
            if data:
                helper.add_output(data)
            if on_stderr:
                on_stderr(data)

        on_exit = partial(self._exited, helper)
        self._running[helper] = self._supervisor.start(process, on_output, on_exit)
        return helper

    def kill(self, helper: Helper, *, wait: bool = False) -> None:
        """Kill a helper whose work is no longer wanted. Its `on_end` is never called.

        `wait` blocks until the helper has gone, so use it only while the scheduler shuts down.
        """
        child = self._running.pop(helper, None)
        if child:
            with contextlib.suppress(OSError):  # it has just ended, or is not ours to signal
                os.kill(child.pid, signal.SIGKILL)
                if wait:
                    os.waitpid(child.pid, 0)

    def deadline(self, now: Now) -> float:
        if not self._running:
            return NEVER
        return min(helper.deadline for helper in self._running)

    def work(self, now: Now) -> None:
        """End each helper that has timed out, and give up on any that then does not exit."""
        overdue = [helper for helper in self._running if helper.deadline <= now.monotonic]
        for helper in overdue:
            if helper.has_timed_out:  # this is its second deadline, so it has outlasted even KILL
                self._report(helper, Exit())
            else:
                helper.has_timed_out = True
                helper.deadline = now.monotonic + _GIVE_UP_AFTER
                self._supervisor.end(self._running[helper], _KILL_AFTER)

    def _exited(self, helper: Helper, status: Exit) -> None:
        helper.has_exited = True
        self._report(helper, status)

    def _report(self, helper: Helper, status: Exit) -> None:
        """Call a helper's `on_end` with how it ended, unless it was killed or reported already."""
        if not self._running.pop(helper, None):
            return
        failure = _failure(status, helper.output_tail())
        if failure and helper.has_timed_out:
            helper.on_end(HelperEnding(f"no answer in {helper.timeout:g}s", timed_out=True))
        else:
            helper.on_end(HelperEnding(failure))


def _failure(status: Exit, tail: bytes) -> str | None:
    """Return why a helper failed: its last line, or else its exit status."""
    if status.code == 0:
        return None
    last_line = without_secrets(decode(tail).strip().rpartition("\n")[2])[:200]
    return last_line or (f"signal {status.signal}" if status.signal else f"exit {status.code}")
