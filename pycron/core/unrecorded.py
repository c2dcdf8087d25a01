"""Writes off work that the last scheduler may have done while it could not record it.

That happens if the disk was full or the power was cut. Running a job twice is taken to be worse
than missing it once, so none of this work is done again.

A slot is one time at which a job is due, and to claim it is to move the job's `mark` past it. A
calendar may move a slot: `run_time(slot)` is when it runs, and `due_through(time)` is how far the
slots have got by that time.
"""

from pycron.core import due, endings, moves, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.pause import pause_end
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, MISSED, RUNNING, TASKS, Cause, Run
from pycron.model.slot import Slot
from pycron.model.state import JobState, Unrecorded
from pycron.model.task import Task, first_run
from pycron.schedule.triggers import Delay, Schedule


def write_off(core: Core, unrecorded: Unrecorded) -> None:
    """Record as missed or interrupted all that may have run unrecorded, so none of it runs twice.

    It is called at start-up, when the journal still shows that work as due, queued or running.
    """
    journal_runs = [core.state.runs[run_id] for run_id in unrecorded.runs]
    task_runs = [_take_from_queue(core, task) for task in unrecorded.tasks]
    # Slots come before runs, since the open runs show which slots are on record already.
    for job in core.jobs.values():
        _write_off_slots(core, job, unrecorded.through)
    for run in (*journal_runs, *task_runs):
        _write_off_run(core, run, Why.UNRECORDED, last_alive_at=unrecorded.seen_at)


def _take_from_queue(core: Core, task: Task) -> Run:
    """Give a waiting task a slot, which takes it out of the task queue, and return its run."""
    slot = Slot(
        id=core.state.next_id,
        job=task.name,
        scheduled_at=task.due,
        cause=Cause.TASK,
        task=task.spec,
    )
    core.state.put_slot(slot)
    run = first_run(task, slot.id)
    core.state.put_run(run)
    return run


def close_again(core: Core, run_id: int) -> None:
    """Close a run that this node saw end, but that is open again because Redis has lost writes.

    If a live node has started it again meanwhile, it is left to finish.
    """
    run = core.state.runs.get(run_id)
    if run is None:
        return
    live_nodes = [peer.token for peer in core.view.peers]
    is_running_again = run.state is RUNNING and run.owner in live_nodes
    if not is_running_again:
        _write_off_run(core, run, Why.LOST_BY_REDIS, last_alive_at=core.now)


def _write_off_run(core: Core, run: Run, why: Why, *, last_alive_at: float) -> None:
    """Record a running run as interrupted, or a queued one as missed, with no retry."""
    state = INTERRUPTED if run.state is RUNNING else MISSED
    job = core.job_of(run)
    run = endings.cut_short(core, run, state, why(), last_alive_at)
    endings.record(core, job, run)
    is_last_attempt = not any(other.slot == run.slot for other in core.index.siblings(run))
    if is_last_attempt:  # only that one counts towards the outcome of its slot
        outcomes.share_ended(core, job, run)


def _write_off_slots(core: Core, job: Job, through: float) -> None:
    """Claim a job's slots that may have run by the time `through`, and record them as missed."""
    job_state = core.state.of(job.name)
    was_paused = pause_end(job_state, core.state.of(TASKS)) > through
    first = job_state.next_slot
    if first is None or was_paused:  # so nothing can have run
        return
    claim_through = job.calendar.due_through(int(through))
    if _has_run_timer_fired(job_state, through):
        # The slot may have run, even if the calendar has since been edited to put it off.
        claim_through = max(claim_through, int(first))
    elif job.calendar.run_time(first) > through:
        return  # no slot had fallen due
    schedule = moves.unclaimed_schedule(job, job_state)
    claimed = moves.advanced(core, job, job_state, schedule, claim_through)
    mark = max(job_state.mark, claimed.mark)  # it never goes back, or slots would come again
    core.state.put_job(claimed._replace(mark=mark))
    _record_as_missed(core, job, schedule, first, claim_through)


def _has_run_timer_fired(job_state: JobState, through: float) -> bool:
    """Return whether the last scheduler's timer for running the job had fired by that time.

    A timer at a moved slot's own time does not count. It only pings the job's monitor.
    """
    was_only_for_a_ping = job_state.due in (job_state.moved_slot, job_state.early_slot)
    return (job_state.due or 0) <= through and not was_only_for_a_ping


def _record_as_missed(core: Core, job: Job, schedule: Schedule, first: float, end: int) -> None:
    """Record the slots from `first` up to `end` as missed.

    The latest of these slots may still have open runs. Such slots are already on record, and are
    left out.
    """
    on_record = {run.scheduled_at for run in core.index.runs_of(job.name)}
    last = schedule.latest(int(first), end)  # None if there is no slot after `first`
    while last is not None and last in on_record:
        end = last - 1
        last = schedule.latest(int(first), end)
    is_first_on_record = first in on_record
    calendar_may_skip_some = job.calendar and not isinstance(job.schedule, Delay)
    if calendar_may_skip_some:  # `due.miss` records those as skipped, and the rest as missed
        start = int(first) + 1 if is_first_on_record else int(first)
        due.miss(core, job, schedule, start, end, Why.UNRECORDED())
    elif last or not is_first_on_record:
        count = 1 + schedule.count(int(first), end)
        due.pass_over(core, job, first, last or first, MISSED, Why.UNRECORDED(), count)
