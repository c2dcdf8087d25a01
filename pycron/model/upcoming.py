"""When a job is next due, as its stored state tells."""

from typing import Protocol

from pycron.model.run import FOREVER
from pycron.schedule.calendar import END, Calendar
from pycron.schedule.triggers import Delay, Schedule, anchored


class Timed(Protocol):
    @property
    def schedule(self) -> Schedule: ...

    @property
    def calendar(self) -> Calendar: ...


def next_slot(
    job: Timed, due: float | None, hold: int, paused_until: float, now: float
) -> float | None:
    """Of a job that is enabled. `due` and `hold` are those of its `JobState`."""
    if paused_until >= FOREVER:
        return None
    earliest, calendar = max(now, paused_until, hold - 1), job.calendar
    if due is not None and due > earliest and not (calendar and _is_no_run(calendar, due)):
        return due
    if not isinstance(schedule := job.schedule, Delay):
        return calendar.run_times(anchored(schedule, hold)).next_after(int(earliest))
    if due is None:
        return None
    pieces = calendar.split(int(earliest := max(earliest, due)), END)
    return next((max(earliest, first) for first, _, out in pieces if not out), None)


def _is_no_run(calendar: Calendar, due: float) -> bool:
    """Return whether the slot of that time is left out, or runs at another."""
    return bool(calendar.at(due)) or calendar.run_time(due) != due
