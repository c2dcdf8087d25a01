"""Defines the lines of history that people are shown, and puts runs' endings into words.

A slot is one time at which a job is due. It is passed over if it gets a reason and no run. A run is
suspect, or in doubt, if it succeeded but seems not to have worked. Its `warning` then says why.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pycron.model.process import Exit, signal_name
from pycron.model.run import FAILED, INTERRUPTED, QUEUED, SKIPPED, SUCCEEDED, TIMED_OUT, Run
from pycron.model.slot import Slot
from pycron.units import rough_duration

FAILURE_VERBS = {FAILED: "failed", TIMED_OUT: "timed out", INTERRUPTED: "was interrupted"}


class Entry(NamedTuple):
    """A line of history. Slots that had no run are shown as a run that never started."""

    run: Run
    task: str | None = None  # a one-off task's command and options, as JSON
    size: int = 1  # how many consecutive slots the line stands for
    until: float | None = None  # the time of the last of those

    @classmethod
    def of_passed(cls, slot: Slot) -> "Entry":
        """Return the line for a record of one or more slots that were passed over."""
        shown = Run(
            id=slot.id,
            slot=slot.id,
            job=slot.job,
            scheduled_at=slot.scheduled_at,
            cause=slot.cause,
            state=slot.outcome or SKIPPED,
            node=slot.node,
            ended_at=slot.ended_at,
            reason=slot.reason,
        )
        return cls(shown, size=slot.size, until=slot.until)


class Topic(StrEnum):
    """What a note is about."""

    STARTED = "started"
    RESTARTED = "restarted"
    STOPPING = "stopping"
    STOPPED = "stopped"
    CRASHED = "crashed"
    NODE = "node"  # another node of the cluster has started, is stopping or has died
    LOADED = "loaded"
    RELOADED = "reloaded"
    REFUSED = "refused"
    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"
    PAIRED = "paired"
    UNPAIRED = "unpaired"
    JOURNAL_LOST = "journal-lost"
    REDIS_AWAY = "redis-away"
    REDIS_BACK = "redis-back"
    RESTORED = "redis-restored"
    OVERLAP = "overlap"
    TRIGGER = "trigger"
    RERUN = "rerun"
    BACKFILL = "backfill"
    KILL = "kill"
    PAUSE = "pause"
    RESUME = "resume"
    ACK = "ack"
    CONCERN = "concern"
    CLEARED = "cleared"
    ALERT_SENT = "alert-sent"
    ALERT_FAILED = "alert-failed"


NOTES_KEPT = 1000  # for each topic, so that a flood on one topic leaves the others' notes alone


class Note(NamedTuple):
    """Something that happened, other than a run."""

    at: float
    level: str
    text: str
    topic: Topic | None = None
    job: str = ""
    run: int | None = None  # the id of the run or the missed slots that a concern was raised about

    @property
    def kind(self) -> str:
        """Return its topic, or its level if it has none."""
        return self.topic or self.level


def describe_outcome(run: Run) -> str:
    """Say in a few words why a run is in its state. For a plain success this is empty.

    If the run overlapped another run while its node could not reach the cluster, say that too.
    """
    overlap = f"overlapped run {run.overlapped} while cut off" if run.overlapped else ""
    return "; ".join(filter(None, [_describe_cause(run), overlap]))


def _describe_cause(run: Run) -> str:
    """Say what a run waits for, what casts doubt on it, or why it ended as it did.

    The text is written to follow the run's state, as in "succeeded: but it wrote: ...".
    """
    if run.state is QUEUED:
        return str(run.waited or "")
    if run.warning:
        return f"but {describe_doubt(run)}"
    if run.reason:
        return str(run.reason)
    if run.state is FAILED and run.exit.code == 0:
        return "exit 0, which is not in success-codes"
    meaning = "" if run.state is SUCCEEDED else _describe_status(run.exit)
    return f"exit {run.exit.code}{meaning}" if run.exit.code else ""


def describe_doubt(run: Run) -> str:
    """Say why a run that succeeded seems not to have worked.

    The run's `reason` names the check that raised the doubt. Its `warning` holds the error line,
    if there was one.
    """
    if not run.reason:  # the warning is an error line from stderr
        return f"it wrote: {run.warning}"
    reason = str(run.reason)
    quotes_a_line = run.warning != reason  # with no line to quote, the warning repeats the reason
    return f"{reason}: {run.warning}" if quotes_a_line else reason


def _describe_status(ending: Exit) -> str:
    """Say in brackets what a shell means by this exit status, if it means anything."""
    number = ending.fatal_signal
    if number:
        return f" (ended by signal {signal_name(number)})"
    return {126: " (command not executable)", 127: " (command not found)"}.get(ending.code or 0, "")


def describe_ending(entry: Entry, notes: Sequence[str] = ()) -> str:
    """Return what follows a run's state in its log line. `notes` go in brackets.

    For example: ` in 2s (manual): exit 1; retry after 10s`.
    """
    run = entry.run
    text = ""
    if entry.size > 1:
        span = rough_duration((entry.until or 0) - run.scheduled_at)
        text += f" {entry.size:,} slots over {span}"
    duration = run.duration
    if duration is not None:
        text += f" in {rough_duration(duration)}"
    if notes:
        text += f" ({', '.join(notes)})"
    outcome = describe_outcome(run)
    if outcome:
        text += f": {outcome}"
    if run.retry_at:
        text += f"; retry after {rough_duration(run.retry_at - (run.ended_at or 0))}"
    return text


def describe_failure(run: Run) -> str:
    """Describe a failure in supercronic's words, which its users' alerts match on."""
    cause = run.reason if run.exit.code is None else f"exit status {run.exit.code}"
    return f"error running command: {cause}"
