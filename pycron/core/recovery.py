"""Runs whose scheduler died, fell silent, was upgraded, or could not start them."""

from pycron.core import concerns, dispatch, endings, outcomes
from pycron.core.actions import Stop
from pycron.core.core import Core
from pycron.core.events import Evict, Inherit, Reclaim, Survived
from pycron.model.concern import Trouble
from pycron.model.options import CatchUp
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
    INTERRUPTED,
    KILLED,
    MISSED,
    QUEUED,
    RUNNING,
    SKIPPED,
    Cause,
    Run,
)
from pycron.model.slot import Slot

_SHORTAGE_WAIT = 0.25


def requeue(core: Core, run: Run, reason: Reason) -> None:
    waiting = run.become(QUEUED, node=None, waited=reason)
    if run.stop_requested:
        endings.cancel(core, waiting._replace(started_at=None), run.stop_requested)
    elif reason.why is Why.STOPPING and not _can_run_later(core, run):
        endings.cancel(core, waiting._replace(started_at=None, waited=None), reason, MISSED)
    else:
        core.state.put_run(waiting._replace(not_before=core.now + _SHORTAGE_WAIT))


def _can_run_later(core: Core, run: Run) -> bool:
    """A slot that fell due just as its scheduler stopped fares like one a moment after that."""
    job = core.jobs.get(run.job)
    is_just_due = (
        run.cause in (Cause.SCHEDULE, Cause.REBOOT) and run.attempt == 1 and not run.waited
    )
    catches_up = job is not None and job.options.catch_up is not CatchUp.NONE
    return not is_just_due or catches_up or bool(core.view.peers)


def adopt_survivor(core: Core, event: Survived) -> None:
    """It stays open, to count for overlap and locks; its reason makes it read as interrupted."""
    if run := core.state.runs.get(event.run):
        reason = Why.SURVIVING(pid=event.pid, marker=run.marker)
        core.state.put_run(run._replace(owner=core.node.token, pid=event.pid, reason=reason))


def evict(core: Core, event: Evict) -> None:
    runs = core.state.runs
    for run in [run for run in runs.values() if run.owner == event.owner and run.state is RUNNING]:
        state = KILLED if run.stop_requested else INTERRUPTED
        ended = endings.cut_short(
            core, run, state, run.stop_requested or event.reason, event.seen_at
        )
        endings.end(core, core.job_of(run), ended)
    for run in [run for run in runs.values() if run.owner == event.owner and run.pin]:
        endings.cancel(core, run, event.reason, MISSED)


def reclaim(core: Core, event: Reclaim) -> None:
    """Take a run back, unless its slot, its lock or its turn has gone to another."""
    state, run = core.state, event.run
    retries = [other for other in core.index.siblings(run) if other.slot == run.slot]
    untouched = [(QUEUED, run.attempt + 1)] if run.retry_at is not None and not run.pin else []
    is_retried = [(retry.state, retry.attempt) for retry in retries] != untouched
    is_overtaken = dispatch.ahead_of(core, run) or run.lock in core.index.lock_holders
    is_anothers = run.id in state.runs or run.state not in (RUNNING, INTERRUPTED, KILLED)
    if is_retried or is_overtaken or is_anothers:
        core.actions.append(Stop(run.id, INTERRUPTED, Why.TAKEN_OVER()))
        return
    slot = state.slots.get(run.slot, event.slot)
    if run.state is not RUNNING:
        slot = _without_its_ending(core, slot, run)
        run = run.become(RUNNING, reason=None, ended_at=None, retry_at=None)
    state.put_slot(slot._replace(outcome=None, ended_at=None))
    state.put_run(run)
    for retry in retries:
        spare = endings.cut_short(core, retry, SKIPPED, Why.NOT_NEEDED(run=run.id))
        endings.record(core, core.job_of(retry), spare)


def _without_its_ending(core: Core, slot: Slot, run: Run) -> Slot:
    before, job_state = slot, core.state.of(run.family)
    if run.retry_at is None:
        slot = slot.with_shortfall(outcomes.shortfall_of(run), -1)
    elif run.pin:  # its retry was for the same node, and was given up with it
        slot = slot.with_shortfall(FAILED, -1)
    if before.worst in FAILURES and slot.worst not in FAILURES:
        job_state = job_state._replace(streak=max(0, job_state.streak - 1))
    if run.state is INTERRUPTED:
        job_state = job_state._replace(interrupted=max(0, job_state.interrupted - 1))
    core.state.put_job(job_state)
    if not job_state.streak:
        concerns.clear(core, run.family, Trouble.FAILING)
    return slot


def inherit(core: Core, event: Inherit) -> None:
    state = core.state
    state.next_id = max(state.next_id, event.next_id)
    for job_state in event.job_states:
        if job_state.mark >= state.of(job_state.job).mark:
            state.put_job(job_state)
    for job, until in event.pauses.items():
        state.put_job(state.of(job)._replace(paused_until=until))
    for slot, run in event.runs:
        others = core.index.runs_of(run.job)
        joined = [other.slot for other in others if other.scheduled_at == run.scheduled_at]
        if not joined:
            state.put_slot(slot)
        state.put_run(run._replace(slot=joined[0] if joined else slot.id))


def end_inherited(core: Core, run: Run) -> None:
    """Its own node has already planned any retry."""
    state = core.state
    if known := state.runs.get(run.id):
        slot = known.slot
    else:  # a retry that began and ended there, or else only history
        keys = state.slots.keys() - core.index.open_runs.keys() if run.attempt > 1 else ()
        left = (state.slots[key] for key in keys)
        slot = next((each.id for each in left if each.job == run.job), 0)
    if not slot:
        state.put_run(run)
        return
    job = core.job_of(run := run._replace(slot=slot))
    endings.record(core, job, run)
    if run.retry_at is None:
        outcomes.share_ended(core, job, run)
