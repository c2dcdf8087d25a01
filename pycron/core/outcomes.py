"""What became of the slot, and what follows from that? Concerns, alerts, pings and followers."""

from typing import NamedTuple

from pycron.core import concerns, suspicion, watching
from pycron.core.actions import Alert, Ping, Report
from pycron.core.core import Core
from pycron.model.concern import Concern, Trouble
from pycron.model.history import FAILURE_VERBS, Entry, describe_outcome
from pycron.model.job import Job
from pycron.model.options import AlertEvent, Overlap
from pycron.model.pipeline import Ending, Values
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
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
from pycron.model.state import LETTERS
from pycron.model.task import masked_spec
from pycron.schedule.triggers import Delay

_STRIP_LENGTH = 30
_GIVING_WAY = {
    *(Why.STILL_RUNNING, Why.STILL_WAITING, Why.ALREADY_QUEUED, Why.STILL_UNTAGGED),
    *(Why.LATER_SLOT, Why.TOO_MANY_RUNS, Why.REPLACED),
}


class LastWords(NamedTuple):
    """What the core knows of a run's output."""

    tail: bytes = b""
    wrote_to_stderr: bool = False
    doubtful: tuple[int, ...] = ()  # fingerprints of the lines behind its warning
    outputs: Values | None = None


NO_WORDS = LastWords()


def share_ended(core: Core, job: Job | None, run: Run, words: LastWords = NO_WORDS) -> None:
    """That was the last attempt of its shard or node. The slot ends with the last of those."""
    before = slot = core.state.slots[run.slot]
    if run.state is not SUCCEEDED:
        slot = slot.with_shortfall(shortfall_of(run))
    if words.outputs:
        slot = slot._replace(outputs={**(slot.outputs or {}), **words.outputs})
    if slot.id not in core.index.open_runs:
        slot = slot._replace(outcome=slot.worst, ended_at=core.now, task=masked_spec(slot.task))
    core.state.put_slot(slot)
    if slot.outcome and not run.is_task:
        _hand_on(core, slot)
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
        _ping(core, job, slot, run, tail)
    elif run.state is MISSED and before.worst is not MISSED:
        _missed(core, job, entry)
        if job.name in core.jobs:
            watching.note_passed(core, entry)
    elif run.state is not SUCCEEDED:
        watching.note_cancelled(core, entry)
    if slot.outcome is SUCCEEDED:
        _succeeded(core, job, entry, tail)
    elif slot.outcome is SKIPPED and run.reason and job.name in core.jobs:
        _skipped(core, job, entry)
    if slot.outcome and slot.outcome not in FAILURES:
        _ping(core, job, slot, run, tail)
    _rearm_delay(core, job.name)


def pass_over(
    core: Core, job: Job, slot: Slot, outcome: RunState, reason: Reason, blame: Ending | None = None
) -> Slot:
    """Close a slot that gets no run, or add it to those that were skipped just before it."""
    state, until = core.state, slot.until or slot.scheduled_at
    slot = slot._replace(
        outcome=outcome, reason=reason, until=until, ended_at=core.now, node=core.node.name
    )
    watching.note_passed(core, Entry.of_passed(slot))
    _hand_on(core, slot, blame)
    if (stretch := state.stretches.get(job.name)) and _continues(core, job, stretch, slot):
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


def _hand_on(core: Core, slot: Slot, blame: Ending | None = None) -> None:
    name, last = slot.job, slot.until or slot.scheduled_at
    is_linked = core.graph.needers(name) or core.graph.followers(name)
    if is_linked or slot.journey or not core.view.claims:  # another crontab may link it
        state, culprit = (blame.state, blame.culprit) if blame else (slot.outcome or SKIPPED, None)
        ending = Ending(name, slot.scheduled_at, last, state, culprit, slot.outputs)
        core.endings.append((slot, ending))
    # A success sets this together with the rest of its news.
    job_state = core.state.of(name)
    if slot.outcome is not SUCCEEDED and not watching.precedes(core, last, job_state.ended_through):
        core.state.put_job(job_state._replace(ended_through=last))


def _skipped(core: Core, job: Job, entry: Entry) -> None:
    run = entry.run
    if run.reason and run.reason.why is Why.NEED_IDLE:
        watching.note_passed(core, entry)
    elif run.started_at is not None and not _is_outdated(core, run) and _is_new(core, job, run):
        core.state.put_job(core.state.of(job.name)._replace(done_at=core.now))
        concerns.clear(core, job.name, Trouble.STALE)


def _is_new(core: Core, job: Job, run: Run) -> bool:
    """Making up for last year does not make a job fresh."""
    return run.cause not in REPLAYS or run.scheduled_at > core.now - (job.options.stale_after or 0)


def tally(core: Core, run: Run, count: int = 1) -> None:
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
    """Each outage is a story of its own, and so is each trigger: only skipped slots are joined."""
    is_alike = (stretch.reason, stretch.cause) == (slot.reason, slot.cause)
    is_later = slot.scheduled_at > (stretch.until or 0)
    if is_alike and slot.cause is Cause.AFTER and core.is_timed(job):  # they may come in any order
        is_later = core.schedule_of(job).next_after(int(stretch.until or 0)) == slot.scheduled_at
    return is_alike and is_later and slot.outcome is SKIPPED and not slot.journey


def shortfall_of(run: Run) -> RunState:
    """A retry that was missed, or had to give way, leaves the failure before it standing."""
    gave_way = run.state is MISSED or (run.reason and run.reason.why in _GIVING_WAY)
    return FAILED if run.attempt > 1 and gave_way else run.state


