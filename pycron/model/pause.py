"""Says what pauses a job: a pause of its own, or the global pause that `pause --all` turns on.

The global pause is the `paused_until` of the job state that one-off tasks share. So it is stored as
any other pause is, and also applies to jobs that are added later.
"""

from pycron.model.reason import Reason, Why
from pycron.model.run import Cause, Run
from pycron.model.state import JobState
from pycron.model.task import is_awaited

# The `paused_until` of a job that was resumed by name during the global pause.
EXEMPT = 0.0


def pause_end(job_state: JobState, global_pause: JobState) -> float:
    """Return when a job's pause ends: the later of its own and the global one, or 0 if exempt."""
    if job_state.paused_until == EXEMPT:
        return 0
    return max(job_state.paused_until or 0, global_pause.paused_until or 0)


def has_own_pause(job_state: JobState, at: float) -> bool:
    return (job_state.paused_until or 0) > at


def is_held(run: Run, task: str | None, paused_until: float, now: float) -> bool:
    """Say whether a pause keeps this run from starting. `task` is its JSON, if it is a task.

    A pause does not stop a run that a person started by hand, or waits for with `submit --wait`.
    """
    if paused_until <= now:
        return False
    is_triggered = run.cause in (Cause.MANUAL, Cause.TRIAL, Cause.RERUN)
    return not (is_triggered or is_awaited(task))


def why_skipped(job_state: JobState, at: float) -> Reason:
    """Return the reason for a skipped slot: the job's own pause, or else the global one."""
    return Why.PAUSED() if has_own_pause(job_state, at) else Why.ALL_PAUSED()


def why_held(job_state: JobState, at: float) -> Reason:
    """Return the reason for a waiting run: the job's own pause, or else the global one."""
    return Why.UNTIL_RESUMED() if has_own_pause(job_state, at) else Why.UNTIL_ALL_RESUMED()
