"""Records what became of a slot. `health` then sees to the concerns, alerts and pings.

A slot is one time at which a job is due. It has a share for each shard or node, and a share has one
run for each attempt. A shortfall is a share that did not succeed. A slot's standing is done,
excused (somebody chose that it should not run), owed (its work is undone) or settled (undone, but
no longer wanted). That goes in its job's ledger, as a stretch of one or more slots. A job's
`done_through` is its latest slot that is done, and `ended_through` the latest with any outcome.
"""

from pycron.core import days_off, health, standings
from pycron.core.actions import Report
from pycron.core.core import Core, EndedSlots
from pycron.core.health import NO_OUTPUT, FinalOutput
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.ledger import Span, Stretch, is_scheduled, merged_values
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
    KILLED,
    MISSED,
    NOT_RUN,
    REPLAYS,
    SKIPPED,
    SUCCEEDED,
    Cause,
    Run,
    RunState,
)
from pycron.model.slot import Slot
from pycron.model.standing import OVERLAPS, Standing, is_excuse
from pycron.model.state import LETTERS
from pycron.model.task import masked_spec
from pycron.schedule.triggers import Delay

_RECENT_RESULTS = 30


def share_ended(core: Core, job: Job | None, run: Run, output: FinalOutput = NO_OUTPUT) -> None:
    """Count a run that will not be retried towards its slot, and update its job's health.

    Most slots have only one share, and so end with this run. A slot that is split among shards or
    nodes ends with its last share. An ended slot goes into its job's ledger.
    """
    before = core.state.slots[run.slot]
    slot = with_share(before, run)
    if output.outputs:
        slot = slot._replace(outputs=merged_values([slot.outputs, output.outputs]))
    is_last_share = slot.id not in core.index.open_runs
    if is_last_share:
        task = masked_spec(slot.task)  # a task's secrets are not kept once it has ended
        slot = slot._replace(outcome=slot.worst_so_far, ended_at=core.now, task=task)
    core.state.put_slot(slot)
    if run.is_trial:  # its result is kept out of the job's ledger and concerns
        _rearm_delay(core, run.job)
        return
    if slot.outcome and not run.is_task:
        # The reason of a suspect success is about the doubt, and not about how the slot ended.
        _enter_in_ledger(core, slot, None if run.warning else run.reason)
    if job:
        health.share_ended(core, job, run, output, before=before, slot=slot)
        _rearm_delay(core, job.name)


def with_share(slot: Slot, run: Run, count: int = 1) -> Slot:
    """Return the slot with one share's last attempt added to its counts.

    A `count` of -1 takes that back, for a run that was given up for lost and has turned up again.
    """
    if run.state is SUCCEEDED:
        return slot._replace(successes=slot.successes + count, has_started=True)
    standing = _standing_of_share(run)
    has_started = run.started_at is not None or run.attempt > 1
    more_owed = count if standing is Standing.OWED else 0
    more_excused = count if standing is Standing.EXCUSED else 0
    return slot.with_shortfall(shortfall_of(run), count)._replace(
        owed_shares=max(0, slot.owed_shares + more_owed),
        excused_shares=max(0, slot.excused_shares + more_excused),
        has_started=count > 0 and (slot.has_started or has_started),
    )


def _standing_of_share(run: Run) -> Standing:
    """Return whether a last attempt that did not succeed leaves its work done, excused or owed.

    A failure is owed, but is excused if the command's own check declined to run. An exit with a
    skip code counts as done. A run that was killed after it started is excused, since somebody
    chose that. Any other run is excused only if its reason, such as a pause, is an excuse.
    """
    if shortfall_of(run) in FAILURES:
        return Standing.EXCUSED if run.failed_at_guard else Standing.OWED
    if run.reason and run.reason.why is Why.NOTHING_TO_DO:
        return Standing.DONE
    was_killed_at_work = run.state is KILLED and run.started_at is not None
    return Standing.EXCUSED if was_killed_at_work or is_excuse(run.reason) else Standing.OWED


def pass_over(core: Core, job: Job, slot: Slot, outcome: RunState, reason: Reason) -> Slot:
    """Close a slot that gets no run, and return it.

    Consecutive slots that are skipped for one reason share one record in the history.
    """
    until = slot.until or slot.scheduled_at
    slot = slot._replace(
        outcome=outcome, reason=reason, until=until, ended_at=core.now, node=core.node.name
    )
    previous = core.state.last_passed_over.get(job.name)
    shared_record = previous if previous and _continues(core, job, previous, slot) else None
    if slot.cause is not Cause.MANUAL:  # a refused trigger is reported at once, and is never owed
        _enter_in_ledger(core, slot._replace(id=shared_record.id) if shared_record else slot)
    days_off.ping(core, job, slot, reason)
    if shared_record:
        _extend_record(core, shared_record, slot)
    else:
        _begin_record(core, job, slot)
    _rearm_delay(core, job.name)
    return slot


def _extend_record(core: Core, previous: Slot, slot: Slot) -> None:
    """Add skipped slots to the record of those before them, and to their job's totals."""
    size = previous.size + slot.size
    core.state.put_slot(previous._replace(size=size, until=slot.until, ended_at=core.now))
    job_state = core.state.of(slot.job)
    core.state.put_job(job_state._replace(skipped=job_state.skipped + slot.size))


def _begin_record(core: Core, job: Job, slot: Slot) -> None:
    """Store, count and report passed-over slots as a new line of history."""
    entry = Entry.of_passed(slot)
    core.state.put_slot(slot)
    tally(core, entry.run, slot.size)
    core.actions.append(Report(entry, job))
    if slot.outcome is MISSED:
        health.alert_missed(core, job, entry)


