"""The times that a job leaves out, by `starts`, `ends`, `skip-on` and `only-on`.

A slot is a time at which a job is due, in Unix seconds. A slot that is not left out is "wanted".
With `if-left-out`, a left-out slot is moved: it keeps its identity, but runs at another time.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from pycron.schedule.triggers import Schedule

BEGINNING, END = -(1 << 40), 1 << 40
Rule = Literal["starts", "ends", "skip-on", "only-on", "unread"]
Time = TypeVar("Time", int, float)


class LeftOut(NamedTuple):
    """Holds a left-out interval, from `first` to `last` inclusive, and the rule behind it."""

    first: int
    last: int
    rule: Rule
    source: str  # the file, or the time that the option gives
    event: str = ""


class Move(NamedTuple):
    """A slot that runs at another time. No other slot lies between the two."""

    slot: int
    at: int


class Calendar:
    """The times whose slots a job leaves out, and the slots that it moves instead."""

    def __init__(
        self, intervals: Iterable[LeftOut] = (), digest: int = 0, moves: Iterable[Move] = ()
    ) -> None:
        """Take intervals that are sorted and do not overlap, and moves that are sorted."""
        self.intervals = tuple(intervals)
        self.moves = tuple(moves)
        self.digest = digest  # of the files behind it

    def __bool__(self) -> bool:
        return bool(self.intervals or self.moves)

    @cached_property
    def json(self) -> str:
        return json.dumps([*self.intervals, *self.moves], separators=(",", ":"))

    def with_moves(self, moves: Iterable[Move]) -> "Calendar":
        """Return a calendar that judges each of these slots by the time at which it runs."""
        moves = tuple(moves)
        if not moves:
            return self
        intervals: list[LeftOut] = []
        start = BEGINNING
        for slot, at in moves:
            intervals += self.cut_to(start, slot - 1)
            if interval := self.at(at):
                intervals.append(interval._replace(first=slot, last=slot))
            start = slot + 1
        return Calendar([*intervals, *self.cut_to(start, END)], self.digest, moves)

    def cut_to(self, first: int, last: int) -> list[LeftOut]:
        """Return the intervals within that span, cut to it."""
        pieces = self.split(first, last)
        return [out._replace(first=start, last=end) for start, end, out in pieces if out]

    def run_time(self, slot: Time) -> Time | int:
        """Return when a slot runs: at its own time, unless it is moved."""
        if not self.moves:
            return slot
        return next((move.at for move in self._moves_around(slot) if move.slot == slot), slot)

    def reached(self, instant: Time) -> Time | int:
        """Return the time up to which slots are due at that instant.

        That is the instant itself, unless it lies between a moved slot and its run. A postponed
        slot is then not yet due, and one that was brought forward already is.
        """
        if self.moves:
            for slot, at in self._moves_around(instant):
                if slot <= instant < at:
                    return slot - 1
                if at <= instant < slot:
                    return slot
        return instant

    def _moves_around(self, instant: float) -> tuple[Move, ...]:
        """Return the last move whose slot is at or before the instant, and the first after it."""
        index = bisect_right(self.moves, instant, key=attrgetter("slot"))
        return self.moves[max(0, index - 1) : index + 1]

    def at(self, instant: float) -> LeftOut | None:
        """Return the interval that leaves this instant out, if there is one."""
        return next(self.within(int(instant), int(instant)), None)

    def within(self, first: int, last: int) -> Iterator[LeftOut]:
        """Yield the intervals that overlap that span, without cutting them."""
        start = bisect_right(self.intervals, first - 1, key=attrgetter("last"))
        end = bisect_right(self.intervals, last, key=attrgetter("first"))
        return map(self.intervals.__getitem__, range(start, end))

    def split(self, first: int, last: int) -> Iterator[tuple[int, int, LeftOut | None]]:
        """Yield that span as (first, last, interval) pieces.

        The interval is None if it is allowed.
        """
        for interval in self.within(first, last):
            if first < interval.first:
                yield first, interval.first - 1, None
            yield max(first, interval.first), min(last, interval.last), interval
            first = interval.last + 1
        if first <= last:
            yield first, last, None

    def later_by(self, instant: float, seconds: float) -> float:
        """Return the time that is `seconds` after an instant, counting only allowed time.

        The wait between a moved slot and its run does not count either. Time after a calendar file
        has run out does count.
        """
        instant = max(instant, self.reached(instant))
        for interval in self.within(int(instant), END):
            has_run_out = interval.last == END and interval.rule != "ends"
            if interval.first >= instant + seconds or has_run_out:
                break
            seconds += interval.last + 1 - max(instant, interval.first)
        for slot, at in self.moves:
            if instant < at and slot <= instant + seconds:
                seconds += max(0, at - max(slot, instant))
        return instant + seconds

    def applied_to(self, schedule: Schedule) -> Schedule:
        """Return the schedule without the slots that are left out."""
        return Wanted(schedule, self) if self else schedule

    def run_times(self, schedule: Schedule) -> Schedule:
        """Return the times at which a schedule's slots run."""
        return RunTimes(schedule, self) if self.moves else self.applied_to(schedule)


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


class RunTimes(Wanted):
    """The wanted slots of a schedule, with each moved one at the time when it runs."""

    __slots__ = ()

    def next_after(self, instant: int) -> int | None:
        slot = super().next_after(self.calendar.reached(instant))
        return slot and self.calendar.run_time(slot)

    def count(self, after: int, until: int) -> int:
        return super().count(self.calendar.reached(after), self.calendar.reached(until))

    def latest(self, after: int, until: int) -> int | None:
        slot = super().latest(self.calendar.reached(after), self.calendar.reached(until))
        return slot and self.calendar.run_time(slot)


def disjoint(intervals: Iterable[LeftOut]) -> Iterator[LeftOut]:
    """Yield the intervals in order, trimmed so that none overlaps an earlier one."""
    covered = BEGINNING - 1
    for interval in sorted(intervals, key=attrgetter("first")):
        if interval.last > covered:
            yield interval._replace(first=max(interval.first, covered + 1))
            covered = interval.last


@lru_cache(maxsize=64)
def calendar_from(text: str) -> Calendar:
    """Rebuild a calendar from the text of `Calendar.json`."""
    entries = json.loads(text)
    intervals = (LeftOut(*each) for each in entries if len(each) > len(Move._fields))
    moves = (Move(*each) for each in entries if len(each) == len(Move._fields))
    return Calendar(intervals, moves=moves)
