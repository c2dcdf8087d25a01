"""Tracks where a job has got to, when `if-left-out` runs some of its slots at other times.

A slot is one time at which a job is due, and it is claimed once it has a run or a reason for having
none. Moved slots keep their order, so a job still claims them one after another. Only its timer
differs: `due` is when the next slot runs, and `moved_slot` says which slot that is. `mark` is the
last second claimed, and is never set later than the present. So a slot that is claimed ahead of its
own time is kept in `early_slot` instead.
"""

from pycron.core import days_off
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.state import JobState
from pycron.schedule.triggers import Schedule, Without, aligned_to_delay_end


def unclaimed_schedule(job: Job, job_state: JobState) -> Schedule:
    """Return the job's schedule, without any slot that has already been run ahead of its time."""
    schedule = aligned_to_delay_end(job.schedule, job_state.hold)
    return Without(schedule, job_state.early_slot) if job_state.early_slot else schedule


def advanced(
    core: Core, job: Job, job_state: JobState, schedule: Schedule, through: int
) -> JobState:
    """Return a job's state with its slots up to `through` claimed, and a timer for the next."""
    next_slot = schedule.next_after(through)
    has_moves = job.calendar.moves or job_state.moved_slot or job_state.early_slot
    if not has_moves:
        return job_state._replace(mark=through, due=next_slot)
    mark = min(through, int(core.now))
    is_claimed_early = through > mark
    if is_claimed_early:
        early_slot = through
    elif job_state.early_slot > mark:  # one was claimed early before, and its time has yet to come
        early_slot = job_state.early_slot
    else:
        early_slot = 0
    claimed = job_state._replace(mark=mark, early_slot=early_slot)
    return awaiting(core, job, claimed, next_slot)


def awaiting(core: Core, job: Job, job_state: JobState, slot: int | None) -> JobState:
    """Return a job's state with its timer set for when that slot runs.

    A monitor, such as Healthchecks, knows nothing of moves and expects a ping at each slot's own
    time. So a monitored job also wakes at those times, to send that ping.
    """
    if slot is None:
        return job_state._replace(due=None, moved_slot=0)
    runs_at = job.calendar.run_time(slot)
    due = runs_at
    if job.calendar.moves and days_off.is_monitored(core, job):
        ping_times = [move.slot for move in job.calendar.moves if move.slot > core.now]
        due = min([runs_at, *ping_times])
    is_unmoved = due == runs_at == slot
    return job_state._replace(due=due, moved_slot=0 if is_unmoved else slot)
