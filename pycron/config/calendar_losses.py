"""Counts how much of the coming year a job's calendar leaves out, and warns if it is too much.

A slot is a time at which a job is due. A follower is an `@after` job, and its heads are the
scheduled jobs at the start of its pipeline. `Schedule.count(a, b)` counts the slots after second
`a`, up to and including `b`.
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
    """Says how many of a job's slots, or days, are left out in a year, and of how many."""

    left_out: int
    total: int
    unit: Literal["slot", "day"]  # days, for a job that has no slots by the clock


def count_left_out(jobs: Mapping[str, Job], now: int) -> dict[str, Loss]:
    """Return how much of the coming year is left out, for each job that has a calendar."""
    loss_of = cache(_loss)
    return {job.name: loss_of(slots, job.calendar, now) for job, slots in _with_calendars(jobs)}


def _loss(schedule: Schedule, calendar: Calendar, now: int) -> Loss:
    """Count the coming year's slots that a calendar leaves out.

    If the schedule has no slot in that year, count the days that are left out instead.
    """
    end = now + _DAYS_A_YEAR * _DAY
    pieces = calendar.split(now + 1, end)
    # Each span starts a second early, since `count` does not include its start.
    spans = [(first - 1, last) for first, last, left_out in pieces if left_out]
    total = schedule.count(now, end)
    if total:
        lost = sum(schedule.count(after, last) for after, last in spans)
        return Loss(min(lost, total), total, "slot")  # some counts are only estimates
    seconds = sum(last - after for after, last in spans)
    return Loss(round(seconds / _DAY), _DAYS_A_YEAR, "day")


def check_holidays(jobs: Mapping[str, Job], now: int) -> Iterator[Problem]:
    """Warn of each calendar that costs a job far more weekdays than a country has holidays.

    Published calendars often list observances too, such as Halloween, which are working days. A job
    that sets `skip-on-events` has chosen its events, and gets no warning.
    """
    skipped_weekdays = cache(_skipped_weekdays)
    warned_of: set[Calendar] = set()
    for job, slots in _with_calendars(jobs):
        skips_every_event = job.options.skip_on and not job.options.skip_on_events
        if not skips_every_event or job.calendar in warned_of:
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
    """Yield each job that has a calendar, with the schedule that the calendar applies to.

    A follower has no slots of its own, so its schedule is the slots that all of its heads share.
    """
    graph = None  # built only if a follower needs it
    for job in jobs.values():
        # `job.calendar` is false if it leaves nothing out, even though the job names a file.
        has_calendar = job.calendar or job.options.skip_on or job.options.only_on
        if not has_calendar:
            continue
        is_follower = bool(parents_of(job))
        if is_follower:
            graph = graph or Graph.of_jobs(jobs)
            heads = [jobs[name] for name in graph.roots(job.name)]
            yield job, shared_schedule([head.schedule for head in heads])
        else:
            yield job, job.schedule


def _skipped_weekdays(calendar: Calendar, zone: Zone, now: int) -> list[tuple[int, int]]:
    """Return the first and last second of each coming weekday that `skip-on` covers whole."""
    today = zone.local(now).date()
    skipped = []
    for offset in range(_DAYS_A_YEAR):
        day = today + timedelta(offset)
        is_weekend = day.isoweekday() > 5
        if is_weekend:
            continue
        first, last = whole_days(day, day, zone)
        pieces = calendar.split(first, last)
        if all(left_out and left_out.rule == "skip-on" for _, _, left_out in pieces):
            skipped.append((first, last))
    return skipped
