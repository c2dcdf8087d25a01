"""What became of a job's slots, day by day."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from pycron.client.pruned import pruned
from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, SUCCEEDED
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone

MENDED = "mended"  # it failed, and succeeded when it was run again
OPEN = "open"
_MOST_SLOTS = 5000
_LONGEST_SPREAD = 400  # days


class Days(NamedTuple):
    """How many of a job's slots had each outcome, by day."""

    outcomes: dict[date, Counter[str]]
    is_partial: bool  # older slots have been pruned, or were too many to read


def bounds(day: date, zone: Zone) -> tuple[float, float]:
    """Return the instants at which a day begins and ends."""
    midnight = datetime.combine(day, time())
    return zone.instant_of(midnight), zone.instant_of(midnight + timedelta(days=1))


def by_day(journal: Journal, name: str, schedule: Schedule | None, zone: Zone) -> Days:
    """Count a job's slots by day and outcome. A slot counts once, with its latest outcome."""
    latest: dict[float, str] = {}
    slots = journal.slots.outcomes(name, _MOST_SLOTS)
    for at, outcome in slots:
        is_mended = outcome == SUCCEEDED and latest.get(at) in (*FAILURES, MENDED)
        latest[at] = MENDED if is_mended else outcome or OPEN
    days: dict[date, Counter[str]] = defaultdict(Counter)
    for at, outcome in latest.items():
        days[zone.local(at).date()][outcome] += 1
    ran = sorted(at for at in latest if at % 1 == 0)  # those of triggers fall between the seconds
    for first, last, size, outcome in journal.slots.passed_over(name, _MOST_SLOTS):
        for start, end, count in _spread(first, last, size, schedule, zone):
            made_up = bisect_right(ran, end) - bisect_left(ran, start)
            if count > made_up:
                days[zone.local(start).date()][outcome] += count - made_up
    is_partial = len(slots) == _MOST_SLOTS or (
        pruned(journal, journal.job_state(name), [SUCCEEDED]).runs > 0
    )
    return Days(dict(days), is_partial)


def _spread(
    first: float, last: float, size: int, schedule: Schedule | None, zone: Zone
) -> Iterator[tuple[float, float, int]]:
    """Cut a stretch of slots at midnights, unless today's schedule does not account for it."""
    day, last_day = zone.local(first).date(), zone.local(last).date()
    pieces = []
    length = (last_day - day).days
    if schedule and 0 < length < _LONGEST_SPREAD:
        for offset in range(length + 1):
            start, end = bounds(day + timedelta(days=offset), zone)
            start, end = max(start, first), min(end - 1, last)
            pieces.append((start, end, schedule.count(int(start) - 1, int(end))))
    is_accounted_for = sum(count for _, _, count in pieces) == size
    yield from pieces if is_accounted_for else [(first, last, size)]
