"""Gives a slot its runs, and queues those that pass the job's overlap policy.

A slot is one time at which a job is due. It has one run, or one for each shard or node. A slot that
is "passed over" is recorded with a reason and gets no run. A run's siblings are the other open runs
of its job for the same shard or node.
"""

from collections.abc import Mapping, Sequence

from pycron.core import endings, needs, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import Values, find, is_scheduled
from pycron.model.left_out import why_left_out
from pycron.model.options import CatchUp, Nodes, Overlap
from pycron.model.pause import why_skipped
from pycron.model.reason import Reason, Why
from pycron.model.run import FOREVER, QUEUED, REPLAYS, RUNNING, SKIPPED, Cause, Pin, Run
from pycron.model.slot import Slot
from pycron.schedule.fields import spread

MAX_CATCH_UP = 100
_MAX_LIVE_RUNS = 100
_MAX_QUEUED_FOLLOWING = 2 * MAX_CATCH_UP
_INSTANT = 1e-6
# These runs are asked for beside the schedule, so they queue, and cost no slot its run.
_EXTRAS = (*REPLAYS, Cause.TRIAL)


def open_slot(
    core: Core,
    job: Job,
    at: float,
    cause: Cause,
    delay: float = 0.0,
    *,
    inputs: Values | None = None,
    variables: Mapping[str, str] | None = None,
    heeds_needs: bool = False,
) -> Slot:
    """Give a slot its run, or one for each shard or node. If none may join, it is passed over.

    A slot that somebody asked for goes ahead of the job's needs, unless `heeds_needs` is set.
    """
    state, options = core.state, job.options
    is_on_time = cause is not Cause.MANUAL and cause not in _EXTRAS
    if options.needs and is_on_time:
        needs.give_up_earlier(core, job, at)
    digest = core.digest_of(job) if core.view.peers else None
    slot = Slot(
        state.next_id, job.name, at, cause, digest=digest, inputs=inputs, variables=variables
    )
    runs_at = job.calendar.run_time(at)
    if is_on_time and runs_at < core.pause_end(job.name):
        return outcomes.pass_over(
            core, job, slot, SKIPPED, why_skipped(state.of(job.name), runs_at)
        )
    if (
        cause not in (Cause.MANUAL, Cause.TRIAL, Cause.RERUN)
        and job.calendar
        and (interval := job.calendar.at(at))
    ):
        return outcomes.pass_over(core, job, slot, SKIPPED, why_left_out(interval))
    unmet = needs.verdict(core, job, at) if options.needs and (is_on_time or heeds_needs) else None
    if unmet and unmet.why is not Why.NEEDS:
        return outcomes.pass_over(core, job, slot, SKIPPED, unmet)
    if options.jitter and is_on_time and cause is not Cause.CATCH_UP:
        delay += options.jitter * (spread(f"{core.node.token} {job.name} {at}") & 0xFFFF) / 0x10000
    runs = _first_runs(core, job, slot)
    if unmet or delay:
        until, why = (FOREVER, unmet) if unmet else (core.now + delay, Why.START_DELAY())
        runs = [run._replace(not_before=until, waited=why) for run in runs]
    may_overlap = not (unmet or delay) and core.index.has_runs(job.name)
    if may_overlap and all(refusals := [_refusal(core, job, run) for run in runs]):
        return outcomes.pass_over(core, job, slot, SKIPPED, next(filter(None, refusals)))
    state.put_slot(slot)
    for run in runs:
        state.put_run(run)
    for run in runs if may_overlap else ():
        _settle_overlap(core, job, run)
    return slot


def time_off_schedule(core: Core, job: Job) -> float:
    """Return the present as the time of an extra slot, which must be that of no other slot."""
    at = core.now
    ledger = core.state.of(job.name).standings
    taken = {run.scheduled_at for run in core.index.runs_of(job.name)}
    while is_scheduled(at) or at in taken or find(ledger.stretches, at):
        at += _INSTANT
    return at


def takes_turns(core: Core, run: Run) -> bool:
    """Return whether a run queues behind its job's others, whatever `overlap` says."""
    if run.cause is Cause.AFTER:
        return core.graph.catches_up_all(run.job)
    return run.cause is Cause.CATCH_UP or run.cause in _EXTRAS


def admit_delayed(core: Core) -> None:
    """Release the runs whose delay is over, applying the overlap policy to the new ones."""
    state = core.state
    for due, run_id in core.index.delays.pop_due(core.now):
        run = state.runs.get(run_id)
        # A node that lacks the job leaves the decision to one that has it.
        if not (run and run.not_before == due and (job := core.job_of(run))):
            continue
        if run.started_at is None:
            state.put_run(run := run._replace(not_before=None, waited=None))
            _settle_overlap(core, job, run)
        else:  # it had been admitted before the machine refused it
            state.put_run(run._replace(not_before=None, started_at=None))


