"""Things that fall due, and noticing when the wall clock is moved."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Generic, TypeVar

from pycron.clock import NEVER, Now
from pycron.core.events import ClockStep

T = TypeVar("T")
_LEAST_STEP = 0.9


class Timetable(Generic[T]):
    """Holds keys by the time they are due.

    Nothing is removed early, so users check what they pop.
    """

    def __init__(self, entries: Iterable[tuple[float, T]] = ()) -> None:
        self._times: list[float] = []
        self._keys: dict[float, list[T]] = {}
        self.size = 0
        for time, key in entries:
            self.add(time, key)

    def is_bloated(self, wanted: int) -> bool:
        """Return whether it is worth rebuilding, when only `wanted` entries still hold."""
        return self.size > 2 * wanted + 1000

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
        """Remove and yield each (time, key) that is due by now, earliest first."""
        while self._times and self._times[0] <= now:
            time = heappop(self._times)
            keys = self._keys.pop(time)
            self.size -= len(keys)
            for key in keys:
                yield time, key


class ClockWatch:
    """Detects clock steps and suspends, as the wall and monotonic clocks drift apart.

    A third clock, which counts time asleep, tells which of the two it was.
    """

    def __init__(self, now: Now, read_time_asleep: Callable[[], float]) -> None:
        self._offset = now.wall - now.monotonic
        self._read_time_asleep, self._asleep = read_time_asleep, read_time_asleep()

    def has_stepped(self, now: Now) -> bool:
        return abs(now.wall - now.monotonic - self._offset) >= _LEAST_STEP

    def check(self, now: Now) -> list[ClockStep]:
        """Return the steps and sleeps since the last check."""
        offset = now.wall - now.monotonic
        steps = self._explain(offset - self._offset) if self.has_stepped(now) else []
        self._offset = offset
        return steps

    def _explain(self, drift: float) -> list[ClockStep]:
        """Split a drift into a step of the clock and a time asleep.

        The clock may be set right on waking. The sleep comes last, so that it is blamed for the
        gap.
        """
        before, self._asleep = self._asleep, self._read_time_asleep()
        if (slept := self._asleep - before) < _LEAST_STEP:
            return [ClockStep(drift)]
        steps = ClockStep(drift - slept), ClockStep(slept, is_sleep=True)
        return [step for step in steps if abs(step.seconds) >= _LEAST_STEP]
