"""Another cron's expression, written so that pycron reads the same times."""

from contextlib import suppress

from pycron.errors import PycronError
from pycron.schedule import fields
from pycron.schedule.cron import Cron
from pycron.schedule.days import ALL_DAYS, ALL_WEEKDAYS
from pycron.schedule.fields import Field, Unit, has_spread, parse_field, spelled

_SPECIALS = {"L": "L-{0}", "LW": "LW", "W": "{0}W", "last": "{0}L", "#": "{0}#{1}"}


def respell(cron: Cron, words: list[str]) -> str:
    """Return an expression that pycron reads as `cron`.

    `words` are the five or seven fields as they were written. Those that already mean the same are
    kept.
    """
    days, start = cron.days, int(len(words) == 7)
    meant = [
        (fields.SECOND, Field(cron.seconds)),
        (fields.MINUTE, Field(cron.minutes)),
        (fields.HOUR, Field(cron.hours)),
        (fields.MONTH_DAY, days.day),
        (fields.MONTH, Field(days.months)),
        (fields.WEEKDAY, days.weekday),
    ][1 - start :]
    kept = [_word(word, *each) for word, each in zip(words, meant, strict=False)]
    day, weekday = start + 2, start + 4
    # A leading star means "both must match" here, so spell out what must stand on its own.
    for at in (day, weekday) if days.either else ():
        if kept[at][0] == "*":
            kept[at] = _in_full(meant[at][1])
    if not days.either and "*" not in kept[day][0] + kept[weekday][0]:
        if days.day.mask == ALL_DAYS or days.weekday.mask == ALL_WEEKDAYS:
            kept[day if days.day.mask == ALL_DAYS else weekday] = "*"
        elif words[day][0] == "*":
            kept[day] = f"*/31,{kept[day]}"
        else:
            kept[weekday] = f"*/7,{kept[weekday]}"
    return " ".join([*kept, *words[len(kept) :]])


def _word(word: str, unit: Unit, meant: Field) -> str:
    """Return the word if pycron reads it as `meant`, or else `meant` written out in full."""
    with suppress(PycronError):
        # What `~` picks goes by the name, which changes with the schedule.
        if not has_spread(word) and parse_field(word, unit)[:2] == meant[:2]:
            return word
    return _in_full(meant)


def _in_full(field: Field) -> str:
    """Write a field as plain values, ranges and special days, with no star or step."""
    specials = (_SPECIALS[kind].format(value, nth) for kind, value, nth in field.specials)
    return ",".join(filter(None, [spelled(field.mask), *specials]))
