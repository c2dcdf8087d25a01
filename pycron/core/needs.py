"""Has what it needs been done? Until that is known, a run waits as it would for a delay."""

from pycron.core import endings
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.reason import Reason, Why
from pycron.model.run import FOREVER, QUEUED, SKIPPED, Run


def verdict(core: Core, job: Job, at: float) -> Reason | None:
    """Nothing if that slot may run; `NEEDS` if it must wait; else why it is skipped."""
    found = [reason for name in job.options.needs if (reason := _verdict_on(core, name, at))]
    return min(found, key=lambda reason: reason.why is Why.NEEDS, default=None)


def reconsider(core: Core, needed: str) -> None:
    for name in core.graph.needers(needed):
        reconsider_runs_of(core, core.jobs[name])


def reconsider_runs_of(core: Core, job: Job) -> None:
    for run in _waiting(core, job):
        reason = verdict(core, job, run.scheduled_at)
        if reason is None:
            core.state.put_run(run._replace(not_before=core.now))
        elif reason.why is not Why.NEEDS:
            endings.cancel(core, run, reason, SKIPPED)
        elif reason != run.waited:
            core.state.put_run(run._replace(waited=reason))


def give_up_earlier(core: Core, job: Job, at: float) -> None:
    for run in _waiting(core, job):
        if run.waited and run.scheduled_at < at:
            name = str(run.waited.details["job"])
            reason = _why_idle(core, name) or Why.NEED_TOO_LATE(job=name)
            endings.cancel(core, run, reason, SKIPPED)


def _waiting(core: Core, job: Job) -> list[Run]:
    runs = core.index.runs_of(job.name)
    return [run for run in runs if run.state is QUEUED and run.not_before == FOREVER]


def _verdict_on(core: Core, name: str, at: float) -> Reason | None:
    if name not in core.jobs:
        return Why.NEED_IDLE(job=name, idle="is not loaded")
    known, runs = core.state.of(name), core.index.runs_of(name)
    open_slots = [run.scheduled_at for run in runs if run.scheduled_at <= at]
    ended = [known.ended_through] if known.ended_through <= at else []
    due = core.latest_slot(core.jobs[name], at)
    latest = max([due, *open_slots] if due else [*open_slots, *ended], default=0)
    if known.succeeded_through and known.succeeded_through >= latest:
        return None
    if not latest:
        return _why_idle(core, name) or Why.NEED_IDLE(job=name, idle="has had no slot yet")
    is_open = any(slot >= latest for slot in open_slots)
    is_to_come = known.ended_through < latest and not core.graph.disabled_above(name)
    if is_open or is_to_come:
        return Why.NEEDS(job=name)
    return _why_idle(core, name) or Why.NEED_UNMET(job=name)


def _why_idle(core: Core, name: str) -> Reason | None:
    """Nothing else would tell anyone of these."""
    if name not in core.jobs or core.graph.disabled_above(name):
        return Why.NEED_IDLE(job=name, idle="is disabled")
    is_paused = any(map(core.is_paused, core.graph.upstream(name)))
    return Why.NEED_IDLE(job=name, idle="is paused") if is_paused else None
