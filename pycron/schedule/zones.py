"""Time zones as integer offsets, and the instants at which they change.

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
    return Change(_LONG_AGO, seconds := int(offset.total_seconds()), seconds)


class Zone:
    """Converts between instants and local times in one time zone, and finds its clock changes."""

    def __init__(self, name: str, rules: tzinfo) -> None:
        self.name = name
        self.rules = rules
        self.change_near = lru_cache(maxsize=2048)(self._change_near)

    # These two run for every time that is shown, and keywords would slow them.
    def local(self, instant: float) -> datetime:
        return (_EPOCH + timedelta(0, instant)).astimezone(self.rules)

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
        low, high = (day - 2) * DAY, (day + 3) * DAY
        offset = datetime.fromtimestamp(low, self.rules).utcoffset()
        if offset == datetime.fromtimestamp(high, self.rules).utcoffset():
            return _no_change(offset)
        before, after = self.offset(low), self.offset(high)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.offset(middle) == before else (low, middle)
        return Change(high, before, after)

    def instant_of(self, moment: datetime) -> float:
        """Convert a date and time to an instant, in this zone unless it has its own.

        A local time that occurs twice means the first. One that is skipped means the end of the
        gap.
        """
        if moment.tzinfo:
            return moment.timestamp()
        local = moment.replace(tzinfo=UTC).timestamp()
        at, before, after = self.change_near(int(local // DAY))
        return local - before if local < at + before else max(local - after, at)


@lru_cache(maxsize=256)
def changes_between(zone: Zone, low: int, high: int) -> list[Change]:
    """Return the clock changes in (low, high], in order."""
    near = {zone.change_near(day) for day in range(low // DAY, high // DAY + 5, 4)}
    return sorted(change for change in near if low < change.at <= high)


def get_zone(name: str) -> Zone:
    """Return the zone with that IANA name or POSIX rule. A zone's own `name` always finds it."""
    name = _bare(name)
    return _in_file(name) if name == _SYSTEM_ZONE else _named(name)


def without_quotes(name: str) -> str:
    """Remove the quotes around a value, which Docker's env files leave in."""
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] in "\"'" else name


def _bare(name: str) -> str:
    """Strip a zone's name of blanks, quotes and the leading colon that TZ allows."""
    return without_quotes(name.strip()).removeprefix(":")


@cache
def _named(name: str) -> Zone:
    """Look up an IANA name or a POSIX rule. The error for an unknown one suggests a name."""
    if name.upper() in ("UTC", "UTC0"):
        return Zone("UTC", UTC)
    import zoneinfo

    try:
        return Zone(name, zoneinfo.ZoneInfo(name.rpartition("/zoneinfo/")[2]))
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        from pycron.schedule.posix import read_rule

        if rules := read_rule(name):
            return Zone(name, rules)
        known = zoneinfo.available_timezones()
        cities = (zone for zone in sorted(known) if zone.lower().endswith("/" + name.lower()))
        hint = suggest(next(cities, name), known) or "use a name such as Europe/Berlin"
        raise PycronError(f"unknown time zone '{name}'", hint, name) from None


def _in_file(path: str) -> Zone:
    """Return the zone in a file. It is read each time, so that a reload sees a new one."""
    name, path = path, _system_file() if path == _SYSTEM_ZONE else path
    try:
        return _in_bytes(_read_zone_file(path), name, os.path.realpath(path))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "set TZ to a name such as Europe/Berlin"
        raise PycronError(f"cannot read a time zone from {path}: {reason}", hint, path) from None


def _system_file() -> str:
    """Return the path of /etc/localtime: under a trial's root folder if it is there, else ours."""
    return path if os.path.lexists(path := rooted(_SYSTEM_ZONE)) else _SYSTEM_ZONE


def _read_zone_file(path: str) -> bytes:
    if not os.path.isfile(path):
        raise OSError("it is not a file")
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE)
    is_whole = data[4:5] == b"\0" or re.search(rb"\n[ -~]*\n\Z", data)
    if not (data.startswith(b"TZif") and is_whole):
        raise ValueError("it is not a whole zone file")
    return data


@lru_cache(maxsize=8)
def _in_bytes(data: bytes, path: str, real_path: str) -> Zone:
    """Return the zone in a file's bytes, under a name that other machines know if it has one."""
    if data.endswith(b"\nUTC0\n"):
        return _named("UTC")
    from pycron.schedule import zone_files

    rules = zone_files.rules_in(data)
    if name := zone_files.portable_name(data, real_path):
        return _named(name)
    # Other paths are not for looking up, or a crontab could have any file opened.
    return Zone(path if path == _SYSTEM_ZONE else zone_files.last_rule(data), rules)


def default_zone(name: str | None = None) -> Zone:
    """Return the named zone, else that of TZ, else the system's."""
    if chosen := _bare(name or os.environ.get("TZ", "")):
        is_file = chosen[0] == "/" and "/zoneinfo/" not in chosen
        return _in_file(chosen) if is_file else get_zone(chosen)
    # Docker makes a folder of a mount whose source is missing, and libc then uses UTC.
    has_zone = os.path.isfile(path := _system_file()) and os.path.getsize(path)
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
    if re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?", text):
        clock = text if text[2] == ":" else "0" + text
        today = datetime.fromisoformat(f"{zone.local(now).date()}T{clock}")
        if (zone.instant_of(today) > now) != future:
            today += timedelta(days=1 if future else -1)
        return zone.instant_of(today)
    if re.fullmatch(r"[0-9][0-9.wdhms]*[wdhms]", text):
        return now + parse_duration(text) * (1 if future else -1)
    return now if text == "now" else parse_instant(text, zone)
