"""When a job is next due, as its stored state tells."""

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

    `due` is the timer in its stored state, and `delay_end` is the end of its initial delay.
    """
    if paused_until >= FOREVER:
        return None
    earliest = max(now, paused_until, delay_end - 1)
    calendar = job.calendar
    if due is not None and due > earliest and not _is_left_out_or_moved(calendar, due):
        return due
    schedule = job.schedule
    if not isinstance(schedule, Delay):
        run_times = calendar.run_times(aligned_to_delay_end(schedule, delay_end))
        return run_times.next_after(int(earliest))
    if due is None:  # an `@delay` job has no timer until its run ends
        return None
    earliest = max(earliest, due)
    for first, _, left_out in calendar.split(int(earliest), END):
        if not left_out:
            return max(earliest, first)
    return None


def _is_left_out_or_moved(calendar: Calendar, due: float) -> bool:
    if not calendar:
        return False
    return bool(calendar.at(due)) or calendar.run_time(due) != due
