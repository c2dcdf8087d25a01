"""Describes a schedule in words and lists its next times, with no scheduler or journal."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from pycron.config.dialects import get_dialect
from pycron.errors import UsageError
from pycron.schedule.cron import Cron
from pycron.schedule.describe import describe
from pycron.schedule.parse import FieldError, parse_schedule
from pycron.schedule.triggers import At, Schedule
from pycron.schedule.zones import Zone

if TYPE_CHECKING:
    from pycron.model.job import Job

MAX_TIMES = 1_000_000


class Preview(NamedTuple):
    """Holds a schedule expression, its description and its next times."""

    expression: str
    description: str
    zone: Zone
    times: list[int]
    is_over: bool  # its date is past, or does not exist
    warnings: tuple[FieldError, ...]

    def to_json(self, *, with_warnings: bool = False) -> dict[str, Any]:
        shape = {
            "expression": self.expression,
            "description": self.description,
            "timezone": self.zone.name,
            "times": list(map(self.zone.iso, self.times)),
        }
        warnings = [f"{warning.message}; {warning.hint}" for warning in self.warnings]
        return shape | {"warnings": warnings} if with_warnings else shape


def preview(
    expression: str,
    zone: Zone,
    *,
    dialect: str,
    name: str,
    after: int,
    count: int | None,
    end: float = math.inf,
) -> Preview:
    """Parse an expression, and list its times after `after`, up to `count` or `end`.

    The job's `name` is the seed that picks the values of H and ~.
    """
    schedule, warnings = parse_schedule(expression, zone, name, get_dialect(dialect).syntax)
    _refuse_too_many_times([(schedule, after)], end, count)
    until_end = takewhile(lambda slot: slot <= end, schedule.times_after(after))
    times = list(islice(until_end, count))
    # Only these two kinds of schedule can be over. Others, such as @reboot, can run although they
    # list no times.
    is_by_clock = isinstance(schedule, Cron | At)
    is_over = is_by_clock and not times and schedule.next_after(after) is None
    return Preview(
        expression=expression,
        description=describe(schedule, zone),
        zone=zone,
        times=times,
        is_over=is_over,
        warnings=warnings,
    )


def agenda(
    jobs: "Mapping[str, Job]", after: int, count: int | None, end: float
) -> "list[tuple[int, Job]]":
    """List (time, job) for each run that a scheduler started at `after` would make, in order."""
    # Each job's plan is its schedule, and the time after which that applies.
    plans = {name: job.as_if_started(after) for name, job in jobs.items() if job.options.enabled}
    _refuse_too_many_times(plans.values(), end, count)

    def slots_of(name: str) -> Iterator[tuple[int, str]]:
        schedule, start = plans[name]
        return ((slot, name) for slot in schedule.times_after(start))

    in_order = heapq.merge(*map(slots_of, plans))
    until_end = takewhile(lambda slot: slot[0] <= end, in_order)
    return [(at, jobs[name]) for at, name in islice(until_end, count)]


def _refuse_too_many_times(
    plans: Iterable[tuple[Schedule, int]], end: float, count: int | None
) -> None:
    """Raise if there is no `count` and the schedules have more than MAX_TIMES times by `end`.

    Each plan is a schedule, with the time after which to count.
    """
    counts = (schedule.count(after, int(end)) for schedule, after in plans)
    if count is None and sum(counts) > MAX_TIMES:
        raise UsageError(f"that is more than the limit of {MAX_TIMES:,} times", "add -n")
