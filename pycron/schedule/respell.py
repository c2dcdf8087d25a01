"""Rewrites another cron's expression so that pycron reads the same times from it.

In pycron, a date must match both the day and the weekday if one of them starts with `*`. Otherwise
it may match either. A field is a bit mask, in which bit n is set if the value n matches.
"""

from contextlib import suppress

from pycron.errors import PycronError
from pycron.schedule import fields
from pycron.schedule.cron import Cron
from pycron.schedule.days import ALL_DAYS, ALL_WEEKDAYS, Days
from pycron.schedule.fields import Field, Unit, has_spread, parse_field, spelled

_SPECIALS = {"L": "L-{0}", "LW": "LW", "W": "{0}W", "last": "{0}L", "#": "{0}#{1}"}


def respell(cron: Cron, words: list[str]) -> str:
    """Translate another cron's expression into one that fires at the same times in pycron.

    `words` are its five or seven fields as they were written, and `cron` is what the other cron
    makes of them. A word that means the same to pycron is kept.
    """
    has_seconds = len(words) == 7
    minute, hour, day, month, weekday = words[1:6] if has_seconds else words
    day, weekday = _day_words(cron.days, day, weekday)
    five = [
        _word(minute, fields.MINUTE, Field(cron.minutes)),
        _word(hour, fields.HOUR, Field(cron.hours)),
        day,
        _word(month, fields.MONTH, Field(cron.days.months)),
        weekday,
    ]
    if not has_seconds:
        return " ".join(five)
    second = _word(words[0], fields.SECOND, Field(cron.seconds))
    return " ".join([second, *five, words[6]])


def _day_words(days: Days, written_day: str, written_weekday: str) -> tuple[str, str]:
    """Respell the day and weekday fields, so that pycron combines them as the other cron did.

    They are respelled together because a leading `*` on either changes how pycron combines them: a
    date must then match both. With no such star, matching either is enough.
    """
    day = _word(written_day, fields.MONTH_DAY, days.day)
    weekday = _word(written_weekday, fields.WEEKDAY, days.weekday)
    if days.either:
        return _without_leading_star(day, days.day), _without_leading_star(weekday, days.weekday)
    if day.startswith("*") or weekday.startswith("*"):
        return day, weekday
    return _with_leading_star(days, day, weekday, day_had_star=written_day.startswith("*"))


def _without_leading_star(word: str, field: Field) -> str:
    return _in_full(field) if word.startswith("*") else word


def _with_leading_star(
    days: Days, day: str, weekday: str, *, day_had_star: bool
) -> tuple[str, str]:
    """Make the day or the weekday start with `*`, without changing the values that it matches."""
    if days.day.mask == ALL_DAYS:
        return "*", weekday
    if days.weekday.mask == ALL_WEEKDAYS:
        return day, "*"
    # `*/31` matches only the 1st, and `*/7` only Sunday. The field that the user wrote with a star
    # matches that value already. So adding the item gives it a leading star, and no new value.
    if day_had_star:
        return f"*/31,{day}", weekday
    return day, f"*/7,{weekday}"


def _word(word: str, unit: Unit, meant: Field) -> str:
    """Return the word if pycron reads it as `meant`, or else `meant` written out in full."""
    with suppress(PycronError):
        # `~` is never kept. It picks by the job's name, and a generated name changes with the text.
        if not has_spread(word) and parse_field(word, unit).matches_same_as(meant):
            return word
    return _in_full(meant)


def _in_full(field: Field) -> str:
    """Write a field as plain values, ranges and special days, with no star or step."""
    specials = (_SPECIALS[kind].format(value, nth) for kind, value, nth in field.specials)
    return ",".join(filter(None, [spelled(field.mask), *specials]))
