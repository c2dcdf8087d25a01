"""Parses the text of a schedule into a `Schedule`, with warnings about likely mistakes.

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
_TAKES_NOTHING = {"@reboot": Reboot(), "@manual": Manual()}
TRIGGERS = (*NICKNAMES, *_TAKES_NOTHING, *TAKES_ARGUMENT)
_FIVE = (fields.MINUTE, fields.HOUR, fields.MONTH_DAY, fields.MONTH, fields.WEEKDAY)
_ON_THE_MINUTE = 1  # the mask of second 0
_EVERY_YEAR = 0  # as `Days` takes it
_STEP_SUFFIX = {"second": "s", "minute": "m", "hour": "h", "day": "d"}


class Syntax(NamedTuple):
    """How one cron reads an expression."""

    sixth_field: Literal["second", "year"] | None = "second"
    # A date may match either the day or the weekday, unless one of those fields is unrestricted.
    # The three rules call a field unrestricted if, in turn: it starts with `*`; it covers every
    # value; one of its items is just `*`.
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
    needed_seed = seed if has_spread(text) else ""  # with no seed, more jobs share a cached result
    return _parse(text, zone, needed_seed, syntax)


@lru_cache(maxsize=512)
def _parse(text: str, zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    """Do the work of `parse_schedule`. Jobs with the same schedule share the cached result."""
    words = text.split()
    if words and words[0].startswith("@"):
        expression = NICKNAMES.get(" ".join(words).lower())
        if expression:
            return _parse(expression, zone, "", syntax)
        return Parsed(_parse_trigger(words, zone))
    return _parse_fields(words, zone, seed, syntax)


def _parse_fields(words: list[str], zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    """Parse a cron expression of five to seven words, and warn of its likely mistakes."""
    units = _units_for(words, syntax)
    parsed, warnings = _parse_each_word(words, units, seed, syntax.program)
    has_seconds = units[0] is fields.SECOND
    classic_five = slice(1, 6) if has_seconds else slice(0, 5)
    minute_word, hour_word, day_word, _, weekday_word = words[classic_five]
    minute, hour, day, month, weekday = parsed[classic_five]
    may_be_from_quartz_or_spring = day_word == "?" and syntax.day_rule == "leading-star"
    if may_be_from_quartz_or_spring:
        _refuse_numbered_weekday(weekday_word, units.index(fields.WEEKDAY))
    seconds = parsed[0].mask if has_seconds else _ON_THE_MINUTE
    names_years = units[-1] is fields.YEAR and words[-1] not in ("*", "?")
    years = parsed[-1].mask if names_years else _EVERY_YEAR
    days = _days(day_word, weekday_word, day, month, weekday, years, syntax.day_rule)
    has_a_time_of_day = seconds and minute.mask and hour.mask
    if not days or not has_a_time_of_day:  # the cron that is being imitated reads a field as empty
        return Parsed(Never(), tuple(warnings))
    if syntax.program:
        warnings += _layout_warnings(words, units, days, syntax.program)
    if _restricts_both_day_fields(days):
        warnings.append(_both_days_warning(days, units.index(fields.MONTH_DAY), syntax))
    names_times_of_day = minute_word[0] not in "*?" and hour_word[0] not in "*?"
    cron = Cron(seconds, minute.mask, hour.mask, days, zone, names_times_of_day)
    return Parsed(cron, tuple(warnings))


def _parse_each_word(
    words: list[str], units: tuple[Unit, ...], seed: str, program: str | None
) -> tuple[list[Field], list[FieldError]]:
    """Parse each word of a cron expression into a field. Return the fields and their warnings.

    `program` is the cron to imitate, such as "debian", or None for pycron's own syntax.
    """
    parsed: list[Field] = []
    warnings: list[FieldError] = []
    for position, (word, unit) in enumerate(zip(words, units, strict=True)):
        # Only `H` and `~` use the seed. Leaving it out elsewhere lets jobs share a cached field.
        word_seed = seed if seed and has_spread(word) else ""
        try:
            field = _parse_word(word, unit, word_seed, program)
        except PycronError as error:
            hint = layout_hint(words, units, position) or error.hint
            raise FieldError(error.message, hint, position) from None
        parsed.append(field)
        if program:
            warnings += _misreading_warnings(word, unit, word_seed, field, program, position)
        elif field.oversized_step:
            warnings.append(_step_warning(field.oversized_step, unit, position))
    return parsed, warnings


def _parse_word(word: str, unit: Unit, seed: str, program: str | None) -> Field:
    """Parse a word as the cron `program` does.

    Use pycron's own syntax if `program` is None, or if that cron would refuse the word.
    """
    imitated = read_as(program, word, unit, seed) if program else None
    return imitated or parse_field(word, unit, seed)


def _misreading_warnings(
    word: str, unit: Unit, seed: str, field: Field, program: str, position: int
) -> Iterator[FieldError]:
    """Warn if the cron `program` misreads a word, or if the word's step is wider than its field.

    For example, Debian reads `fri-mon` as no day at all. `field` is that cron's reading. It is
    compared with pycron's own reading, which is taken to be what the author meant. If pycron cannot
    parse the word, the warning just says how that cron reads it.
    """
    meant = None
    with suppress(PycronError):
        meant = parse_field("*" if word == "?" else word, unit, seed)
    if meant and meant.oversized_step:
        yield _step_warning(meant.oversized_step, unit, position)
    mask = field.mask >> unit.low << unit.low  # drops values below the range: BusyBox's day 0
    actual = Field(mask, field.specials)
    if meant and meant.matches_same_as(actual):
        return
    if mask and unit is fields.MONTH_DAY and re.fullmatch(r"\*/[0-9]+", word):
        return  # crons start `*/n` on day 0 or day 1, which is not worth a warning
    if not meant:
        hint = f"write plain values from {unit.low} to {unit.low + unit.width - 1}"
    elif meant.specials:
        hint = f"`pycron run` reads {word} in full"
    else:
        hint = f"if you meant {spelled(meant.mask)}, write that"
    message = f"{program} reads the {unit.name} '{word}' as {_describe_values(actual, unit)}"
    yield FieldError(message, hint, position)


def _describe_values(field: Field, unit: Unit) -> str:
    """Say what a field matches, for a warning: "every value" or "1-5", for example."""
    if field.mask.bit_count() == unit.width:
        return "every value"
    if field.mask:
        return spelled(field.mask)
    return "other days" if field.specials else "no value, so it matches nothing"


def _layout_warnings(
    words: list[str], units: tuple[Unit, ...], days: Days, program: str
) -> Iterator[FieldError]:
    """Warn of two traps in the cron `program` that no single word shows.

    If either day field is enough, `1-31` beside `mon` means every day. And a six-field expression
    that was written with seconds first is read with the minute first.
    """
    any_day = days.day.mask == ALL_DAYS
    any_weekday = days.weekday.mask == ALL_WEEKDAYS
    if days.either and any_day != any_weekday:
        position = units.index(fields.MONTH_DAY if any_day else fields.WEEKDAY)
        message = f"{program} runs this on every day, since either the day or the weekday is enough"
        yield FieldError(message, f"write * in place of {words[position]}", position)
    is_meant_as_seconds_first = len(words) == 6 and words[5] == "?"  # `?` is a weekday, no year
    if is_meant_as_seconds_first:
        message = f"{program} reads the first of six fields as the minute, and the last as the year"
        yield FieldError(message, f"for seconds first, write {' '.join(words)} *", position=5)


def _restricts_both_day_fields(days: Days) -> bool:
    """Tell whether the day and the weekday each leave days out, and yet either is enough."""
    return days.either and days.day.mask != ALL_DAYS and days.weekday.mask != ALL_WEEKDAYS


def _both_days_warning(days: Days, position: int, syntax: Syntax) -> FieldError:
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

    A field can be empty only as another cron reads it. `rule` is `Syntax.day_rule`.
    """
    either = _is_either_day_field_enough(day_word, weekday_word, day, weekday, rule)
    day = Field(day.mask & ALL_DAYS, day.specials)  # without BusyBox's day 0
    if not month.mask:
        return None
    if not day.is_empty and not weekday.is_empty:
        return Days(day, month.mask, weekday, years, either)
    # One of the two is empty. If either is enough, the other decides alone.
    if either and not day.is_empty:
        return Days(day, month.mask, Field(ALL_WEEKDAYS), years, either=False)
    if either and not weekday.is_empty:
        return Days(Field(ALL_DAYS), month.mask, weekday, years, either=False)
    return None


