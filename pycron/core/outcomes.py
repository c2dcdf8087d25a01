"""Records what became of a slot, and sends the concerns, alerts and pings that follow.

A slot is one time at which a job is due. It has a share for each shard or node, and a share has one
run for each attempt. A slot's standing (done, excused, owed or settled) goes in its job's ledger,
as a stretch of one or more slots. `streak` counts a job's failures in a row. A job's state has a
`signature` only while the job is loaded.
"""

from typing import NamedTuple

from pycron.core import concerns, days_off, owed, standings, suspicion, watching
from pycron.core.actions import Alert, Ping, Report
from pycron.core.core import Core, News
from pycron.model.concern import Concern, Trouble, in_doubt
from pycron.model.evidence import NO_LESSON, Lesson
from pycron.model.history import FAILURE_VERBS, Entry, describe_outcome
from pycron.model.job import Job
from pycron.model.ledger import Span, Values, is_scheduled, merged_values
from pycron.model.options import AlertEvent, Overlap
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
    KILLED,
    MISSED,
    NOT_RUN,
    REPLAYS,
    RUNNING,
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

_STRIP_LENGTH = 30


class LastWords(NamedTuple):
    """What the core knows of a run's output."""

    tail: bytes = b""
    printed_tail: bytes = b""  # without what was read from its log files
    produced: int | None = None
    lesson: Lesson = NO_LESSON  # of its warning
    outputs: Values | None = None


NO_WORDS = LastWords()


def share_ended(core: Core, job: Job | None, run: Run, words: LastWords = NO_WORDS) -> None:
    """Take in the last attempt of a shard or node. The slot ends with the last of those."""
    before = core.state.slots[run.slot]
    slot = with_share(before, run)
    if words.outputs:
        slot = slot._replace(outputs=merged_values([slot.outputs, words.outputs]))
    if slot.id not in core.index.open_runs:
        slot = slot._replace(outcome=slot.worst, ended_at=core.now, task=masked_spec(slot.task))
    core.state.put_slot(slot)
    if run.is_trial:
        _rearm_delay(core, run.job)
        return
    if slot.outcome and not run.is_task:
        _enter_in_ledger(core, slot, None if run.warning else run.reason)
    if job is None:
        return
    entry, tail = Entry(run, slot.task), words.tail
    if run.started_at is not None and job.options.overlap is Overlap.REPLACE and not run.is_task:
        watching.note_replacement(core, run)
    if run.state is SUCCEEDED:
        _share_succeeded(core, job, entry, words, ends_slot=slot.outcome is SUCCEEDED)
    # One failed shard settles it, so nobody waits for the others to be told.
    if run.state is not SUCCEEDED and slot.worst in FAILURES and before.worst not in FAILURES:
        _failed(core, job, entry, tail)
        _ping(core, job, slot, run, words.printed_tail)
    elif run.state is MISSED and before.worst is not MISSED:
        _missed(core, job, entry)
    if slot.outcome is SUCCEEDED:
        _succeeded(core, job, entry, tail)
    elif slot.standing is Standing.DONE and job.name in core.jobs:
        _had_nothing_to_do(core, job, entry)
    if slot.outcome and slot.outcome not in FAILURES:
        _ping(core, job, slot, run, words.printed_tail)
    _rearm_delay(core, job.name)


def with_share(slot: Slot, run: Run, count: int = 1) -> Slot:
    """Count a share's last attempt towards its slot, or with a `count` of -1 take that back."""
    if run.state is SUCCEEDED:
        return slot._replace(successes=slot.successes + count, has_started=True)
    standing = _standing_of_share(run)
    has_started = run.started_at is not None or run.attempt > 1
    return slot.with_shortfall(shortfall_of(run), count)._replace(
        owed_shares=max(0, slot.owed_shares + count * (standing is Standing.OWED)),
        excused_shares=max(0, slot.excused_shares + count * (standing is Standing.EXCUSED)),
        has_started=count > 0 and (slot.has_started or has_started),
    )


def _standing_of_share(run: Run) -> Standing:
    """Return the standing that a last attempt earns, if it did not succeed."""
    if shortfall_of(run) in FAILURES:
        return Standing.EXCUSED if run.was_refused else Standing.OWED
    if run.reason and run.reason.why is Why.NOTHING_TO_DO:
        return Standing.DONE
    was_killed_at_work = run.state is KILLED and run.started_at is not None
    return Standing.EXCUSED if was_killed_at_work or is_excuse(run.reason) else Standing.OWED


