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
    return _parse_fields(words, zone, seed, syntax)


def _parse_fields(words: list[str], zone: Zone, seed: str, syntax: Syntax) -> Parsed:
    units = _units_for(len(words), syntax)
    spelled = words
    if syntax.days_step_from_zero:
        spelled = [*words[:2], re.sub(r"\*/([0-9]+)", r"\1/\1", words[2]), *words[3:]]
    parsed: list[Field] = []
    warnings = []
    for word, unit in zip(spelled, units, strict=True):
        try:
            field = parse_field(word, unit, seed)
        except PycronError as error:
            hint = _layout_hint(words, units, len(parsed)) or error.hint
            raise FieldError(error.message, hint, len(parsed)) from None
        if field.oversized_step:
            warnings.append(_step_warning(field.oversized_step, unit, len(parsed)))
        parsed.append(field)
    has_seconds = units[0] is fields.SECOND
    minute, hour, day, _, weekday, *year = spelled[has_seconds:]
    if day == "?" and syntax.day_rule == "leading-star":
        _refuse_numbered_weekday(weekday, units.index(fields.WEEKDAY))
    seconds = parsed.pop(0).mask if has_seconds else 1
    years = 0 if year in ([], ["*"]) else parsed[5].mask
    days = _days(day, weekday, *parsed[2:5], years, syntax.day_rule)
    fixed = minute[0] != "*" and hour[0] != "*"
    return Parsed(Cron(seconds, parsed[0].mask, parsed[1].mask, days, zone, fixed), tuple(warnings))


@lru_cache(maxsize=1024)
def _days(
    day_word: str,
    weekday_word: str,
    day: Field,
    month: Field,
    weekday: Field,
    years: int,
    rule: str,
) -> Days:
    if rule == "full":
        either = day.mask != ALL_DAYS and weekday.mask != ALL_WEEKDAYS
    elif rule == "bare-star":
        either = day_word not in "*?" and weekday_word not in "*?"
    else:
        either = day_word[0] not in "*?" and weekday_word[0] not in "*?"
    return Days(day, month.mask, weekday, years, either)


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
