"""Looks up time zones, finds their clock changes, and parses times that are written in them.

An instant is in Unix seconds, and an offset is in seconds east of UTC.
"""

import os
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple

from pycron.errors import PycronError, suggest
from pycron.root import rooted
from pycron.units import DAY, parse_duration

_SYSTEM_ZONE = "/etc/localtime"
_MAX_FILE = 1 << 20
_LONG_AGO = -(1 << 62)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Change(NamedTuple):
    """The offset is `before` until the instant `at`, and `after` from then on."""

    at: int
    before: int
    after: int


@cache
def _no_change(offset: timedelta) -> Change:
    """Return a `Change` that stands for a steady offset: it is long ago, and changes nothing."""
    seconds = int(offset.total_seconds())
    return Change(_LONG_AGO, seconds, seconds)


class Zone:
    """Converts between instants and local times in one time zone, and finds its clock changes."""

    def __init__(self, name: str, rules: tzinfo) -> None:
        self.name = name
        self.rules = rules
        self.change_near = lru_cache(maxsize=2048)(self._change_near)  # a cache for each zone

    # These two run for every time that is shown, so they pass arguments by position, for speed.
    def local(self, instant: float) -> datetime:
        return (_EPOCH + timedelta(0, instant)).astimezone(self.rules)  # 0 days, and seconds

    def iso(self, instant: float, timespec: str = "seconds") -> str:
        return self.local(instant).isoformat("T", timespec)

    def readable(self, instant: float, *, weekday: bool = False) -> str:
        """Format an instant for people, without the zone, which they are told elsewhere."""
        return self.local(instant).strftime(
            "%a %Y-%m-%d %H:%M:%S" if weekday else "%Y-%m-%d %H:%M:%S"
        )

    def offset(self, instant: int) -> int:
        offset = datetime.fromtimestamp(instant, self.rules).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def _change_near(self, day: int) -> Change:
        """Return the clock change within two days of that day, counted from 1970.

        If there is none, the result lies long ago and has the same offset on both sides.
        """
        low = (day - 2) * DAY
        high = (day + 3) * DAY
        offset = datetime.fromtimestamp(low, self.rules).utcoffset()
        if offset == datetime.fromtimestamp(high, self.rules).utcoffset():
            return _no_change(offset)
        before = self.offset(low)
        after = self.offset(high)
        while high - low > 1:  # bisect, down to the second of the change
            middle = (low + high) // 2
            if self.offset(middle) == before:
                low = middle
            else:
                high = middle
        return Change(high, before, after)

    def instant_of(self, moment: datetime) -> float:
        """Convert a date and time to an instant, in this zone unless it has its own.

        If a clock change repeats the local time, return its first occurrence. If a change skips
        the local time, return the instant of that change.
        """
        if moment.tzinfo:
            return moment.timestamp()
        local = moment.replace(tzinfo=UTC).timestamp()
        change_at, old_offset, new_offset = self.change_near(int(local // DAY))
        if local < change_at + old_offset:
            return local - old_offset
        return max(local - new_offset, change_at)  # a skipped time would fall before the change


@lru_cache(maxsize=256)
def changes_between(zone: Zone, low: int, high: int) -> list[Change]:
    """Return the clock changes in (low, high], in order."""
    # `change_near` covers five days, so asking about every fourth misses nothing.
    near = {zone.change_near(day) for day in range(low // DAY, high // DAY + 5, 4)}
    return sorted(change for change in near if low < change.at <= high)


def get_zone(name: str) -> Zone:
    """Return the zone with that IANA name or POSIX rule. A zone's own `name` always finds it."""
    name = _clean_name(name)
    return _zone_in_file(name) if name == _SYSTEM_ZONE else _zone_named(name)


def without_quotes(name: str) -> str:
    """Remove the quotes around a value, which Docker's env files leave in."""
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] in "\"'" else name


def _clean_name(name: str) -> str:
    """Strip a zone's name of blanks, quotes and the leading colon that TZ allows."""
    return without_quotes(name.strip()).removeprefix(":")


@cache
def _zone_named(name: str) -> Zone:
    """Look up an IANA name or a POSIX rule. The error for an unknown one suggests a name."""
    if name.upper() in ("UTC", "UTC0"):
        return Zone("UTC", UTC)
    import zoneinfo

    try:
        return Zone(name, zoneinfo.ZoneInfo(name.rpartition("/zoneinfo/")[2]))
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        # zoneinfo raises any of these for a name that it lacks, which may still be a POSIX rule.
        from pycron.schedule.posix import read_rule

        rules = read_rule(name)
        if rules:
            return Zone(name, rules)
        known = zoneinfo.available_timezones()
        as_city = "/" + name.lower()  # so that `berlin` suggests Europe/Berlin
        full_name = next((zone for zone in sorted(known) if zone.lower().endswith(as_city)), name)
        hint = suggest(full_name, known) or "use a name such as Europe/Berlin"
        raise PycronError(f"unknown time zone '{name}'", hint, name) from None


def _zone_in_file(path: str) -> Zone:
    """Return the zone in a file. It is read each time, so that a reload sees a new one."""
    # The path may become the zone's name, so keep it as given, without PYCRON_ROOT before it.
    given_path = path
    if path == _SYSTEM_ZONE:
        path = _system_file()
    try:
        return _zone_in_bytes(_read_zone_file(path), given_path, os.path.realpath(path))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "set TZ to a name such as Europe/Berlin"
        raise PycronError(f"cannot read a time zone from {path}: {reason}", hint, path) from None


def _system_file() -> str:
    """Return the path of /etc/localtime: the one under PYCRON_ROOT if it exists, else the real."""
    path = rooted(_SYSTEM_ZONE)
    return path if os.path.lexists(path) else _SYSTEM_ZONE


def _read_zone_file(path: str) -> bytes:
    """Return a zone file's bytes. Raise if it is not one, or is cut short."""
    if not os.path.isfile(path):
        raise OSError("it is not a file")
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE)
    is_version_1 = data[4:5] == b"\0"  # later versions end with a line of text
    is_whole = is_version_1 or re.search(rb"\n[ -~]*\n\Z", data)
    if not (data.startswith(b"TZif") and is_whole):
        raise ValueError("it is not a whole zone file")
    return data


@lru_cache(maxsize=8)
def _zone_in_bytes(data: bytes, path: str, real_path: str) -> Zone:
    """Return the zone in a file's bytes, under a name that `get_zone` can find it by again.

    Only a zone's name is stored and sent, so a name that other machines know is preferred.
    """
    if data.endswith(b"\nUTC0\n"):
        return _zone_named("UTC")
    from pycron.schedule import zone_files

    rules = zone_files.rules_in(data)
    name = zone_files.portable_name(data, real_path)
    if name:
        return _zone_named(name)
    if path == _SYSTEM_ZONE:
        return Zone(path, rules)
    # No other path can serve as a name. `get_zone` opens no path but /etc/localtime, or a crontab
    # could make it read an arbitrary file. The file's POSIX rule is the best name that is left.
    return Zone(zone_files.last_rule(data), rules)


def default_zone(name: str | None = None) -> Zone:
    """Return the named zone, else that of TZ, else the system's."""
    chosen = _clean_name(name or os.environ.get("TZ", ""))
    if chosen:
        is_file = chosen[0] == "/" and "/zoneinfo/" not in chosen
        return _zone_in_file(chosen) if is_file else get_zone(chosen)
    # Docker makes a folder of a mount whose source is missing, and libc then uses UTC.
    path = _system_file()
    has_zone = os.path.isfile(path) and os.path.getsize(path)
    return get_zone(_SYSTEM_ZONE if has_zone else "UTC")


def parse_instant(text: str, zone: Zone) -> float:
    """Parse an ISO date and time. With no offset, it is in that zone."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        hint = "write it like 2027-06-01T09:00 or 2027-06-01T09:00:00+02:00"
        raise PycronError(f"'{text}' is not a date and time", hint, text) from None
    if not 1970 <= moment.year <= 2199:
        raise PycronError(f"year {moment.year} is out of range (1970-2199)", culprit=text)
    return zone.instant_of(moment)


def parse_moment(text: str, zone: Zone, now: float, *, future: bool = False) -> float:
    """Parse "now", a date and time, a time of day or a duration, and return the instant.

    A time of day or a duration counts back from now, or forward with `future`.
    """
    if text == "now":
        return now
    direction = 1 if future else -1
    is_time_of_day = re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?", text)
    if is_time_of_day:
        clock = text if text[2] == ":" else "0" + text  # ISO wants 09:00, not 9:00
        moment = datetime.fromisoformat(f"{zone.local(now).date()}T{clock}")
        is_ahead = zone.instant_of(moment) > now
        if is_ahead != future:  # today's is on the wrong side of now
            moment += timedelta(days=direction)
        return zone.instant_of(moment)
    is_duration = re.fullmatch(r"[0-9][0-9.wdhms]*[wdhms]", text)
    if is_duration:
        return now + parse_duration(text) * direction
    return parse_instant(text, zone)
