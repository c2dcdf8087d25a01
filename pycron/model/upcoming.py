"""Works out when a job will next run, from its stored state, for listings and metrics.

A job's calendar holds the times that options such as `skip-on` leave out, or move to another day.
"""

from typing import Protocol

from pycron.model.run import FOREVER
from pycron.schedule.calendar import END, Calendar
from pycron.schedule.triggers import Delay, Schedule, aligned_to_delay_end


class Timed(Protocol):
    """Anything that has a job's schedule and calendar."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def calendar(self) -> Calendar: ...


def next_slot(
    job: Timed, due: float | None, delay_end: int, paused_until: float, now: float
) -> float | None:
    """Return when an enabled job will next run, or None if that is never or not yet known.

    `due` is the job's stored timer, and `delay_end` is the end of its initial delay. Usually `due`
    is the answer. The schedule is searched instead if `due` has passed, falls within a pause or
    the delay, or is left out or moved by the calendar.
    """
    if paused_until >= FOREVER:
        return None
    earliest = max(now, paused_until, delay_end - 1)  # it may run as the delay ends
    calendar = job.calendar
    if due is not None and due > earliest and not _is_left_out_or_moved(calendar, due):
        return due
    schedule = job.schedule
    if isinstance(schedule, Delay):
        # An `@delay` job has no times to search, only the timer that is set when its run ends.
        return None if due is None else _first_allowed_time(calendar, max(earliest, due))
    run_times = calendar.run_times(aligned_to_delay_end(schedule, delay_end))
    return run_times.next_after(int(earliest))


def _first_allowed_time(calendar: Calendar, earliest: float) -> float | None:
    """Return the first time from `earliest` on that the calendar does not leave out."""
    for first, _, left_out in calendar.split(int(earliest), END):
        if not left_out:
            return max(earliest, first)
    return None


def _is_left_out_or_moved(calendar: Calendar, due: float) -> bool:
    if not calendar:
        return False
    return bool(calendar.at(due)) or calendar.run_time(due) != due
