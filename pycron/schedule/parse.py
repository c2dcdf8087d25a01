"""Schedule text in, a `Schedule` out.

A field is parsed to a bit mask, in which bit n is set if the value n matches. `program` names
another cron whose reading of the fields is to be followed. `position` is the index of a word in the
schedule.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from pycron.errors import PycronError, suggest
from pycron.schedule import fields
from pycron.schedule.cron import Cron
from pycron.schedule.days import ALL_DAYS, ALL_WEEKDAYS, Days
from pycron.schedule.fields import Field, Unit, has_spread, parse_field, spelled
from pycron.schedule.hints import (
    WEEKDAY_NUMBER,
    both_days_hint,
    eventbridge_hint,
    layout_hint,
    name_weekdays,
)
from pycron.schedule.readings import read_as
from pycron.schedule.triggers import After, At, Delay, Every, Manual, Never, Reboot, Schedule
from pycron.schedule.zones import Zone, parse_instant
from pycron.units import parse_duration

NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
TAKES_ARGUMENT = {"@every": "90s", "@delay": "5m", "@after": "backup", "@at": "2027-06-01T09:00"}
_BARE = {"@reboot": Reboot(), "@manual": Manual()}
TRIGGERS = (*NICKNAMES, *_BARE, *TAKES_ARGUMENT)
_FIVE = (fields.MINUTE, fields.HOUR, fields.MONTH_DAY, fields.MONTH, fields.WEEKDAY)
_STEP_SUFFIX = {"second": "s", "minute": "m", "hour": "h", "day": "d"}


class Syntax(NamedTuple):
    """How one cron reads an expression."""

    sixth_field: Literal["second", "year"] | None = "second"
    # When a day field stops counting: it starts with `*`, covers everything, or is only `*`.
    day_rule: Literal["leading-star", "full", "bare-star"] = "leading-star"
    program: str | None = None  # whose parser reads the fields, if not ours


NATIVE = Syntax()


class FieldError(PycronError):
    """A problem in the word at `position` of a schedule."""

    def __init__(self, message: str, hint: str | None, position: int) -> None:
        super().__init__(message, hint)
        self.position = position


class Parsed(NamedTuple):
    schedule: Schedule
    warnings: tuple[FieldError, ...] = ()


def parse_schedule(text: str, zone: Zone, seed: str = "", syntax: Syntax = NATIVE) -> Parsed:
    """Parse a cron expression or an `@` trigger, and return it with its warnings.

    `seed`, the job's name, fixes the values of `H` and `~`.
    """
    return _parse(text, zone, seed if has_spread(text) else "", syntax)


@lru_cache(maxsize=512)
def _parse(text: str, zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    words = text.split()
    if words and words[0].startswith("@"):
        if nickname := NICKNAMES.get(" ".join(words).lower()):
            return _parse(nickname, zone, "", syntax)
        return Parsed(_parse_trigger(words, zone))
    return _parse_fields(words, zone, seed, syntax)


def _parse_fields(words: list[str], zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    """Parse a cron expression of five to seven words."""
    units, program = _units_for(words, syntax), syntax.program
    parsed: list[Field] = []
    warnings: list[FieldError] = []
    for position, (word, unit) in enumerate(zip(words, units, strict=True)):
        own_seed = seed if seed and has_spread(word) else ""  # the other fields can be shared
        theirs = read_as(program, word, unit, own_seed) if program else None
        try:
            parsed.append(field := theirs or parse_field(word, unit, own_seed))
        except PycronError as error:
            hint = layout_hint(words, units, position) or error.hint
            raise FieldError(error.message, hint, position) from None
        if program or field.oversized_step:
            warnings += _field_warnings(word, unit, own_seed, field, program, position)
    has_seconds = units[0] is fields.SECOND
    minute, hour, day, _, weekday, *year = words[has_seconds:]
    if day == "?" and syntax.day_rule == "leading-star":
        _refuse_numbered_weekday(weekday, units.index(fields.WEEKDAY))
    seconds = parsed.pop(0).mask if has_seconds else 1
    years = 0 if year in ([], ["*"], ["?"]) else parsed[5].mask
    days = _days(day, weekday, *parsed[2:5], years, syntax.day_rule)
    if not (days and seconds and parsed[0].mask and parsed[1].mask):
        return Parsed(Never(), tuple(warnings))
    if program:
        warnings += _layout_warnings(words, units, days, program)
    if _has_rival_days(days):
        warnings.append(_rival_days_warning(days, units.index(fields.MONTH_DAY), syntax))
    fixed = minute[0] not in "*?" and hour[0] not in "*?"
    return Parsed(Cron(seconds, parsed[0].mask, parsed[1].mask, days, zone, fixed), tuple(warnings))


def _field_warnings(
    word: str, unit: Unit, seed: str, field: Field, program: str | None, position: int
) -> Iterator[FieldError]:
    """Warn of a step that is too wide, and of a field that `program` reads unlike us.

    Our own reading stands for what the author probably meant.
    """
    meant = None if program else field
    if program:
        with suppress(PycronError):
            meant = parse_field("*" if word == "?" else word, unit, seed)
    if meant and meant.oversized_step:
        yield _step_warning(meant.oversized_step, unit, position)
    mask = field.mask >> unit.low << unit.low
    if meant and (mask, field.specials) == meant[:2]:
        return
    if mask and unit is fields.MONTH_DAY and re.fullmatch(r"\*/[0-9]+", word):
        return  # every nth day, from whichever day it counts
    read = "every value" if mask.bit_count() == unit.width else spelled(mask) or "no value"
    if not mask:
        read = "other days" if field.specials else f"{read}, so it matches nothing"
    hint = f"write plain values from {unit.low} to {unit.low + unit.width - 1}"
    if meant and meant.specials:
        hint = f"`pycron run` reads {word} in full"
    elif meant:
        hint = f"if you meant {spelled(meant.mask)}, write that"
    yield FieldError(f"{program} reads the {unit.name} '{word}' as {read}", hint, position)


def _layout_warnings(
    words: list[str], units: tuple[Unit, ...], days: Days, program: str
) -> Iterator[FieldError]:
    """Warn where `program` runs a job on every day, or misreads six fields."""
    if days.either and (days.day.mask == ALL_DAYS) != (days.weekday.mask == ALL_WEEKDAYS):
        at = units.index(fields.MONTH_DAY if days.day.mask == ALL_DAYS else fields.WEEKDAY)
        message = f"{program} runs this on every day, since either the day or the weekday is enough"
        yield FieldError(message, f"write * in place of {words[at]}", at)
    if len(words) == 6 and words[5] == "?":
        message = f"{program} reads the first of six fields as the minute, and the last as the year"
        yield FieldError(message, f"for seconds first, write {' '.join(words)} *", 5)


def _has_rival_days(days: Days) -> bool:
    """Tell whether the day and the weekday each leave days out, and yet either is enough."""
    return days.either and days.day.mask != ALL_DAYS and days.weekday.mask != ALL_WEEKDAYS


def _rival_days_warning(days: Days, position: int, syntax: Syntax) -> FieldError:
    message = "both day fields are restricted, so this runs whenever either of them matches"
    reads_specials = syntax.program in (None, "supercronic")
    return FieldError(message, both_days_hint(days, reads_specials=reads_specials), position)


@lru_cache(maxsize=1024)
def _days(
    day_word: str,
    weekday_word: str,
    day: Field,
    month: Field,
    weekday: Field,
    years: int,
    rule: str,
) -> Days | None:
    """Combine the date fields, or return None if an empty field leaves no day at all.

    `rule` is `Syntax.day_rule`. It decides whether a date must match both the day and the weekday,
    or either.
    """
    if rule == "full":  # BusyBox has a day 0, so `1-31` is not every value
        is_full = day.mask == ALL_DAYS | 1 or day_word == "?"
        either = not is_full and weekday.mask != ALL_WEEKDAYS
    elif rule == "bare-star":
        either = {"*", "?"}.isdisjoint(f"{day_word},{weekday_word}".split(","))
    else:
        either = day_word[0] not in "*?" and weekday_word[0] not in "*?"
    day = Field(day.mask & ALL_DAYS, day.specials)
    has_day, has_weekday = any(day[:2]), any(weekday[:2])
    if not month.mask or not (any if either else all)((has_day, has_weekday)):
        return None
    if not (has_day and has_weekday):
        day = day if has_day else Field(ALL_DAYS)
        weekday, either = weekday if has_weekday else Field(ALL_WEEKDAYS), False
    return Days(day, month.mask, weekday, years, either)


def _units_for(words: list[str], syntax: Syntax) -> tuple[Unit, ...]:
    """Return the unit of each word, going by their number. Raise if that number is not valid."""
    count = len(words)
    if count == 5:
        return _FIVE
    if count == 6 and syntax.sixth_field:
        return (fields.SECOND, *_FIVE) if syntax.sixth_field == "second" else (*_FIVE, fields.YEAR)
    if count == 7 and syntax.sixth_field:
        return (fields.SECOND, *_FIVE, fields.YEAR)
    if syntax.sixth_field:
        allowed, hint = "5, 6 or 7", "the order is [second] minute hour day month weekday [year]"
    else:
        allowed, hint = "5", "this dialect has no seconds; `pycron run` reads them"
    hint = eventbridge_hint(words) or hint
    raise FieldError(f"a schedule has {allowed} fields, not {count}", hint, max(count - 1, 0))


def _step_warning(step: int, unit: Unit, position: int) -> FieldError:
    suffix = _STEP_SUFFIX.get(unit.name)
    return FieldError(
        f"step {step} is wider than the {unit.name} field, so only its first value fires",
        f"for an even interval, write @every {step}{suffix}" if suffix else "list the values",
        position,
    )


def _refuse_numbered_weekday(word: str, position: int) -> None:
    """Raise if a weekday beside `?` is a number, since Quartz and Spring count differently."""
    if not WEEKDAY_NUMBER.search(word):
        return
    quartz, spring = name_weekdays(word, 1), name_weekdays(word, 0)
    raise FieldError(
        f"weekday {word} is ambiguous beside '?': Quartz counts Sunday as 1, Spring as 0",
        f"write {quartz} for Quartz's reading, or {spring} for Spring's",
        position,
    )


def _parse_trigger(words: list[str], zone: Zone) -> Schedule:
    """Parse an `@` trigger that is not a nickname for a cron expression."""
    keyword = words[0].lower()
    if keyword in _BARE or keyword in NICKNAMES:
        if len(words) > 1:
            raise FieldError(f"{keyword} takes nothing after it", None, 1)
        return _BARE[keyword]
    if keyword not in TAKES_ARGUMENT:
        hint = suggest(keyword, TRIGGERS) or f"use one of {' '.join(TRIGGERS)}"
        raise FieldError(f"unknown trigger {words[0]}", hint, 0)
    if keyword == "@after" and len(words) > 1:
        return After(" ".join(words[1:]))
    if len(words) != 2:
        example = f"for example: {keyword} {TAKES_ARGUMENT[keyword]}"
        raise FieldError(f"{keyword} takes one value", example, 0)
    try:
        return _parse_timed_trigger(keyword, words[1], zone)
    except PycronError as error:
        raise FieldError(error.message, error.hint, 1) from None


def _parse_timed_trigger(keyword: str, value: str, zone: Zone) -> Schedule:
    """Parse the value of `@at`, `@delay` or `@every`."""
    if keyword == "@at":
        return At(int(parse_instant(value, zone)))
    seconds = parse_duration(value)
    if keyword == "@delay":
        if not seconds:
            raise PycronError("@delay needs a pause longer than 0", "for example: @delay 5m")
        return Delay(seconds)
    if seconds < 1 or not seconds.is_integer():
        raise PycronError(f"@every takes whole seconds, not {value}", "the shortest is @every 1s")
    return Every(int(seconds))
