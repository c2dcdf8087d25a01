"""Gives a slot its runs, and queues those that pass the job's overlap policy.

A slot is one time at which a job is due. It has one run, or one for each shard or node. A slot that
is "passed over" is recorded with a reason and gets no run. A run's siblings are the other open runs
of its job for the same shard or node. An extra run is a rerun, a backfill or a trial. A job's needs
are the jobs that must have done their work before it runs. `core.view.peers` are a cluster's live
nodes, and there are none on a lone machine.
"""

from collections.abc import Mapping, Sequence

from pycron.core import endings, needs, outcomes
from pycron.core.core import Core, Node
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
_MAX_QUEUED_FOLLOWING = 2 * MAX_CATCH_UP  # of an `@after` job under `catch-up=all`
_INSTANT = 1e-6
# A person asks for these runs on top of the schedule. They wait for their turn, and never cause a
# scheduled run to be skipped as an overlap.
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
    """Create a job's slot for the time `at`, queue its runs, and return it.

    The slot is passed over instead if a pause, a calendar, a need or the overlap policy rules it
    out. A slot that a person asked for ignores the job's needs, unless `heeds_needs` is set.
    """
    state = core.state
    options = job.options
    is_automatic = cause is not Cause.MANUAL and cause not in _EXTRAS
    if options.needs and is_automatic:
        needs.give_up_earlier(core, job, at)
    # In a cluster, this checksum tells a node with an older crontab whether it has the same job.
    digest = core.digest_of(job) if core.view.peers else None
    slot = Slot(
        state.next_id, job.name, at, cause, digest=digest, inputs=inputs, variables=variables
    )

    excuse = _why_paused(core, job, at) if is_automatic else None
    excuse = excuse or _why_left_out(job, at, cause)
    if excuse:
        return outcomes.pass_over(core, job, slot, SKIPPED, excuse)

    checks_needs = options.needs and (is_automatic or heeds_needs)
    unmet_need = needs.why_unmet(core, job, at) if checks_needs else None
    if unmet_need and not needs.is_worth_waiting(unmet_need):
        return outcomes.pass_over(core, job, slot, SKIPPED, unmet_need)

    if options.jitter and is_automatic and cause is not Cause.CATCH_UP:
        delay += options.jitter * _jitter_fraction(core, job, at)
    runs = _first_runs(core, job, slot)
    # If the runs must wait, `admit_delayed` applies the overlap policy once the wait is over.
    if unmet_need:  # they wait with no timer, until the needed job ends
        runs = [run._replace(not_before=FOREVER, waited=unmet_need) for run in runs]
    elif delay:
        runs = [run._replace(not_before=core.now + delay, waited=Why.START_DELAY()) for run in runs]
    elif core.index.has_runs(job.name):
        return _queue_beside_others(core, job, slot, runs)
    _store(core, slot, runs)
    return slot


def _why_paused(core: Core, job: Job, at: float) -> Reason | None:
    """Return a reason if a pause covers the time at which this slot would run."""
    runs_at = job.calendar.run_time(at)
    if runs_at < core.pause_end(job.name):
        return why_skipped(core.state.of(job.name), runs_at)
    return None


def _why_left_out(job: Job, at: float, cause: Cause) -> Reason | None:
    """Return a reason if the job's calendar leaves this slot out, or else None.

    A trigger, a trial or a rerun ignores the calendar, since a person asked for that very run.
    """
    if not job.calendar or cause in (Cause.MANUAL, Cause.TRIAL, Cause.RERUN):
        return None
    interval = job.calendar.at(at)
    return why_left_out(interval) if interval else None


def _jitter_fraction(core: Core, job: Job, at: float) -> float:
    """Return a number from 0 up to 1 that looks random, but is fixed for this node and slot."""
    return (spread(f"{core.node.token} {job.name} {at}") & 0xFFFF) / 0x10000


def _queue_beside_others(core: Core, job: Job, slot: Slot, runs: Sequence[Run]) -> Slot:
    """Queue a slot's runs, or pass the slot over if the overlap policy refuses every run."""
    refusals = [_refusal(core, job, run) for run in runs]
    reason_for_all = refusals[0] if all(refusals) else None
    if reason_for_all:
        return outcomes.pass_over(core, job, slot, SKIPPED, reason_for_all)
    _store(core, slot, runs)
    for run in runs:
        _apply_overlap_policy(core, job, run)
    return slot


def _store(core: Core, slot: Slot, runs: Sequence[Run]) -> None:
    core.state.put_slot(slot)
    for run in runs:
        core.state.put_run(run)


def time_off_schedule(core: Core, job: Job) -> float:
    """Return a time for a slot that is triggered now: the present, or an instant later.

    A slot is known by its time, so this must not be that of another slot. Nor may it be a whole
    second, since those are kept for scheduled slots.
    """
    at = core.now
    ledger = core.state.of(job.name).ledger_or_empty
    taken = {run.scheduled_at for run in core.index.runs_of(job.name)}
    while is_scheduled(at) or at in taken or find(ledger.stretches, at):
        at += _INSTANT
    return at


def takes_turns(core: Core, run: Run) -> bool:
    """Return whether a run waits for its job's other runs to end, whatever `overlap` says.

    These are runs that must be neither skipped nor replaced: catch-ups, extra runs, and those of a
    follower under `catch-up=all`.
    """
    if run.cause is Cause.AFTER:
        return core.graph.catches_up_all(run.job)
    return run.cause is Cause.CATCH_UP or run.cause in _EXTRAS


