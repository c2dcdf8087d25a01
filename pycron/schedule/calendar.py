"""Holds the times that a job leaves out, by `starts`, `ends`, `skip-on` and `only-on`.

A slot is a time at which a job is due, in Unix seconds. A time that is not left out is allowed.
With `if-left-out`, a left-out slot is moved: it keeps its identity, but runs at another time.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from pycron.schedule.triggers import Schedule

# The ends of an interval that has no beginning, or no end.
BEGINNING = -(1 << 40)
END = 1 << 40
# The option that leaves a time out. "unread" is a time beyond the dates worked out for a file.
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
    """Says that a slot runs at the time `at` instead. No other slot lies between the two."""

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
        self.digest = digest  # of the texts of its calendar files

    def __bool__(self) -> bool:
        return bool(self.intervals or self.moves)

    @cached_property
    def json(self) -> str:
        return json.dumps([*self.intervals, *self.moves], separators=(",", ":"))

    def with_moves(self, moves: Iterable[Move]) -> "Calendar":
        """Return a copy in which these slots run at other times. `moves` must be sorted.

        A moved slot lies in a left-out interval, where searches would skip it. So its own second
        is cut out of that interval. But if the slot's new time is left out too, the slot must not
        run. Its second then stays left out, for the same reason as the new time.
        """
        moves = tuple(moves)
        if not moves:
            return self
        intervals: list[LeftOut] = []
        start = BEGINNING
        for slot, run_time in moves:
            intervals += self.cut_to(start, slot - 1)
            barring_new_time = self.at(run_time)
            if barring_new_time:
                intervals.append(barring_new_time._replace(first=slot, last=slot))
            start = slot + 1
        return Calendar([*intervals, *self.cut_to(start, END)], self.digest, moves)

    def cut_to(self, first: int, last: int) -> list[LeftOut]:
        """Return the left-out intervals between two times, trimmed to lie within them."""
        return [
            interval._replace(first=start, last=end)
            for start, end, interval in self.split(first, last)
            if interval
        ]

    def run_time(self, slot: Time) -> Time | int:
        """Return when a slot runs: at its own time, unless it is moved."""
        if not self.moves:
            return slot
        return next((move.at for move in self._moves_around(slot) if move.slot == slot), slot)

    def due_through(self, instant: Time) -> Time | int:
        """Return the time up to which slots are due when the clock shows that instant.

        That is the instant itself, unless it lies between a moved slot and its run. If Monday's
        slot is moved to Tuesday, then until it runs the result stays just before Monday's slot.
        """
        if self.moves:
            for slot, run_time in self._moves_around(instant):
                if slot <= instant < run_time:  # postponed, and so not yet due
                    return slot - 1
                if run_time <= instant < slot:  # brought forward, and so due already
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
        """Yield the left-out intervals that overlap `first` to `last`, without cutting them."""
        start = bisect_right(self.intervals, first - 1, key=attrgetter("last"))
        end = bisect_right(self.intervals, last, key=attrgetter("first"))
        return map(self.intervals.__getitem__, range(start, end))

    def split(self, first: int, last: int) -> Iterator[tuple[int, int, LeftOut | None]]:
        """Cut the time from `first` to `last` into pieces, and yield each as (first, last, why).

        `why` is the interval that leaves the piece out, or None if the piece is allowed.
        """
        for interval in self.within(first, last):
            if first < interval.first:
                yield first, interval.first - 1, None
            yield max(first, interval.first), min(last, interval.last), interval
            first = interval.last + 1
        if first <= last:
            yield first, last, None

    def later_by(self, instant: float, seconds: float) -> float:
        """Add `seconds` to an instant, on a clock that stops while the job has time off.

        This gives `stale-after` its deadline, so that a holiday does not make a job stale. The
        clock stops in left-out intervals, and while a postponed slot waits for its run. After a
        calendar file's last date the clock keeps going, so that a file that has run out of dates
        makes the job stale and gets noticed.
        """
        # If a slot has run ahead of its own time, start counting from that time.
        instant = max(instant, self.due_through(instant))
        # Each stop that begins before the deadline puts the deadline off by its own length.
        for interval in self.within(int(instant), END):
            is_past_last_date = interval.last == END and interval.rule != "ends"
            if interval.first >= instant + seconds or is_past_last_date:
                break
            seconds += interval.last + 1 - max(instant, interval.first)
        for slot, run_time in self.moves:
            waits_before_deadline = instant < run_time and slot <= instant + seconds
            if waits_before_deadline:
                seconds += max(0, run_time - max(slot, instant))
        return instant + seconds

    def applied_to(self, schedule: Schedule) -> Schedule:
        """Return the schedule without the slots that are left out."""
        return AllowedSlots(schedule, self) if self else schedule

    def run_times(self, schedule: Schedule) -> Schedule:
        """Return the times at which a schedule's slots run: as `applied_to`, but with moves."""
        return RunTimes(schedule, self) if self.moves else self.applied_to(schedule)


NO_CALENDAR = Calendar()


class AllowedSlots(Schedule):
    """The slots of a schedule that are not left out. Searches step over whole intervals."""

    __slots__ = ("calendar", "schedule")

    def __init__(self, schedule: Schedule, calendar: Calendar) -> None:
        self.schedule = schedule
        self.calendar = calendar

    @property
    def is_fixed_time(self) -> bool:
        return self.schedule.is_fixed_time

    def next_after(self, instant: int) -> int | None:
        """Return the first slot after the instant that is not left out, or None."""
        slot = self.schedule.next_after(instant)
        while slot is not None:
            left_out = self.calendar.at(slot)
            if not left_out:
                return slot
            if left_out.last == END:
                return None
            slot = self.schedule.next_after(left_out.last)
        return None

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until] that are not left out."""
        return sum(
            self.schedule.count(first - 1, last)
            for first, last, left_out in self.calendar.split(after + 1, until)
            if not left_out
        )

    def latest(self, after: int, until: int) -> int | None:
        """Return the last slot in (after, until] that is not left out, or None."""
        slot = self.schedule.latest(after, until)
        while slot is not None:
            left_out = self.calendar.at(slot)
            if not left_out:
                return slot
            slot = self.schedule.latest(after, left_out.first - 1)
        return None


class RunTimes(AllowedSlots):
    """The allowed slots of a schedule, with each moved one at the time when it runs."""

    __slots__ = ()

    def next_after(self, instant: int) -> int | None:
        """Find the first slot that is not yet due at that instant, and return when it runs."""
        slot = super().next_after(self.calendar.due_through(instant))
        return slot and self.calendar.run_time(slot)

    def count(self, after: int, until: int) -> int:
        return super().count(self.calendar.due_through(after), self.calendar.due_through(until))

    def latest(self, after: int, until: int) -> int | None:
        slot = super().latest(self.calendar.due_through(after), self.calendar.due_through(until))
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
    entries = json.loads(text)  # one list, in which moves are shorter than intervals
    intervals = (LeftOut(*each) for each in entries if len(each) > len(Move._fields))
    moves = (Move(*each) for each in entries if len(each) == len(Move._fields))
    return Calendar(intervals, moves=moves)
