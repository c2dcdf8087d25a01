"""What became of the slot, and what follows from that? Streaks, alerts, pings and followers."""

from pycron.core.actions import Alert, Ping, Report
from pycron.core.core import Core
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
    MISSED,
    NOT_RUN,
    SKIPPED,
    SUCCEEDED,
    Cause,
    Run,
    RunState,
)
from pycron.model.slot import Slot
from pycron.model.state import LETTERS
from pycron.schedule.triggers import Delay

_STRIP_LENGTH = 30
_REMINDER_SECONDS = 3600
_GIVING_WAY = {
    *(Why.STILL_RUNNING, Why.STILL_WAITING, Why.ALREADY_QUEUED, Why.STILL_UNTAGGED),
    *(Why.LATER_SLOT, Why.TOO_MANY_RUNS, Why.REPLACED),
}


def share_ended(core: Core, job: Job | None, run: Run, tail: bytes = b"") -> None:
    """That was the last attempt of its shard or node. The slot ends with the last of those."""
    before = slot = core.state.slots[run.slot]
    if run.state is not SUCCEEDED:
        slot = slot.with_shortfall(shortfall_of(run))
    if slot.id not in core.index.open_runs:
        slot = slot._replace(outcome=slot.worst, ended_at=core.now)
    core.state.put_slot(slot)
    if job is None:
        return
    entry = Entry(run, slot.task)
    # One failed shard settles it, so nobody waits for the others to be told.
    if run.state is not SUCCEEDED and slot.worst in FAILURES and before.worst not in FAILURES:
        _failed(core, job, entry, tail)
        _ping(core, job, slot, run, tail)
    elif run.state is MISSED and before.worst is not MISSED:
        _missed(core, job, entry)
    if slot.outcome is SUCCEEDED:
        _succeeded(core, job, entry, tail)
    if slot.outcome and slot.outcome not in FAILURES:
        _ping(core, job, slot, run, tail)
    _rearm_delay(core, job.name)


def pass_over(core: Core, job: Job, slot: Slot, outcome: RunState, reason: Reason) -> Slot:
    """Close a slot that gets no run, or add it to those that were skipped just before it."""
    state, until = core.state, slot.until or slot.scheduled_at
    slot = slot._replace(
        outcome=outcome, reason=reason, until=until, ended_at=core.now, node=core.node.name
    )
    if (stretch := state.stretches.get(job.name)) and _continues(stretch, slot):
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


def tally(core: Core, run: Run, count: int = 1) -> None:
    job_state = core.state.of(run.family)
    changes = {
        str(run.state): getattr(job_state, run.state) + count,
        "recent": (job_state.recent + LETTERS[run.state])[-_STRIP_LENGTH:],
    }
    if run.state not in NOT_RUN or job_state.last_run is None:
        changes["last_run"] = run.id
    if run.state is SUCCEEDED:
        changes["last_success"] = run.ended_at
    core.state.put_job(job_state._replace(**changes))


def _continues(stretch: Slot, slot: Slot) -> bool:
    """Each outage is a story of its own, and so is each trigger: only skipped slots are joined."""
    is_alike = (stretch.reason, stretch.cause) == (slot.reason, slot.cause)
    is_later = slot.scheduled_at > (stretch.until or 0)
    return is_alike and is_later and slot.outcome is SKIPPED and slot.cause is not Cause.MANUAL


def shortfall_of(run: Run) -> RunState:
    """A retry that had to give way leaves the failure before it standing."""
    gave_way = run.attempt > 1 and run.reason and run.reason.why in _GIVING_WAY
    return FAILED if gave_way else run.state


def _failed(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    """One alert for a streak of failures, then a reminder every hour. A task is judged alone."""
    job_state = core.state.of(entry.run.family)
    streak, alerted_at = job_state.streak + 1, job_state.alerted_at
    is_news = alerted_at is None or abs(core.now - alerted_at) >= _REMINDER_SECONDS
    if entry.run.is_task:
        _alert(core, AlertEvent.FAILURE, job, entry, 1, tail)
    elif is_news and streak >= job.options.notify_after:
        _alert(core, AlertEvent.FAILURE, job, entry, streak, tail)
        alerted_at = core.now
    core.state.put_job(job_state._replace(streak=streak, alerted_at=alerted_at))


def _missed(core: Core, job: Job, entry: Entry) -> None:
    _alert(core, AlertEvent.MISSED, job, entry, core.state.of(job.name).streak, b"")


def _ping(core: Core, job: Job, slot: Slot, last: Run, tail: bytes) -> None:
    """A share that never started is no failure to a monitor."""
    if slot.is_pinged:
        is_fine = slot.worst in (SUCCEEDED, *NOT_RUN) and (
            last.state is SUCCEEDED or last.attempt == 1
        )
        status = last.exit.code or 128 + (last.exit.signal or 0)
        core.actions.append(Ping(job, "0" if is_fine else str(status), tail))


def _succeeded(core: Core, job: Job, entry: Entry, tail: bytes) -> None:
    job_state = core.state.of(entry.run.family)
    was_alerted = job_state.alerted_at is not None and not entry.run.is_task
    is_recovery = was_alerted and AlertEvent.RECOVERY in job.options.notify_on
    event = AlertEvent.RECOVERY if is_recovery else AlertEvent.SUCCESS
    _alert(core, event, job, entry, job_state.streak, tail)
    if job_state.streak or job_state.alerted_at:
        core.state.put_job(job_state._replace(streak=0, alerted_at=None))
    core.due_followers += core.followers.get(job.name, ())


def _alert(core: Core, event: AlertEvent, job: Job, entry: Entry, streak: int, tail: bytes) -> None:
    options = job.options
    if (options.notify or options.notify_command) and event in options.notify_on:
        core.actions.append(Alert(event=event, entry=entry, job=job, failures=streak, tail=tail))


def _rearm_delay(core: Core, name: str) -> None:
    job = core.jobs.get(name)
    if not (job and isinstance(job.schedule, Delay) and job.options.enabled):
        return
    if not core.index.has_runs(name):
        core.state.put_job(core.state.of(name)._replace(due=core.now + job.schedule.seconds))
