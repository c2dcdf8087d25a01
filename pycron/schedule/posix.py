"""Reads POSIX time zone rules, such as `CET-1CEST,M3.5.0,M10.5.0/3`, as libc reads them."""

import io
import re
import struct
from datetime import date, timedelta
from zoneinfo import ZoneInfo

_NAME = r"[A-Za-z]{3,20}|<[A-Za-z0-9+-]{3,20}>"
_MINUTES = r"(?::[0-5]?[0-9]){0,2}"
_OFFSET = rf"[+-]?(?:[01]?[0-9]|2[0-3]){_MINUTES}"
_NUMBER = r"[1-9][0-9]?|[12][0-9]{2}|3[0-5][0-9]|36[0-5]"
_DAY = rf"M(?:0?[1-9]|1[0-2])\.[1-5]\.[0-6]|J0{{0,9}}(?:{_NUMBER})|0{{0,9}}(?:0|{_NUMBER})"
_CHANGE = rf"(?:{_DAY})(?:/[+-]?[01]?[0-9]{{1,2}}{_MINUTES})?"
_RULE = re.compile(rf"({_NAME})({_OFFSET})(?:({_NAME})({_OFFSET})?(?:,({_CHANGE}),({_CHANGE}))?)?")
# The dates of summer time in the United States, which libc takes when a rule gives none.
_US_START = "M3.2.0"
_US_END = "M11.1.0"
_WINTER = 0
_SUMMER = 1
_YEARS = range(1969, 2400)


def read_rule(text: str) -> ZoneInfo | None:
    """Return the zone that a POSIX rule describes, or None if the text is not one.

    zoneinfo reads such rules differently from libc. So every clock change up to the year 2399 is
    worked out here, and handed to zoneinfo as a zone file in memory.
    """
    found = _RULE.fullmatch(text)
    if not found:
        return None
    name, offset, summer_name, summer_offset, start, end = found.groups()
    winter = -_seconds(offset)  # POSIX counts westwards
    kinds = [(name, winter)]
    changes = {}
    if summer_name:
        summer = -_seconds(summer_offset) if summer_offset else winter + 3600
        if summer >= 86400:  # more than `datetime` can hold
            return None
        kinds.append((summer_name, summer))
        for year in _YEARS:  # a rule gives each change in the local time in force before it
            changes[_local_time(end or _US_END, year) - summer] = _WINTER
            changes[_local_time(start or _US_START, year) - winter] = _SUMMER
    data = _zone_file(kinds, dict(sorted(changes.items())))
    return ZoneInfo.from_file(io.BytesIO(data), text)


def _seconds(text: str) -> int:
    """Convert `[+-]HH[:MM[:SS]]` to seconds."""
    parts = zip(text.lstrip("+-").split(":"), (3600, 60, 1), strict=False)
    seconds = sum(int(part) * size for part, size in parts)
    return -seconds if text.startswith("-") else seconds


def _local_time(change: str, year: int) -> int:
    """Return when a change such as `M3.5.0/3` happens that year, in local seconds since 1970."""
    day, _, clock = change.partition("/")
    return (_date(day, year) - date(1970, 1, 1)).days * 86400 + _seconds(clock or "2")


def _date(text: str, year: int) -> date:
    """Return the date that `Jn`, `n` or `Mmonth.week.weekday` names in that year."""
    if text[0] == "J":  # Feb 29 is never counted, so count in 1970, which has none
        return (date(1970, 1, 1) + timedelta(int(text[1:]) - 1)).replace(year=year)
    if text[0] != "M":  # a day of the year, from 0
        return date(year, 1, 1) + timedelta(int(text))
    month, week, weekday = map(int, text[1:].split("."))
    first = date(year, month, 1)
    day = first + timedelta((weekday - first.isoweekday()) % 7 + 7 * (week - 1))
    return day if day.month == month else day - timedelta(7)  # week 5 means the last


def _zone_file(kinds: list[tuple[str, int]], changes: dict[int, int]) -> bytes:
    """Build a binary zone file (TZif, RFC 8536), which is the only input that zoneinfo takes.

    `kinds` holds the name and offset of winter time, and then of summer time. `changes` maps each
    instant to the index of the kind that begins then.
    """
    names = records = b""
    for is_summer, (name, offset) in enumerate(kinds):
        records += struct.pack(">lBB", offset, is_summer, len(names))
        names += name.strip("<>").encode() + b"\0"
    header = struct.Struct(">5s27x3l")  # the magic, then the counts of changes, kinds and letters
    headers = header.pack(b"TZif2", 0, 0, 0)  # an empty version 1 block, which readers skip
    headers += header.pack(b"TZif2", len(changes), len(kinds), len(names))
    instants = struct.pack(f">{len(changes)}q", *changes)
    return headers + instants + bytes(changes.values()) + records + names + b"\n\n"
