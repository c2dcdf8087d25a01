"""Schedule text in, a `Schedule` out."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from pycron.errors import PycronError, suggest
from pycron.schedule import fields
from pycron.schedule.cron import Cron
from pycron.schedule.days import ALL_DAYS, ALL_WEEKDAYS, Days
from pycron.schedule.fields import Field, Unit, has_spread, parse_field
from pycron.schedule.triggers import After, At, Delay, Every, Manual, Reboot, Schedule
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
_FIVE = (fields.MINUTE, fields.HOUR, fields.MONTH_DAY, fields.MONTH, fields.WEEKDAY)
_STEP_SUFFIX = {"second": "s", "minute": "m", "hour": "h", "day": "d"}


class Syntax(NamedTuple):
    """How one cron reads an expression."""

    sixth_field: Literal["second", "year"] | None = "second"
    # When a day field stops counting: it starts with `*`, covers everything, or is only `*`.
    day_rule: Literal["leading-star", "full", "bare-star"] = "leading-star"
    days_step_from_zero: bool = False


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
    """`seed`, the job's name, fixes the values of `H` and `~`."""
    return _parse(text, zone, seed if has_spread(text) else "", syntax)


@lru_cache(maxsize=512)
def _parse(text: str, zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    words = text.split()
    if words and words[0].startswith("@"):
        if nickname := NICKNAMES.get(" ".join(words).lower()):
            return _parse(nickname, zone, "", syntax)
        return Parsed(_parse_trigger(words, zone))
    units = _units_for(len(words), syntax)
    spelled = {"second": "0", "year": "*"}
    parsed = {"second": Field(1), "year": Field(0)}
    warnings = []
    for position, (word, unit) in enumerate(zip(words, units, strict=True)):
        if syntax.days_step_from_zero and unit is fields.MONTH_DAY:
            word = re.sub(r"\*/([0-9]+)", r"\1/\1", word)
        try:
            field = parse_field(word, unit, seed)
        except PycronError as error:
            hint = _layout_hint(words, units, position) or error.hint
            raise FieldError(error.message, hint, position) from None
        spelled[unit.name], parsed[unit.name] = word, field
        if field.oversized_step:
            warnings.append(_step_warning(field.oversized_step, unit, position))
    if spelled["day"] == "?" and syntax.day_rule == "leading-star":
        _refuse_numbered_weekday(spelled["weekday"], units.index(fields.WEEKDAY))
    return Parsed(_assemble(spelled, parsed, zone, syntax), tuple(warnings))


def _assemble(
    spelled: dict[str, str], parsed: dict[str, Field], zone: Zone, syntax: Syntax
) -> Cron:
    day, weekday = parsed["day"], parsed["weekday"]
    if syntax.day_rule == "full":
        either = day.mask != ALL_DAYS and weekday.mask != ALL_WEEKDAYS
    elif syntax.day_rule == "bare-star":
        either = spelled["day"] not in "*?" and spelled["weekday"] not in "*?"
    else:
        either = spelled["day"][0] not in "*?" and spelled["weekday"][0] not in "*?"
    years = 0 if spelled["year"] == "*" else parsed["year"].mask
    days = _shared_days(day, parsed["month"].mask, weekday, years, either)
    fixed = spelled["minute"][0] != "*" and spelled["hour"][0] != "*"
    return Cron(
        parsed["second"].mask, parsed["minute"].mask, parsed["hour"].mask, days, zone, fixed
    )


_shared_days = lru_cache(maxsize=1024)(Days)


def _units_for(count: int, syntax: Syntax) -> tuple[Unit, ...]:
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
    raise FieldError(f"a schedule has {allowed} fields, not {count}", hint, max(count - 1, 0))


def _layout_hint(words: Sequence[str], units: Sequence[Unit], position: int) -> str | None:
    """Most bad values in a long expression come from counting the fields differently."""
    word, unit = words[position], units[position]
    if unit is fields.YEAR and not word[0].isdigit():
        return "this word is read as the year; join weekdays with commas, as in mon,fri"
    if len(words) != 6 or units[0] is not fields.SECOND or not word[0].isdigit():
        return None
    seconds_first = "with six fields the first is seconds"
    if unit is fields.WEEKDAY and re.match("(19|2[01])[0-9]{2}", word):
        return f"{seconds_first}; for a year, write 0 {' '.join(words)}"
    if unit is fields.HOUR and re.fullmatch("2[4-9]|3[01]", word) and words[3] == "*":
        moved = " ".join([*words[:2], "0", word, *words[4:]])
        return f"{seconds_first}; for the {word}{'st' if word == '31' else 'th'}, write {moved}"
    return f"{seconds_first}: second minute hour day month weekday" if word.isdigit() else None


def _step_warning(step: int, unit: Unit, position: int) -> FieldError:
    suffix = _STEP_SUFFIX.get(unit.name)
    return FieldError(
        f"step {step} is wider than the {unit.name} field, so only its first value fires",
        f"for an even interval, write @every {step}{suffix}" if suffix else "list the values",
        position,
    )


def _refuse_numbered_weekday(word: str, position: int) -> None:
    number = re.compile(r"(?<![#/0-9])[0-9]+")
    if not number.search(word):
        return

    def reading(sunday: int) -> str:
        return number.sub(lambda n: fields.WEEKDAYS[(int(n[0]) - sunday) % 7][:3].upper(), word)

    raise FieldError(
        f"weekday {word} is ambiguous beside '?': Quartz counts Sunday as 1, Spring as 0",
        f"write {reading(1)} for Quartz's reading, or {reading(0)} for Spring's",
        position,
    )


def _parse_trigger(words: list[str], zone: Zone) -> Schedule:
    keyword = words[0].lower()
    if keyword in _BARE or keyword in NICKNAMES:
        if len(words) > 1:
            raise FieldError(f"{keyword} takes nothing after it", None, 1)
        return _BARE[keyword]
    if keyword not in TAKES_ARGUMENT:
        known = [*NICKNAMES, *_BARE, *TAKES_ARGUMENT]
        hint = suggest(keyword, known) or f"use one of {' '.join(known)}"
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