def _is_either_day_field_enough(
    day_word: str, weekday_word: str, day: Field, weekday: Field, rule: str
) -> bool:
    """Return whether a date need match only one of the day and the weekday, rather than both.

    One is enough when both fields are restricted. Crons differ in what they count as restricted,
    and `rule` picks the definition: see `Syntax.day_rule`.
    """
    if rule == "full":  # BusyBox has a day 0, so `1-31` is not every value
        is_every_day = day.mask == ALL_DAYS | 1 or day_word == "?"
        return not is_every_day and weekday.mask != ALL_WEEKDAYS
    if rule == "bare-star":
        items = f"{day_word},{weekday_word}".split(",")
        return "*" not in items and "?" not in items
    return day_word[0] not in "*?" and weekday_word[0] not in "*?"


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
        allowed = "5, 6 or 7"
        hint = "the order is [second] minute hour day month weekday [year]"
    else:
        allowed = "5"
        hint = "this dialect has no seconds; `pycron run` reads them"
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
    quartz = name_weekdays(word, sunday=1)
    spring = name_weekdays(word, sunday=0)
    raise FieldError(
        f"weekday {word} is ambiguous beside '?': Quartz counts Sunday as 1, Spring as 0",
        f"write {quartz} for Quartz's reading, or {spring} for Spring's",
        position,
    )


def _parse_trigger(words: list[str], zone: Zone) -> Schedule:
    """Parse an `@` trigger that is not a nickname for a cron expression."""
    keyword = words[0].lower()
    if keyword in _TAKES_NOTHING or keyword in NICKNAMES:
        if len(words) > 1:
            raise FieldError(f"{keyword} takes nothing after it", hint=None, position=1)
        return _TAKES_NOTHING[keyword]
    if keyword not in TAKES_ARGUMENT:
        hint = suggest(keyword, TRIGGERS) or f"use one of {' '.join(TRIGGERS)}"
        raise FieldError(f"unknown trigger {words[0]}", hint, position=0)
    if keyword == "@after" and len(words) > 1:
        return After(" ".join(words[1:]))
    if len(words) != 2:
        example = f"for example: {keyword} {TAKES_ARGUMENT[keyword]}"
        raise FieldError(f"{keyword} takes one value", example, position=0)
    try:
        return _parse_timed_trigger(keyword, words[1], zone)
    except PycronError as error:
        raise FieldError(error.message, error.hint, position=1) from None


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