def admit_delayed(core: Core) -> None:
    """Make ready the runs whose delay is over, and apply the overlap policy to them."""
    state = core.state
    for due, run_id in core.index.delays.pop_due(core.now):
        run = state.runs.get(run_id)
        if run is None or run.not_before != due:
            continue  # the timer is out of date
        job = core.job_of(run)
        if job is None:
            continue  # a node that has the job will decide
        was_requeued = run.started_at is not None  # its process could not be started
        if was_requeued:  # so it has passed the overlap policy already
            state.put_run(run._replace(not_before=None, started_at=None))
        else:
            run = run._replace(not_before=None, waited=None)
            state.put_run(run)
            _apply_overlap_policy(core, job, run)


def _first_runs(core: Core, job: Job, slot: Slot) -> list[Run]:
    """Build a slot's first attempts: one run, or one for each shard or node.

    In a cluster, each is given an owner: the node that it is pinned to, or is offered to first.
    """
    options = job.options
    nodes = core.nodes_for(job)
    cause = slot.cause
    no_node_has_its_tags = bool(core.view.peers) and not nodes
    if no_node_has_its_tags and cause is Cause.SCHEDULE and options.catch_up is CatchUp.ALL:
        cause = Cause.CATCH_UP  # such runs pile up, and go one by one when a node can take them
    first = Run(
        id=slot.id,
        slot=slot.id,
        job=job.name,
        scheduled_at=slot.scheduled_at,
        cause=cause,
        priority=options.priority,
        lock=options.lock,
    )
    if cause is Cause.REBOOT:  # it is this scheduler that has started, so the run stays here
        pin = Pin.NODE if core.view.peers else Pin.BOOT
        return [first._replace(pin=pin, owner=core.node.token)]
    if options.nodes is Nodes.ALL and nodes:
        return [
            first._replace(id=run_id, pin=Pin.NODE, owner=node.token)
            for run_id, node in enumerate(nodes, start=slot.id)
        ]
    runs = [first]
    if options.shards > 1:
        runs = [first._replace(id=slot.id + shard, shard=shard) for shard in range(options.shards)]
    return _offered_in_turn(core, runs, nodes) if nodes else runs


def _offered_in_turn(core: Core, runs: Sequence[Run], nodes: Sequence[Node]) -> list[Run]:
    """Return the runs, each with the node that is offered it first as its owner.

    Nodes with the newest crontab are preferred, since a node with an older crontab may lack the job
    and be unable to start the run.
    """
    up_to_date = [node for node in nodes if node.is_current]
    tokens = [node.token for node in up_to_date or nodes]
    return [run._replace(owner=core.next_in_turn(tokens, run.id, run.scheduled_at)) for run in runs]


def _apply_overlap_policy(core: Core, job: Job, run: Run) -> None:
    """Skip a run that the overlap policy refuses, or cancel the runs that it replaces."""
    refusal = _refusal(core, job, run)
    if refusal:
        endings.cancel(core, run, refusal, SKIPPED)
    elif job.options.overlap is Overlap.REPLACE and not takes_turns(core, run):
        for other in _active_beside(core, run):
            endings.cancel(core, other, Why.REPLACED(run=run.id), SKIPPED)


def _active_beside(core: Core, run: Run) -> list[Run]:
    """Return a run's siblings that are running or ready to, leaving out extra runs."""
    others = core.index.siblings(run)
    return [other for other in others if other.not_before is None and other.cause not in _EXTRAS]


def _refusal(core: Core, job: Job, run: Run) -> Reason | None:
    """Return why a run may not queue beside its job's other runs, or None if it may.

    The job's `overlap` option decides, except in these cases, of which the first that fits wins:
    - An extra run always queues.
    - A follower under `catch-up=all` queues up to a limit.
    - While an extra run is running, other runs queue as under `overlap=allow`, so that none is
      skipped because of the extra run.
    - While no node has the job's tags, only one run may wait, or up to a limit of catch-ups.
    - A catch-up run queues.
    """
    if run.cause in _EXTRAS:
        return None
    active = _active_beside(core, run)
    if not active:
        return None
    if run.cause is Cause.AFTER and takes_turns(core, run):
        is_full = len(active) >= _MAX_QUEUED_FOLLOWING
        return Why.TOO_MANY_WAITING(limit=_MAX_QUEUED_FOLLOWING) if is_full else None

    siblings = core.index.siblings(run)
    is_extra_running = any(other.state is RUNNING and other.cause in _EXTRAS for other in siblings)
    if is_extra_running:
        return _overlap_refusal(Overlap.ALLOW, run, active)

    is_catch_up = run.cause is Cause.CATCH_UP
    no_node_has_its_tags = core.view.peers and not core.nodes_for(job)
    if no_node_has_its_tags:
        waiting = [other for other in active if other.state is QUEUED]
        most_waiting = MAX_CATCH_UP if is_catch_up else 1
        if len(waiting) >= most_waiting:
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
        case Overlap.REPLACE:  # it refuses only a retry that would replace a later slot's run
            newer = next((other for other in active if other.scheduled_at > run.scheduled_at), None)
            is_retry = run.attempt > 1
            return Why.LATER_SLOT(run=newer.id) if newer and is_retry else None
        case Overlap.ALLOW:
            # Catch-up runs go one at a time, so they do not count towards the limit.
            live = sum(other.cause is not Cause.CATCH_UP for other in active)
            return Why.TOO_MANY_RUNS(limit=_MAX_LIVE_RUNS) if live >= _MAX_LIVE_RUNS else None