def _first_runs(core: Core, job: Job, slot: Slot) -> list[Run]:
    """Build a slot's first attempts: one run, or one for each shard or node.

    In a cluster, each is given an owner: the node that it is pinned to, or is offered to first.
    """
    options, cause = job.options, slot.cause
    nodes = [node.token for node in core.nodes_for(job)]
    is_stranded = bool(core.view.peers) and not nodes
    if is_stranded and cause is Cause.SCHEDULE and options.catch_up is CatchUp.ALL:
        cause = Cause.CATCH_UP  # so that they take turns once a node can run them
    first = Run(
        id=slot.id,
        slot=slot.id,
        job=job.name,
        scheduled_at=slot.scheduled_at,
        cause=cause,
        priority=options.priority,
        lock=options.lock,
    )
    if cause is Cause.REBOOT:
        return [
            first._replace(pin=Pin.NODE if core.view.peers else Pin.BOOT, owner=core.node.token)
        ]
    if options.nodes is Nodes.ALL and nodes:
        return [
            first._replace(id=run_id, pin=Pin.NODE, owner=token)
            for run_id, token in enumerate(nodes, slot.id)
        ]
    runs = [first]
    if options.shards > 1:
        runs = [first._replace(id=slot.id + shard, shard=shard) for shard in range(options.shards)]
    if nodes:
        at = slot.scheduled_at
        # A node with an older crontab may lack the job, and would leave the run lying.
        takers = [node.token for node in core.nodes_for(job) if node.is_current] or nodes
        runs = [run._replace(owner=core.next_in_turn(takers, run.id, at)) for run in runs]
    return runs


def _settle_overlap(core: Core, job: Job, run: Run) -> None:
    """Skip a run that the overlap policy refuses, or cancel the runs that it replaces."""
    if refusal := _refusal(core, job, run):
        endings.cancel(core, run, refusal, SKIPPED)
    elif job.options.overlap is Overlap.REPLACE and not takes_turns(core, run):
        for other in _active_beside(core, run):
            endings.cancel(core, other, Why.REPLACED(run=run.id), SKIPPED)


def _active_beside(core: Core, run: Run) -> list[Run]:
    """Return a run's siblings that are running or ready to, leaving out extra runs."""
    others = core.index.siblings(run)
    return [other for other in others if other.not_before is None and other.cause not in _EXTRAS]


def _refusal(core: Core, job: Job, run: Run) -> Reason | None:
    """Return why a run may not queue beside its job's other runs, or None if it may."""
    if run.cause in _EXTRAS or not (active := _active_beside(core, run)):
        return None
    if run.cause is Cause.AFTER and takes_turns(core, run):
        is_full = len(active) >= _MAX_QUEUED_FOLLOWING
        return Why.TOO_MANY_WAITING(limit=_MAX_QUEUED_FOLLOWING) if is_full else None
    if any(other.state is RUNNING and other.cause in _EXTRAS for other in core.index.siblings(run)):
        return _overlap_refusal(Overlap.ALLOW, run, active)  # they wait only for that extra run
    is_catch_up = run.cause is Cause.CATCH_UP
    if core.view.peers and not core.nodes_for(job):
        waiting = [other for other in active if other.state is QUEUED]
        if len(waiting) >= (MAX_CATCH_UP if is_catch_up else 1):
            return Why.STILL_UNTAGGED(run=waiting[0].id, tags=",".join(job.options.tags))
    return None if is_catch_up else _overlap_refusal(job.options.overlap, run, active)


def _overlap_refusal(overlap: Overlap, run: Run, active: Sequence[Run]) -> Reason | None:
    """Return why this `overlap` policy refuses a run beside the active ones, or None."""
    match overlap:
        case Overlap.SKIP:
            why = Why.STILL_RUNNING if active[0].state is RUNNING else Why.STILL_WAITING
            return why(run=active[0].id)
        case Overlap.QUEUE:
            waiting = next((other for other in active if other.state is QUEUED), None)
            return Why.ALREADY_QUEUED(run=waiting.id) if waiting else None
        case Overlap.REPLACE:
            newer = next((other for other in active if other.scheduled_at > run.scheduled_at), None)
            return Why.LATER_SLOT(run=newer.id) if newer and run.attempt > 1 else None
        case Overlap.ALLOW:
            live = sum(other.cause is not Cause.CATCH_UP for other in active)
            return Why.TOO_MANY_RUNS(limit=_MAX_LIVE_RUNS) if live >= _MAX_LIVE_RUNS else None
