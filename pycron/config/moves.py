"""Applies the `if-left-out` option: adds to a job's calendar which slots move, and to when.

A slot is a time at which a job is due. A move runs a slot that the calendar leaves out on the next
or the previous allowed day. A follower is an `@after` job, and its heads are the scheduled jobs at
the start of its pipeline.
"""

from collections.abc import Iterator
from functools import cache
from typing import Literal

from pycron.config.problems import Problem, Report
from pycron.errors import PycronError
from pycron.model.graph import Graph, parents_of
from pycron.model.job import Job
from pycron.model.options import IfLeftOut, Options
from pycron.schedule.calendar import Calendar, Move
from pycron.schedule.cron import Cron
from pycron.schedule.moves import find_moves
from pycron.schedule.triggers import After, At, Every, Schedule
from pycron.schedule.zones import Zone
from pycron.units import DAY

_YEAR = 366 * DAY


def with_own_moves(
    calendar: Calendar, schedule: Schedule, zone: Zone, options: Options, now: int, report: Report
) -> Calendar:
    """Return the calendar with the moves that the job's `if-left-out` asks for.

    Warn if the option has no effect on this job, and raise if it cannot work.
    """
    option = f"if-left-out={options.if_left_out}"
    if isinstance(schedule, After):
        return calendar  # a follower gets its heads' moves later, in `pass_moves_down`
    if not (options.skip_on or options.only_on):
        report.warn(f"{option} does nothing without a calendar", "add skip-on or only-on")
        return calendar
    if not isinstance(schedule, Cron | At | Every):
        report.warn(f"{option} does nothing, since this job has no slots by the clock")
        return calendar
    if isinstance(schedule, Every) and options.initial_delay is not None:
        cause = "initial-delay gives an @every job new slots at each start"
        raise PycronError(f"{option} cannot work: {cause}", "take out one of the two")
    direction: Literal[1, -1] = 1 if options.if_left_out is IfLeftOut.NEXT else -1
    # A slot moves only to a weekday, unless `only-on` says which days count.
    moves = list(find_moves(schedule, calendar, zone, direction, any_day=bool(options.only_on)))
    if not moves and _loses_a_slot(schedule, calendar, now):
        cause = "none has an allowed day before its neighbouring slot"
        hint = "those slots are skipped; the option is for jobs that do not run every working day"
        report.warn(f"{option} moves none of the slots that are left out: {cause}", hint)
    return calendar.with_moves(moves)


def _loses_a_slot(schedule: Schedule, calendar: Calendar, now: int) -> bool:
    """Tell whether `skip-on` or `only-on` leaves out a future slot."""
    for interval in calendar.intervals:
        if interval.rule not in ("skip-on", "only-on") or interval.last <= now:
            continue
        # Count the slots in the interval's future part, up to a year of it, since it may never end.
        until = min(interval.last, max(now, interval.first) + _YEAR)
        after = max(now, interval.first - 1)  # `count` leaves out the second that it starts at
        if schedule.count(after, until):
            return True
    return False


def pass_moves_down(jobs: dict[str, Job]) -> Iterator[Problem]:
    """Copy the heads' moves into each follower's calendar, replacing the follower in `jobs`.

    If a head's slot moves from a holiday to the next day, its follower runs on that day too, and
    must not be left out for the holiday. Yield a warning for each `if-left-out` that does nothing.
    """
    if all(job.options.if_left_out is IfLeftOut.SKIP for job in jobs.values()):
        return
    graph = Graph.of_jobs(jobs)
    with_moves_of_heads = cache(_with_moves_of_heads)  # many followers share their calendars
    followers = [job for job in jobs.values() if parents_of(job)]
    for job in followers:
        heads = [jobs[name] for name in graph.roots(job.name) if name in jobs]
        calendar = with_moves_of_heads(job.calendar, tuple(head.calendar for head in heads))
        jobs[job.name] = job._replace(calendar=calendar)
        choice = job.options.if_left_out
        matches_a_head = any(head.options.if_left_out is choice for head in heads)
        if choice is not IfLeftOut.SKIP and not matches_a_head:
            message = f"if-left-out={choice} does nothing on an @after job"
            hint = "a follower moves with the head of its pipeline, so put the option there"
            yield Problem(job.origin.path, job.line, "warning", message, hint)


def _with_moves_of_heads(own: Calendar, heads: tuple[Calendar, ...]) -> Calendar:
    """Return a follower's calendar, with each slot moved to when the last of its heads runs it."""
    moved_slots = {move.slot for head in heads for move in head.moves}
    moves = []
    for slot in sorted(moved_slots):
        run_time = max(head.run_time(slot) for head in heads)
        if run_time != slot:
            moves.append(Move(slot, run_time))
    return own.with_moves(moves)
