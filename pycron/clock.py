"""Reads the two clocks, and waits.

Jobs fall due by the wall clock, which can be set. Waits and timeouts follow the monotonic clock,
which cannot.
"""

import os
import select
import time
from collections.abc import Callable
from typing import NamedTuple

NEVER = float("inf")


def scaled(seconds: float) -> float:
    """Return the length of a long wait, which tests shorten with PYCRON_TEST_WAIT_SCALE.

    It is not a setting for users: the nodes of a cluster must agree on these waits.
    """
    return seconds * float(os.environ.get("PYCRON_TEST_WAIT_SCALE") or 1)


class Now(NamedTuple):
    """Holds one moment as both clocks read it."""

    wall: float
    monotonic: float

    def monotonic_of(self, wall: float) -> float:
        """Convert a time on the wall clock to the monotonic clock."""
        return self.monotonic + (wall - self.wall)


def read_time_asleep() -> float:
    """Return a number of seconds that grows only while the machine is suspended.

    Comparing two readings tells a suspend from a change of the wall clock. The number is the gap
    between a clock that runs on through a suspend and Python's monotonic one, which stops.
    """
    # Where there is no CLOCK_BOOTTIME, as on macOS, CLOCK_MONOTONIC is the one that goes on.
    through_sleep = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    return time.clock_gettime(through_sleep) - time.monotonic()


def read_clocks() -> Now:
    return Now(time.time(), time.monotonic())


def wait_until(condition: Callable[[], object], timeout: float | None) -> bool:
    """Poll until the condition is true, and return whether that happened within `timeout`.

    It blocks, so it must never be called on the scheduler's event loop.
    """
    deadline = NEVER if timeout is None else time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def sleep_briefly(seconds: float) -> None:
    """Sleep without `time.sleep`, which fails under faketime, the tool that fakes the clock."""
    select.select([], [], [], seconds)
