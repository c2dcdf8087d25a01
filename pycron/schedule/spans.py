"""Sets of a schedule's slots, held as their ends, so that a year costs no more than a day.

A slot is a time at which a job is due, in Unix seconds.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from pycron.schedule.triggers import Schedule

Interval = tuple[int, int]  # both ends included


def cut(schedule: Schedule, whole: Interval, holes: Iterable[Interval]) -> Iterator[Interval]:
    """Yield spans of the slots that are in `whole` and in no hole.

    Each starts and ends on a slot.
    """
    start, end = whole
    for low, high in [*sorted(holes), (end + 1, end + 1)]:
        stop = min(low - 1, end)
        first = schedule.next_after(start - 1) if start <= stop else None
        if first is not None and first <= stop:
            yield first, schedule.latest(first, stop) or first
        start = max(start, high + 1)


def size(schedule: Schedule, spans: Iterable[Interval]) -> int:
    """Count the slots in these spans."""
    return sum(schedule.count(first - 1, last) for first, last in spans)


def times(schedule: Schedule, spans: Iterable[Interval]) -> Iterator[int]:
    """Yield each slot in these spans."""
    for first, last in spans:
        yield from takewhile(last.__ge__, schedule.times_after(first - 1))
