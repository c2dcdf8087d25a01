"""Parses one field of a cron expression into a bit mask.

Bit n of a mask is set if the value n matches. `H` and `~` "spread" jobs: each picks a value by a
hash of the seed, which is the job's name. An item is one of a field's comma-separated parts.
"""

import re
import zlib
from functools import lru_cache
from typing import NamedTuple, NoReturn

from pycron.errors import PycronError, suggest

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


class Unit:
    """Describes one kind of field. `width` counts its distinct values: weekday 7 is 0 again."""

    def __init__(self, name: str, low: int, high: int, width: int, names: tuple[str, ...] = ()):
        self.name = name
        self.low = low
        self.high = high
        self.width = width
        self.names = names  # of its values, starting from `low`


SECOND = Unit("second", 0, 59, 60)
MINUTE = Unit("minute", 0, 59, 60)
HOUR = Unit("hour", 0, 23, 24)
MONTH_DAY = Unit("day", 1, 31, 31)
MONTH = Unit("month", 1, 12, 12, MONTHS)
WEEKDAY = Unit("weekday", 0, 7, 7, WEEKDAYS)
YEAR = Unit("year", 1970, 2199, 230)


class Special(NamedTuple):
    """A day that depends on the month: `L-3`, `LW`, `15W`, `5L` or `5#2`."""

    kind: str  # for those five: "L", "LW", "W", "last" and "#"
    value: int = 0  # the days before the last, the day of the month, or the weekday
    nth: int = 0  # the number after `#`


class Field(NamedTuple):
    """Holds a parsed field. `oversized_step` is a step wider than the unit, kept for a warning."""

    mask: int
    specials: tuple[Special, ...] = ()
    oversized_step: int = 0

    @property
    def is_empty(self) -> bool:
        return not self.mask and not self.specials

    def matches_same_as(self, other: "Field") -> bool:
        return self.mask == other.mask and self.specials == other.specials


# `H`, `H(1-5)`, `~` or `1~5`.
_SPREAD = re.compile(
    r"h(?:\((?P<h_low>\w+)-(?P<h_high>\w+)\))?|(?P<tilde_low>\w*)~(?P<tilde_high>\w*)"
)
_HAS_SPREAD = re.compile(r"~|(?<![a-z])h(?![a-z])", re.IGNORECASE)


def has_spread(text: str) -> bool:
    """Tell whether the text uses `H` or `~`."""
    has_letter = "~" in text or "h" in text.lower()  # far cheaper than the search
    return has_letter and _HAS_SPREAD.search(text) is not None


def spread(seed: str) -> int:
    """Hash a text, to spread jobs evenly. The result is the same on every machine and release."""
    # CRC is linear, so similar seeds would give related values without the multiplication.
    return zlib.crc32(seed.encode(errors="replace")) * 0x9E3779B1 >> 16


def values_of(mask: int) -> list[int]:
    """List the values whose bits are set in a mask, in ascending order."""
    return [value for value in range(mask.bit_length()) if mask >> value & 1]


def spelled(mask: int) -> str:
    """Write a mask as a list of values and ranges, such as `1-5,9`."""
    firsts = values_of(mask & ~(mask << 1))  # values with no neighbour below
    lasts = values_of(mask & ~(mask >> 1))  # and with none above
    ranges = zip(firsts, lasts, strict=True)
    return ",".join(f"{first}-{last}" if first < last else str(first) for first, last in ranges)


@lru_cache(maxsize=1024)
def parse_field(text: str, unit: Unit, seed: str = "") -> Field:
    """Parse one field, such as `1-5,*/10`. `seed` fixes the values that `H` and `~` pick."""
    if not text.isascii():
        _refuse_lookalike(text, unit)
    if text == "?":
        if unit not in (MONTH_DAY, WEEKDAY):
            raise PycronError(f"'?' is for the day and weekday, not the {unit.name}", "write *")
        text = "*"
    mask = 0
    specials = set()
    oversized_step = 0
    for item in text.lower().split(","):
        if not item:
            raise PycronError(f"the {unit.name} list '{text}' has an empty item", "drop a comma")
        if item.isdigit():  # the usual case
            value = unit.low + (parse_value(item, unit) - unit.low) % unit.width  # weekday 7 is 0
            mask |= 1 << value
            continue
        special = _parse_special(item, unit)
        if special:
            specials.add(special)
            continue
        body, has_step, step_text = item.partition("/")
        step = _parse_step(step_text, unit) if has_step else 0
        mask |= _mask_of(_expand(body, step, unit, seed), unit)
        if step > unit.width:
            oversized_step = step
    return Field(mask, tuple(sorted(specials)), oversized_step)


