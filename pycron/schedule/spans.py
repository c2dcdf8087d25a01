"""Works with sets of a schedule's slots, held as spans, so that a year costs no more than a day.

A slot is a time at which a job is due, in Unix seconds. A span is a first and a last time, and
stands for every slot from the one to the other.
"""

from collections.abc import Iterable, Iterator

from pycron.schedule.triggers import Schedule

Interval = tuple[int, int]  # both ends included


def cut(schedule: Schedule, whole: Interval, holes: Iterable[Interval]) -> Iterator[Interval]:
    """Subtract the holes from `whole`, and yield each piece that is left, if it has a slot.

    Each piece is narrowed to run from its first slot to its last.
    """
    start, end = whole
    past_the_end = (end + 1, end + 1)  # one more hole, so that the last span is yielded too
    for hole_first, hole_last in [*sorted(holes), past_the_end]:
        stop = min(hole_first - 1, end)  # `start` to `stop` is the gap before this hole
        first = schedule.next_after(start - 1) if start <= stop else None
        if first is not None and first <= stop:
            last = schedule.latest(first, stop) or first  # `latest` looks only after `first`
            yield first, last
        start = max(start, hole_last + 1)


def size(schedule: Schedule, spans: Iterable[Interval]) -> int:
    """Count the slots in these spans."""
    return sum(schedule.count(first - 1, last) for first, last in spans)


def times(schedule: Schedule, spans: Iterable[Interval]) -> Iterator[int]:
    """Yield each slot in these spans."""
    for first, last in spans:
        for slot in schedule.times_after(first - 1):
            if slot > last:
                break
            yield slot