def pass_over(core: Core, job: Job, slot: Slot, outcome: RunState, reason: Reason) -> Slot:
    """Close a slot that gets no run, or add it to those that were skipped just before it."""
    state, until = core.state, slot.until or slot.scheduled_at
    slot = slot._replace(
        outcome=outcome, reason=reason, until=until, ended_at=core.now, node=core.node.name
    )
    stretch = state.stretches.get(job.name)
    is_joined = stretch is not None and _continues(core, job, stretch, slot)
    if slot.cause is not Cause.MANUAL:  # whoever triggered it is told, and there is no slot
        _enter_in_ledger(core, slot._replace(id=stretch.id) if stretch and is_joined else slot)
    days_off.ping(core, job, slot, reason)
    if stretch and is_joined:
        state.put_slot(
            stretch._replace(size=stretch.size + slot.size, until=until, ended_at=core.now)
        )
        job_state = state.of(job.name)
        state.put_job(job_state._replace(skipped=job_state.skipped + slot.size))
        _rearm_delay(core, job.name)
        return slot
    entry = Entry.of_passed(slot)
    state.put_slot(slot)
    tally(core, entry.run, slot.size)
    core.actions.append(Report(entry, job))
    if outcome is MISSED:
        _missed(core, job, entry)
    _rearm_delay(core, job.name)
    return slot


def _enter_in_ledger(core: Core, slot: Slot, reason: Reason | None = None) -> None:
    """Record the standing of slots that have ended, for their concerns and their followers."""
    name, job = slot.job, core.jobs.get(slot.job)
    ended = slot.as_stretch()._replace(reason=slot.reason or reason)
    if ended.standing is Standing.DONE:
        _note_done(core, ended.last, name)
    elif not core.precedes(ended.last, core.state.of(name).ended_through):
        core.state.put_job(core.state.of(name)._replace(ended_through=ended.last))
    if ended.has_failed and core.is_ahead(core.state.of(name).done_through):
        # That slot was done before this failure, and must not settle it when its time comes again.
        core.state.put_job(core.state.of(name)._replace(done_through=0))
    # A slot comes a second time if the clock is put back, and is missed if that is corrected.
    was_done_before = bool(slot.reason) and ended.last == core.state.of(name).done_through
    if job and ended.is_owed and (was_done_before or core.predates(job, ended.last)):
        ended = ended._replace(standing=Standing.SETTLED)
    is_known = bool(core.state.of(name).signature)
    if is_known and not _changes_nothing(core, slot):
        standings.record(core, name, ended)
    if core.graph.has_dependants(name) or not core.view.claims:
        core.news.append(News(name, Span(ended.first, ended.last), ended.size, ended.has_started))


def _changes_nothing(core: Core, slot: Slot) -> bool:
    """Return whether this was a rerun or a backfill that was cancelled before it could start."""
    if slot.cause not in REPLAYS or slot.reason or slot.has_started:
        return False
    known = standings.at(core, slot.job, slot.scheduled_at)
    return known is None or known.standing is not Standing.OPEN


def _note_done(core: Core, at: float, name: str) -> None:
    """Advance a job's `done_through` and `ended_through` to a slot that is done."""
    job_state = core.state.of(name)
    done, ended = job_state.done_through, job_state.ended_through
    core.state.put_job(
        job_state._replace(
            done_through=done if core.precedes(at, done) else at,
            ended_through=ended if core.precedes(at, ended) else at,
        )
    )
    if job_state.ledger and not core.is_ahead(at):
        standings.settle_those_ahead(core, name)


def _had_nothing_to_do(core: Core, job: Job, entry: Entry) -> None:
    """Treat a run that exited with a skip code as healthy, and clear its job's concerns."""
    if _is_outdated(core, entry.run):
        return
    job_state = core.state.of(job.name)
    if _is_new(core, job, entry.run):
        core.state.put_job(job_state._replace(done_at=core.now))
        concerns.clear(core, job.name, Trouble.STALE)
    if job_state.streak or job_state.alerted_at is not None:
        core.state.put_job(core.state.of(job.name)._replace(streak=0))
        concerns.clear_guard(core, job.name)
        owed.judge(core, job)
        concerns.recover(core, job, entry, job_state.streak)


def _is_new(core: Core, job: Job, run: Run) -> bool:
    """Return whether a run counts against `stale-after`. A replay of an old slot does not."""
    return run.cause not in REPLAYS or run.scheduled_at > core.now - (job.options.stale_after or 0)


