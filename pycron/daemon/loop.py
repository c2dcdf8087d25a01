"""The loop: wait for the nearest deadline, and give each part that is due its turn."""

import time
from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now, read_clocks, sleep_briefly
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller

# epoll rounds up to milliseconds and may add a thousandth of the wait. So this last stretch before
# an exact deadline is spent in a precise sleep instead.
_FINE_WAIT = 0.003
# How late epoll may wake: this share of the wait, but never more than this many seconds. Both allow
# for a process that runs under `nice`, which is woken later than others.
_SLACK_SHARE, _MOST_SLACK = 0.006, 0.11
_SHORTEST_SLEEP = 0.25  # before a shorter wait, the parts' `before_sleep` is not called
_LONGEST_SLEEP = 86400
# With the default grace and kill-after, everything is over within Docker's ten seconds.
_LATEST_CLOSE = 9.2  # seconds after the stop began
_LONGEST_CLOSE, _SHORTEST_CLOSE = 3.0, 0.2  # seconds that the closing itself gets
# A part that has just failed is probably still due, so without a rest the loop would spin.
_REST_AFTER_FAILURE = 0.02


class Loop:
    """Runs the parts, and closes them, in the order given. A part that fails stops no other."""

    def __init__(
        self, poller: Poller, parts: Sequence[Part], on_failure: Callable[[Exception], None]
    ) -> None:
        self.parts = parts
        self._poller = poller
        self._on_failure = on_failure
        self._stopping_since = NEVER  # the monotonic time of the first `stop`
        # True if the last `_wait` only called the parts' `before_sleep`, so the next one may sleep.
        self._has_called_before_sleep = False

    def run(self) -> None:
        """Turn until a stop, then until no part is busy, and then close the parts."""
        while self._stopping_since == NEVER:
            self._turn(longest_wait=_LONGEST_SLEEP)
        while any(part.is_busy(read_clocks()) for part in self.parts):
            self._turn(longest_wait=0.05)
        self._close()

    def stop(self) -> None:
        """Tell every part to begin to stop. `run` returns once they have."""
        now = read_clocks()
        self._stopping_since = min(self._stopping_since, now.monotonic)
        for part in self.parts:
            part.stop(now)

    def _close(self) -> None:
        """Close each part in order, giving any that is still sending the time that is left."""
        now = time.monotonic()
        deadline = min(self._stopping_since + _LATEST_CLOSE, now + _LONGEST_CLOSE)
        deadline = max(deadline, now + _SHORTEST_CLOSE)
        for part in self.parts:
            while part.is_sending() and time.monotonic() < deadline:
                self._turn(longest_wait=0.05)
            try:
                part.close(deadline)
            except Exception as error:
                self._on_failure(error)

    def _turn(self, longest_wait: float) -> None:
        """Wait, and then let each part that is due work."""
        try:
            self._wait(read_clocks(), longest_wait)
        except Exception as error:
            self._failed(error)
        now = read_clocks()
        for part in self.parts:
            try:
                if part.deadline(now) <= now.monotonic:
                    part.work(now)
                    now = read_clocks()
            except Exception as error:
                self._failed(error)

    def _wait(self, now: Now, longest: float) -> None:
        """Sleep until the nearest deadline or event, and for `longest` seconds at most.

        A punctual part's deadline, such as a job's start, must be met exactly, but epoll
        oversleeps. So the poll ends a little early, and the next turn sleeps the last stretch
        precisely.
        """
        rough = now.monotonic + longest  # the nearest deadline that may be met a little late
        exact = NEVER  # and the nearest that may not
        for part in self.parts:
            try:
                deadline = part.deadline(now)
            except Exception:
                deadline = 0  # its turn will fail too, and be reported
            if part.is_punctual and deadline < exact:
                exact = deadline
            elif not part.is_punctual and deadline < rough:
                rough = deadline
        until_rough = rough - now.monotonic
        until_exact = exact - now.monotonic
        is_about_to_sleep = min(until_rough, until_exact) > _SHORTEST_SLEEP
        if is_about_to_sleep and not self._has_called_before_sleep:
            self._has_called_before_sleep = True
            for part in self.parts:
                part.before_sleep()
            return  # that may have set a deadline, so the next turn works the wait out again
        self._has_called_before_sleep = False
        is_last_stretch = 0 < until_exact < _FINE_WAIT
        if is_last_stretch and until_rough > 0:
            sleep_briefly(until_exact)
        # End the poll early by what epoll may add, and at least enough to be in the last stretch.
        slack = min(until_exact * _SLACK_SHARE, _MOST_SLACK)
        early = max(slack, _FINE_WAIT * 0.8)
        self._poller.poll(max(0, min(until_rough, until_exact - early)))

    def _failed(self, error: Exception) -> None:
        self._on_failure(error)
        sleep_briefly(_REST_AFTER_FAILURE)
