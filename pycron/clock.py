"""The two clocks. Slots follow the wall clock; waits and timeouts follow the monotonic one."""

import os
import select
import time
from collections.abc import Callable
from typing import NamedTuple

NEVER = float("inf")


def scaled(seconds: float) -> float:
    """Return a long wait, which tests of real processes can shorten with PYCRON_TEST_WAIT_SCALE.

    It is not a setting for users: the nodes of a cluster must agree on these waits.
    """
    return seconds * float(os.environ.get("PYCRON_TEST_WAIT_SCALE") or 1)


class Now(NamedTuple):
    wall: float
    monotonic: float

    def monotonic_of(self, wall: float) -> float:
        return self.monotonic + (wall - self.wall)


def read_time_asleep() -> float:
    """It grows while the machine is suspended, and only then. Python's monotonic clock stops."""
    # Where there is no CLOCK_BOOTTIME, as on macOS, CLOCK_MONOTONIC is the one that goes on.
    through_sleep = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    return time.clock_gettime(through_sleep) - time.monotonic()


def read_clocks() -> Now:
    return Now(time.time(), time.monotonic())


def wait_until(is_so: Callable[[], object], timeout: float | None) -> bool:
    """Wait for a condition, and return whether it came in time. Never call it on the loop."""
    deadline = NEVER if timeout is None else time.monotonic() + timeout
    while not is_so():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def sleep_briefly(seconds: float) -> None:
    """Under faketime, with which people try their crontabs, `time.sleep` raises an error."""
    select.select([], [], [], seconds)