def tally(core: Core, run: Run, count: int = 1) -> None:
    """Add an ended run to its job's totals and its strip of recent results."""
    job_state = core.state.of(run.family)
    changes = {
        str(run.state): getattr(job_state, run.state) + count,
        "recent": (job_state.recent + LETTERS[run.state])[-_STRIP_LENGTH:],
    }
    if run.state not in NOT_RUN or run.started_at or job_state.last_run is None:
        changes["last_run"] = run.id
    if run.state is SUCCEEDED:
        changes["last_success"] = run.ended_at
    core.state.put_job(job_state._replace(**changes))


def _continues(core: Core, job: Job, stretch: Slot, slot: Slot) -> bool:
    """Return whether a passed-over slot may be merged into the stretch before it.

    Only slots skipped for the same reason are. Each outage and each trigger keeps its own record.
    """
    is_alike = (stretch.reason, stretch.cause) == (slot.reason, slot.cause)
    is_later = slot.scheduled_at > (stretch.until or 0)
    if is_alike and slot.cause is Cause.AFTER and core.is_timed(job):  # they may come in any order
        is_later = core.schedule_of(job).next_after(int(stretch.until or 0)) == slot.scheduled_at
    is_triggered = core.is_timed(job) and not is_scheduled(slot.scheduled_at)
    is_asked_for = slot.cause in (Cause.MANUAL, *REPLAYS) or is_triggered
    return is_alike and is_later and slot.outcome is SKIPPED and not is_asked_for


def shortfall_of(run: Run) -> RunState:
    """Return the state that an unsuccessful last attempt counts as for its slot.

    A retry that was missed, or had to give way, leaves the failure before it standing.
    """
    gave_way = run.state is MISSED or (run.reason and run.reason.why in OVERLAPS)
    return FAILED if run.attempt > 1 and gave_way else run.state


