"""Words what became of a run, as a sentence for `pycron why`."""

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
_CUT_SHORT = (Why.DIED, Why.NODE_SILENT, Why.NODE_GONE)


def may_not_have_started(run: RunView) -> bool:
    """Say whether the scheduler died after it recorded the run's start, but before its process."""
    reason = run.stored.reason
    return reason is not None and reason.why in _CUT_SHORT and run.stored.pid is None


def tell(run: RunView, zone: Zone, calendar: Calendar = NO_CALENDAR) -> str:
    """Return one sentence on what became of a run.

    If the job's `calendar` moved the slot to another time, lateness counts from that time.
    """
    outcome = run.outcome
    if run.had_nothing_to_do:
        started = f"run {run.id} started at {zone.readable(run.started_at or 0)}"
        return f"{started} and found {outcome}, by its skip-codes"
    if run.state in NOT_RUN:
        span = f"{zone.readable(run.scheduled_at)} to {zone.readable(run.until or 0)}"
        stretch = f" ({plural(run.count, 'slot')}, {span})" if run.count > 1 else ""
        return f"{'the retry' if run.attempt > 1 else 'it'} was {run.state}: {outcome}{stretch}"
    subject = f"run {run.id}" + (f" (attempt {run.attempt})" if run.attempt > 1 else "")
    if run.state == QUEUED:
        until = f" until {zone.readable(run.not_before)}" if run.not_before else ""
        return f"{subject} is {outcome or 'queued'}{until}"
    if run.started_at is None:
        meanwhile = f", while {run.waited}" if run.waited else ""
        return f"{subject} never started: {outcome}{meanwhile}"
    if may_not_have_started(run):
        being_started = f"{subject} was being started at {zone.readable(run.started_at)}"
        return f"{being_started} when {outcome}, so it may have done nothing"
    delay = _why_then(run, run.started_at - calendar.run_time(run.scheduled_at))
    text = f"{subject} started at {zone.readable(run.started_at)}{delay}"
    if run.state == RUNNING:
        return f"{text} and is still running"
    text += f" and {_VERBS.get(run.state, run.state)}"
    text += f" after {rough_duration(run.duration)}" if run.duration is not None else ""
    if run.stored.warning:
        return f"{text}, but is suspect: {run.doubt}"
    return f"{text}: {outcome}" if outcome else text


def _why_then(run: RunView, late: float) -> str:
    """Return a clause on why a run did not start at its scheduled time, or "" if it did."""
    if run.cause in REPLAYS or run.is_trial:
        return f", as a {run.cause},"
    if run.attempt > 1 or not (late >= 1 or run.waited):
        return ""
    if run.waited:
        return f", {rough_duration(late)} late after {run.waited},"
    if run.cause is Cause.CATCH_UP:
        return f", {rough_duration(late)} late to catch up,"
    return f", {rough_duration(late)} late,"
