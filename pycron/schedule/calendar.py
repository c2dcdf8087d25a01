"""The times that a job leaves out, by `starts`, `ends`, `skip-on` and `only-on`."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

from pycron.schedule.triggers import Schedule

BEGINNING, END = -(1 << 40), 1 << 40
Rule = Literal["starts", "ends", "skip-on", "only-on", "unread"]


class LeftOut(NamedTuple):
    """The seconds from `first` to `last`, both included."""

    first: int
    last: int
    rule: Rule
    source: str  # the file, or the time that the option gives
    event: str = ""


class Calendar:
    def __init__(self, intervals: Iterable[LeftOut] = (), digest: int = 0) -> None:
        """The intervals are in order, and none overlaps another."""
        self.intervals = tuple(intervals)
        self.digest = digest  # of the files behind it

    def __bool__(self) -> bool:
        return bool(self.intervals)

    @cached_property
    def json(self) -> str:
        return json.dumps(self.intervals, separators=(",", ":"))

    def at(self, instant: float) -> LeftOut | None:
        return next(self.within(int(instant), int(instant)), None)

    def within(self, first: int, last: int) -> Iterator[LeftOut]:
        """The intervals that touch that span, whole."""
        start = bisect_right(self.intervals, first - 1, key=attrgetter("last"))
        end = bisect_right(self.intervals, last, key=attrgetter("first"))
        return map(self.intervals.__getitem__, range(start, end))

    def split(self, first: int, last: int) -> Iterator[tuple[int, int, LeftOut | None]]:
        """That span in pieces, each with what leaves it out, if anything does."""
        for interval in self.within(first, last):
            if first < interval.first:
                yield first, interval.first - 1, None
            yield max(first, interval.first), min(last, interval.last), interval
            first = interval.last + 1
        if first <= last:
            yield first, last, None

    def later_by(self, instant: float, seconds: float) -> float:
        """Left-out time does not count, except after a calendar file has run out."""
        for interval in self.within(int(instant), END):
            has_run_out = interval.last == END and interval.rule != "ends"
            if interval.first >= instant + seconds or has_run_out:
                break
            seconds += interval.last + 1 - max(instant, interval.first)
        return instant + seconds

    def applied_to(self, schedule: Schedule) -> Schedule:
        return Wanted(schedule, self) if self else schedule


NO_CALENDAR = Calendar()


class Wanted(Schedule):
    """The slots of a schedule that are not left out. Searches step over whole intervals."""

    __slots__ = ("calendar", "schedule")

    def __init__(self, schedule: Schedule, calendar: Calendar) -> None:
        self.schedule, self.calendar = schedule, calendar

    @property
    def fixed(self) -> bool:
        return self.schedule.fixed

    def next_after(self, instant: int) -> int | None:
        slot = self.schedule.next_after(instant)
        while slot is not None and (interval := self.calendar.at(slot)):
            slot = None if interval.last == END else self.schedule.next_after(interval.last)
        return slot

    def count(self, after: int, until: int) -> int:
        pieces = self.calendar.split(after + 1, until)
        return sum(self.schedule.count(first - 1, last) for first, last, out in pieces if not out)

    def latest(self, after: int, until: int) -> int | None:
        slot = self.schedule.latest(after, until)
        while slot is not None and (interval := self.calendar.at(slot)):
            slot = self.schedule.latest(after, interval.first - 1)
        return slot


def disjoint(intervals: Iterable[LeftOut]) -> Iterator[LeftOut]:
    """In order. Of two that overlap, the one that began first keeps what they share."""
    covered = BEGINNING - 1
    for interval in sorted(intervals, key=attrgetter("first")):
        if interval.last > covered:
            yield interval._replace(first=max(interval.first, covered + 1))
            covered = interval.last


@lru_cache(maxsize=64)
def calendar_from(text: str) -> Calendar:
    """From its `json`."""
    return Calendar(LeftOut(*each) for each in json.loads(text))
