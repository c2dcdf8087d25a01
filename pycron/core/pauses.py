"""Pausing and resuming: one job, or with the name `TASKS` everything."""

from pycron.core.core import Core
from pycron.model.pause import EXEMPT, has_own_pause
from pycron.model.run import SKIPPED, TASKS
from pycron.model.state import LETTERS
from pycron.schedule.triggers import Delay


def pause(core: Core, name: str, until: float | None) -> None:
    state = core.state
    if name == TASKS:  # an exemption lasts only until the switch next changes
        for exempt in [each for each in state.job_states.values() if each.paused_until == EXEMPT]:
            state.put_job(exempt._replace(paused_until=None))
    state.put_job(state.of(name)._replace(paused_until=until, pause_set_at=core.now))


def resume(core: Core, name: str) -> None:
    if name != TASKS and core.is_paused(TASKS):
        pause(core, name, EXEMPT)
        _hurry_delay(core, name)
    elif has_own_pause(core.state.of(name), core.now):
        pause(core, name, core.now)  # it runs out now, once the slots that it covered are skipped


def end_expired(core: Core) -> None:
    """Only after the slots that are due have been claimed, or those of a stall would be missed."""
    for until, name in core.index.pauses.pop_due(core.now):
        if core.state.of(name).paused_until == until:
            pause(core, name, None)
            for freed in core.jobs if name == TASKS else [name]:
                _hurry_delay(core, freed)


def _hurry_delay(core: Core, name: str) -> None:
    """An `@delay` job that was skipped has already sat out a whole delay."""
    job, job_state = core.jobs.get(name), core.state.of(name)
    is_delay = job is not None and isinstance(job.schedule, Delay) and job_state.due is not None
    if is_delay and job_state.recent.endswith(LETTERS[SKIPPED]) and not core.is_paused(name):
        core.state.put_job(job_state._replace(due=core.now))
