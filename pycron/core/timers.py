"""Keeps track of things that fall due."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Generic, TypeVar

from pycron.clock import NEVER

T = TypeVar("T")


class Timetable(Generic[T]):
    """Holds keys by the time they are due.

    A timer cannot be cancelled, so the caller must check that each key that it pops still applies.
    """

    def __init__(self, entries: Iterable[tuple[float, T]] = ()) -> None:
        self._times: list[float] = []  # a heap of the times that are in `_keys`
        self._keys: dict[float, list[T]] = {}
        self.size = 0  # how many timers it holds, including any that no longer apply
        for time, key in entries:
            self.add(time, key)

    def is_bloated(self, wanted: int) -> bool:
        """Return whether a rebuild is worthwhile, given that only `wanted` timers still apply."""
        return self.size > 2 * wanted + 1000

    def add(self, time: float, key: T) -> None:
        self.size += 1
        keys = self._keys.get(time)
        if keys is None:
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
