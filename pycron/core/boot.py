"""Starts the jobs that run when the scheduler does: `@reboot` and `run-at-start`.

A slot is one time at which a job is due, and opening it queues its run.
"""

from pycron.core import admission
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import is_scheduled
from pycron.model.run import FOREVER, QUEUED, Cause
from pycron.schedule.triggers import Delay, Reboot


def open_slots(core: Core) -> None:
    """Open a slot for each `@reboot` and `run-at-start` job that this node can run."""
    for job in core.jobs.values():
        is_for_here = not core.view.peers or core.node.tags.issuperset(job.options.tags)
        if job.options.enabled and is_for_here and _runs_at_start(core, job):
            delay = job.options.initial_delay or 0
            admission.open_slot(core, job, _slot_time(core, job), Cause.REBOOT, delay)


def _slot_time(core: Core, job: Job) -> float:
    """Return the time for a job's slot at start-up, which is normally now.

    Scheduled slots fall on whole seconds. If now is a whole second and the job has a schedule, an
    instant later is used, so that this slot is not mistaken for a scheduled one.
    """
    could_pass_for_scheduled = core.is_timed(job) and is_scheduled(core.now)
    return admission.time_off_schedule(core, job) if could_pass_for_scheduled else core.now


def _runs_at_start(core: Core, job: Job) -> bool:
    """Return whether a job needs a run now that the scheduler has started.

    `run-at-start` adds none if the job has a run queued already, or its `@delay` is about to end.
    """
    if isinstance(job.schedule, Reboot):
        return True
    if not job.options.run_at_start:
        return False
    starts_at = core.now + (job.options.initial_delay or 0)
    next_due = core.state.of(job.name).due or FOREVER
    is_delay_job_due = isinstance(job.schedule, Delay) and next_due <= starts_at
    runs = core.index.runs_of(job.name)
    has_queued_run = any(run.state is QUEUED and run.attempt == 1 for run in runs)
    return not (has_queued_run or is_delay_job_due)
