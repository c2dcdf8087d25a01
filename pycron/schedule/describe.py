"""Describes a parsed schedule in plain English.

A field is a bit mask, in which bit n is set if the value n matches. A follower is an `@after` job.
"""

from collections.abc import Callable, Sequence
from itertools import groupby, product

from pycron.schedule.cron import Cron
from pycron.schedule.days import ALL_DAYS, ALL_MONTHS, ALL_WEEKDAYS, Days, month_of
from pycron.schedule.fields import MONTHS, WEEKDAYS, Special, values_of
from pycron.schedule.triggers import After, At, Delay, Every, Never, Reboot, Schedule
from pycron.schedule.zones import Zone
from pycron.text import listing, plural
from pycron.units import DAY, format_duration


def describe(schedule: Schedule, zone: Zone, after_on: str = "success") -> str:
    """Put a schedule into words. For a follower, `after_on` is its option of that name."""
    match schedule:
        case Cron():
            return _cron(schedule)
        case Every():
            return f"Every {_period(schedule.period)}"
        case At():
            return f"Once, at {zone.readable(schedule.instant)}"
        case Delay():
            return f"{format_duration(schedule.seconds)} after the previous run ends"
        case After():
            return _after(schedule.jobs, after_on)
        case Never():
            return "Never, since a field matches nothing"
        case Reboot():
            return "When the scheduler starts"
    return "Only when triggered"


def _cron(cron: Cron) -> str:
    """Describe a cron expression: its times of day, and then its days."""
    times = _times(cron)
    days = _days(cron.days)
    if days:
        return f"{times}, {days}"
    # "At 09:00" reads as a single time without "every day". "At minute 5 of every hour" does not.
    lists_clock_times = times.startswith("At ") and ":" in times[: len("At 09:")]
    return f"{times} every day" if lists_clock_times else times


def _after(jobs: Sequence[str], after_on: str) -> str:
    """Describe an `@after` trigger, as in "After a and b succeed"."""
    is_plural = len(jobs) > 1
    if after_on == "failure":
        return f"After {listing(jobs, 'or')} fails"
    if after_on == "any":
        return f"After {listing(jobs)} {'end' if is_plural else 'ends'}, whatever the outcome"
    return f"After {listing(jobs)} {'succeed' if is_plural else 'succeeds'}"


