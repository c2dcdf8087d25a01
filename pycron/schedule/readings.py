"""One field, as another cron's own parser reads it.

Each reader gives None for text that its program refuses, and pycron's reading then stands.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from pycron.errors import PycronError
from pycron.schedule.fields import (
    MONTH,
    MONTH_DAY,
    WEEKDAY,
    YEAR,
    Field,
    Special,
    Unit,
    parse_field,
    parse_value,
)

_VALUE = "[0-9a-z]+"
_ITEM = re.compile(rf"(?:\*|({_VALUE})(?:-({_VALUE}))?)(?:/([0-9]{{1,9}}))?")
_BUSYBOX_TRIES = 1023  # how far it walks towards the end of a range before it gives up


@lru_cache(maxsize=1024)
def read_as(program: str, text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as that cron does, or return None if it would refuse the text."""
    if not text.isascii():
        return None
    try:
        return _READERS[program](text.lower(), unit, seed)
    except PycronError:
        return None


def _mask(values: Iterable[int], unit: Unit) -> int:
    """Return a bit mask with bit n set for each value n. Weekday 7 counts as 0."""
    return sum({1 << (value % 7 if unit is WEEKDAY else value) for value in values})


def _bounds(item: re.Match[str], unit: Unit) -> tuple[int, int]:
    """Return the first and last value of a matched `*`, single value or range."""
    if not item[1]:
        return unit.low, unit.high
    return parse_value(item[1], unit), parse_value(item[2] or item[1], unit)


def _debian(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as Debian's cron does.

    A range does not wrap, and the field ends at a sign that it does not know.
    """
    mask = 0
    for part in text.split(","):
        item = _ITEM.match(part)
        if not item or (item[3] and (not int(item[3]) or (item[1] and not item[2]))):
            return None
        rest = part[item.end() :]
        if rest[:1] in ("-", "/") or rest[:1].isalnum():
            return None
        first, last = _bounds(item, unit)
        mask |= _mask(range(first, last + 1, int(item[3] or 1)), unit)
        if rest:
            break
    return Field(mask)


def _cronie(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as cronie does.

    A range does not wrap. One that ends in 0 ends in 7, which is meant for `fri-sun`.
    """
    mask = 0
    for part in text.split(","):
        if "~" in part:
            mask |= parse_field(part, unit, seed).mask
            continue
        item = _ITEM.fullmatch(part)
        if not item or (item[3] and (not int(item[3]) or (item[1] and not item[2]))):
            return None
        first, last = _bounds(item, unit)
        if first > last == 0 and not item[3]:
            last = 7
        mask |= _mask(range(first, last + 1, int(item[3] or 1)), unit)
    return Field(mask)


def _busybox(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as BusyBox does.

    A range wraps round the field. At an error, the values so far are kept. Days start at 0.
    """
    width, base = unit.width + (unit is MONTH_DAY), int(unit is MONTH)
    names = {name[:3]: number for number, name in enumerate(unit.names)}
    value = "|".join(["[0-9]{1,9}+", *names])
    pattern = re.compile(rf"(?:\*|({value})(?:-({value})|(?!-)))(?:/([0-9]{{0,9}}))?")
    mask = 0
    for part in text.split(",") if "#" not in text else ():  # a # starts a comment
        if not (item := pattern.match(part)):
            break
        words = (item[1], item[2] or item[1]) if item[1] else ()
        first, last = [names[w] if w in names else int(w) - base for w in words] or (0, width - 1)
        if min(first, last) < 0:
            return None
        count = (last - first) % width + 1 if last < width else _BUSYBOX_TRIES
        step = 1 if item[3] is None else int(item[3] or 0) or count
        mask |= _mask((n % width + base for n in range(first, first + count, step)), unit)
        if last >= width or item.end() < len(part):
            break
    return Field(mask) if mask else None


def _supercronic(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as supercronic does.

    The week ends at 6, and 7 is read as 0 before a range is filled in.
    """
    parts = ["*" if part == "?" else part for part in text.split(",") if part]
    if unit is YEAR or not parts:
        return parse_field(",".join(parts), unit, seed)
    highest = 6 if unit is WEEKDAY else unit.high
    mask = 0
    specials: set[Special] = set()
    for part in parts:
        if unit is WEEKDAY:
            part = re.sub(r"(?<![0-9/#])(0[0-7]|7)(?![0-9])", "0", part)
        if special := re.fullmatch(r"lw?|\w+[wl]|\w+#.", part) and parse_field(part, unit).specials:
            specials.update(special)
            continue
        if not (item := _ITEM.fullmatch(part)):
            return None
        first, last = _bounds(item, unit)
        if not item[1] or (item[3] and not item[2]):
            last = highest
        if not 0 < int(item[3] or 1) <= highest or (last < first and not item[3]):
            return None
        mask |= _mask(range(first, last + 1, int(item[3] or 1)), unit)
    return Field(mask, tuple(sorted(specials)))


_READERS: dict[str, Callable[[str, Unit, str], Field | None]] = {
    "debian": _debian,
    "cronie": _cronie,
    "busybox": _busybox,
    "supercronic": _supercronic,
}