def _failed(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """A task, or a removed job's run, is judged alone. Else it counts until a later success."""
    run, job_state = entry.run, core.state.of(entry.run.family)
    if run.is_task or not job_state.signature:
        _alert(core, AlertEvent.FAILURE, job, entry, 1, tail)
        core.state.put_job(job_state._replace(streak=job_state.streak + run.is_task))
    elif not _is_outdated(core, run):
        core.state.put_job(job_state._replace(streak=job_state.streak + 1))
        is_guard = suspicion.is_guards_refusal(job, run)
        reason = Why.GUARD_REFUSED(run=run.id) if is_guard else _why_failing(run)
        failing = Concern(Trouble.FAILING, job.name, reason, core.now, entry, is_guard=is_guard)
        known = concerns.current(core, job.name, Trouble.FAILING)
        if (
            known
            and known.entry
            and watching.precedes(core, run.scheduled_at, known.entry.run.scheduled_at)
        ):
            failing = known  # it stays about the latest slot
        concerns.hold(core, failing, tail)


def _is_outdated(core: Core, run: Run) -> bool:
    return watching.precedes(core, run.scheduled_at, core.state.of(run.job).succeeded_through)


def _why_failing(run: Run) -> Reason:
    verb = FAILURE_VERBS.get(run.state, "was a retry that did not start")
    return Why.LAST_FAILED(run=run.id, ending=f"{verb}: {describe_outcome(run)}")


def _missed(core: Core, job: Job, entry: Entry) -> None:
    _alert(core, AlertEvent.MISSED, job, entry, core.state.of(job.name).streak, b"")


def _ping(core: Core, job: Job, slot: Slot, last: Run, tail: bytes) -> None:
    """A share that never started is no failure to a monitor."""
    if slot.is_pinged:
        is_fine = slot.worst in (SUCCEEDED, *NOT_RUN) and (
            last.state is SUCCEEDED or last.attempt == 1 or last.exit.code in job.options.skip_codes
        )
        status = last.exit.code or 128 + (last.exit.signal or 0)
        core.actions.append(Ping(job, "0" if is_fine else str(status), slot, tail))


def _share_succeeded(
    core: Core, job: Job, entry: Entry, words: LastWords, *, ends_slot: bool
) -> None:
    run, job_state = entry.run, core.state.of(entry.run.job)
    if run.warning:
        reason = Why.FALSE_SUCCESS(run=run.id, line=run.warning)
        suspect = Concern(Trouble.SUSPECT, job.name, reason, core.now, entry, lines=words.doubtful)
        if run.is_task:
            concerns.alert(core, Alert(AlertEvent.SUSPECT, entry, job, 0, words.tail, suspect))
        elif job_state.signature and not _is_outdated(core, run):
            concerns.hold(core, suspect, words.tail)
    elif job_state.signature:  # a false success teaches nothing about the real ones
        silent = min(job_state.silent_successes + ends_slot, suspicion.SILENT_SUCCESSES)
        silent = 0 if words.wrote_to_stderr else silent
        successes = min(job_state.successes + ends_slot, watching.SUCCESSES_TO_LEARN_FROM)
        if (silent, successes) != (job_state.silent_successes, job_state.successes):
            core.state.put_job(job_state._replace(silent_successes=silent, successes=successes))
        watching.note_duration(core, run, ends_slot=ends_slot)


def _succeeded(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    run, job_state = entry.run, core.state.of(entry.run.family)
    if run.is_task and job_state.streak:
        core.state.put_job(job_state._replace(streak=0))
    is_recovery = not run.is_task and _mend(core, job, entry, tail)
    if not is_recovery:
        _alert(core, AlertEvent.SUCCESS, job, entry, job_state.streak, tail)


def _mend(core: Core, job: Job, entry: Entry, tail: bytes) -> bool:
    """Clear what this success answers, which is nothing about a later slot."""
    run, job_state = entry.run, core.state.of(job.name)
    standing = [each for each in job_state.concerns if each.cleared_at is None]
    answered = [each.kind for each in standing if _answers(core, run, each)]
    is_still_failing = any(each.kind is Trouble.FAILING for each in standing)
    if _is_outdated(core, run) or (is_still_failing and Trouble.FAILING not in answered):
        return False
    at, is_new = run.scheduled_at, _is_new(core, job, run)
    done_at = core.now if is_new else job_state.done_at or at
    ended = job_state.ended_through if watching.precedes(core, at, job_state.ended_through) else at
    core.state.put_job(
        job_state._replace(streak=0, succeeded_through=at, ended_through=ended, done_at=done_at)
    )
    for kind in answered:
        if is_new or kind is not Trouble.STALE:
            concerns.clear(core, job.name, kind)
    return not run.warning and concerns.recover(core, job, entry, job_state.streak, tail)


def _answers(core: Core, success: Run, concern: Concern) -> bool:
    if concern.kind is Trouble.LATE:
        return False
    if concern.kind is Trouble.SLOW:  # which may have passed from one run to its replacement
        return not any(run.state is RUNNING for run in core.index.runs_of(success.job))
    about = concern.entry and concern.entry.run
    if about and about.slot == success.slot and about.warning:
        return False
    return not (about and watching.precedes(core, success.scheduled_at, about.scheduled_at))


def _alert(core: Core, event: AlertEvent, job: Job, entry: Entry, streak: int, tail: bytes) -> None:
    if event in job.options.notify_on:
        concerns.alert(core, Alert(event=event, entry=entry, job=job, failures=streak, tail=tail))


def _rearm_delay(core: Core, name: str) -> None:
    job = core.jobs.get(name)
    if not (job and isinstance(job.schedule, Delay) and job.options.enabled):
        return
    if not core.index.has_runs(name):
        core.state.put_job(core.state.of(name)._replace(due=core.now + job.schedule.seconds))
