"""How much of the coming year a job's calendars take away.

A slot is a time at which a job is due. A follower is an `@after` job, and its heads are the
scheduled jobs at the start of its pipeline.
"""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import Literal, NamedTuple

from pycron.config.dates import whole_days
from pycron.config.problems import Problem
from pycron.model.graph import Graph, parents_of
from pycron.model.job import Job
from pycron.schedule.calendar import Calendar
from pycron.schedule.triggers import Schedule, shared_schedule
from pycron.schedule.zones import Zone

_DAY = 86400
_DAYS_A_YEAR = 365
_MOST_HOLIDAYS = 25  # few countries have more than 20 that fall on weekdays


class Loss(NamedTuple):
    left_out: int
    total: int
    unit: Literal["slot", "day"]  # days, for a job that has no slots by the clock


def count_left_out(jobs: Mapping[str, Job], now: int) -> dict[str, Loss]:
    """Return what each job with a calendar loses in the coming year."""
    end = now + _DAYS_A_YEAR * _DAY

    @cache
    def count(schedule: Schedule, calendar: Calendar) -> Loss:
        spans = [(first - 1, last) for first, last, out in calendar.split(now + 1, end) if out]
        if total := schedule.count(now, end):
            left_out = sum(schedule.count(*span) for span in spans)
            return Loss(min(left_out, total), total, "slot")  # a busy join's counts are estimates
        seconds = sum(last - after for after, last in spans)
        return Loss(round(seconds / _DAY), _DAYS_A_YEAR, "day")

    return {job.name: count(slots, job.calendar) for job, slots in _with_calendars(jobs)}


def check_holidays(jobs: Mapping[str, Job], now: int) -> Iterator[Problem]:
    """Warn of each calendar that costs a job far more weekdays than a country has holidays."""
    skipped_weekdays = cache(_skipped_weekdays)
    warned_of: set[Calendar] = set()
    for job, slots in _with_calendars(jobs):
        if not job.options.skip_on or job.options.skip_on_events or job.calendar in warned_of:
            continue
        days = skipped_weekdays(job.calendar, job.zone, now)
        lost = sum(1 for first, last in days if slots.count(first - 1, last))
        if lost > _MOST_HOLIDAYS:
            warned_of.add(job.calendar)
            message = (
                f"{job.options.skip_on} takes {lost} weekdays from this job in the coming year,"
                " far more than a country's holidays"
            )
            hint = (
                'if it lists observances too, pick the days off: skip-on-events="Public holiday";'
                " if all are meant, write skip-on-events=*"
            )
            yield Problem(job.origin.path, job.line, "warning", message, hint)


def _with_calendars(jobs: Mapping[str, Job]) -> Iterator[tuple[Job, Schedule]]:
    """Yield each job that leaves slots out, with its slots. A follower has those of its heads."""
    graph = None
    for job in jobs.values():
        if not (job.calendar or job.options.skip_on or job.options.only_on):
            continue
        if parents_of(job):
            graph = graph or Graph.of_jobs(jobs)
            yield job, shared_schedule([jobs[head].schedule for head in graph.roots(job.name)])
        else:
            yield job, job.schedule


def _skipped_weekdays(calendar: Calendar, zone: Zone, now: int) -> list[tuple[int, int]]:
    """Return the first and last second of each coming weekday that `skip-on` covers whole."""
    today = zone.local(now).date()
    days = (today + timedelta(offset) for offset in range(_DAYS_A_YEAR))
    weekdays = (whole_days(day, day, zone) for day in days if day.isoweekday() <= 5)
    return [
        span
        for span in weekdays
        if all(out and out.rule == "skip-on" for _, _, out in calendar.split(*span))
    ]
