"""Finds the days on which a schedule fires. A day is counted from 1970-01-01.

Sets are bit masks: bit n is set if the value n matches. Sunday is weekday 0. A special is a day
that depends on the month, such as `L`, `15W` or `5#2`.
"""

from datetime import date
from functools import cache, lru_cache
from typing import NamedTuple

from pycron.schedule.fields import YEAR, Field, Special

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_EPOCH_WEEKDAY = 4
_SUNDAY = 0
_SATURDAY = 6
# Feb 29 on a given weekday can be 40 years away, and nothing else is rarer.
_SEARCH_YEARS = 41
# Multiplying a mask of weekdays by this repeats it for six weeks, which cover any month.
_SIX_WEEKS = sum(1 << 7 * week for week in range(6))
ALL_DAYS = 0xFFFFFFFE  # 1 to 31
ALL_MONTHS = 0x1FFE  # 1 to 12
ALL_WEEKDAYS = 0x7F  # 0 to 6


class Month(NamedTuple):
    """Describes one month of one year. `first_day` is counted from 1970-01-01."""

    first_day: int
    length: int
    year: int
    number: int
    first_weekday: int


@lru_cache(maxsize=4096)
def month_of(day: int) -> Month:
    today = date.fromordinal(day + _EPOCH_ORDINAL)
    return _month(today.year, today.month)


@cache
def _month(year: int, number: int) -> Month:
    first = date(year, number, 1)
    first_of_next = date(year + 1, 1, 1) if number == 12 else date(year, number + 1, 1)
    length = (first_of_next - first).days
    return Month(first.toordinal() - _EPOCH_ORDINAL, length, year, number, first.isoweekday() % 7)


class Days:
    """Holds a schedule's day, month, weekday and year fields, and says which days they match.

    With `either`, a date may match the day field or the weekday field. Otherwise it needs both.
    """

    __slots__ = ("daily", "day", "either", "months", "weekday", "weekly", "years")

    def __init__(self, day: Field, months: int, weekday: Field, years: int, either: bool) -> None:
        self.day = day
        self.weekday = weekday
        self.either = either
        self.months = months
        self.years = years  # 0 stands for every year
        all_year_round = months == ALL_MONTHS and not years
        any_day = day.mask == ALL_DAYS
        any_weekday = weekday.mask == ALL_WEEKDAYS
        any_date = (any_day or any_weekday) if either else (any_day and any_weekday)
        # Two shortcuts spare common schedules the search month by month. `daily` is whether every
        # day matches. If only the weekday matters, `weekly` is its mask repeated for six weeks.
        # Otherwise `weekly` is 0.
        self.daily = all_year_round and any_date
        is_weekly = all_year_round and any_day and not either and not weekday.specials
        self.weekly = weekday.mask * _SIX_WEEKS if is_weekly else 0

    def by_day(self, month: Month) -> int:
        """Return the mask of the month's days that the day field matches."""
        return self.day.mask | (_special_days(self.day, month) if self.day.specials else 0)

    def by_weekday(self, month: Month) -> int:
        """Return the mask of the month's days that the weekday field matches."""
        # Repeat the week, start it on the month's first weekday, and number the days from 1.
        mask = ((self.weekday.mask * _SIX_WEEKS) >> month.first_weekday) << 1
        if self.weekday.specials:
            mask |= _special_days(self.weekday, month)
        return mask

    def in_month(self, month: Month) -> int:
        """Return a mask in which bit n is set if all fields together match the month's nth day."""
        if not self.months >> month.number & 1:
            return 0
        if self.years and not self.years >> month.year & 1:
            return 0
        by_day = self.by_day(month)
        by_weekday = self.by_weekday(month)
        matching = (by_day | by_weekday) if self.either else (by_day & by_weekday)
        whole_month = (2 << month.length) - 2  # days 1 to its length
        return matching & whole_month

    def count(self, day: int, end: int) -> int:
        """Count the matching days, from `day` up to but not including `end`."""
        total = 0
        while day < end:
            month = month_of(day)
            from_day_on = self.in_month(month) >> (day - month.first_day + 1)
            before_end = (1 << min(end - day, 31)) - 1
            total += (from_day_on & before_end).bit_count()
            day = month.first_day + month.length
        return total


@lru_cache(maxsize=1024)
def next_day(days: Days, first: int) -> int | None:
    """Return the first matching day on or after `first`, or None if there is none."""
    # In `coming`, bit n is set if the day n days ahead matches. `x & -x` keeps the lowest bit.
    coming = days.weekly >> ((first + _EPOCH_WEEKDAY) % 7)
    if coming:  # only the weekday matters; otherwise the search goes month by month
        return first + (coming & -coming).bit_length() - 1
    start = date.fromordinal(first + _EPOCH_ORDINAL)
    year, month_number, day = start.year, start.month, start.day
    last_year = YEAR.high if days.years else year + _SEARCH_YEARS
    while year <= last_year:
        if days.months >> month_number & 1:
            month = _month(year, month_number)
            coming = days.in_month(month) >> day
            if coming:
                days_ahead = (coming & -coming).bit_length() - 1
                return month.first_day + day - 1 + days_ahead
        day = 1
        month_number += 1
        if month_number > 12:
            month_number = 1
            year += 1
    return None


def _special_days(field: Field, month: Month) -> int:
    """Return the mask of the month's days that a field's specials stand for."""
    mask = 0
    for special in field.specials:
        mask |= 1 << max(_special_day(special, month), 0)  # `in_month` drops days outside it
    return mask


def _special_day(special: Special, month: Month) -> int:
    """Return the day of the month that a special stands for.

    If the month has no such day, as with a fifth Friday, the result is below 1 or past its end.
    """
    if special.kind == "L":
        return month.length - special.value
    if special.kind in ("W", "LW"):  # `LW` has no value, and goes by the last day
        return _nearest_workday(special.value or month.length, month)
    # What remains is the nth of a weekday, as in `5#2`, or the last, as in `5L`.
    first_such_day = 1 + (special.value - month.first_weekday) % 7
    weeks_later = special.nth - 1 if special.kind == "#" else (month.length - first_such_day) // 7
    return first_such_day + 7 * weeks_later


def _nearest_workday(day: int, month: Month) -> int:
    """Return the Monday to Friday nearest to `day`, as `15W` asks, without leaving the month.

    Return 0 if the month is too short to have that day.
    """
    if day > month.length:
        return 0
    weekday = (month.first_weekday + day - 1) % 7
    if weekday == _SATURDAY:
        return day - 1 if day > 1 else day + 2
    if weekday == _SUNDAY:
        return day + 1 if day < month.length else day - 2
    return day
