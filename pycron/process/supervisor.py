"""The scheduler's children. This is the only place that reaps."""

import codecs
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from pycron.core.events import Ended
from pycron.model.job import Job
from pycron.model.run import INTERRUPTED, Chunk, Run, Trim
from pycron.process.output import Capture
from pycron.process.poller import Poller
from pycron.process.spawn import RESULT, STDIN, Launcher
from pycron.process.tree import MARKER, Terminator, marker_of
from pycron.text import decode

_READ_SIZE = 64 << 10
_LARGEST_PIPE = 1 << 20
MAX_RESULT = 64 << 10
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class OutputLog(Protocol):
    whole_lines: bool

    def output(self, run: Run, job: Job, stream: int, data: bytes) -> None: ...

    def is_congested(self) -> bool: ...


class Child:
    __slots__ = (
        *("capture", "ended", "is_logged", "job", "mail", "on_end", "pid", "pipes"),
        *("result", "run", "stop", "tree_is_alive"),
    )

    def __init__(self, run: Run, job: Job, pid: int, on_end: Callable[[Ended, "Child"], None]):
        self.run, self.job, self.pid, self.on_end = run, job, pid, on_end
        self.capture = Capture(run.id, job.options.max_output)
        self.mail: Capture | None = None
        self.is_logged = True
        self.pipes: list[_Pipe] = []
        self.result = b""
        self.stop: tuple[str, str] | None = None
        self.tree_is_alive = False
        self.ended: Ended | None = None


class _Pipe:
    __slots__ = ("child", "descriptor", "partial", "stream")

    def __init__(self, child: Child, stream: int, descriptor: int) -> None:
        self.child, self.stream, self.descriptor = child, stream, descriptor
        self.partial = b""