def _refuse_lookalike(text: str, unit: Unit) -> NoReturn:
    """Raise an error that names the field's first character outside ASCII.

    It is named because it may look right, as an en dash pasted in place of a hyphen does.
    """
    import unicodedata

    char = next(char for char in text if not char.isascii())
    name = f"{unicodedata.name(char, 'a byte that is not text').lower()} (U+{ord(char):04X})"
    hint = "type a plain hyphen: -" if re.search("dash|hyphen|minus", name) else "retype it"
    raise PycronError(f"the {unit.name} '{text}' contains {name}", hint)


def _mask_of(values: range, unit: Unit) -> int:
    """Return the mask of a range of values. Those past the unit's end wrap round.

    It is the same as setting each value's bit in a loop. Evenly spaced bits are a geometric series,
    so the formula for its sum sets them all at once.
    """
    step = values.step if len(values) > 1 else 1
    series = ((1 << (step * len(values))) - 1) // ((1 << step) - 1)  # bits 0, step, 2 * step...
    mask = series << values.start
    end = unit.low + unit.width
    within_unit = mask & ((1 << end) - 1)
    wrapped = (mask >> end) << unit.low
    return within_unit | wrapped


def _expand(body: str, step: int, unit: Unit, seed: str) -> range:
    """Return the values of one item. For `1-9/2`, `body` is `1-9`. With no step, `step` is 0.

    They run past the unit's end where a range wraps, as in `fri-mon`.
    """
    if body == "*":
        return range(unit.low, unit.high + 1, step or 1)
    hashed = _SPREAD.fullmatch(body)
    if hashed:
        low = hashed["h_low"] or hashed["tilde_low"]
        high = hashed["h_high"] or hashed["tilde_high"]
        return _pick(low, high, step, unit, seed)
    first, is_range, last = body.partition("-")
    start = parse_value(first, unit)
    if is_range:
        end = parse_value(last, unit)
    elif step:  # `5/15` goes on to the unit's end
        end = unit.high
    else:
        end = start
    return _span(start, end, unit)[:: step or 1]


def _span(start: int, end: int, unit: Unit) -> range:
    """Return the values from `start` to `end`, going past the unit's end if `end` is lower."""
    return range(start, (end if start <= end else end + unit.width) + 1)


def _pick(first: str | None, last: str | None, step: int, unit: Unit, seed: str) -> range:
    """Return the values that `H` or `~` stands for, picked by a hash of the seed.

    As the minute, `H` might give 7, and `H/20` then 7, 27 and 47. `first` and `last` are the bounds
    that were written, as in `H(0-29)`, if any.
    """
    # A lone day is picked from the first 28, so that the job runs in every month.
    highest = 28 if unit is MONTH_DAY and not step else unit.low + unit.width - 1
    start = parse_value(first, unit) if first else unit.low
    end = parse_value(last, unit) if last else max(highest, start)
    choices = _span(start, end, unit)
    stride = step or len(choices)  # with no step, a stride this long leaves one value
    offset = spread(f"{seed} {unit.name}") % min(stride, len(choices))
    return choices[offset::stride]


def _parse_step(text: str, unit: Unit) -> int:
    if not text.isdigit() or len(text) > 9 or int(text) == 0:
        raise PycronError(
            f"the {unit.name} step '{text}' is not a whole number of 1 or more",
            "write a step like */5, or * for every value",
        )
    return int(text)


def parse_value(text: str, unit: Unit) -> int:
    """Parse a number or a name such as `jan`, and check it against the unit's range."""
    if text.isdigit():
        if len(text) > 9 or not unit.low <= int(text) <= unit.high:
            raise PycronError(f"{unit.name} {text} is out of range ({unit.low}-{unit.high})")
        return int(text)
    for value, name in enumerate(unit.names, unit.low):
        if text in (name, name[:3]):
            return value
    allowed = f"{unit.low}-{unit.high}"
    if unit.names:
        allowed += f" or {unit.names[0][:3]}-{unit.names[-1][:3]}"
    hint = suggest(text, [name[:3] for name in unit.names] + list(unit.names))
    raise PycronError(f"'{text}' is not a valid {unit.name} ({allowed})", hint)


def _parse_special(item: str, unit: Unit) -> Special | None:
    """Parse an item that uses `L`, `W` or `#`. Return None for any other."""
    if unit is MONTH_DAY:
        if item in ("l", "lw"):
            return Special(item.upper())
        if item.startswith("l-"):
            return Special("L", parse_value(item[2:], Unit("offset after L", 0, 30, 31)))
        if item.endswith("w"):
            return Special("W", parse_value(item[:-1], unit))
    elif unit is WEEKDAY:
        if item == "l":
            raise PycronError("'L' needs a weekday before it", "friL is the last Friday")
        if "#" in item:
            weekday, _, nth = item.partition("#")
            week = parse_value(nth, Unit("week after #", 1, 5, 5))
            return Special("#", parse_value(weekday, unit) % 7, week)
        if item.endswith("l"):
            return Special("last", parse_value(item[:-1], unit) % 7)
    return None