def _failed(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """Raise `failing` for a slot that is owed. A task, or a removed job's run, is judged alone."""
    run, job_state = entry.run, core.state.of(entry.run.family)
    if run.is_task or not job_state.signature:
        _alert(core, AlertEvent.FAILURE, job, entry, 1, tail)
        core.state.put_job(job_state._replace(streak=job_state.streak + run.is_task))
        return
    if not _still_matters(core, job, run):
        return
    is_guard = run.was_refused
    core.state.put_job(job_state._replace(streak=job_state.streak + 1))
    reason = Why.REFUSED(run=run.id, cause=str(run.reason)) if is_guard else _why_failing(run)
    failing = Concern(Trouble.FAILING, job.name, reason, core.now, entry, is_guard=is_guard)
    known = concerns.current(core, job.name, Trouble.FAILING)
    if known and not (is_guard or known.is_guard or job_state.streak):
        concerns.renew(core, known)  # after a success it is news again, though older slots are owed
    elif known and known.entry and core.precedes(run.scheduled_at, known.entry.run.scheduled_at):
        failing = known if is_guard or not known.is_guard else failing  # about the latest slot
    concerns.hold(core, failing, tail)


def _still_matters(core: Core, job: Job, run: Run) -> bool:
    """Return whether a failed slot is owed, and not settled from the start."""
    if job.name in core.jobs and core.predates(job, run.scheduled_at):
        return False
    is_recent = job.name in core.jobs and run.scheduled_at >= core.now - core.catch_up_window(job)
    return is_recent or not _is_outdated(core, run)


def _is_outdated(core: Core, run: Run) -> bool:
    """Return whether a later slot of the run's job is already done."""
    return core.precedes(run.scheduled_at, core.done_through(run.job))


def _why_failing(run: Run) -> Reason:
    verb = FAILURE_VERBS.get(run.state, "was a retry that did not start")
    return Why.LAST_FAILED(run=run.id, ending=f"{verb}: {describe_outcome(run)}")


def _missed(core: Core, job: Job, entry: Entry) -> None:
    """Alert that a slot was missed, if the job asks for that."""
    _alert(core, AlertEvent.MISSED, job, entry, core.state.of(job.name).streak, b"")


def _ping(core: Core, job: Job, slot: Slot, last: Run, tail: bytes) -> None:
    """Send the monitor a slot's exit status, if it was told of the slot's start.

    A share that never started is no failure to a monitor.
    """
    if slot.is_pinged:
        is_fine = slot.worst in (SUCCEEDED, *NOT_RUN) and (
            last.state is SUCCEEDED or last.attempt == 1 or last.exit.code in job.options.skip_codes
        )
        status = last.exit.code or 128 + (last.exit.signal or 0)
        core.actions.append(Ping(job, "0" if is_fine else str(status), slot, tail))


def _share_succeeded(
    core: Core, job: Job, entry: Entry, words: LastWords, *, ends_slot: bool
) -> None:
    """Raise `suspect` for a doubtful success, or else learn its duration and file size."""
    run, job_state = entry.run, core.state.of(entry.run.job)
    if run.warning:
        reason = in_doubt(run)
        suspect = Concern(Trouble.SUSPECT, job.name, reason, core.now, entry, lesson=words.lesson)
        if run.is_task:
            concerns.alert(core, Alert(AlertEvent.SUSPECT, entry, job, 0, words.tail, suspect))
        elif job_state.signature and not _is_outdated(core, run):
            concerns.hold(core, suspect, words.tail)
    elif job_state.signature:  # a false success teaches nothing about the real ones
        watching.note_duration(core, run, ends_slot=ends_slot)
        suspicion.note_product(core, job, words.produced)
        if ends_slot and job_state.successes < watching.SUCCESSES_TO_LEARN_FROM:
            core.state.put_job(core.state.of(run.job)._replace(successes=job_state.successes + 1))


def _succeeded(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """Clear what a slot's success mends, and send a recovery or else a success alert."""
    run, job_state = entry.run, core.state.of(entry.run.family)
    if run.is_task and job_state.streak:
        core.state.put_job(job_state._replace(streak=0))
    is_recovery = not run.is_task and _mend(core, job, entry, tail)
    if not is_recovery:
        _alert(core, AlertEvent.SUCCESS, job, entry, job_state.streak, tail)


def _mend(core: Core, job: Job, entry: Entry, tail: bytes) -> bool:
    """Clear the concerns that a success answers. Return whether a recovery was sent."""
    run, job_state = entry.run, core.state.of(job.name)
    at, streak = run.scheduled_at, job_state.streak
    if not core.precedes(at, job_state.succeeded_through):
        core.state.put_job(job_state._replace(succeeded_through=at))
    if _is_latest_word(core, run):
        is_new = _is_new(core, job, run)
        done_at = core.now if is_new else job_state.done_at or at
        core.state.put_job(core.state.of(job.name)._replace(streak=0, done_at=done_at))
        for concern in [each for each in job_state.concerns if each.cleared_at is None]:
            if _answers(core, run, concern) and (is_new or concern.kind is not Trouble.STALE):
                concerns.clear(core, job.name, concern.kind)
    elif not core.graph.catches_up_all(job.name):
        return False
    if job_state.concerns and job.name in core.jobs:
        owed.judge(core, job)
    return not run.warning and concerns.recover(core, job, entry, streak, tail)


def _is_latest_word(core: Core, success: Run) -> bool:
    """Return whether no later slot has been done, or has failed."""
    failing = concerns.current(core, success.job, Trouble.FAILING)
    failed_at = failing.entry.run.scheduled_at if failing and failing.entry else 0
    return not (_is_outdated(core, success) or core.precedes(success.scheduled_at, failed_at))


def _answers(core: Core, success: Run, concern: Concern) -> bool:
    """Return whether a success clears a concern. The ledger decides those about owed slots."""
    if concern.kind in (Trouble.LATE, Trouble.FAILING):
        return concern.is_guard
    if concern.kind is Trouble.SLOW:  # which may have passed from one run to its replacement
        return not any(run.state is RUNNING for run in core.index.runs_of(success.job))
    about = concern.entry and concern.entry.run
    if about and about.slot == success.slot and about.warning:
        return False
    return not (about and core.precedes(success.scheduled_at, about.scheduled_at))


def _alert(core: Core, event: AlertEvent, job: Job, entry: Entry, streak: int, tail: bytes) -> None:
    """Send an alert about a run, if its job's `notify-on` has that event."""
    if event in job.options.notify_on:
        concerns.alert(core, Alert(event=event, entry=entry, job=job, failures=streak, tail=tail))


def _rearm_delay(core: Core, name: str) -> None:
    """Set the next timer of an enabled `@delay` job, once it has no open run."""
    job = core.jobs.get(name)
    if not (job and isinstance(job.schedule, Delay) and job.options.enabled):
        return
    if not core.index.has_runs(name):
        core.state.put_job(core.state.of(name)._replace(due=core.now + job.schedule.seconds))
