"""Deals with runs whose scheduler died, fell silent, or could not start them.

A cluster evicts a silent node, and records its runs as interrupted. If the node comes back, it
reclaims them: each is taken back, stopped, or has only its record corrected. A slot is one time at
which a job is due, and a run is one attempt at it. A pinned run may start only on its `owner`, and
a run's siblings are the other open runs of its job.
"""

from typing import Any

from pycron.core import dispatch, endings, outcomes, overlaps, standings
from pycron.core.actions import Report, Stop
from pycron.core.core import Core
from pycron.core.events import Ended, Evict, Reclaim, Survived
from pycron.model.history import Entry
from pycron.model.ledger import Stretch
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
from pycron.model.standing import Standing

_SHORTAGE_WAIT = 0.25  # seconds before a run that could not start is tried again
_RECLAIMABLE = (RUNNING, INTERRUPTED, KILLED)  # how a cluster may have left a silent node's run


def requeue(core: Core, run: Run, reason: Reason) -> None:
    """Put a run whose process could not start back in the queue, to be tried again in a moment.

    The run is ended instead if it was killed meanwhile. It is recorded as missed if the scheduler
    is stopping, and the run may not stay queued until a scheduler starts again.
    """
    waiting = run.become(QUEUED, node=None, waited=reason)
    if run.stop_requested:
        endings.cancel(core, waiting._replace(started_at=None), run.stop_requested)
    elif reason.why is Why.STOPPING and not _can_run_later(core, run):
        endings.cancel(core, waiting._replace(started_at=None, waited=None), reason, MISSED)
    else:
        # It keeps its `started_at`, as a sign that it has already passed the job's overlap policy.
        core.state.put_run(waiting._replace(not_before=core.now + _SHORTAGE_WAIT))


def _can_run_later(core: Core, run: Run) -> bool:
    """Return whether a run that a stopping scheduler did not start may stay queued for later.

    Most runs may. The exception is a run that had only just fallen due, which is missed like any
    slot that falls while the scheduler is down. Even that run may stay if its job has `catch-up`,
    or if this is a cluster, where another node can take it.
    """
    job = core.jobs.get(run.job)
    is_just_due = (
        run.cause in (Cause.SCHEDULE, Cause.REBOOT) and run.attempt == 1 and not run.waited
    )
    catches_up = job is not None and job.options.catch_up is not CatchUp.NONE
    return not is_just_due or catches_up or bool(core.view.peers)


def adopt_survivor(core: Core, event: Survived) -> None:
    """Take over a run whose process outlived the scheduler that crashed.

    It stays open, so that no second copy starts and its lock stays held. Its reason tells readers
    that the scheduler died.
    """
    run = core.state.runs.get(event.run)
    if run and not event.is_handed_over:  # a run that a restart hands over goes on unchanged
        reason = Why.SURVIVING(pid=event.pid, marker=run.marker)
        core.state.put_run(run._replace(owner=core.node.token, pid=event.pid, reason=reason))


def evict(core: Core, event: Evict) -> None:
    """End the runs of a scheduler that has gone, and record its pinned queued runs as missed."""
    runs = core.state.runs.values()
    running = [run for run in runs if run.owner == event.owner and run.state is RUNNING]
    for run in running:
        state = KILLED if run.stop_requested else INTERRUPTED
        reason = run.stop_requested or event.reason
        ended = endings.cut_short(core, run, state, reason, event.seen_at)
        endings.end(core, core.job_of(run), ended)
    # `runs` is a live view, so by now it also has the retries that those endings have queued.
    pinned = [run for run in runs if run.owner == event.owner and run.pin]
    for run in pinned:
        endings.cancel(core, run, event.reason, MISSED)


def reclaim(core: Core, event: Reclaim) -> None:
    """Take back a run that was given up for lost, unless other runs have taken its place.

    Another run may have retried its slot, taken its lock, or started as the job's next run.
    """
    if event.ended:
        _reclaim_ended(core, event, event.ended)
    else:
        _reclaim_live(core, event)


def _reclaim_live(core: Core, event: Reclaim) -> None:
    """Take back a run that is still alive here, or stop it if another has taken its place."""
    stop = Stop(event.run.id, INTERRUPTED, Why.TAKEN_OVER())
    is_open_again = event.run.id in core.state.runs
    if is_open_again or event.run.state not in _RECLAIMABLE:
        core.actions.append(stop)
        return
    run = overlaps.mark_if_overlapped(core, event)
    retries = _open_retries(core, run)
    has_lost_turn_or_lock = dispatch.ahead_of(core, run) or run.lock in core.index.lock_holders
    if not (_has_been_retried(run, retries) or has_lost_turn_or_lock):
        _take_back(core, event._replace(run=run), retries)
        return
    core.actions.append(stop)
    # Store a newly found overlap, but only on a run that is recorded as ended. Storing a run whose
    # state is RUNNING would reopen it.
    is_overlap_news = run != event.run
    if is_overlap_news and run.state is not RUNNING:
        core.state.put_run(run)