class Supervisor:
    def __init__(self, poller: Poller, launcher: Launcher, log: OutputLog) -> None:
        self._poller, self.launcher, self._log = poller, launcher, log
        self._terminator = Terminator()
        self.children: dict[int, Child] = {}  # by run id; helpers have negative ones
        self._by_pid: dict[int, Child] = {}
        self._survivors: dict[Child, Callable[[], bool]] = {}
        self._inputs: dict[int, int] = {}
        self._unsaved: set[Child] = set()
        self._partial_lines: dict[_Pipe, bool] = {}  # whether it has already waited a round
        self.held_back: list[_Pipe] = []

    def start(
        self,
        run: Run,
        job: Job,
        variables: dict[bytes, bytes],
        on_end: Callable[[Ended, Child], None],
    ) -> Child:
        variables[MARKER.encode()] = marker_of(run).encode()
        pid, pipes = self.launcher.launch(job, variables)
        child = self.children[run.id] = self._by_pid[pid] = Child(run, job, pid, on_end)
        for stream, descriptor in pipes.items():
            os.set_blocking(descriptor, False)
            if stream == STDIN:
                self._inputs[run.id] = descriptor
                unsent = bytearray(os.fsencode(job.stdin or ""))
                self._poller.watch(descriptor, partial(self._feed, run.id, unsent), writing=True)
            else:
                child.pipes.append(pipe := _Pipe(child, stream, descriptor))
                self._poller.watch(descriptor, partial(self._read, pipe))
        return child

    def adopt(self, child: Child, is_alive: Callable[[], bool]) -> None:
        """Watch a process that outlived the scheduler that started it."""
        self.children[child.run.id] = child
        self._survivors[child] = is_alive

    def stop(self, run: int, verdict: str, reason: str) -> None:
        child = self.children.get(run)
        if child and not child.stop:
            child.stop, child.tree_is_alive = (verdict, reason), True
            done = partial(self._poller.post, partial(self._tree_is_gone, child))
            self._terminator.end(
                child.pid, marker_of(child.run), child.job.options.kill_after, done
            )

    def reap(self) -> None:
        own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            # Any other pid is an orphan that came to us as PID 1.
            if child := self._by_pid.pop(pid, None):
                code = os.waitstatus_to_exitcode(status)
                # A child's peak starts at its parent's, so a lower one is unknowable.
                peak = usage.ru_maxrss * _RSS_UNIT if usage.ru_maxrss > own_peak else None
                exit_code, fatal_signal = (code, None) if code >= 0 else (None, -code)
                cpu = round(usage.ru_utime + usage.ru_stime, 6)
                child.ended = Ended(
                    child.run.id, child.job, time.time(), exit_code, fatal_signal, cpu, peak
                )
                self._finish_if_over(child)

    def check_survivors(self) -> None:
        for child in [child for child, is_alive in self._survivors.items() if not is_alive()]:
            del self._survivors[child]
            reason = "the scheduler died; the process lived on, and its exit status is unknown"
            child.ended = Ended(child.run.id, child.job, time.time())
            child.stop = child.stop or (INTERRUPTED, reason)
            self._finish_if_over(child)

    @property
    def has_unsaved_output(self) -> bool:
        return bool(self._unsaved or self._partial_lines)

    def drain_output(self) -> list[Chunk | Trim]:
        """Output of live runs that the journal lacks. Lines left unfinished go to the log."""
        for pipe, has_waited in list(self._partial_lines.items()):
            self._partial_lines[pipe] = True
            if has_waited:
                self._log_partial_line(pipe)
        unsaved, self._unsaved = self._unsaved, set()
        return [item for child in unsaved for item in child.capture.drain()]

    def resume_reading(self) -> None:
        if not self._log.is_congested():
            for pipe in self.held_back:
                self._poller.watch(pipe.descriptor, partial(self._read, pipe))
            self.held_back = []

    def _tree_is_gone(self, child: Child) -> None:
        child.tree_is_alive = False
        self.check_survivors()
        self._finish_if_over(child)

    def _finish_if_over(self, child: Child) -> None:
        ended = child.ended
        if ended is None or child.tree_is_alive or child.run.id not in self.children:
            return
        # What is in the pipes now is the run's. A background child may go on writing to them.
        for pipe in list(child.pipes):
            for _ in range(_LARGEST_PIPE // _READ_SIZE + 1):
                if not self._read(pipe, may_hold_back=False):
                    break
        del self.children[child.run.id]
        self._unsaved.discard(child)
        self._close_input(child.run.id)
        if child.stop or child.capture.total or child.result:
            verdict, reason = child.stop or (None, None)
            capture, result = child.capture, _checked_result(child.result)
            ended = Ended(*ended[:7], capture.total, capture.tail, result, verdict, reason)
        child.on_end(ended, child)

    def _read(self, pipe: _Pipe, may_hold_back: bool = True) -> bool:
        """Whether there may be more."""
        try:
            data = os.read(pipe.descriptor, _READ_SIZE)
        except BlockingIOError:
            return False
        child = pipe.child
        if not data:
            self._close(pipe)
        elif pipe.stream == RESULT:
            child.result = (child.result + data)[: MAX_RESULT + 1]
        else:
            if child.run.id in self.children:
                child.capture.add(pipe.stream, data)
                if child.mail:
                    child.mail.add(pipe.stream, data)
                if child.run.id > 0:
                    self._unsaved.add(child)
            if child.is_logged:
                self._log_lines(pipe, data)
                # A flood waits for a slow log rather than lose lines; a dead log holds nobody.
                if may_hold_back and len(data) >= 1024 and self._log.is_congested():
                    self._poller.forget(pipe.descriptor)
                    self.held_back.append(pipe)
        return bool(data)

    def _log_lines(self, pipe: _Pipe, data: bytes) -> None:
        end = data.rfind(b"\n") + 1 if self._log.whole_lines else len(data)
        if end:
            self._log.output(pipe.child.run, pipe.child.job, pipe.stream, pipe.partial + data[:end])
            pipe.partial = data[end:]
        else:
            pipe.partial += data
        if len(pipe.partial) >= _READ_SIZE:
            self._log_partial_line(pipe)
        elif pipe.partial:
            self._partial_lines[pipe] = not end and self._partial_lines.get(pipe, False)
        else:
            self._partial_lines.pop(pipe, None)

    def _log_partial_line(self, pipe: _Pipe, is_last: bool = False) -> None:
        self._partial_lines.pop(pipe, None)
        whole_characters = codecs.utf_8_decode(pipe.partial, "ignore", is_last)[1]
        line, pipe.partial = pipe.partial[:whole_characters], pipe.partial[whole_characters:]
        if line:
            self._log.output(pipe.child.run, pipe.child.job, pipe.stream, line + b"\n")

    def _close(self, pipe: _Pipe) -> None:
        if pipe.partial:
            self._log_partial_line(pipe, is_last=True)
        if pipe in self.held_back:
            self.held_back.remove(pipe)
        else:
            self._poller.forget(pipe.descriptor)
        os.close(pipe.descriptor)
        pipe.child.pipes.remove(pipe)

    def _feed(self, run: int, unsent: bytearray) -> None:
        try:
            del unsent[: os.write(self._inputs[run], unsent)]
        except BlockingIOError:
            return
        except BrokenPipeError:  # the job does not want its input
            unsent.clear()
        if not unsent:
            self._close_input(run)

    def _close_input(self, run: int) -> None:
        if (descriptor := self._inputs.pop(run, None)) is not None:
            self._poller.forget(descriptor)
            os.close(descriptor)


def _checked_result(result: bytes) -> str | None:
    if not result:
        return None
    try:
        json.loads(result)
    except (ValueError, RecursionError):
        return json.dumps(decode(result[:1000]) + "... (cut: a result may be at most 64 KiB)")
    return decode(result)
