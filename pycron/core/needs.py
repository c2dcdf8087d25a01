"""Decides whether the jobs that a job `needs` have done their work for its slot.

A slot is one time at which a job is due. Until its needs are known, its run waits in the queue with
`not_before` set to FOREVER, and the reason `NEEDS`. A stretch is a series of consecutive slots that
fared alike, and an owed slot is one whose work is still undone. A job's `done_through` is its
latest slot that is done, and `ended_through` the latest with any outcome.
"""

import math

from pycron.core import endings
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import Stretch
from pycron.model.reason import Reason, Why
from pycron.model.run import FOREVER, QUEUED, SKIPPED, Run
from pycron.model.standing import UNMET_NEEDS


def why_unmet(core: Core, job: Job, at: float) -> Reason | None:
    """Return why a slot's needs are not met, or None if it may run.

    A reason to skip the slot wins over a reason to wait.
    """
    runs_at = job.calendar.run_time(at)
    wait = None
    for name in job.options.needs:
        reason = _why_not_done(core, name, runs_at)
        if reason and not is_worth_waiting(reason):
            return reason
        wait = wait or reason
    return wait


def is_worth_waiting(reason: Reason) -> bool:
    """Return whether the needed job may still do its slot, which is open or to come."""
    return reason.why is Why.NEEDS


def is_being_met(core: Core, job: Job, at: float) -> bool:
    """Return whether a slot has unmet needs, all of which the needed jobs may still meet."""
    reason = why_unmet(core, job, at)
    return reason is not None and is_worth_waiting(reason)


def unmet(core: Core, job: Job, at: float) -> list[str]:
    """Return the needed jobs that have ended without doing what this slot needs."""
    runs_at = job.calendar.run_time(at)
    reasons = {name: _why_not_done(core, name, runs_at) for name in job.options.needs}
    return [name for name, reason in reasons.items() if reason and reason.why is Why.NEED_UNMET]


def slots_to_resume(core: Core, job: Job) -> list[Stretch]:
    """Return the slots that a job skipped for an unmet need, and that can be run now after all.

    Under `catch-up=all`, every skipped slot whose needs are now met is returned. Otherwise only the
    latest skipped slot is. Even that slot is left out if a later slot is already open, or if the
    next slot is nearer to now than the skipped one, since the later slot will do the same work.
    """
    owed = core.state.of(job.name).ledger_or_empty.owed
    skipped = [each for each in owed if each.why in UNMET_NEEDS]
    if not skipped or not job.options.enabled or core.is_paused(job.name):
        return []
    if core.graph.catches_up_all(job.name):
        parts = [_part_that_is_met(core, job, each) for each in skipped]
        return [part for part in parts if part]
    at = max(each.last for each in skipped)
    runs = core.index.runs_of(job.name)
    has_later_slot = any(run.scheduled_at > at and not run.is_trial for run in runs)
    upcoming = core.schedule_of(job).next_after(int(core.now)) or math.inf
    is_next_slot_nearer = upcoming - core.now < core.now - at
    if has_later_slot or is_next_slot_nearer or why_unmet(core, job, at):
        return []
    return [skipped[-1]._replace(first=at, last=at, size=1)]


def _part_that_is_met(core: Core, job: Job, skipped: Stretch) -> Stretch | None:
    """Return the leading slots of a stretch whose needs are now met, or None if there are none.

    A needed job's work counts as done up to some time. So if one slot's needs are met, the needs of
    all earlier slots are met too.
    """
    if not why_unmet(core, job, skipped.last):
        return skipped
    if why_unmet(core, job, skipped.first):
        return None
    # Bisect for the last second at which they are met.
    met_at = int(skipped.first)
    unmet_at = int(skipped.last)
    while unmet_at - met_at > 1:
        middle = (met_at + unmet_at) // 2
        if why_unmet(core, job, middle):
            unmet_at = middle
        else:
            met_at = middle
    schedule = core.schedule_of(job)
    last = schedule.latest(int(skipped.first), met_at) or skipped.first
    return skipped._replace(last=last, size=1 + schedule.count(int(skipped.first), met_at))


def reconsider_waiting(core: Core, job: Job) -> None:
    """Release a job's waiting runs whose needs are now met, and skip those that wait in vain."""
    for run in _waiting(core, job):
        reason = why_unmet(core, job, run.scheduled_at)
        if reason is None:
            core.state.put_run(run._replace(not_before=core.now))
        elif not is_worth_waiting(reason):
            endings.cancel(core, run, reason, SKIPPED)
        elif reason != run.waited:
            core.state.put_run(run._replace(waited=reason))


def give_up_earlier(core: Core, job: Job, at: float) -> None:
    """Skip a job's earlier runs that still wait for a need, now that its slot `at` has come.

    Otherwise waiting runs would pile up for as long as the needed job is stuck.
    """
    for run in _waiting(core, job):
        if run.waited and run.scheduled_at < at:
            name = str(run.waited.details["job"])
            reason = _why_idle(core, name) or Why.NEED_TOO_LATE(job=name)
            endings.cancel(core, run, reason, SKIPPED)


def _waiting(core: Core, job: Job) -> list[Run]:
    """Return a job's runs that are waiting for a need."""
    runs = core.index.runs_of(job.name)
    return [run for run in runs if run.state is QUEUED and run.not_before == FOREVER]


def _why_not_done(core: Core, name: str, at: float) -> Reason | None:
    """Return why a needed job has not done its latest slot up to `at`, or None if it has.

    The reason is `NEEDS`, which means wait, while that slot is still open or to come. Any other
    reason means that waiting is of no use.
    """
    if name not in core.jobs:
        return Why.NEED_IDLE(job=name, idle="is not loaded")
    needed = core.jobs[name]
    job_state = core.state.of(name)
    at = needed.calendar.due_through(at)  # a moved slot counts from the time that it runs
    runs = core.index.runs_of(name)
    open_slots = [run.scheduled_at for run in runs if run.scheduled_at <= at and not run.is_trial]
    required_slot = max([_last_due(core, needed, at), *open_slots])
    if job_state.done_through and job_state.done_through >= required_slot:
        return None
    if not required_slot:
        return _why_idle(core, name) or Why.NEED_IDLE(job=name, idle="has had no slot yet")
    is_open = required_slot in open_slots
    is_to_come = job_state.ended_through < required_slot and not core.graph.disabled_above(name)
    if is_open or is_to_come:
        return Why.NEEDS(job=name)
    return _why_idle(core, name) or Why.NEED_UNMET(job=name)


def _last_due(core: Core, job: Job, at: float) -> float:
    """Return a job's latest slot up to `at`, or 0 if none is known.

    If its schedule gives none, as for a job that is only triggered, its last ended slot counts.
    """
    by_schedule = core.latest_slot(job, at)
    if by_schedule:
        return by_schedule
    last_ended = core.state.of(job.name).ended_through
    return last_ended if last_ended <= at else 0


def _why_idle(core: Core, name: str) -> Reason | None:
    """Return a reason if a needed job, or a step above it in its pipeline, is disabled or paused.

    A needed job that fails sends its own alert, but a disabled or paused job sends none. With this
    reason, the job that needs it is reported as late instead.
    """
    if name not in core.jobs or core.graph.disabled_above(name):
        return Why.NEED_IDLE(job=name, idle="is disabled")
    is_paused = any(map(core.is_paused, core.graph.upstream(name)))
    return Why.NEED_IDLE(job=name, idle="is paused") if is_paused else None