def mismatches(cron: Cron, instant: int) -> list[str]:
    """Say why a schedule does not fire at an instant: a sentence for each field that bars it."""
    local = cron.zone.local(instant)
    days = cron.days
    month = month_of((instant + cron.zone.offset(instant)) // DAY)
    day = days.by_day(month) >> local.day & 1
    weekday = days.by_weekday(month) >> local.day & 1
    if days.either and (day or weekday):  # one of the two is enough, so neither is to blame
        day = weekday = 1
    # For each field: its name, whether it matches, the instant's value, and what it allows.
    checks = [
        ("year", not days.years or days.years >> local.year & 1, local.year, _numbers(days.years)),
        ("month", days.months >> local.month & 1, _month_name(local.month), _months(days)),
        ("day", day, f"the {_ordinal(local.day)}", _month_days(days)),
        ("weekday", weekday, _weekday_name(local.isoweekday()), _weekdays(days)),
        ("hour", cron.hours >> local.hour & 1, local.hour, _numbers(cron.hours)),
        ("minute", cron.minutes >> local.minute & 1, local.minute, _numbers(cron.minutes)),
        ("second", cron.seconds >> local.second & 1, local.second, _numbers(cron.seconds)),
    ]
    return [
        f"the {name} was {actual}, and the schedule wants {wanted}"
        for name, matched, actual, wanted in checks
        if not matched
    ]


def _period(seconds: int) -> str:
    """Describe seconds in the largest unit that divides them, such as "hour" or "90 minutes"."""
    for name, size in ("day", DAY), ("hour", 3600), ("minute", 60):
        if seconds % size == 0:
            return name if seconds == size else plural(seconds // size, name)
    return "second" if seconds == 1 else plural(seconds, "second")


def _step(values: list[int], width: int) -> int:
    """Return n if the values are those of `*/n`, and n divides `width` evenly. Otherwise return 0.

    `width` is how many values the field has, such as 60 for minutes.
    """
    step = width // len(values)
    return step if values == list(range(0, width, step)) and width % step == 0 else 0


def _times(cron: Cron) -> str:
    """Describe the times of day, such as "At 09:00" or "Every hour from 09:00 to 17:00"."""
    hours, minutes, seconds = map(values_of, (cron.hours, cron.minutes, cron.seconds))

    def clock(hour: int, minute: int, second: int) -> str:
        return f"{hour:02}:{minute:02}" + (f":{second:02}" if seconds != [0] else "")

    are_few_enough_to_list = len(hours) * len(minutes) * len(seconds) <= 4
    if are_few_enough_to_list:
        return "At " + listing([clock(*time) for time in product(hours, minutes, seconds)])
    cadence, is_steady = _within_hour(cron, minutes, seconds)  # such as "Every 5 minutes"
    is_once_an_hour = len(minutes) == len(seconds) == 1
    hour_step = _step(hours, 24)
    if hour_step and is_once_an_hour:
        every = f"Every {_period(hour_step * 3600)}"
        is_on_the_hour = minutes == seconds == [0]
        return every if is_on_the_hour else f"{every} {cadence.lower()}"
    if hour_step == 1:
        return cadence if is_steady else f"{cadence} of every hour"
    range_starts = [hour for hour in hours if (hour - 1) % 24 not in hours]
    if len(range_starts) == 1:  # the hours are one unbroken range, which may cross midnight
        first_hour = range_starts[0]
        last_hour = (first_hour + len(hours) - 1) % 24
        first = clock(first_hour, minutes[0], seconds[0])
        last = clock(last_hour, minutes[-1], seconds[-1])
        return f"{'Every hour' if is_once_an_hour else cadence} from {first} to {last}"
    return f"{cadence} during hours {_numbers(cron.hours)}"


def _within_hour(cron: Cron, minutes: list[int], seconds: list[int]) -> tuple[str, bool]:
    """Describe the minutes and seconds, and return whether that phrase is a steady interval.

    "Every 5 minutes" is steady, and can stand alone. "At minute 5" needs "of every hour" after it.
    """
    at_seconds = f"{'seconds' if len(seconds) > 1 else 'second'} {_numbers(cron.seconds)}"
    at_minutes = f"{'minutes' if len(minutes) > 1 else 'minute'} {_numbers(cron.minutes)}"
    is_on_the_minute = seconds == [0]
    second_step = _step(seconds, 60) if len(seconds) > 1 else 0
    if second_step:
        every = f"Every {_period(second_step)}"
        if len(minutes) == 60:
            return every, True
        return f"{every} during {at_minutes}", False
    minute_step = _step(minutes, 60) if len(minutes) > 1 else 0
    if minute_step:
        every = f"Every {_period(minute_step * 60)}"
        if is_on_the_minute:
            return every, True
        return f"{every} at {at_seconds}", True
    if is_on_the_minute:
        return f"At {at_minutes}", False
    return f"At {at_seconds} of {at_minutes}", False


def _days(days: Days) -> str:
    """Describe the date fields, such as "on Monday, in March". Return "" for every day.

    `days.either` means that a date need match only the day or the weekday. If one of the two then
    matches every day, the other restricts nothing, and is not mentioned.
    """
    by_day = "" if days.day.mask == ALL_DAYS else _month_days(days)
    by_weekday = "" if days.weekday.mask == ALL_WEEKDAYS else _weekdays(days)
    parts = []
    if by_day and by_weekday:
        joiner = "and also on" if days.either else "if that is"
        parts.append(f"on {by_day} of the month {joiner} {by_weekday}")
    elif by_day and not days.either:
        parts.append(f"on {by_day} of the month")
    elif by_weekday and not days.either:
        is_range = " to " in by_weekday  # "Monday to Friday" needs no "on"
        phrase = by_weekday if is_range else f"on {by_weekday}"
        parts.append(f"{phrase} of the month" if days.weekday.specials else phrase)
    if days.months != ALL_MONTHS:
        parts.append(f"in {_months(days)}")
    if days.years:
        parts.append(f"in {_numbers(days.years)}")
    return ", ".join(parts)


def _spans(values: list[int], name: Callable[[int], str]) -> list[str]:
    """Name sorted values, with three or more in a row as "first to last"."""
    spans = []
    # Consecutive values all differ from their index by the same amount.
    for _, group in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        names = [name(value) for _, value in group]
        spans += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    return spans


def _numbers(mask: int, name: Callable[[int], str] = str) -> str:
    """Describe a mask's values, such as "1 to 5 and 9" or "0, 5, ... 55"."""
    values = values_of(mask)
    is_long = len(values) > 6  # only a long, evenly spaced list is cut short
    step = values[1] - values[0] if is_long else 0
    if step > 1 and values == list(range(values[0], values[-1] + 1, step)):
        return f"{name(values[0])}, {name(values[1])}, ... {name(values[-1])}"
    return listing(_spans(values, name)) if values else ""


def _months(days: Days) -> str:
    return _numbers(days.months, _month_name)


def _month_days(days: Days) -> str:
    """Describe the day field, such as "the 1st and the last day"."""
    plain = [f"the {_numbers(days.day.mask, _ordinal)}"] if days.day.mask else []
    return listing(plain + [_special(special) for special in days.day.specials])


def _weekdays(days: Days) -> str:
    """Describe the weekday field, starting from Monday."""
    from_monday = sorted(value or 7 for value in values_of(days.weekday.mask))
    specials = [_special(special) for special in days.weekday.specials]
    return listing(_spans(from_monday, _weekday_name) + specials)


def _special(special: Special) -> str:
    """Describe a day that depends on the month, such as `L`, `15W` or `5#2`."""
    if special.kind == "L":
        return f"the {_ordinal(special.value + 1)}-to-last day" if special.value else "the last day"
    if special.kind == "LW":
        return "the last weekday"
    if special.kind == "W":
        return f"the weekday nearest the {_ordinal(special.value)}"
    return f"the {_ordinal(special.nth) if special.nth else 'last'} {_weekday_name(special.value)}"


def _weekday_name(value: int) -> str:
    return WEEKDAYS[value % 7].title()


def _month_name(value: int) -> str:
    return MONTHS[value - 1].title()


def _ordinal(value: int) -> str:
    """Write a number below 100 as "1st", "2nd", "11th" and so on."""
    if value in (11, 12, 13):
        return f"{value}th"
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(value % 10, "th")
    return f"{value}{suffix}"
