"""A cron expression in a time zone.

"Local" values count seconds on the wall clock since 1970, so that they are plain integers.

An instant is in Unix seconds, and a slot is an instant at which the expression fires. Each field is
a bit mask, in which bit n is set if the value n matches. `(mask & -mask).bit_length() - 1` is its
lowest value.
"""

from pycron.schedule.days import Days, next_day
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone, changes_between
from pycron.units import DAY


def _lowest(mask: int) -> int:
    """Return the position of a mask's lowest set bit."""
    return (mask & -mask).bit_length() - 1


class Cron(Schedule):
    """Finds and counts the slots of a cron expression, across clock changes.

    A `fixed` expression names times of day. It fires once for times that a clock change repeats,
    and at the change for times that it skips. Any other follows the wall clock as it is.
    """

    __slots__ = ("_first_of_day", "_fixed", "days", "hours", "minutes", "seconds", "zone")

    def __init__(
        self, seconds: int, minutes: int, hours: int, days: Days, zone: Zone, fixed: bool
    ) -> None:
        self.seconds, self.minutes, self.hours = seconds, minutes, hours
        self.days, self.zone, self._fixed = days, zone, fixed
        self._first_of_day = _lowest(hours) * 3600 + _lowest(minutes) * 60 + _lowest(seconds)

    @property
    def fixed(self) -> bool:
        return self._fixed

    def next_after(self, instant: int) -> int | None:
        """Return the first slot after the instant, or None if there is none.

        `at` is the instant of a nearby clock change, and `before` and `after` are the UTC offsets
        on its two sides. Where there is no change, `at` is long ago.
        """
        earliest = instant + 1
        change_near = self.zone.change_near
        while True:
            at, before, after = change_near(earliest // DAY)
            if earliest <= at:
                local = self._next_local(earliest + before)
                if local is not None and local < at + before:
                    return local - before
                if local is not None and local < at + after and self._fixed:
                    return at  # one run stands for all that the gap skipped
                earliest = at
            start = earliest + after
            if self._fixed and start < at + before:
                start = at + before  # the repeated times have had their first pass
            local = self._next_local(start)
            if local is None:
                return None
            at, before, after = change_near(local // DAY)
            if at <= earliest:
                return local - after
            if local < at + before:
                return local - before
            earliest = at

    def _next_local(self, start: int) -> int | None:
        """Return the first matching local time at or after `start`, ignoring clock changes.

        It tries the same minute, a later minute of that hour, a later hour, and then a later day.
        `later` is the part of a mask that is still to come.
        """
        day, clock = divmod(start, DAY)
        days = self.days
        found = day if days.daily else next_day(days, day)
        if found == day:
            hour, minute, second = clock // 3600, clock // 60 % 60, clock % 60
            if self.hours >> hour & 1:
                if self.minutes >> minute & 1 and (later := self.seconds >> second):
                    return start + (later & -later).bit_length() - 1
                if later := self.minutes >> minute + 1:
                    return (
                        start
                        - second
                        + (later & -later).bit_length() * 60
                        + self._first_of_day % 60
                    )
            if later := self.hours >> hour + 1:
                hour += (later & -later).bit_length()
                return day * DAY + hour * 3600 + self._first_of_day % 3600
            found = day + 1 if days.daily else next_day(days, day + 1)
        return None if found is None else found * DAY + self._first_of_day

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until], one stretch between clock changes at a time."""
        total = 0
        ends = [change.at - 1 for change in changes_between(self.zone, after, until)]
        for end in [*ends, until]:
            # The first slot is the only one that a clock change can move or hide.
            first = self.next_after(after)
            if first is not None and first <= end:
                offset = self.zone.offset(first)
                total += 1 + self._count_local(first + offset + 1, end + offset + 1)
            after = end
        return total

    def _count_local(self, start: int, end: int) -> int:
        """Count the matching local times in [start, end)."""
        whole_days = self.days.count(start // DAY, end // DAY)
        per_day = self.hours.bit_count() * self.minutes.bit_count() * self.seconds.bit_count()
        return whole_days * per_day - self._earlier_today(start) + self._earlier_today(end)

    def _earlier_today(self, local: int) -> int:
        """Count the matching times on the same day that come before that local time."""
        day, clock = divmod(local, DAY)
        total, matches_so_far = 0, self.days.count(day, day + 1)
        levels = (self.hours, clock // 3600), (self.minutes, clock // 60 % 60)
        for mask, value in (*levels, (self.seconds, clock % 60)):
            total = (
                total * mask.bit_count() + matches_so_far * (mask & (1 << value) - 1).bit_count()
            )
            matches_so_far &= mask >> value
        return total
