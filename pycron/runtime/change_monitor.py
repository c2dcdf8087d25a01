"""Tells the parts that watch files when they must poll, so that an idle scheduler can sleep.

There is one rule: they poll each second, except while the kernel has promised to report any change.
That promise is a `Subscription`, which lasts until the first change. A report from the kernel only
starts the polling again. So the parts always find a change by polling, with or without the kernel's
help.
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
_OVERLAP_SECONDS = 1.5  # polling goes on this long into a subscription, to catch earlier changes
_RETRY_SECONDS = 60
_WITHOUT_END = NEVER  # infinity, as a time or a duration


class ChangeMonitor:
    """Keeps a subscription to the kernel's events, on a thread, since a mount may hang."""

    def __init__(self, poller: Poller, watched: Callable[[], Iterable[Watched]]) -> None:
        self._poller = poller
        self._watched = watched
        self._must_poll_until = _WITHOUT_END  # a monotonic time, which only a subscription sets
        # A byte in this pipe ends the current subscription.
        self._interrupt_read, self._interrupt_write = os.pipe()
        os.set_blocking(self._interrupt_read, False)
        os.set_blocking(self._interrupt_write, False)

    def must_poll(self) -> bool:
        """Return whether the parts must poll, since a change may go unreported by the kernel."""
        return time.monotonic() < self._must_poll_until

    def start(self) -> None:
        """Start the thread that subscribes.

        If this is not Linux, or no thread can be started, the parts simply keep polling.
        """
        if sys.platform == "linux":
            # The first subscription runs a process to find the C library. So make a throwaway
            # subscription here, on the loop. If the thread made the first one, the loop could reap
            # that process before the thread had waited for it.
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

        This is the thread's body. The parts poll while the thread sleeps between subscriptions, so
        no change is missed.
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

        The parts keep polling for a moment, to catch what changed just before the subscription
        began, and then they stop. They poll again as soon as the subscription ends, for whatever
        reason.
        """
        with contextlib.closing(Subscription()) as subscription:
            subscription.subscribe(list(self._watched()), self._interrupt_read)
            self._poller.post(partial(self._poll_for, _OVERLAP_SECONDS))
            try:
                subscription.wait(_LOOK_EVERY)
            finally:
                self._poller.post(partial(self._poll_for, _WITHOUT_END))

    def _poll_for(self, seconds: float) -> None:
        """Make the parts poll for this long from now, and then stop.

        This is called on the loop, and not on the monitor's thread. So if the loop was stalled, the
        time counts from when it resumed.
        """
        self._must_poll_until = time.monotonic() + seconds
