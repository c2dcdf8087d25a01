"""Writing the log on a thread, so that a reader who stops reading stops nothing else."""

import contextlib
import os
import queue
import select
import threading
import time

_CONGESTED = 1 << 20
_FULL = 8 << 20
_STALLED_SECONDS = 1.0
_WRITE_SIZE = 256 << 10
_LARGE_WRITE = 4 << 10
_ROTATE_AT = 10 << 20


class LogFile:
    """With `path`, the descriptor is that file's, which is kept to two generations."""

    def __init__(self, descriptor: int, path: str | None = None) -> None:
        self._descriptor, self._path = descriptor, path
        self.unsent: list[bytes] = []
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # Each thread adds to one counter only, so neither needs a lock.
        self._accepted = self._written = 0
        self._busy_since: float | None = None
        self._dropped_lines = 0
        threading.Thread(target=self._work, name="log", daemon=True).start()

    def write(self, data: bytes) -> None:
        if self._accepted - self._written > _FULL:
            self._dropped_lines += data.count(b"\n") or 1
        else:
            self._accepted += len(data)
            self.unsent.append(data)
            if len(data) >= _LARGE_WRITE:
                self.flush()

    def flush(self) -> None:
        if self.unsent:
            self._queue.put(b"".join(self.unsent))
            self.unsent.clear()

    def take_dropped_lines(self) -> int:
        """How many were lost, once there is room to say so."""
        if self._accepted - self._written > _CONGESTED:
            return 0
        dropped, self._dropped_lines = self._dropped_lines, 0
        return dropped

    def is_congested(self) -> bool:
        """Behind, but moving."""
        if self._accepted - self._written < _CONGESTED:
            return False
        busy_since = self._busy_since
        return busy_since is None or time.monotonic() - busy_since < _STALLED_SECONDS

    def wait_until_written(self, deadline: float) -> None:
        self.flush()
        while self._written < self._accepted and time.monotonic() < deadline:
            time.sleep(0.002)

    def _work(self) -> None:
        while True:
            left = memoryview(self._queue.get())
            while left:
                self._busy_since = time.monotonic()
                try:
                    count = os.write(self._descriptor, left[:_WRITE_SIZE])
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
                    continue
                except OSError:  # a closed pipe or a full disk: the journal still has it all
                    count = len(left)
                left = left[count:]
                self._written += count
            self._busy_since = None
            if self._path:
                self._rotate(self._path)

    def _rotate(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(self._descriptor).st_size > _ROTATE_AT:
                os.replace(path, path + ".1")
                os.dup2(fresh := open_log(path), self._descriptor)
                os.close(fresh)


def open_log(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY, 0o600)
