"""Updates a job's concerns, and sends its alerts and pings, when one of its runs has ended.

A slot is one time at which a job is due. It has a share for each shard or node, and its outcome is
the worst of theirs. It is owed while its work is undone, until a later success settles it. A replay
is a rerun or backfill of a past slot.

A concern is a lasting problem, and a recovery is the alert that ends it. A job may be `failing`,
`stale` if it has done no work for `stale-after`, or `suspect` if a success is in doubt. `streak`
counts its failures in a row. A guard is a command's own check of whether it should run. A run's
family names the state that counts it: its job's, or the one that all one-off tasks share.
"""

from typing import NamedTuple

from pycron.core import concerns, owed, suspicion, watching
from pycron.core.actions import Alert, Ping
from pycron.core.core import Core
from pycron.model.concern import Concern, Trouble, in_doubt
from pycron.model.evidence import NO_LESSON, Lesson
from pycron.model.history import FAILURE_VERBS, Entry, describe_outcome
from pycron.model.job import Job
from pycron.model.ledger import Values
from pycron.model.options import AlertEvent, Overlap
from pycron.model.reason import Reason, Why
from pycron.model.replay import NO_REPLAYS
from pycron.model.run import (
    FAILURES,
    MISSED,
    NOT_RUN,
    REPLAYS,
    RUNNING,
    SUCCEEDED,
    Cause,
    Run,
)
from pycron.model.slot import Slot
from pycron.model.standing import Standing


class FinalOutput(NamedTuple):
    """What the core knows of a run's output."""

    tail: bytes = b""
    printed_tail: bytes = b""  # without what was read from its log files
    produced: int | None = None  # the size of the file that `produces` names
    lesson: Lesson = NO_LESSON  # what `ack --normal` would accept, if the run is suspect
    outputs: Values | None = None  # what it hands on to the jobs that follow it


NO_OUTPUT = FinalOutput()


def share_ended(
    core: Core, job: Job, run: Run, output: FinalOutput, *, before: Slot, slot: Slot
) -> None:
    """Update a job's concerns, and send its alerts and pings, for a run that will not be retried.

    `before` and `slot` are its slot without and with this run's result. The first failed share
    alerts at once, but a success counts only when the whole slot has ended.
    """
    entry = Entry(run, slot.task)
    may_have_been_replaced = job.options.overlap is Overlap.REPLACE and run.started_at is not None
    if may_have_been_replaced and not run.is_task:
        watching.note_replacement(core, run)
    if run.state is SUCCEEDED:
        _share_succeeded(core, job, entry, output, ends_slot=slot.outcome is SUCCEEDED)
    elif slot.worst_so_far in FAILURES and before.worst_so_far not in FAILURES:
        _failed(core, job, entry, output.tail)
        _ping(core, job, slot, run, output.printed_tail)
    elif run.state is MISSED and before.worst_so_far is not MISSED:
        alert_missed(core, job, entry)

    if slot.outcome is SUCCEEDED:
        _succeeded(core, job, entry, output.tail)
    elif slot.standing is Standing.DONE and job.name in core.jobs:
        _had_nothing_to_do(core, job, entry)
    if slot.outcome and slot.outcome not in FAILURES:  # a failure was pinged at its first share
        _ping(core, job, slot, run, output.printed_tail)


def _had_nothing_to_do(core: Core, job: Job, entry: Entry) -> None:
    """Treat a run that exited with a skip code as healthy, and clear its job's concerns."""
    if _is_outdated(core, entry.run):
        return
    job_state = core.state.of(job.name)
    if _is_recent_work(core, job, entry.run):
        core.state.put_job(job_state._replace(done_at=core.now))
        concerns.clear(core, job.name, Trouble.STALE)
    was_in_trouble = job_state.streak or job_state.alerted_at is not None
    if was_in_trouble:
        core.state.put_job(core.state.of(job.name)._replace(streak=0))
        concerns.clear_guard(core, job.name)
        owed.judge(core, job)  # clears `failing` and `late`, if nothing is owed any more
        concerns.recover(core, job, entry, job_state.streak)  # the streak that has just ended


def _is_recent_work(core: Core, job: Job, run: Run) -> bool:
    """Return whether a run shows that its job is not stale. A replay of an old slot does not."""
    return run.cause not in REPLAYS or run.scheduled_at > core.now - (job.options.stale_after or 0)


