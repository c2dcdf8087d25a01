"""Defines a concern: one lasting problem with a job, or with the scheduler itself.

A concern is raised, alerted, reminded of and cleared by `core/concerns.py`. A concern that keeps
coming back is flapping, and counts as open even while its cause is gone. A guard is a command's own
check of whether it should run. A run is suspect, or in doubt, if it succeeded but seems not to have
worked.

A job's concerns are stored in its state. Those of one-off tasks and of the scheduler are stored in
one shared state, under the name `TASKS`. A concern's family is the name that it is stored under.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from pycron.model.evidence import NO_LESSON, Lesson, Product
from pycron.model.history import Entry, Note, describe_doubt
from pycron.model.options import AlertEvent
from pycron.model.reason import Reason, Why
from pycron.model.run import TASKS, Run
from pycron.schedule.zones import Zone

_FLAPPING = "it comes and goes; last, "


class Trouble(StrEnum):
    """The kinds of concern."""

    SCHEDULER = "scheduler"
    FAILING = "failing"
    LATE = "late"
    SLOW = "slow"
    SUSPECT = "suspect"
    STALE = "stale"
    SILENT = "silent"  # of a machine in a fleet, which is then the subject

    @property
    def event(self) -> AlertEvent:
        """Return the event of `notify-on` under which this kind is alerted."""
        return AlertEvent.FAILURE if self is Trouble.FAILING else AlertEvent(self)


# Cron's own mail does not report these events. So they are mailed to MAILTO, if there is no other
# place to send alerts.
MAILED = (AlertEvent.LATE, AlertEvent.SLOW, AlertEvent.STALE, AlertEvent.SCHEDULER)


class Concern(NamedTuple):
    """One lasting problem, with what has been done about it. `job` is None for the scheduler's."""

    kind: Trouble
    job: str | None
    reason: Reason
    since: float
    entry: Entry | None = None  # the run, or the missed slots, that it is about
    subject: str = ""  # tells apart the concerns in the shared state; empty for a job's own
    witnesses: tuple[str, ...] = ()  # the schedulers that have the fault
    lesson: Lesson = NO_LESSON  # the signs of doubt that `ack --normal` would accept as normal
    is_guard: bool = False  # all that failed was a guard, which said no
    is_quiet: bool = False  # no alerts: `is_guard`, acknowledged, or the job paused or disabled
    acked_until: float = 0
    alerted_at: float | None = None
    alert_after: float = 0  # no alert goes out before this
    reminders: int = 0
    # A concern is remembered for an hour after it clears, to see whether it comes back.
    cleared_at: float | None = None
    returns: tuple[float, ...] = ()  # the times at which it came back
    is_flapping: bool = False

    @property
    def is_of_task(self) -> bool:
        """Return whether it is about a task. Only a task's concern has both a job and a subject."""
        return bool(self.job and self.subject)

    @property
    def key(self) -> tuple[Trouble, str]:
        """Return what tells it apart from the other concerns of its family."""
        return self.kind, self.subject

    @property
    def family(self) -> str:
        """Return the name of the job state that holds it: `TASKS` for all but a job's own."""
        return TASKS if self.job is None or self.subject else self.job

    @property
    def is_open(self) -> bool:
        return self.cleared_at is None or self.is_flapping

    @property
    def run_id(self) -> int | None:
        """Return the id of the run or the missed slots that it is about, if any."""
        return self.entry.run.id if self.entry else None

    @property
    def words(self) -> str:
        """Return its reason as people read it."""
        return f"{_FLAPPING}{self.reason}" if self.is_flapping else str(self.reason)

    @property
    def words_for_the_log(self) -> str:
        """Return `words` without any line that is quoted from the job's own log file.

        A job's log file is never copied to the scheduler's log. Only a concern about a suspect run
        can quote that file, so the words of other concerns are returned unchanged.
        """
        if self.entry is None or self.reason.why is not Why.IN_DOUBT:
            return self.words
        without_quote = in_doubt(self.entry.run.without_logged_text)
        return self._replace(reason=without_quote).words

    def to_json(self, zone: Zone) -> dict[str, Any]:
        """Return it in the form that readers and hooks get."""
        return {
            "kind": self.kind,
            "job": self.job,
            "reason": self.words,
            "since": zone.iso(self.since),
            "run": self.run_id,
            "quiet": self.is_quiet,
        }


def in_doubt(run: Run) -> Reason:
    """Return the reason for a suspect run's concern."""
    return Why.IN_DOUBT(run=run.id, doubt=describe_doubt(run))


class Raised(NamedTuple):
    """The line that the event log keeps when a concern is raised, stored as `KIND: reason`."""

    kind: Trouble
    reason: str

    @property
    def text(self) -> str:
        return f"{self.kind}: {self.reason}"

    @classmethod
    def from_note(cls, note: Note) -> "Raised":
        kind, _, reason = note.text.partition(": ")
        return cls(Trouble(kind), reason)


class Fault(NamedTuple):
    """Something wrong with a scheduler. It is a concern once it has lasted `delay` seconds."""

    text: str
    delay: float = 0
    alert_delay: float = 0  # the alert waits this much longer, since another machine may send one


class Watch(NamedTuple):
    """Holds a job's concerns, and what has been learned of its normal runs.

    This part of a job's state is empty if the job is quick and healthy.
    """

    concerns: tuple[Concern, ...] = ()
    # How long the latest normal runs took. Recording begins with the first run that is long enough
    # to matter. After that, a short run is recorded as 0.
    durations: tuple[float, ...] = ()
    replaced_since: float | None = None  # since when `overlap=replace` has ended every run
    product: Product | None = None
    taught: Lesson = NO_LESSON  # what `ack --normal` has declared to be normal
    untaught_product: Product | None = None  # `product` before `ack --normal` accepted a new size
    accepted: tuple[int, ...] = ()  # lines declared normal in pycron 0.2, which kept only checksums
