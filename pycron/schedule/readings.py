"""Parses one field of a cron expression as another cron's own parser does.

The result is a bit mask, in which bit n is set if the value n matches. Each reader returns None for
text that its program refuses, and the caller then uses pycron's own reading. `seed` is the job's
name, from which `~` picks its value. An item is one of a field's comma-separated parts.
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
_ITEM = re.compile(
    rf"(?:\*|(?P<first>{_VALUE})(?:-(?P<last>{_VALUE}))?)(?:/(?P<step>[0-9]{{1,9}}))?"
)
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
    bits = {1 << (value % 7 if unit is WEEKDAY else value) for value in values}
    return sum(bits)


def _bounds(item: re.Match[str], unit: Unit) -> tuple[int, int]:
    """Return the first and last value of a matched `*`, single value or range."""
    if not item["first"]:
        return unit.low, unit.high
    return parse_value(item["first"], unit), parse_value(item["last"] or item["first"], unit)


def _step(item: re.Match[str]) -> int:
    return int(item["step"] or 1)


def _has_bad_step(item: re.Match[str]) -> bool:
    """Tell whether an item has a step of 0, or one after a single value, as in `5/15`."""
    if not item["step"]:
        return False
    is_single_value = item["first"] and not item["last"]
    return _step(item) == 0 or bool(is_single_value)


def _debian(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as Debian's cron does.

    A range does not wrap. At a sign that it does not know, such as the `#` of `5#2`, it keeps the
    values so far and ignores the rest of the field.
    """
    mask = 0
    for part in text.split(","):
        item = _ITEM.match(part)
        if not item or _has_bad_step(item):
            return None
        rest = part[item.end() :]
        is_malformed = rest[:1] in ("-", "/") or rest[:1].isalnum()
        if is_malformed:
            return None
        first, last = _bounds(item, unit)
        mask |= _mask(range(first, last + 1, _step(item)), unit)
        if rest:
            break
    return Field(mask)


def _cronie(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as cronie does.

    A range does not wrap. But cronie turns a range's closing 0 into 7, so that `fri-sun` works,
    and it does so in every field.
    """
    mask = 0
    for part in text.split(","):
        if "~" in part:
            mask |= parse_field(part, unit, seed).mask
            continue
        item = _ITEM.fullmatch(part)
        if not item or _has_bad_step(item):
            return None
        first, last = _bounds(item, unit)
        if last == 0 and first > 0 and not item["step"]:
            last = 7
        mask |= _mask(range(first, last + 1, _step(item)), unit)
    return Field(mask)


def _busybox(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as BusyBox does.

    BusyBox's quirks are copied, so that a job runs at the same times as under BusyBox. A range
    wraps round the field, and days start at 0. At a malformed item, the values so far are kept and
    the rest is ignored.
    """
    if "#" in text:  # it would start a comment
        return None
    # BusyBox keeps each field in an array, and `base` is the value at index 0.
    width = unit.width + 1 if unit is MONTH_DAY else unit.width
    base = 1 if unit is MONTH else 0
    names = {name[:3]: index for index, name in enumerate(unit.names)}

    def index_of(word: str) -> int:
        return names[word] if word in names else int(word) - base

    value = "|".join(["[0-9]{1,9}+", *names])
    # `*`, a value or a range, and then perhaps a step, whose number may be missing.
    pattern = re.compile(
        rf"(?:\*|(?P<first>{value})(?:-(?P<last>{value})|(?!-)))(?:/(?P<step>[0-9]{{0,9}}))?"
    )
    mask = 0
    for part in text.split(","):
        item = pattern.match(part)
        if not item:
            break
        first = index_of(item["first"]) if item["first"] else 0
        last = index_of(item["last"] or item["first"]) if item["first"] else width - 1
        if min(first, last) < 0:
            return None
        # BusyBox walks round the array from `first` until it meets `last`, or gives up.
        is_out_of_range = last >= width
        count = _BUSYBOX_TRIES if is_out_of_range else (last - first) % width + 1
        step = 1
        if item["step"] is not None:
            step = int(item["step"] or 0) or count  # `/` and `/0` leave only the first value
        values = (index % width + base for index in range(first, first + count, step))
        mask |= _mask(values, unit)
        has_trailing_text = item.end() < len(part)
        if is_out_of_range or has_trailing_text:
            break
    return Field(mask) if mask else None


def _supercronic(text: str, unit: Unit, seed: str) -> Field | None:
    """Parse a field as supercronic does.

    The week ends at 6, and 7 is read as 0 before a range is filled in.
    """
    parts = ["*" if part == "?" else part for part in text.split(",") if part]
    if unit is YEAR or not parts:
        return parse_field(",".join(parts), unit, seed)  # our parser, which refuses an empty field
    highest = 6 if unit is WEEKDAY else unit.high
    mask = 0
    specials: set[Special] = set()
    for part in parts:
        if unit is WEEKDAY:  # supercronic reads 7, and also each of 00 to 07, as 0 for Sunday
            part = re.sub(r"(?<![0-9/#])(0[0-7]|7)(?![0-9])", "0", part)
        may_be_special = re.fullmatch(r"lw?|\w+[wl]|\w+#.", part)  # as in `L`, `15W` or `5#2`
        special_days = parse_field(part, unit).specials if may_be_special else ()
        if special_days:
            specials.update(special_days)
            continue
        item = _ITEM.fullmatch(part)
        if not item:
            return None
        first, last = _bounds(item, unit)
        is_open_ended = not item["first"] or (item["step"] and not item["last"])  # `*` or `5/15`
        if is_open_ended:
            last = highest
        runs_backwards = last < first and not item["step"]
        if runs_backwards or not 0 < _step(item) <= highest:
            return None
        mask |= _mask(range(first, last + 1, _step(item)), unit)
    return Field(mask, tuple(sorted(specials)))


_READERS: dict[str, Callable[[str, Unit, str], Field | None]] = {
    "debian": _debian,
    "cronie": _cronie,
    "busybox": _busybox,
    "supercronic": _supercronic,
}