def _reclaim_ended(core: Core, event: Reclaim, ended: Ended) -> None:
    """Record the real ending of a run that ended here while this node was cut off.

    If nothing has happened to its slot since, it is finished as usual, with its retries, alerts and
    followers. If the cluster has moved on, only its record is corrected.
    """
    still_open = core.state.runs.get(event.run.id)
    if still_open:
        is_ours = still_open.owner in (event.run.owner, core.node.token)
        if still_open.state is RUNNING and is_ours:
            endings.finish(core, still_open, ended)
        return
    is_ending_on_record = event.run.state not in _RECLAIMABLE or event.run.ended_at == ended.at
    if is_ending_on_record:
        return
    run = overlaps.mark_if_overlapped(core, event)
    retries = _open_retries(core, run)
    if _has_been_retried(run, retries) or event.is_overtaken or _was_cut_short(run, ended):
        _correct(core, run, ended)
    else:
        _take_back(core, event._replace(run=run), retries)


def _open_retries(core: Core, run: Run) -> list[Run]:
    """Return the other attempts at the same work that are queued or running."""
    return [other for other in core.index.siblings(run) if other.slot == run.slot]


def _has_been_retried(run: Run, open_retries: list[Run]) -> bool:
    """Return whether an evicted run's retry has started or ended, so that it cannot be taken back.

    The eviction left one queued retry if `retry_at` is set, and otherwise none. For a pinned run it
    always left none, since the retry was pinned to the evicted node and was cancelled. If the open
    retries now differ from that, another attempt has started or ended since.
    """
    was_retry_queued = run.retry_at is not None and not run.pin
    left_by_eviction = [(QUEUED, run.attempt + 1)] if was_retry_queued else []
    return [(retry.state, retry.attempt) for retry in open_retries] != left_by_eviction


def _was_cut_short(run: Run, ended: Ended) -> bool:
    """Return whether a run really was cut short, as the cluster has already recorded."""
    return run.state is not RUNNING and ended.verdict in (INTERRUPTED, run.state)


def _take_back(core: Core, event: Reclaim, retries: list[Run]) -> None:
    """Undo the cluster's giving up on a run: reopen it and its slot, and skip its needless retries.

    If its process has ended in the meantime, the run is then finished in the usual way.
    """
    state = core.state
    run = event.run
    # Prefer the state's copy of the slot. The event's is out of date if another shard has ended.
    slot = state.slots.get(run.slot) or state.changed_slot(run.slot) or event.slot
    was_recorded_as_ended = run.state is not RUNNING
    if was_recorded_as_ended:
        slot = _without_its_ending(core, slot, run)
        run = run.become(RUNNING, reason=None, ended_at=None, retry_at=None)
    state.put_slot(slot._replace(outcome=None, ended_at=None))
    # Store the run as running only if it still is. A run that has ended would otherwise take its
    # lock away from the next holder.
    if not event.ended:
        state.put_run(run)
    for retry in retries:
        why = Why.ALREADY_ENDED if event.ended else Why.NOT_NEEDED
        spare = endings.cut_short(core, retry, SKIPPED, why(run=run.id))
        endings.record(core, core.job_of(retry), spare)
    if event.ended:
        endings.finish(core, run, event.ended)


def _correct(core: Core, run: Run, ended: Ended) -> None:
    """Write a run's real ending to its record and its job's totals.

    Nothing follows from it, such as a retry, since the cluster has already moved on with its slot.
    """
    state, reason = endings.judge(ended.job.options, ended)
    real = run._replace(state=state, reason=reason, ended_at=ended.at, exit=ended.exit)
    was_counted_wrongly = run.state not in (RUNNING, state)
    if was_counted_wrongly:  # each total is the field that is named after a state
        totals = core.state.of(run.family)
        changes: dict[str, Any] = {state: getattr(totals, state) + 1}
        changes[run.state] = max(0, getattr(totals, run.state) - 1)
        core.state.put_job(totals._replace(**changes))
    core.state.put_run(real)
    core.actions.append(Report(Entry(real), ended.job))


def _without_its_ending(core: Core, slot: Slot, run: Run) -> Slot:
    """Undo the effects of a run's ending, which the cluster recorded although the run lived on.

    The job's counts are taken back, and its ledger of slots shows this one as open again. Return
    the slot with that ending no longer counted towards its outcome.
    """
    before = slot
    job_state = core.state.of(run.family)
    if run.retry_at is None:  # as a last attempt, it was counted towards its slot
        slot = outcomes.with_share(slot, run, count=-1)
    elif run.pin:  # its retry was cancelled with its node, which counted as a failure
        slot = outcomes.with_share(slot, run._replace(state=FAILED), count=-1)
    was_the_only_failure = before.worst_so_far in FAILURES and slot.worst_so_far not in FAILURES
    if was_the_only_failure:
        job_state = job_state._replace(streak=max(0, job_state.streak - 1))
    if run.state is INTERRUPTED:
        job_state = job_state._replace(interrupted=max(0, job_state.interrupted - 1))
    core.state.put_job(job_state)
    is_in_ledger = before.outcome and not (run.is_task or run.is_trial)
    if is_in_ledger:
        at = run.scheduled_at
        standings.record(core, run.job, Stretch(at, at, Standing.OPEN, has_started=True))
    return slot
