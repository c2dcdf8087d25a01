"""The two clocks. Slots follow the wall clock; waits and timeouts follow the monotonic one."""

import time
from typing import NamedTuple

NEVER = float("inf")


class Now(NamedTuple):
    wall: float
    monotonic: float

    def monotonic_of(self, wall: float) -> float:
        return self.monotonic + (wall - self.wall)


def read_clocks() -> Now:
    return Now(time.time(), time.monotonic())
