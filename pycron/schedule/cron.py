"""Finds the times at which a cron expression fires, in a time zone.

An instant is in Unix seconds, and a slot is an instant at which the expression fires. A "local"
time counts seconds on the wall clock since 1970: it is an instant plus the zone's UTC offset.

Each field is a bit mask, in which bit n is set if the value n matches. `mask >> n` drops the values
below n, and `mask & -mask` keeps only the lowest value. The search runs for every slot of every
job, so it spells these out instead of calling helpers.
"""

from pycron.schedule.days import Days, next_day
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone, changes_between
from pycron.units import DAY


def _lowest(mask: int) -> int:
    """Return the position of a mask's lowest set bit."""
    return (mask & -mask).bit_length() - 1


def _count_below(mask: int, limit: int) -> int:
    """Count a mask's values that are less than `limit`."""
    return (mask & ((1 << limit) - 1)).bit_count()


class Cron(Schedule):
    """Finds and counts the slots of a cron expression, across clock changes.

    A `fixed` expression names its hours and minutes, with no leading `*`. If a clock change repeats
    one of its times, it fires only the first time. If a change skips one, it fires at the change.
    Any other expression simply fires whenever the wall clock matches.
    """

    __slots__ = ("_first_of_day", "_fixed", "days", "hours", "minutes", "seconds", "zone")

    def __init__(
        self, seconds: int, minutes: int, hours: int, days: Days, zone: Zone, fixed: bool
    ) -> None:
        self.seconds = seconds
        self.minutes = minutes
        self.hours = hours
        self.days = days
        self.zone = zone
        self._fixed = fixed
        # The day's first matching time, in seconds after midnight.
        self._first_of_day = _lowest(hours) * 3600 + _lowest(minutes) * 60 + _lowest(seconds)

    @property
    def is_fixed_time(self) -> bool:
        return self._fixed

    def next_after(self, instant: int) -> int | None:
        """Return the first slot after the instant, or None if there is none.

        It finds the next matching local time, and converts that with the UTC offset then in force.
        Each round of the loop searches before the nearest clock change, and then after it. If no
        change is near, `change_near` gives a dummy change in the distant past, so the round only
        searches after that.
        """
        earliest = instant + 1
        change_near = self.zone.change_near
        while True:
            change_at, old_offset, new_offset = change_near(earliest // DAY)
            # Before the change, with the old offset.
            if earliest <= change_at:
                local = self._next_local(earliest + old_offset)
                if local is not None:
                    if local < change_at + old_offset:
                        return local - old_offset
                    is_skipped_by_change = local < change_at + new_offset
                    if is_skipped_by_change and self._fixed:
                        return change_at  # one run stands for all the times that were skipped
                earliest = change_at
            # After the change, with the new offset.
            start = earliest + new_offset
            if self._fixed and start < change_at + old_offset:
                start = change_at + old_offset  # the clock went back: do not fire a second time
            local = self._next_local(start)
            if local is None:
                return None
            # The match may be months away, so its offset depends on the change nearest to it.
            change_at, old_offset, new_offset = change_near(local // DAY)
            if change_at <= earliest:
                return local - new_offset
            if local < change_at + old_offset:
                return local - old_offset
            earliest = change_at  # the match is beyond that change, so search again from there

    def _next_local(self, start: int) -> int | None:
        """Return the first matching local time at or after `start`, ignoring clock changes.

        It tries the same minute, a later minute of that hour, a later hour, and then a later day.
        `(x & -x).bit_length() - 1` is the position of the lowest set bit, written out for speed.
        """
        today, clock = divmod(start, DAY)
        days = self.days
        day = today if days.daily else next_day(days, today)
        if day == today:
            hour = clock // 3600
            if self.hours >> hour & 1:
                minute = clock // 60 % 60
                second = clock % 60
                if self.minutes >> minute & 1:
                    seconds_left = self.seconds >> second
                    if seconds_left:
                        return start + (seconds_left & -seconds_left).bit_length() - 1
                later_minutes = self.minutes >> (minute + 1)
                if later_minutes:
                    minutes_ahead = (later_minutes & -later_minutes).bit_length()
                    first_second = self._first_of_day % 60
                    return start - second + minutes_ahead * 60 + first_second
            later_hours = self.hours >> (hour + 1)
            if later_hours:
                hour += (later_hours & -later_hours).bit_length()
                first_of_hour = self._first_of_day % 3600
                return today * DAY + hour * 3600 + first_of_hour
            day = today + 1 if days.daily else next_day(days, today + 1)
        return None if day is None else day * DAY + self._first_of_day

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until], one stretch between clock changes at a time."""
        total = 0
        ends = [change.at - 1 for change in changes_between(self.zone, after, until)]
        for end in [*ends, until]:
            # A clock change can move or hide only a stretch's first slot. So that one is searched
            # for, and the rest are counted by arithmetic on the local time.
            first = self.next_after(after)
            if first is not None and first <= end:
                offset = self.zone.offset(first)
                total += 1 + self._count_local(first + offset + 1, end + offset + 1)
            after = end
        return total

    def _count_local(self, start: int, end: int) -> int:
        """Count the matching local times in [start, end).

        It counts from midnight to midnight, and then corrects for the part of a day at each end.
        """
        whole_days = self.days.count(start // DAY, end // DAY)
        per_day = self.hours.bit_count() * self.minutes.bit_count() * self.seconds.bit_count()
        return whole_days * per_day - self._earlier_today(start) + self._earlier_today(end)

    def _earlier_today(self, local: int) -> int:
        """Count the matching times on the same day that come before that local time."""
        day, clock = divmod(local, DAY)
        if not self.days.count(day, day + 1):
            return 0
        hour = clock // 3600
        minute = clock // 60 % 60
        per_minute = self.seconds.bit_count()
        per_hour = self.minutes.bit_count() * per_minute
        total = _count_below(self.hours, hour) * per_hour
        if self.hours >> hour & 1:
            total += _count_below(self.minutes, minute) * per_minute
            if self.minutes >> minute & 1:
                total += _count_below(self.seconds, clock % 60)
        return total