def _failed(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """Act on a failed slot: normally, add to the job's streak and raise its `failing` concern.

    A task or a removed job has no `failing` concern, so its failure only sends an alert. If the
    slot's work is no longer wanted, as when a later slot is done, the failure raises no concern and
    normally sends no alert. The exception is a backfill, which alerts of its first such failure.
    """
    run = entry.run
    job_state = core.state.of(run.family)
    if run.is_task or not job_state.is_loaded:
        _alert(core, AlertEvent.FAILURE, job, entry, streak=1, tail=tail)
        streak = job_state.streak + 1 if run.is_task else job_state.streak
        core.state.put_job(job_state._replace(streak=streak))
    elif owed.is_still_wanted(core, job, run.scheduled_at):
        core.state.put_job(job_state._replace(streak=job_state.streak + 1))
        _raise_failing(core, job, entry, tail, begins_streak=not job_state.streak)
    elif run.cause is Cause.BACKFILL and not run.failed_at_guard:
        _alert_once_for_backfill(core, job, entry, tail)


def _alert_once_for_backfill(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """Alert of a failure in a backfill, unless that backfill has sent an alert already.

    A long backfill could otherwise send one for each of its slots. The backfill is stored with the
    job at which it began, which is this one or a step above it in its pipeline.
    """
    for origin in (job.name, *core.graph.above(job.name)):
        job_state = core.state.of(origin)
        replays = job_state.replays or NO_REPLAYS
        backfill = replays.backfill
        if not backfill or backfill.has_alerted or entry.run.scheduled_at not in backfill.going:
            continue
        alert = Alert(event=AlertEvent.FAILURE, entry=entry, job=job, failures=1, tail=tail)
        if concerns.alert(core, alert):
            replays = replays._replace(backfill=backfill._replace(has_alerted=True))
            core.state.put_job(job_state._replace(replays=replays))
        return


def _raise_failing(core: Core, job: Job, entry: Entry, tail: bytes, *, begins_streak: bool) -> None:
    """Raise or update a job's `failing` concern, which is about its latest slot that failed.

    If an older slot fails, as in a rerun, the concern goes on naming the later slot. The exception
    is a concern that only notes that a guard declined to run: any real failure replaces that.
    """
    run = entry.run
    is_guard = run.failed_at_guard  # such a concern is listed, but never alerts
    reason = Why.REFUSED(run=run.id, cause=str(run.reason)) if is_guard else _why_failing(run)
    failing = Concern(Trouble.FAILING, job.name, reason, core.now, entry, is_guard=is_guard)
    known = concerns.current(core, job.name, Trouble.FAILING)
    if known:
        are_both_real = not is_guard and not known.is_guard
        replaces_a_guard = known.is_guard and not is_guard
        is_older = known.entry and core.precedes(run.scheduled_at, known.entry.run.scheduled_at)
        if are_both_real and begins_streak:
            concerns.renew(core, known)  # a success came between, so it is news again
        elif is_older and not replaces_a_guard:
            failing = known  # keep the concern about the later slot
    concerns.raise_or_update(core, failing, tail)


def _is_outdated(core: Core, run: Run) -> bool:
    """Return whether a later slot of the run's job is already done."""
    return core.precedes(run.scheduled_at, core.done_through(run.job))


def _why_failing(run: Run) -> Reason:
    """Return the reason for a `failing` concern about this run."""
    verb = FAILURE_VERBS.get(run.state, "was a retry that did not start")
    return Why.LAST_FAILED(run=run.id, ending=f"{verb}: {describe_outcome(run)}")


def alert_missed(core: Core, job: Job, entry: Entry) -> None:
    """Alert that a slot was missed, if the job asks for that."""
    _alert(core, AlertEvent.MISSED, job, entry, core.state.of(job.name).streak, b"")


def _ping(core: Core, job: Job, slot: Slot, last: Run, tail: bytes) -> None:
    """Tell the job's outside monitor how a slot ended, if the monitor was told of its start.

    The ping is "0" if all is well, and otherwise the exit status of the run `last`. A share that
    was skipped or missed is not reported as a failure.
    """
    if not slot.is_pinged:
        return
    did_its_work = last.state is SUCCEEDED or last.exit.code in job.options.skip_codes
    # A retry follows a failed attempt. Unless the retry did the work, that failure still counts.
    leaves_a_failure = last.attempt > 1 and not did_its_work
    is_fine = slot.worst_so_far in (SUCCEEDED, *NOT_RUN) and not leaves_a_failure
    status = last.exit.code or 128 + (last.exit.signal or 0)  # as a shell would report it
    core.actions.append(Ping(job, "0" if is_fine else str(status), slot, tail))


def _share_succeeded(
    core: Core, job: Job, entry: Entry, output: FinalOutput, *, ends_slot: bool
) -> None:
    """Raise `suspect` for a doubtful success, or else learn its duration and file size."""
    run = entry.run
    job_state = core.state.of(run.job)
    if run.warning:
        reason = in_doubt(run)
        suspect = Concern(Trouble.SUSPECT, job.name, reason, core.now, entry, lesson=output.lesson)
        if run.is_task:
            concerns.alert(core, Alert(AlertEvent.SUSPECT, entry, job, 0, output.tail, suspect))
        elif job_state.is_loaded and not _is_outdated(core, run):
            concerns.raise_or_update(core, suspect, output.tail)
    elif job_state.is_loaded:  # not a task or a removed job
        watching.note_duration(core, run, ends_slot=ends_slot)
        suspicion.note_product(core, job, output.produced)
        if ends_slot and job_state.successes < watching.SUCCESSES_TO_LEARN_FROM:
            core.state.put_job(core.state.of(run.job)._replace(successes=job_state.successes + 1))


def _succeeded(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """Clear what a slot's success mends, and send a recovery or else a success alert."""
    run = entry.run
    job_state = core.state.of(run.family)
    if run.is_task and job_state.streak:
        core.state.put_job(job_state._replace(streak=0))
    is_recovery = not run.is_task and _clear_concerns(core, job, entry, tail)
    if not is_recovery:
        _alert(core, AlertEvent.SUCCESS, job, entry, job_state.streak, tail)


def _clear_concerns(core: Core, job: Job, entry: Entry, tail: bytes) -> bool:
    """Note a job's success, and clear the concerns that it ends.

    Return whether a recovery alert was sent. If a later slot has already been done or has failed,
    this success says nothing of the job's present health. It then matters only under
    `catch-up=all`, where it may have been the last slot that the job owed.
    """
    run = entry.run
    at = run.scheduled_at
    job_state = core.state.of(job.name)
    if not core.precedes(at, job_state.succeeded_through):
        core.state.put_job(job_state._replace(succeeded_through=at))
    if _is_latest_result(core, run):
        is_recent = _is_recent_work(core, job, run)
        done_at = core.now if is_recent else job_state.done_at or at
        core.state.put_job(core.state.of(job.name)._replace(streak=0, done_at=done_at))
        uncleared = [each for each in job_state.concerns if each.cleared_at is None]
        for concern in uncleared:
            stays_stale = concern.kind is Trouble.STALE and not is_recent
            if _is_cleared_by(core, run, concern) and not stays_stale:
                concerns.clear(core, job.name, concern.kind)
    elif not core.graph.catches_up_all(job.name):
        return False  # without `catch-up=all`, only the latest slot matters
    if job_state.concerns and job.name in core.jobs:
        owed.judge(core, job)
    return not run.warning and concerns.recover(core, job, entry, job_state.streak, tail)


def _is_latest_result(core: Core, success: Run) -> bool:
    """Return whether no later slot of the job has either been done or failed."""
    failing = concerns.current(core, success.job, Trouble.FAILING)
    failed_at = failing.entry.run.scheduled_at if failing and failing.entry else 0
    return not (_is_outdated(core, success) or core.precedes(success.scheduled_at, failed_at))


def _is_cleared_by(core: Core, success: Run, concern: Concern) -> bool:
    """Return whether a successful run shows that a concern's cause has gone.

    A concern about a particular run stays if that run is for a later slot, or is a suspect share of
    this very slot.
    """
    if concern.kind in (Trouble.LATE, Trouble.FAILING):
        return concern.is_guard  # `owed` clears the others, once their slots are no longer owed
    if concern.kind is Trouble.SLOW:  # it may now be about another run, which is still going
        return not any(run.state is RUNNING for run in core.index.runs_of(success.job))
    about = concern.entry and concern.entry.run
    if not about:
        return True
    is_this_slot_suspect = about.slot == success.slot and about.warning
    is_about_a_later_slot = core.precedes(success.scheduled_at, about.scheduled_at)
    return not (is_this_slot_suspect or is_about_a_later_slot)


def _alert(core: Core, event: AlertEvent, job: Job, entry: Entry, streak: int, tail: bytes) -> None:
    """Send an alert about a run, if its job's `notify-on` has that event."""
    if event in job.options.notify_on:
        concerns.alert(core, Alert(event=event, entry=entry, job=job, failures=streak, tail=tail))
