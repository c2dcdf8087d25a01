"""Starts, reads and reaps the scheduler's children. This is the only place that reaps.

A child's tree is the child and all its descendants. A child is over once its exit has been
reported. It lingers after that for as long as a descendant holds one of its pipes open. An adopted
child was started by a scheduler that has died, so we have no pipes to it, and cannot learn its exit
status.
"""

import contextlib
import errno
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from functools import partial

from pycron.clock import Now
from pycron.model.output import STDERR
from pycron.model.process import Exit, Pipe, Process, SavedChild, rss_below
from pycron.process.oom import OomWatch
from pycron.process.spawn import RESULT, STDIN, Launcher, Started, discard_from
from pycron.process.terminator import Terminator
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller
from pycron.text import decode

READ_SIZE = 64 << 10
_LARGEST_PIPE = 1 << 20
_MAX_RESULT = 64 << 10
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_NOT_LOGGED = b"[pycron is short of descriptors: what this run left behind is no longer logged]\n"

# Gets a stream and its data, which is empty at the stream's end. True asks for a pause.
OnOutput = Callable[[int, bytes], bool | None]
OnExit = Callable[[Exit], None]


class Child:
    """A process that is being watched. Its descendants carry its `marker`."""

    def __init__(self, pid: int, marker: str, on_output: OnOutput, on_exit: OnExit) -> None:
        self.pid = pid
        self.marker = marker
        self.on_output = on_output
        self.on_exit = on_exit
        self.pipes: dict[int, int] = {}  # our open ends, by stream
        self.unsent_input: bytes | bytearray = b""
        self.output_bytes = 0
        self.result = b""  # what its Python function has returned, as JSON
        self.exit: Exit | None = None  # once it has been reaped
        self.is_being_ended = False  # from `Supervisor.end` until its whole tree has gone
        self.is_over = False  # `on_exit` has been called
        self.is_adopted = False  # an earlier scheduler started it, so it is not really our child

    def save(self) -> SavedChild:
        return SavedChild(
            pid=self.pid,
            marker=self.marker,
            pipes=[Pipe(*each) for each in self.pipes.items()],
            unsent_input=bytes(self.unsent_input),
            output_bytes=self.output_bytes,
            result=self.result,
            exit=self.exit,
            is_over=self.is_over,
        )


