"""Time zones as integer offsets, and the instants at which they change."""

import os
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple

from pycron.errors import PycronError, suggest
from pycron.units import parse_duration

DAY = 86400
_SYSTEM_ZONE = "/etc/localtime"
_LONG_AGO = -(1 << 62)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Change(NamedTuple):
    """The offset is `before` until the instant `at`, and `after` from then on."""

    at: int
    before: int
    after: int


class Zone:
    def __init__(self, name: str, rules: tzinfo) -> None:
        self.name = name
        self.rules = rules
        self.change_near = lru_cache(maxsize=2048)(self._change_near)
        self._offset = lru_cache(maxsize=2048)(self.offset)

    # These two run for every time that is shown, and keywords would slow them.
    def local(self, instant: float) -> datetime:
        return (_EPOCH + timedelta(0, instant)).astimezone(self.rules)

    def iso(self, instant: float, timespec: str = "seconds") -> str:
        return self.local(instant).isoformat("T", timespec)

    def offset(self, instant: int) -> int:
        offset = datetime.fromtimestamp(instant, self.rules).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def _change_near(self, day: int) -> Change:
        """The clock change within two days of this one; with none, a change that is no change."""
        low, high = (day - 2) * DAY, (day + 3) * DAY
        before, after = self._offset(low), self._offset(high)
        if before == after:
            return Change(_LONG_AGO, before, after)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.offset(middle) == before else (low, middle)
        return Change(high, before, after)

    def instant_of(self, moment: datetime) -> float:
        """A repeated local time is its first pass; a skipped one is the end of the gap."""
        if moment.tzinfo:
            return moment.timestamp()
        local = moment.replace(tzinfo=UTC).timestamp()
        at, before, after = self.change_near(int(local // DAY))
        return local - before if local < at + before else max(local - after, at)


@lru_cache(maxsize=256)
def changes_between(zone: Zone, low: int, high: int) -> list[Change]:
    near = {zone.change_near(day) for day in range(low // DAY, high // DAY + 5, 4)}
    return sorted(change for change in near if low < change.at <= high)


@cache
def get_zone(name: str) -> Zone:
    name = name.removeprefix(":")
    if name.upper() in ("UTC", "UTC0"):
        return Zone("UTC", UTC)
    import zoneinfo

    try:
        if name != _SYSTEM_ZONE:
            return Zone(name, zoneinfo.ZoneInfo(name.rpartition("/zoneinfo/")[2]))
        with open(name, "rb") as file:
            return Zone(name, zoneinfo.ZoneInfo.from_file(file))
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        known = zoneinfo.available_timezones()
        cities = (zone for zone in sorted(known) if zone.lower().endswith("/" + name.lower()))
        hint = suggest(next(cities, name), known) or "use a name such as Europe/Berlin"
        raise PycronError(f"unknown time zone '{name}'", hint, name) from None


def default_zone(name: str | None = None) -> Zone:
    """The named zone, else TZ, else the system's."""
    if chosen := name or os.environ.get("TZ"):
        return get_zone(chosen)
    if not os.path.exists(_SYSTEM_ZONE):
        return get_zone("UTC")
    _, is_named, linked = os.path.realpath(_SYSTEM_ZONE).rpartition("/zoneinfo/")
    return get_zone(linked.replace("Etc/UTC", "UTC") if is_named else _SYSTEM_ZONE)


def parse_instant(text: str, zone: Zone) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        hint = "write it like 2027-06-01T09:00 or 2027-06-01T09:00:00+02:00"
        raise PycronError(f"'{text}' is not a date and time", hint, text) from None
    if not 1970 <= moment.year <= 2199:
        raise PycronError(f"year {moment.year} is out of range (1970-2199)", culprit=text)
    return zone.instant_of(moment)


def parse_moment(text: str, zone: Zone, now: float, *, future: bool = False) -> float:
    """A date and time, or the nearest such time of day, or a duration from now."""
    if re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?", text):
        clock = text if text[2] == ":" else "0" + text
        today = datetime.fromisoformat(f"{zone.local(now).date()}T{clock}")
        if (zone.instant_of(today) > now) != future:
            today += timedelta(days=1 if future else -1)
        return zone.instant_of(today)
    if re.fullmatch(r"[0-9][0-9.wdhms]*[wdhms]", text):
        return now + parse_duration(text) * (1 if future else -1)
    return now if text == "now" else parse_instant(text, zone)
