"""What became of a run, as a sentence of `why`."""

from pycron.client.runs import RunView
from pycron.model.run import (
    INTERRUPTED,
    KILLED,
    NOT_RUN,
    QUEUED,
    REPLAYS,
    RUNNING,
    TIMED_OUT,
    Cause,
)
from pycron.schedule.zones import Zone
from pycron.text import plural
from pycron.units import rough_duration


def clock(instant: float | None, zone: Zone) -> str:
    return f"{zone.local(instant or 0):%Y-%m-%d %H:%M:%S}"


def tell(run: RunView, zone: Zone) -> str:
    outcome = run.outcome
    if run.had_nothing_to_do:
        started = f"run {run.id} started at {clock(run.started_at, zone)}"
        return f"{started} and found {outcome}, by its skip-codes"
    if run.state in NOT_RUN:
        span = f"{clock(run.scheduled_at, zone)} to {clock(run.until, zone)}"
        stretch = f" ({plural(run.count, 'slot')}, {span})" if run.count > 1 else ""
        return f"{'the retry' if run.attempt > 1 else 'it'} was {run.state}: {outcome}{stretch}"
    subject = f"run {run.id}" + (f" (attempt {run.attempt})" if run.attempt > 1 else "")
    if run.state == QUEUED:
        until = f" until {clock(run.not_before, zone)}" if run.not_before else ""
        return f"{subject} is {outcome or 'queued'}{until}"
    if run.started_at is None:
        meanwhile = f", while {run.waited}" if run.waited else ""
        return f"{subject} never started: {outcome}{meanwhile}"
    text = f"{subject} started at {clock(run.started_at, zone)}"
    late = run.started_at - run.scheduled_at
    if run.cause in REPLAYS:
        text += f", as a {run.cause},"
    elif run.attempt == 1 and (late >= 1 or run.waited):
        cause = (
            f" after {run.waited}" if run.waited else " to catch up" * (run.cause is Cause.CATCH_UP)
        )
        text += f", {rough_duration(late)} late{cause},"
    if run.state == RUNNING:
        return f"{text} and is still running"
    ending = {KILLED: "was killed", INTERRUPTED: "was interrupted", TIMED_OUT: "timed out"}
    text += f" and {ending.get(run.state, run.state)}"
    text += f" after {rough_duration(run.duration)}" if run.duration is not None else ""
    if run.stored.warning:
        return f"{text}, but is suspect: it wrote: {run.stored.warning}"
    return f"{text}: {outcome}" if outcome else text