def _enter_in_ledger(core: Core, slot: Slot, run_reason: Reason | None = None) -> None:
    """Record in its job's ledger how a slot has ended, and queue the news for its followers."""
    name = slot.job
    ended = slot.as_stretch()._replace(reason=slot.reason or run_reason)
    if ended.standing is Standing.DONE:
        _note_done(core, ended.last, name)
    else:
        _note_undone(core, name, ended)
    if ended.is_owed and _leaves_no_work(core, slot, ended.last):
        ended = ended._replace(standing=Standing.SETTLED)
    if core.state.of(name).is_loaded and not _is_cancelled_replay(core, slot):
        standings.record(core, name, ended)
    has_older_crontab = not core.view.claims  # so this node cannot tell who follows the job
    if core.graph.has_dependants(name) or has_older_crontab:
        core.ended_slots.append(
            EndedSlots(name, Span(ended.first, ended.last), ended.size, ended.has_started)
        )


def _note_undone(core: Core, name: str, ended: Stretch) -> None:
    """Advance a job's `ended_through` to slots that have ended with their work not done.

    After the clock is put back, `done_through` may name a success that is dated in the future. A
    failure now is really newer than that success, so it resets `done_through`. Otherwise the old
    success would settle the failure once the clock caught up.
    """
    if not core.precedes(ended.last, core.state.of(name).ended_through):
        core.state.put_job(core.state.of(name)._replace(ended_through=ended.last))
    if ended.has_failed and core.is_ahead(core.state.of(name).done_through):
        core.state.put_job(core.state.of(name)._replace(done_through=0))


def _leaves_no_work(core: Core, slot: Slot, at: float) -> bool:
    """Return whether the undone slot at that time leaves no work to do after all.

    There are two such cases. The slot may be from before its job existed. Or it may have been done
    already: if the clock is put back, a done slot falls due a second time, and if the clock is then
    put forward again, that slot is passed over as missed.
    """
    job = core.jobs.get(slot.job)
    if job is None:
        return False
    was_passed_over = slot.reason is not None
    was_done_before = was_passed_over and at == core.state.of(slot.job).done_through
    return was_done_before or core.predates(job, at)


def _is_cancelled_replay(core: Core, slot: Slot) -> bool:
    """Return whether this was a rerun or a backfill that was cancelled before it could start.

    If so, the ledger should keep its earlier record of the slot. But a record that shows the slot
    as open must be replaced, so the answer is then False.
    """
    had_queued_runs_only = not (slot.reason or slot.has_started)
    if slot.cause not in REPLAYS or not had_queued_runs_only:
        return False
    known = standings.at(core, slot.job, slot.scheduled_at)
    return known is None or known.standing is not Standing.OPEN


def _note_done(core: Core, at: float, name: str) -> None:
    """Advance a job's `done_through` and `ended_through` to a slot that is done.

    If the clock was put back, this also settles the owed slots that are now dated in the future.
    """
    job_state = core.state.of(name)
    done = job_state.done_through
    ended = job_state.ended_through
    core.state.put_job(
        job_state._replace(
            done_through=done if core.precedes(at, done) else at,
            ended_through=ended if core.precedes(at, ended) else at,
        )
    )
    if job_state.ledger and not core.is_ahead(at):
        standings.settle_those_ahead(core, name)


def tally(core: Core, run: Run, count: int = 1) -> None:
    """Add an ended run to its job's totals and its strip of recent results."""
    job_state = core.state.of(run.family)
    changes = {  # each total is the field that is named after a state, such as `failed`
        str(run.state): getattr(job_state, run.state) + count,
        "recent": (job_state.recent + LETTERS[run.state])[-_RECENT_RESULTS:],
    }
    has_run = run.state not in NOT_RUN or run.started_at
    if has_run or job_state.last_run is None:  # a skip does not hide the last real run
        changes["last_run"] = run.id
    if run.state is SUCCEEDED:
        changes["last_success"] = run.ended_at
    core.state.put_job(job_state._replace(**changes))


def _continues(core: Core, job: Job, previous: Slot, slot: Slot) -> bool:
    """Return whether a passed-over slot may be added to the record of those before it.

    It may only if both were skipped, and for the same reason. Missed slots, and slots that a person
    asked for, always get a record of their own.
    """
    is_alike = previous.reason == slot.reason and previous.cause == slot.cause
    is_triggered = core.is_timed(job) and not is_scheduled(slot.scheduled_at)
    is_asked_for = slot.cause in (Cause.MANUAL, *REPLAYS) or is_triggered
    if not is_alike or is_asked_for or slot.outcome is not SKIPPED:
        return False
    previous_end = previous.until or 0
    if slot.cause is Cause.AFTER and core.is_timed(job):  # a follower's slots come in any order
        return core.schedule_of(job).next_after(int(previous_end)) == slot.scheduled_at
    return slot.scheduled_at > previous_end


def shortfall_of(run: Run) -> RunState:
    """Return the state that an unsuccessful last attempt counts as for its slot.

    That is normally the run's own state. But a retry that was missed, or skipped for an overlap,
    counts as failed, since the attempt before it failed and nothing has made up for that.
    """
    gave_way = run.state is MISSED or (run.reason and run.reason.why in OVERLAPS)
    return FAILED if run.attempt > 1 and gave_way else run.state


def _rearm_delay(core: Core, name: str) -> None:
    """Set an `@delay` job's timer once it has no open run, as its delay counts from then."""
    job = core.jobs.get(name)
    if job is None or not isinstance(job.schedule, Delay):
        return
    if job.options.enabled and not core.index.has_runs(name):
        core.state.put_job(core.state.of(name)._replace(due=core.now + job.schedule.seconds))
