"""Writes the log on a thread, so that a reader who stops reading stops nothing else.

The reader is whatever takes the log: a pipe, a terminal or a disk. It is expected to keep a certain
pace, in bytes a second, and is "slow" once it has fallen `MAX_LATENESS` seconds behind that. The
backlog is what has been accepted but not yet written. When it is full, lines are dropped, which
leaves a "gap" that a notice in the log marks. An event is a line of the scheduler's own, as opposed
to a job's output.
"""

import contextlib
import math
import os
import select
import stat
import time
from collections.abc import Callable
from functools import partial

from pycron.clock import NEVER
from pycron.runtime.worker import Worker

MAX_LATENESS = 1.0  # a reader that falls further behind its pace is slow
# Sizes of the backlog.
_BEHIND = 1 << 20  # from here, runs are made to wait
_FULL = 8 << 20  # from here, lines are dropped if the reader is slow
# From here, lines are dropped even if a pipe or a terminal keeps pace. The limit is high because
# many runs may each add a chunk before they are made to wait.
_FULL_IN_A_BURST = 64 << 20
_ROOM_FOR_EVENTS = 1 << 20
# The expected pace, in bytes a second, of a regular file and of a pipe or a terminal.
_PACE_OF_A_FILE = 1 << 20
_PACE_OF_A_READER = 32 << 20
# The most bytes in one write. A pipe or a terminal gets fewer, so that its pace is measured often.
_WRITE_TO_A_FILE = 1 << 20
_WRITE_TO_A_READER = 64 << 10
_LARGE_WRITE = 4 << 10  # data of this size goes to the thread without waiting for a flush
_ROTATE_AT = 10 << 20
_LAST_MOMENT = 0.3  # seconds
_IDLE = math.inf  # the value of `_least_lateness` while the thread has nothing to do


