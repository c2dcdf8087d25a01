"""Things that fall due, and noticing when the wall clock is moved."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Generic, TypeVar

from pycron.clock import NEVER, Now
from pycron.core.events import ClockStep

T = TypeVar("T")


class Timetable(Generic[T]):
    """Keys by the time they are due. Nothing is removed early: users check what they pop."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._keys: dict[float, list[T]] = {}
        self.size = 0

    def add(self, time: float, key: T) -> None:
        self.size += 1
        if (keys := self._keys.get(time)) is None:
            self._keys[time] = [key]
            heappush(self._times, time)
        else:
            keys.append(key)

    def earliest(self) -> float:
        return self._times[0] if self._times else NEVER

    def at(self, time: float) -> Sequence[T]:
        return self._keys.get(time, ())

    def pop_due(self, now: float) -> Iterator[tuple[float, T]]:
        while self._times and self._times[0] <= now:
            time = heappop(self._times)
            keys = self._keys.pop(time)
            self.size -= len(keys)
            for key in keys:
                yield time, key


class ClockWatch:
    """A step or a resume shows as the two clocks drifting apart."""

    def __init__(self, now: Now) -> None:
        self._offset = now.wall - now.monotonic

    def has_stepped(self, now: Now) -> bool:
        return abs(now.wall - now.monotonic - self._offset) >= 0.9

    def check(self, now: Now) -> list[ClockStep]:
        offset = now.wall - now.monotonic
        steps = [ClockStep(offset - self._offset)] if self.has_stepped(now) else []
        self._offset = offset
        return steps
