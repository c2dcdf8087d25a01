"""Describes in a sentence what became of a run, for `pycron why`.

A slot is one time at which a job was due. A `RunView` may also stand for slots that did not run.
A suspect run succeeded, but shows a sign that it did not work. A replay is a rerun or a backfill.
"""

from pycron.client.queries.runs import RunView
from pycron.model.history import FAILURE_VERBS
from pycron.model.reason import Why
from pycron.model.run import (
    KILLED,
    NOT_RUN,
    QUEUED,
    REPLAYS,
    RUNNING,
    Cause,
)
from pycron.schedule.calendar import NO_CALENDAR, Calendar
from pycron.schedule.zones import Zone
from pycron.text import plural
from pycron.units import rough_duration

_VERBS = {**FAILURE_VERBS, KILLED: "was killed"}
_SCHEDULER_DIED = (Why.DIED, Why.NODE_SILENT, Why.NODE_GONE)


def may_not_have_started(run: RunView) -> bool:
    """Say whether the scheduler died between recording the run's start and recording its pid.

    Nobody can tell then whether its command was ever started.
    """
    reason = run.stored.reason
    return reason is not None and reason.why in _SCHEDULER_DIED and run.stored.pid is None


def describe_run(run: RunView, zone: Zone, calendar: Calendar = NO_CALENDAR) -> str:
    """Return one sentence on what became of a run.

    If the job's `calendar` moved the slot to another time, lateness counts from that time.
    """
    if run.had_nothing_to_do:
        started = f"run {run.id} started at {zone.readable(run.started_at or 0)}"
        return f"{started} and found {run.outcome}, by its skip-codes"
    if run.state in NOT_RUN:
        return _describe_not_run(run, zone)
    subject = f"run {run.id}"
    if run.attempt > 1:
        subject += f" (attempt {run.attempt})"
    if run.state == QUEUED:
        until = f" until {zone.readable(run.not_before)}" if run.not_before else ""
        return f"{subject} is {run.outcome or 'queued'}{until}"
    if run.started_at is None:
        meanwhile = f", while {run.waited}" if run.waited else ""
        return f"{subject} never started: {run.outcome}{meanwhile}"
    started_at = zone.readable(run.started_at)
    if may_not_have_started(run):
        being_started = f"{subject} was being started at {started_at}"
        return f"{being_started} when {run.outcome}, so it may have done nothing"
    lateness = run.started_at - calendar.run_time(run.scheduled_at)
    return f"{subject} started at {started_at}{_delay_clause(run, lateness)} and {_ending(run)}"


def _describe_not_run(run: RunView, zone: Zone) -> str:
    """Return a sentence on why one slot, or a series of them, was skipped or missed."""
    subject = "the retry" if run.attempt > 1 else "it"
    sentence = f"{subject} was {run.state}: {run.outcome}"
    if run.count > 1:
        span = f"{zone.readable(run.scheduled_at)} to {zone.readable(run.until or 0)}"
        sentence += f" ({plural(run.count, 'slot')}, {span})"
    return sentence


def _ending(run: RunView) -> str:
    """Return how a run that has started ended, in words such as "failed after 2s: exit 1"."""
    if run.state == RUNNING:
        return "is still running"
    text = str(_VERBS.get(run.state, run.state))
    if run.duration is not None:
        text += f" after {rough_duration(run.duration)}"
    if run.stored.warning:
        return f"{text}, but is suspect: {run.doubt}"
    return f"{text}: {run.outcome}" if run.outcome else text


def _delay_clause(run: RunView, late: float) -> str:
    """Return a clause on why a run did not start at its scheduled time, or "" if it did.

    `late` is in seconds, and `run.waited` says what it waited for, if anything.
    """
    if run.cause in REPLAYS or run.is_trial:
        return f", as a {run.cause},"
    was_on_time = late < 1 and not run.waited
    is_retry = run.attempt > 1  # which is meant to start later than its slot
    if was_on_time or is_retry:
        return ""
    if run.waited:
        return f", {rough_duration(late)} late after {run.waited},"
    if run.cause is Cause.CATCH_UP:
        return f", {rough_duration(late)} late to catch up,"
    return f", {rough_duration(late)} late,"
