"""Which days a schedule fires on. A day is counted from 1970-01-01.

Sets are bit masks: bit n is set if the value n matches. Sunday is weekday 0. A special is a day
that depends on the month, such as `L`, `15W` or `5#2`.
"""

from datetime import date
from functools import cache, lru_cache
from typing import NamedTuple

from pycron.schedule.fields import YEAR, Field, Special

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_EPOCH_WEEKDAY = 4
# Feb 29 on a given weekday can be 40 years away, and nothing else is rarer.
_SEARCH_YEARS = 41
_SIX_WEEKS = sum(1 << 7 * week for week in range(6))
ALL_DAYS, ALL_MONTHS, ALL_WEEKDAYS = 0xFFFFFFFE, 0x1FFE, 0x7F


class Month(NamedTuple):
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
    length = (date(year + number // 12, number % 12 + 1, 1) - first).days
    return Month(first.toordinal() - _EPOCH_ORDINAL, length, year, number, first.isoweekday() % 7)


class Days:
    """The day, month, weekday and year fields. With `either`, day or weekday is enough."""

    __slots__ = ("daily", "day", "either", "months", "weekday", "weekly", "years")

    def __init__(self, day: Field, months: int, weekday: Field, years: int, either: bool) -> None:
        self.day, self.weekday, self.either = day, weekday, either
        self.months = months
        self.years = years  # 0 stands for every year
        full = (day.mask == ALL_DAYS, weekday.mask == ALL_WEEKDAYS)
        self.daily = months == ALL_MONTHS and not years and (any(full) if either else all(full))
        # Where nothing but the day of the week matters, no calendar is needed.
        is_weekly = months == ALL_MONTHS and full[0] and not (years or either or weekday.specials)
        self.weekly = weekday.mask * _SIX_WEEKS if is_weekly else 0

    def by_day(self, month: Month) -> int:
        """Return the mask of the month's days that the day field matches."""
        return self.day.mask | (_special_days(self.day, month) if self.day.specials else 0)

    def by_weekday(self, month: Month) -> int:
        """Return the mask of the month's days that the weekday field matches."""
        tiled = self.weekday.mask * _SIX_WEEKS >> month.first_weekday << 1
        return tiled | (_special_days(self.weekday, month) if self.weekday.specials else 0)

    def in_month(self, month: Month) -> int:
        """Return a mask in which bit n is set if all fields together match the month's nth day."""
        if not self.months >> month.number & 1 or (self.years and not self.years >> month.year & 1):
            return 0
        day, weekday = self.by_day(month), self.by_weekday(month)
        return (day | weekday if self.either else day & weekday) & (2 << month.length) - 2

    def count(self, day: int, end: int) -> int:
        """Count the matching days, from `day` up to but not including `end`."""
        total = 0
        while day < end:
            month = month_of(day)
            mask = self.in_month(month) >> (day - month.first_day + 1)
            total += (mask & (1 << min(end - day, 31)) - 1).bit_count()
            day = month.first_day + month.length
        return total


@lru_cache(maxsize=1024)
def next_day(days: Days, first: int) -> int | None:
    """Return the first matching day on or after `first`, or None if there is none."""
    if mask := days.weekly >> (first + _EPOCH_WEEKDAY) % 7:
        return first + (mask & -mask).bit_length() - 1
    today = date.fromordinal(first + _EPOCH_ORDINAL)
    year, number, day = today.year, today.month, today.day
    last_year = YEAR.high if days.years else year + _SEARCH_YEARS
    while year <= last_year:
        if days.months >> number & 1:
            month = _month(year, number)
            if mask := days.in_month(month) >> day:
                return month.first_day + day - 1 + (mask & -mask).bit_length() - 1
        year, number, day = year + number // 12, number % 12 + 1, 1
    return None


def _special_days(field: Field, month: Month) -> int:
    """Return the mask of the month's days that a field's specials stand for."""
    mask = 0
    for special in field.specials:
        mask |= 1 << max(_special_day(special, month), 0)
    return mask


def _special_day(special: Special, month: Month) -> int:
    """Return the day that a special stands for. It is outside the month if there is none."""
    if special.kind == "L":
        return month.length - special.value
    if special.kind in ("W", "LW"):
        return _nearest_workday(special.value or month.length, month)
    first = 1 + (special.value - month.first_weekday) % 7
    return first + 7 * (special.nth - 1 if special.kind == "#" else (month.length - first) // 7)


def _nearest_workday(day: int, month: Month) -> int:
    """Return the nearest Monday to Friday within the month, or 0 if it has no such `day`."""
    if day > month.length:
        return 0
    weekday = (month.first_weekday + day - 1) % 7
    if weekday == 6:
        return day - 1 if day > 1 else day + 2
    if weekday == 0:
        return day + 1 if day < month.length else day - 2
    return day
