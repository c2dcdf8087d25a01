"""The loop: wait for the nearest deadline, and give each part that is due its turn."""

import time
from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now, read_clocks, sleep_briefly
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller

# epoll rounds up to milliseconds and may add a thousandth of the wait, so the end is slept exactly.
_FINE_WAIT = 0.003
_SLACK_SHARE, _MOST_SLACK = 0.006, 0.11  # more is added for a process with a nice value
_SHORTEST_SLEEP = 0.25  # a shorter wait is no sleep: the loop is still busy
_LONGEST_SLEEP = 86400
# With the default grace and kill-after, everything is over within Docker's ten seconds.
_LATEST_CLOSE, _LONGEST_CLOSE, _SHORTEST_CLOSE = 9.2, 3.0, 0.2
# What has just failed is probably still due, and must not spin.
_REST_AFTER_FAILURE = 0.02


class Loop:
    """Has the parts work and close in the order given. One that fails stops none of the others."""

    def __init__(
        self, poller: Poller, parts: Sequence[Part], on_failure: Callable[[Exception], None]
    ) -> None:
        self.parts = parts
        self._poller = poller
        self._on_failure = on_failure
        self._stopping_since = NEVER
        self._has_warned_of_sleep = False

    def run(self) -> None:
        """Turn until a stop, then until no part is busy, and then close the parts."""
        while self._stopping_since == NEVER:
            self._turn(longest_wait=_LONGEST_SLEEP)
        while any(part.is_busy(read_clocks()) for part in self.parts):
            self._turn(longest_wait=0.05)
        self._close()

    def stop(self) -> None:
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
        """Sleep until the nearest deadline or event. A punctual part's deadline is met exactly."""
        rough = now.monotonic + longest  # the nearest deadline that may be met a little late
        exact = NEVER  # and the nearest that may not
        for part in self.parts:
            try:
                deadline = part.deadline(now)
            except Exception:
                deadline = 0  # its turn will fail too, and be reported
            if part.is_punctual and deadline < exact:
                exact = deadline
            elif deadline < rough and not part.is_punctual:
                rough = deadline
        wait = rough - now.monotonic
        until_exact = exact - now.monotonic
        is_about_to_sleep = min(wait, until_exact) > _SHORTEST_SLEEP
        if is_about_to_sleep and not self._has_warned_of_sleep:
            self._has_warned_of_sleep = True
            for part in self.parts:
                part.before_sleep()
            return  # which may have set a deadline
        self._has_warned_of_sleep = False
        if wait > 0 and 0 < until_exact < _FINE_WAIT:
            sleep_briefly(until_exact)
        early = max(_FINE_WAIT * 0.8, min(until_exact * _SLACK_SHARE, _MOST_SLACK))
        self._poller.poll(max(0, min(wait, until_exact - early)))

    def _failed(self, error: Exception) -> None:
        self._on_failure(error)
        sleep_briefly(_REST_AFTER_FAILURE)