class Supervisor(EverySecond):
    """Takes descriptions of processes, and gives back their output and their exits.

    An `on_output` callback may return True to pause the reading of its stream. Reading resumes as
    soon as `is_congested` returns False.
    """

    def __init__(self, poller: Poller, is_congested: Callable[[], bool] = lambda: False) -> None:
        super().__init__(self._look_for_exits, is_needed=lambda: self._unreaped or self._adopted)
        self._poller = poller
        self._is_congested = is_congested
        self.launcher = Launcher()
        self._terminator = Terminator()
        self.capacity = self.launcher.capacity  # how many children there can be at once
        self.oom = OomWatch()
        # Called with the pid and the wait status of a reaped process that is no known `Child`.
        self.on_orphan: Callable[[int, int], None] = lambda pid, status: None
        self._unreaped: dict[int, Child] = {}  # by pid
        self._being_ended: set[Child] = set()
        self._adopted: dict[Child, Callable[[], bool]] = {}  # each with a test of whether it lives
        self._paused: set[tuple[Child, int]] = set()  # the streams that are not being read
        # The children that are over, but whose pipes a descendant still holds open. The dict serves
        # as an ordered set, with the oldest first.
        self._lingering: dict[Child, None] = {}

    def start(
        self, process: Process, on_output: OnOutput, on_exit: OnExit, marker: str = ""
    ) -> Child:
        """Start a process and watch it, or raise OSError.

        Its descendants inherit `marker`, by which they are found if it must be ended.
        """
        marker = marker or os.urandom(8).hex()
        self._forget_old_oom_kills()
        pid, pipes = self._launch(process, marker)
        child = Child(pid, marker, on_output, on_exit)
        self._unreaped[pid] = child
        self._connect(child, pipes, process.stdin)
        return child

    def _forget_old_oom_kills(self) -> None:
        """Forget any out-of-memory kills from while we were idle, so none is blamed on a new child.

        `work` samples the count of kills each second, but only while there are children. After an
        idle spell, the samples are therefore stale.
        """
        now = time.monotonic()
        next_sample_at = self._due
        has_missed_a_sample = now >= next_sample_at + 1
        if has_missed_a_sample and not self._unreaped:
            self._due = now // 1 + 1  # the next whole second, as after any sample
            self.oom.start_afresh()

    def _connect(self, child: Child, pipes: dict[int, int], unsent_input: bytes) -> None:
        """Begin to read a child's output, and to write its input."""
        child.pipes = pipes
        for stream, descriptor in pipes.items():
            os.set_blocking(descriptor, False)
            if stream == STDIN:
                unsent = bytearray(unsent_input)
                child.unsent_input = unsent
                write_more = partial(self._write_input, child, unsent)
                self._poller.watch(descriptor, write_more, writing=True)
            else:
                self._listen(child, stream)

    def save(self) -> list[SavedChild]:
        """Describe the children for a restart. The next scheduler finds adopted ones by itself."""
        children = {*self._unreaped.values(), *self._being_ended, *self._lingering}
        return [self._save(child) for child in children if not child.is_adopted]

    def _save(self, child: Child) -> SavedChild:
        """Describe a child for a restart. If it is being ended, add when its KILL is due."""
        if not child.is_being_ended:
            return child.save()
        kill_at, kill_after = self._terminator.progress(child.marker)
        return child.save()._replace(kill_at=kill_at, kill_after=kill_after)

    def resume(self, saved: SavedChild, on_output: OnOutput, on_exit: OnExit) -> Child:
        """Watch again a child that was started before a restart, and go on ending it if need be.

        A restart is an `exec`, so the child and its pipes are still this process's own.
        """
        child = Child(saved.pid, saved.marker, on_output, on_exit)
        child.output_bytes = saved.output_bytes
        child.result = saved.result
        child.exit = saved.exit
        child.is_over = saved.is_over
        self._connect(child, dict(saved.pipes), saved.unsent_input)
        if saved.exit is None:
            self._unreaped[child.pid] = child
        if saved.is_over:
            self._lingering[child] = None
        if saved.kill_at is not None:  # it was being ended, and has had its TERM
            self.end(child, saved.kill_at - time.monotonic(), has_had_term=True)
        elif saved.kill_after is not None:  # its TERM was still to be sent
            self.end(child, saved.kill_after)
        return child

    def dismiss(self, saved: SavedChild) -> None:
        """Kill a helper process that was running before a restart, since nobody awaits it now.

        It is watched again all the same, so that it is reaped and its pipes are emptied. Its
        descendants are left running.
        """
        child = self.resume(saved, lambda stream, data: None, lambda ending: None)
        if child.exit is None:
            with contextlib.suppress(OSError):  # it may not be ours to signal
                os.kill(child.pid, signal.SIGKILL)

    def quiesce(self, is_on: bool) -> None:
        self._terminator.quiesce(is_on)

    def adopt(self, pid: int, marker: str, is_alive: Callable[[], bool], on_exit: OnExit) -> Child:
        """Watch a process that outlived the scheduler that started it."""
        child = Child(pid, marker, lambda stream, data: None, on_exit)
        child.is_adopted = True
        self._adopted[child] = is_alive
        return child

    def end(self, child: Child, kill_after: float, *, has_had_term: bool = False) -> None:
        """End a child's tree with TERM, and with KILL `kill_after` seconds later.

        Its exit is reported once the whole tree is gone.
        """
        if not (child.is_being_ended or child.is_over):
            child.is_being_ended = True
            self._being_ended.add(child)
            # The terminator calls this on its own thread, so it only posts a call to the loop.
            done = partial(self._poller.post, partial(self._tree_is_gone, child))
            self._terminator.end(
                child.pid, child.marker, kill_after, done, has_had_term=has_had_term
            )

    def kill(self, child: Child) -> None:
        """Have KILL sent to a tree that is being ended, without waiting out its `kill_after`."""
        self._terminator.end(child.pid, child.marker, 0, lambda: None)

    def reap(self) -> None:
        """Collect every child that has exited, without waiting for any."""
        own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            child = self._unreaped.pop(pid, None)
            if child:
                child.exit = _exit_of(status, usage, own_peak)
                self._report_exit_if_over(child)
            else:  # an orphan, which the kernel has made our child, as it does for PID 1
                self.on_orphan(pid, status)

    def deadline(self, now: Now) -> float:
        """Return when to resume the paused streams, or else when to look for exits."""
        if self._paused:
            # While congested, this stays a millisecond away, so the loop keeps asking.
            return now.monotonic + (0.001 if self._is_congested() else 0)
        return super().deadline(now)

    def work(self, now: Now) -> None:
        """Read again from the streams that were paused, and look for exits once a second."""
        while self._paused:
            self._listen(*self._paused.pop())
        if now.monotonic >= self._due:
            super().work(now)
            self.oom.sample()

    def _launch(self, process: Process, marker: str) -> Started:
        """Start a process, freeing descriptors for it if they have run out.

        Descriptors are freed by closing the pipes of children that have exited, oldest first. Those
        pipes are still open only because a descendant holds the other end.
        """
        while True:
            try:
                return self.launcher.launch(process, marker)
            except OSError as error:
                if error.errno != errno.EMFILE or not self._lingering:
                    raise
            self._stop_reading(next(iter(self._lingering)))

    def _stop_reading(self, child: Child) -> None:
        """Close an exited child's pipes, without killing the descendants that write to them."""
        for stream, descriptor in list(child.pipes.items()):
            with contextlib.suppress(OSError):  # if `cat` cannot start, the writer loses its pipe
                discard_from(descriptor)
            self._close(child, stream)
            child.on_output(stream, b"")  # the end of the stream
        child.on_output(STDERR, _NOT_LOGGED)

    def _look_for_exits(self) -> None:
        """Reap our own children, and notice the adopted ones that have gone."""
        self.reap()
        for child in [child for child, is_alive in self._adopted.items() if not is_alive()]:
            del self._adopted[child]
            child.exit = Exit()
            self._report_exit_if_over(child)

    def _tree_is_gone(self, child: Child) -> None:
        """Report the exit that was held back while a child's tree was being ended."""
        child.is_being_ended = False
        self._being_ended.remove(child)
        self._look_for_exits()  # it may not have been reaped yet
        self._report_exit_if_over(child)

    def _report_exit_if_over(self, child: Child) -> None:
        """Read a child's last output and call its `on_exit`, unless it is too soon for that.

        The child must have been reaped. If it was being ended, all its descendants must have gone
        too. An exit is reported only once.
        """
        if child.exit is None or child.is_being_ended or child.is_over:
            return
        self._close(child, STDIN)
        # Read what it left in its pipes, but only one pipeful: a descendant may write on for ever.
        for stream in list(child.pipes):
            for _ in range(_LARGEST_PIPE // READ_SIZE + 1):
                if not self._read(child, stream):
                    break
        self._close(child, RESULT)
        if child.pipes:  # a descendant holds them open
            self._lingering[child] = None
        child.is_over = True
        ending = child.exit
        if child.output_bytes or child.result:
            ending = ending._replace(output_bytes=child.output_bytes, result=_as_json(child.result))
        child.on_exit(ending)

    def _listen(self, child: Child, stream: int) -> None:
        self._poller.watch(child.pipes[stream], partial(self._read, child, stream))

    def _read(self, child: Child, stream: int) -> bool:
        """Read once from a child's stream and pass that on. Return whether there may be more."""
        if stream not in child.pipes:  # closed since the poll found it ready
            return False
        try:
            data = os.read(child.pipes[stream], READ_SIZE)
        except BlockingIOError:
            return False
        if not data:
            self._close(child, stream)
        if stream == RESULT:
            child.result = (child.result + data)[: _MAX_RESULT + 1]  # `_as_json` notices a cut
            return bool(data)
        child.output_bytes += len(data)
        must_pause = child.on_output(stream, data)
        if must_pause and data and (child, stream) not in self._paused:
            # Once its pipe is full, the child blocks until `work` reads from it again.
            self._poller.forget(child.pipes[stream])
            self._paused.add((child, stream))
        return bool(data)

    def _write_input(self, child: Child, unsent: bytearray) -> None:
        """Write as much of a child's input as its pipe takes, and close that at the end."""
        try:
            written = os.write(child.pipes[STDIN], unsent)
            del unsent[:written]
        except BlockingIOError:
            return
        except BrokenPipeError:  # it does not want its input
            unsent.clear()
        if not unsent:
            self._close(child, STDIN)

    def _close(self, child: Child, stream: int) -> None:
        """Close our end of a child's stream, if it is still open."""
        descriptor = child.pipes.pop(stream, None)
        if descriptor is None:
            return
        if (child, stream) in self._paused:  # so the poller has forgotten it already
            self._paused.remove((child, stream))
        else:
            self._poller.forget(descriptor)
        os.close(descriptor)
        if not child.pipes:
            self._lingering.pop(child, None)


def _exit_of(status: int, usage: resource.struct_rusage, own_peak: int) -> Exit:
    """Turn what `wait4` returned into an `Exit`. `own_peak` is this process's `ru_maxrss`."""
    code = os.waitstatus_to_exitcode(status)  # a signal's number, negated, if one killed it
    # A forked child's peak memory starts at its parent's. If it rose no higher, all that is known
    # is that the job's own peak was below that.
    peak = usage.ru_maxrss * _RSS_UNIT
    is_peak_known = usage.ru_maxrss > own_peak
    return Exit(
        code=code if code >= 0 else None,
        signal=-code if code < 0 else None,
        cpu_seconds=round(usage.ru_utime + usage.ru_stime, 6),
        max_rss=peak if is_peak_known else rss_below(peak),
    )


def _as_json(result: bytes) -> str | None:
    """Return a function's result as JSON. One that was cut short becomes a string that says so."""
    if not result:
        return None
    try:
        json.loads(result)
    except (ValueError, RecursionError):
        return json.dumps(decode(result[:1000]) + "... (cut: a result may be at most 64 KiB)")
    return decode(result)
