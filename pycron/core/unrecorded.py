"""Writes off work that the last scheduler may have done while it could not record it.

None of it is done again. A slot is one time at which a job is due, and to claim it is to move the
job's `mark` past it. A calendar may move a slot: `run_time(slot)` is when it runs, and
`due_through(time)` is how far the slots have got by that time.
"""

from pycron.core import due, endings, moves, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.pause import pause_end
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, MISSED, RUNNING, TASKS, Cause, Run
from pycron.model.slot import Slot
from pycron.model.state import Unrecorded
from pycron.model.task import first_run
from pycron.schedule.triggers import Delay, Schedule


def write_off(core: Core, lost: Unrecorded) -> None:
    """Close the runs, tasks and slots that may have run unrecorded, so none is run again."""
    runs = [core.state.runs[run] for run in lost.runs]
    for task in lost.tasks:
        slot = Slot(core.state.next_id, task.name, task.due, Cause.TASK, task.spec)
        core.state.put_slot(slot)
        run = first_run(task, slot.id)
        core.state.put_run(run)
        runs.append(run)
    for job in core.jobs.values():
        _pass_over_slots(core, job, lost.through)
    for run in runs:
        _close(core, run, lost.seen_at)


def close_again(core: Core, run_id: int) -> None:
    """Close a run whose ending Redis has lost, unless a live node is running it again."""
    run = core.state.runs.get(run_id)
    alive = [peer.token for peer in core.view.peers]
    if run and not (run.state is RUNNING and run.owner in alive):
        _close(core, run, core.now, Why.LOST_BY_REDIS)


def _close(core: Core, run: Run, seen_at: float, why: Why = Why.UNRECORDED) -> None:
    """Record a running run as interrupted, or a queued one as missed, with no retry."""
    state = INTERRUPTED if run.state is RUNNING else MISSED
    job = core.job_of(run)
    run = endings.cut_short(core, run, state, why(), seen_at)
    endings.record(core, job, run)
    has_open_retry = any(other.slot == run.slot for other in core.index.siblings(run))
    if not has_open_retry:
        outcomes.share_ended(core, job, run)


def _pass_over_slots(core: Core, job: Job, through: float) -> None:
    """Claim a job's slots up to `through`, and record those with no open run as missed."""
    job_state = core.state.of(job.name)
    first = job_state.next_slot
    was_paused = pause_end(job_state, core.state.of(TASKS)) > through
    if first is None or was_paused:
        return
    second = job.calendar.due_through(int(through))
    # Today's calendar may differ from the last scheduler's, so trust the stored timer. If that
    # fired, `first` may have run, unless the timer was only to ping a monitor about a moved slot.
    has_timer_fired = (job_state.due or 0) <= through
    was_timer_for_a_ping = job_state.due in (job_state.moved_slot, job_state.early_slot)
    if has_timer_fired and not was_timer_for_a_ping:
        second = max(second, int(first))
    elif job.calendar.run_time(first) > through:
        return
    schedule = moves.unclaimed_schedule(job, job_state)
    claimed = moves.advanced(core, job, job_state, schedule, second)
    core.state.put_job(claimed._replace(mark=max(job_state.mark, claimed.mark)))
    _record_as_missed(core, job, schedule, first, second)


def _record_as_missed(core: Core, job: Job, schedule: Schedule, first: float, second: int) -> None:
    """Record the slots from `first` up to `second` as missed.

    The latest of them may have runs that are still open. Those are on record, and are left out.
    """
    with_runs = {run.scheduled_at for run in core.index.runs_of(job.name)}
    last = schedule.latest(int(first), second)  # None if there is no slot after `first`
    while last is not None and last in with_runs:
        second = last - 1
        last = schedule.latest(int(first), second)
    if job.calendar and not isinstance(job.schedule, Delay):  # left-out slots are only skipped
        start = int(first) + 1 if first in with_runs else int(first)
        due.miss(core, job, schedule, start, second, Why.UNRECORDED())
    elif last or first not in with_runs:
        count = 1 + schedule.count(int(first), second)
        due.pass_over(core, job, first, last or first, MISSED, Why.UNRECORDED(), count)