class LogFile:
    """One place that the log is written to, with the lines that are on their way there.

    If `path` is given, the file is opened again whenever it has been moved or deleted. With
    `rotates`, a file that grows too large is renamed to `PATH.1`, and a new one is begun.
    """

    def __init__(self, descriptor: int, path: str | None = None, *, rotates: bool = False) -> None:
        self._descriptor = descriptor
        self._rotates = rotates
        self.is_file = False  # a regular file, and not a pipe or a terminal
        with contextlib.suppress(OSError):
            self.is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._path = path if self.is_file else None
        self._pace = _PACE_OF_A_FILE if self.is_file else _PACE_OF_A_READER
        # The owner sets these two, and the writing thread calls them. `describe_gap` returns the
        # notice for a number of lost lines, and `on_loss` is called after a write has failed.
        self.describe_gap: Callable[[int], bytes] = lambda lines: b""
        self.on_loss: Callable[[], None] = lambda: None
        self.loss: str | None = None  # why lines were last lost
        self.unsent: list[bytes] = []  # accepted, but not yet handed to the thread
        # Each thread changes only its own attributes, so there is no lock. These are the loop's.
        self._accepted = 0  # bytes
        self._accepted_while_full = 0  # bytes of events let in since the backlog became full
        self._dropped = 0  # lines that the writing thread has not been told of
        self._is_given_up = False  # set by `close`: the thread must count the backlog as lost
        # These are the writing thread's.
        self._written = 0  # bytes, including those that failed
        self._unreported = 0  # lost lines that no notice has marked yet
        # The lowest `lateness` since the thread was last idle. The reader has fallen behind by as
        # much as `lateness` has risen above it.
        self._least_lateness = _IDLE
        self._is_mid_line = False  # the last write ended within a line, so a notice needs a newline
        self._worker = Worker("log", upkeep=self._go_idle_if_done)
        self._worker.start()

    def write(self, data: bytes, *, is_event: bool = False) -> None:
        """Queue lines to be written, or drop them if the backlog is full.

        Events may go beyond a full backlog by `_ROOM_FOR_EVENTS`, so that a flood of one job's
        output does not hide the scheduler's own messages.
        """
        backlog = self._accepted - self._written
        has_room = backlog < _BEHIND or not self._is_full()  # the first test is only for speed
        if has_room:
            self._accepted_while_full = 0
        elif is_event and self._accepted_while_full < _ROOM_FOR_EVENTS:
            self._accepted_while_full += len(data)
        else:
            self._dropped += data.count(b"\n") or 1
            self.loss = "its reader is too slow"
            return
        if self._dropped:  # the notice of those lines must come before these
            self._mark_gap()
        self._accepted += len(data)
        self.unsent.append(data)
        if len(data) >= _LARGE_WRITE:
            self.flush()

    def flush(self) -> None:
        """Hand the queued lines to the writing thread."""
        if self.unsent:
            self._worker.submit(partial(self._write_lines, b"".join(self.unsent)))
            self.unsent.clear()

    @property
    def has_loss(self) -> bool:
        """Tell whether `take_loss` has work to do: a loss to report, or a gap with no notice."""
        return bool(self.loss or self._dropped or self._unreported)

    def take_loss(self) -> str | None:
        """Return why lines were lost since the last call, or None. Also retry any gap's notice.

        A gap's notice is usually written just before the next line, but a next line may never
        come. So call this each second while `has_loss` is true.
        """
        has_unmarked_gap = self._dropped or self._unreported
        if has_unmarked_gap and not self._is_full():
            self._mark_gap()
        loss = self.loss
        self.loss = None
        return loss

    def lateness(self) -> float:
        """Return a clock, in seconds, that advances while the reader is slower than its pace.

        It is the time now, less the time that the bytes written so far should have taken. Only the
        difference between two readings means anything: the reader fell behind by that much.
        """
        return time.monotonic() - self._written / self._pace

    def is_worth_waiting_for(self) -> bool:
        """Return whether the backlog is large enough to make runs wait, and the reader not slow."""
        return self._accepted - self._written >= _BEHIND and not self._is_slow()

    def drain(self, deadline: float) -> None:
        """Wait until all is written, but no longer than this monotonic time."""
        self._mark_gap()
        self._wait_until_written(lambda now: now < deadline)

    def close(self, deadline: float) -> None:
        """Write what is left by a monotonic deadline, and end with a notice of what was not.

        A slow reader gets only a moment, so that it cannot hold up the scheduler's exit.
        """
        self._mark_gap()
        grace_end = time.monotonic() + _LAST_MOMENT

        def is_worth_waiting(now: float) -> bool:
            return now < grace_end or (now < deadline and not self._is_slow())

        self._wait_until_written(is_worth_waiting)
        # The thread now counts the rest as lost, and gets one more moment to write the notice.
        self._is_given_up = True
        notice_deadline = time.monotonic() + _LAST_MOMENT
        self._wait_until_written(lambda now: now < notice_deadline)

    def _wait_until_written(self, may_wait: Callable[[float], bool]) -> None:
        """Wait until the thread is done, or until `may_wait` is false for the monotonic time."""
        while may_wait(time.monotonic()) and self._is_writing():
            time.sleep(0.002)

    def _is_writing(self) -> bool:
        has_backlog = self._written < self._accepted
        return has_backlog or not self._is_idle() or self._worker.has_tasks

    def _is_idle(self) -> bool:
        """Tell whether the thread has done all its work, including the notice of any gap."""
        return self._least_lateness == _IDLE

    def _is_slow(self) -> bool:
        """Tell whether the reader has lost `MAX_LATENESS` since it was furthest ahead of its pace.

        The reader never counts as slow while the thread is idle.
        """
        return self.lateness() - self._least_lateness >= MAX_LATENESS

    def _is_full(self) -> bool:
        """Tell whether the backlog is so large that lines must be dropped.

        The limit is low for a slow reader, and high for a pipe or a terminal that keeps pace. A
        regular file that keeps pace has no limit.
        """
        backlog = self._accepted - self._written
        if self._is_slow():
            return backlog > _FULL
        return backlog > _FULL_IN_A_BURST and not self.is_file

    def _mark_gap(self) -> None:
        """Tell the thread how many lines were dropped, so that it puts a notice in their place."""
        self.flush()
        self._worker.submit(partial(self._count_dropped, self._dropped))
        self._dropped = 0

    def _count_dropped(self, lines: int) -> None:
        """Add to the lines that the next notice reports. This runs on the thread."""
        self._note_lateness()  # ends the idle state, so that `_go_idle_if_done` writes the notice
        self._unreported += lines

    def _note_lateness(self) -> None:
        """Record the lowest `lateness` so far. This replaces `_IDLE`, so the thread is now busy."""
        self._least_lateness = min(self._least_lateness, self.lateness())

    def _go_idle_if_done(self) -> float:
        """If the thread has run out of work, write the notice of any gap, and mark it idle.

        An idle thread forgets the reader's lateness, since time with nothing to read is no delay.
        The worker calls this after each batch of tasks, and NEVER tells it to set no timer.
        """
        if not self._is_idle() and not self._worker.has_tasks:
            with contextlib.suppress(Exception):  # if this fails, `take_loss` causes a retry
                self._reopen_and_report_gap()
            self._least_lateness = _IDLE
        return NEVER

    def _write_lines(self, data: bytes) -> None:
        """Write lines, on the thread. Those that cannot be written are counted as lost.

        They go in pieces, so that the reader's pace can be measured between one and the next.
        """
        self._note_lateness()
        piece_size = _WRITE_TO_A_FILE if self.is_file else _WRITE_TO_A_READER
        done = 0
        try:
            if data and not self._is_given_up:
                self._reopen_and_report_gap()
            while done < len(data) and not self._is_given_up:
                # End the piece at a newline if possible. Then no line is cut in two if we stop
                # here, or if another process writes to the same place before the next piece.
                last_newline = data.rfind(b"\n", done, done + piece_size)
                end = last_newline + 1 if last_newline >= 0 else done + piece_size
                count = self._send(data[done:end])
                done += count
                self._written += count
                self._note_lateness()
        except Exception as error:  # a closed pipe or a full disk: the journal still has it all
            self.loss = getattr(error, "strerror", None) or repr(error)
        if done < len(data):  # count the rest as lost, and take it off the backlog
            self._unreported += data.count(b"\n", done) or 1
            self._written += len(data) - done
            self.on_loss()

    def _reopen_and_report_gap(self) -> None:
        """Reopen the file if it has moved, and write a notice of any lines that were lost."""
        if self._path:
            self._reopen_if_moved(self._path)
        if self._unreported:
            notice = self.describe_gap(self._unreported)
            if self._is_mid_line:
                notice = b"\n" + notice
            while notice:
                notice = notice[self._send(notice) :]
            self._unreported = 0

    def _send(self, data: bytes) -> int:
        """Write once, waiting until that is possible, and return how many bytes went."""
        while True:
            try:
                count = os.write(self._descriptor, data)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            else:
                self._is_mid_line = data[count - 1 : count] != b"\n"
                return count

    def _reopen_if_moved(self, path: str) -> None:
        """Point the descriptor at `path` again if the file was moved or deleted, as by logrotate.

        A file that `rotates` is first moved to `PATH.1` if it has grown too large.
        """
        ours = os.fstat(self._descriptor)
        with contextlib.suppress(OSError):  # most likely `path` is gone, so go on and create it
            if self._rotates and ours.st_size > _ROTATE_AT:
                os.replace(path, path + ".1")
            elif os.path.samestat(ours, os.stat(path)):
                return
        try:
            fresh = open_log(path)
        except OSError:
            was_deleted = ours.st_nlink == 0
            if was_deleted:
                raise
            return  # the old file was only moved, so it is better than none
        os.dup2(fresh, self._descriptor, os.get_inheritable(self._descriptor))
        os.close(fresh)


def open_log(path: str) -> int:
    """Open a file for appending, and return its descriptor. A new one is private to its owner."""
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY, 0o600)
