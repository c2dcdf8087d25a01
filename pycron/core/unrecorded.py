"""Work that the last scheduler may have done while it could not record it. None is done again."""

from pycron.core import due, endings, moves, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.pause import pause_end
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, MISSED, RUNNING, TASKS, Cause, Run
from pycron.model.slot import Slot
from pycron.model.state import Unrecorded
from pycron.model.task import first_run
from pycron.schedule.triggers import Delay


def write_off(core: Core, lost: Unrecorded) -> None:
    """Close the runs, tasks and slots that may have run unrecorded, so none is run again."""
    runs = [core.state.runs[run] for run in lost.runs]
    for task in lost.tasks:
        slot = Slot(core.state.next_id, task.name, task.due, Cause.TASK, task.spec)
        core.state.put_slot(slot)
        core.state.put_run(run := first_run(task, slot.id))
        runs.append(run)
    for job in core.jobs.values():
        _pass_over_slots(core, job, lost.through)
    for run in runs:
        _close(core, run, lost.seen_at)


def close_again(core: Core, run_id: int) -> None:
    """Close a run whose ending Redis has lost, unless a live node is running it again."""
    run, alive = core.state.runs.get(run_id), [peer.token for peer in core.view.peers]
    if run and not (run.state is RUNNING and run.owner in alive):
        _close(core, run, core.now, Why.LOST_BY_REDIS)


def _close(core: Core, run: Run, seen_at: float, why: Why = Why.UNRECORDED) -> None:
    """Record a running run as interrupted, or a queued one as missed, with no retry."""
    state = INTERRUPTED if run.state is RUNNING else MISSED
    job, run = core.job_of(run), endings.cut_short(core, run, state, why(), seen_at)
    endings.record(core, job, run)
    if all(retry.slot != run.slot for retry in core.index.siblings(run)):
        outcomes.share_ended(core, job, run)


def _pass_over_slots(core: Core, job: Job, through: float) -> None:
    """Claim a job's slots up to `through`, and record those with no open run as missed."""
    job_state, second = core.state.of(job.name), job.calendar.reached(int(through))
    first, is_paused = job_state.next_slot, pause_end(job_state, core.state.of(TASKS)) > through
    if first is None or is_paused:
        return
    # Its timer tells what the last scheduler did, by a calendar that may have been edited since.
    is_only_a_ping = job_state.due in (job_state.moved_slot, job_state.early_slot)
    if (job_state.due or 0) <= through and not is_only_a_ping:
        second = max(second, int(first))
    elif job.calendar.run_time(first) > through:
        return
    schedule, is_delay = moves.unclaimed_schedule(job, job_state), isinstance(job.schedule, Delay)
    claimed = moves.advanced(core, job, job_state, schedule, second)
    core.state.put_job(claimed._replace(mark=max(job_state.mark, claimed.mark)))
    # The latest slots may be known after all, from their runs that are still open.
    known = {run.scheduled_at for run in core.index.runs_of(job.name)}
    while (last := schedule.latest(int(first), second)) in known:
        second = int(last) - 1
    if job.calendar and not is_delay:
        start = int(first) + (first in known)
        due.miss(core, job, schedule, start, second, Why.UNRECORDED())
    elif last or first not in known:
        count = 1 + schedule.count(int(first), second)
        due.pass_over(core, job, first, last or first, MISSED, Why.UNRECORDED(), count)
