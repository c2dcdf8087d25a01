"""Pauses and resumes one job, or everything.

The pause of everything is kept in the state named `TASKS`, which no job can be called. A job that
is resumed while everything is paused gets `EXEMPT` as its `paused_until`. A slot is one time at
which a job is due.
"""

from pycron.core.core import Core
from pycron.model.pause import EXEMPT, has_own_pause
from pycron.model.run import SKIPPED, TASKS
from pycron.model.state import LETTERS
from pycron.schedule.triggers import Delay


def pause(core: Core, name: str, until: float | None) -> None:
    """Set when a job's pause ends, or with None remove the pause."""
    state = core.state
    if name == TASKS:  # an exemption lasts only until the pause of everything next changes
        for exempt in [each for each in state.job_states.values() if each.paused_until == EXEMPT]:
            state.put_job(exempt._replace(paused_until=None))
    state.put_job(state.of(name)._replace(paused_until=until, pause_set_at=core.now))


def resume(core: Core, name: str) -> None:
    """End a job's pause, or exempt the job if everything is paused."""
    if name != TASKS and core.is_paused(TASKS):
        pause(core, name, EXEMPT)
        _hurry_delay(core, name)
    elif has_own_pause(core.state.of(name), core.now):
        # Make it end now, for `end_expired` to remove. Slots that fell due during the pause, and
        # have not been dealt with yet, are then still skipped as paused.
        pause(core, name, core.now)


def end_expired(core: Core) -> None:
    """Remove the pauses whose time is up.

    Call it after the due slots have been dealt with. Otherwise any that fell within the pause,
    while the scheduler was stalled, would count as missed and not as paused.
    """
    for until, name in core.index.pauses.pop_due(core.now):
        if core.state.of(name).paused_until == until:  # otherwise the timer is out of date
            pause(core, name, None)
            resumed = core.jobs if name == TASKS else [name]
            for each in resumed:
                _hurry_delay(core, each)


def _hurry_delay(core: Core, name: str) -> None:
    """Make an `@delay` job that has just been resumed due now, if its last slot was skipped.

    Each skip during the pause began a new delay. But the job has already waited at least one whole
    delay since it last ran, so it need not wait for the present delay to end.
    """
    job = core.jobs.get(name)
    job_state = core.state.of(name)
    is_delay = job is not None and isinstance(job.schedule, Delay) and job_state.due is not None
    was_last_skipped = job_state.recent.endswith(LETTERS[SKIPPED])
    if is_delay and was_last_skipped and not core.is_paused(name):
        core.state.put_job(job_state._replace(due=core.now))
