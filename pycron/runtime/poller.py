"""Waiting for descriptors, signals and other threads in one place."""

import contextlib
import os
import selectors
from collections import deque
from collections.abc import Callable

Callback = Callable[[], object]


class Poller:
    """Waits for descriptors and for calls that other threads post, and runs their callbacks."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._posted: deque[Callback] = deque()
        self._wake_read, self.wake_descriptor = os.pipe()  # a byte in it ends the wait in `poll`
        os.set_blocking(self.wake_descriptor, False)
        self.watch(self._wake_read, lambda: os.read(self._wake_read, 65536))

    def watch(self, descriptor: int, callback: Callback, *, writing: bool = False) -> None:
        event = selectors.EVENT_WRITE if writing else selectors.EVENT_READ
        self._selector.register(descriptor, event, callback)

    def forget(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def post(self, callback: Callback = lambda: None) -> None:
        """Wake the loop, and have it run this callback. Any thread may call this."""
        self._posted.append(callback)
        with contextlib.suppress(BlockingIOError):  # a full pipe wakes the loop just as well
            os.write(self.wake_descriptor, b"\0")

    def post_failure(self, error: Exception) -> None:
        """Make the loop raise this error, and so report it. Any thread may call this."""

        def fail() -> None:
            raise error

        self.post(fail)

    def poll(self, timeout: float) -> None:
        """Wait for up to `timeout`, and run the callbacks of all that is ready or was posted."""
        # If a callback raised an error last time, other posted callbacks may still be waiting.
        # Their wake-up has been used already, so do not sleep.
        if self._posted:
            timeout = 0
        for key, _ in self._selector.select(timeout):
            on_ready = key.data
            on_ready()
        while self._posted:
            callback = self._posted.popleft()
            callback()
