"""Tells the parts that watch files when they must poll, so that an idle scheduler can sleep.

There is one rule: they poll each second, except while the kernel has promised to report any change.
So all that they notice, they notice in the same way with or without the kernel's help. That promise
is a `Subscription`, which lasts until the first change.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial

from pycron.clock import NEVER, scaled, sleep_briefly
from pycron.runtime.poller import Poller
from pycron.runtime.watched import Watched
from pycron.runtime.worker import start_thread

if sys.platform == "linux":
    from pycron.runtime.subscription import Subscription

_LOOK_EVERY = scaled(300)  # even with a subscription, since some mounts report nothing
_SETTLING_SECONDS = 1.0  # after a change, before the next subscription
_OVERLAP_SECONDS = 1.5  # of polling, for what changed just before the subscription
_RETRY_SECONDS = 60
_WITHOUT_END = NEVER  # infinity, as a time or a duration


class ChangeMonitor:
    """Keeps a subscription to the kernel's events, on a thread, since a mount may hang."""

    def __init__(self, poller: Poller, watched: Callable[[], Iterable[Watched]]) -> None:
        self._poller = poller
        self._watched = watched
        self._must_poll_until = _WITHOUT_END
        # A byte in this pipe ends the current subscription.
        self._interrupt_read, self._interrupt_write = os.pipe()
        os.set_blocking(self._interrupt_read, False)
        os.set_blocking(self._interrupt_write, False)

    def must_poll(self) -> bool:
        """Return whether a file or the clock may change, or have changed, unannounced."""
        return time.monotonic() < self._must_poll_until

    def start(self) -> None:
        """Start the thread that subscribes. Without Linux or a thread, the polling goes on."""
        if sys.platform == "linux":
            # The first subscription runs a process to find the C library. So make a throwaway one
            # here: on the thread, the loop could reap that process from under it.
            with contextlib.suppress(OSError):
                Subscription().close()
            with contextlib.suppress(RuntimeError):  # no thread is to be had
                start_thread("monitor", self._listen)

    def renew(self) -> None:
        """Subscribe afresh, since other paths may matter now."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._interrupt_write, b"\0")

    def _listen(self) -> None:
        """Subscribe again after every change, for as long as the process lives.

        This is the thread's body. The parts poll during its sleeps, so no change is missed.
        """
        while True:
            with contextlib.suppress(BlockingIOError):
                # Empty the pipe: the subscription to come satisfies every `renew` so far.
                os.read(self._interrupt_read, 65536)
            try:
                self._wait_for_a_change()
            except OSError:  # the kernel cannot report changes, as for a path on NFS
                sleep_briefly(_RETRY_SECONDS)
            sleep_briefly(_SETTLING_SECONDS)

    def _wait_for_a_change(self) -> None:
        """Subscribe to the kernel's events, and block until something changes.

        Meanwhile the parts stop polling, after a moment more to see what changed just before. They
        poll again as soon as the subscription ends, for whatever reason.
        """
        with contextlib.closing(Subscription()) as subscription:
            subscription.subscribe(list(self._watched()), self._interrupt_read)
            self._poller.post(partial(self._poll_for, _OVERLAP_SECONDS))
            try:
                subscription.wait(_LOOK_EVERY)
            finally:
                self._poller.post(partial(self._poll_for, _WITHOUT_END))

    def _poll_for(self, seconds: float) -> None:
        """Have the parts poll for this long from now, and then stop.

        It runs on the loop, so a loop that was stalled still gets the whole time to poll in.
        """
        self._must_poll_until = time.monotonic() + seconds
