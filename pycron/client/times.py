"""Parses the times that people type in flags and in URLs, and returns Unix times."""

import re
import time
from datetime import date, timedelta

from pycron.errors import PycronError, UsageError
from pycron.model.filters import ALWAYS, Period
from pycron.model.run import FOREVER
from pycron.schedule.zones import Zone, parse_moment


def read_moment(label: str, text: str, zone: Zone, now: float) -> float:
    """Parse a time that a user typed. An error begins with `label`."""
    try:
        return parse_moment(_as_date(text, zone, now), zone, now)
    except PycronError as error:
        raise UsageError(f"{label}: {error.message}", error.hint) from None


def read_period(since: str | None, until: str | None, zone: Zone, dashes: str = "") -> Period:
    """Parse `since` and `until` into a period. An end that is not given stays open.

    `dashes` is put before those two names in an error: "--" for flags, and "" for a URL.
    """
    now = time.time()
    since_label = f"{dashes}since"
    until_label = f"{dashes}until"
    start = read_moment(since_label, since, zone, now) if since else ALWAYS.since
    end = read_moment(until_label, until, zone, now) if until else ALWAYS.until
    last_day = _as_date(until or "", zone, now)
    is_one_whole_day = start == end and _is_date(last_day)  # as in --since today --until today
    if is_one_whole_day:
        end = _day_after(last_day, zone, now)
    if start >= end:
        raise UsageError(
            f"{since_label} ({zone.iso(start)}) is not before {until_label} ({zone.iso(end)})"
        )
    return Period(start, end)


def read_span(since: str, until: str | None, zone: Zone) -> tuple[float, float | None]:
    """Parse the start and the optional end of a backfill.

    An end that is a bare date means the last second of that day, or now if the day is not over.
    """
    now = time.time()
    start = parse_moment(_as_date(since, zone, now), zone, now)
    if not until:
        return start, None
    until = _as_date(until, zone, now)
    end = parse_moment(until, zone, now)
    if _is_date(until) and end <= now:
        end = min(now, _day_after(until, zone, now) - 1)
    return start, end


def end_after(seconds: float | None) -> float:
    """Return the time that is `seconds` from now, or FOREVER for None."""
    return FOREVER if seconds is None else time.time() + seconds


def seconds_meant(text: str) -> int:
    """Return how many seconds a typed time covers: 60 if it is given to the minute, else 1."""
    ends_with_minutes = re.search(r"(^|[T ])[0-9]{1,2}:[0-9]{2}($|[Z+-])", text)
    return 60 if ends_with_minutes else 1


def _is_date(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", text))


def _day_after(day: str, zone: Zone, now: float) -> float:
    """Return the time at which the day after this date begins."""
    return parse_moment(str(date.fromisoformat(day) + timedelta(days=1)), zone, now)


def _as_date(text: str, zone: Zone, now: float) -> str:
    """Turn `today` or `yesterday` into a date, and leave any other text as it is."""
    days_back = {"today": 0, "yesterday": 1}.get(text.lower())
    return text if days_back is None else str(zone.local(now).date() - timedelta(days=days_back))
