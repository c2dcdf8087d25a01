"""What can happen to the core."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.model.concern import Fault
from pycron.model.job import Job
from pycron.model.pipeline import Backfill, Journey, Values
from pycron.model.process import Exit
from pycron.model.reason import Reason, Why
from pycron.model.run import Run, RunState
from pycron.model.slot import Slot
from pycron.model.state import JobState, Unrecorded
from pycron.model.task import Task


class Load(NamedTuple):
    """Run these jobs from now on. New schedules begin after `floor`, by default this second."""

    jobs: Mapping[str, Job]
    after_downtime: bool = False
    floor: int | None = None
    unrecorded: Unrecorded | None = None


class Boot(NamedTuple):
    """This scheduler has started: the moment for `@reboot`."""


class Drain(NamedTuple):
    """Start nothing more."""


class ClockStep(NamedTuple):
    seconds: float
    is_sleep: bool = False  # that much time has really passed, with the machine suspended


class Outage(NamedTuple):
    """No slot could be claimed for a while."""


class Faults(NamedTuple):
    """All that is now wrong with this scheduler, by subject."""

    faults: Mapping[str, Fault]


class Spawned(NamedTuple):
    run: int
    pid: int
    at: float


class Refused(NamedTuple):
    """The machine had no room for the process, so the run goes back to the queue."""

    run: int
    reason: Reason


class Ended(NamedTuple):
    """`verdict` is the state that stopping it implies; without one, the exit code decides."""

    run: int
    job: Job
    at: float
    exit: Exit = Exit()
    tail: bytes = b""
    verdict: RunState | None = None
    reason: Reason | None = None
    spawned: Spawned | None = None  # if the core has not heard of that yet
    stderr: Sequence[str] = ()  # a few of its lines
    outputs: Values | None = None  # what it hands on


class Survived(NamedTuple):
    """A run of a dead scheduler still has its process, which this one now watches."""

    run: int
    pid: int


class Evict(NamedTuple):
    """Another scheduler process is gone."""

    owner: str
    reason: Reason
    seen_at: float | None = None  # when it was last alive, if that was not just now


class Reclaim(NamedTuple):
    """A run is alive here, or has ended here, although the shared state may have given it up."""

    run: Run
    slot: Slot
    rivals: Sequence[Run] = ()  # that have started since, and should not run beside it
    ended: Ended | None = None
    is_overtaken: bool = False  # as an earlier decision found

    @property
    def job(self) -> Job | None:
        return self.ended.job if self.ended else None


class RanBefore(NamedTuple):
    """This node saw that run end, in commits that Redis has lost."""

    run: int


class Inherit(NamedTuple):
    """Work from nodes of the first release, which stand aside but finish what they have started."""

    runs: Sequence[tuple[Slot, Run]]
    job_states: Sequence[JobState]
    pauses: Mapping[str, float | None]
    next_id: int


class InheritedRunEnded(NamedTuple):
    run: Run


class Admit(NamedTuple):
    """The first tasks of each lock in a queue; `more` names the locks that have others."""

    tasks: Sequence[Task]
    more: frozenset[str]
    shared: bool = False  # from the cluster's queue


class Trigger(NamedTuple):
    ticket: int
    job: str
    by: str = ""  # who asked


class Kill(NamedTuple):
    """A run's id, or a name. `task` is given if it has not left its queue yet.

    For a batch, `dropped` of its tasks have just been taken out of the queue.
    """

    ticket: int
    target: int | str
    task: Task | None = None
    dropped: int = 0
    reason: Reason = Reason(Why.KILLED)
    by: str = ""


class Pause(NamedTuple):
    """One job, or with None all of them, until a time; an `until` of None resumes."""

    ticket: int
    job: str | None
    until: float | None
    by: str = ""


class Ack(NamedTuple):
    """Quiet a job's open concerns, or with None the scheduler's."""

    ticket: int
    job: str | None
    until: float
    by: str = ""


class Rerun(NamedTuple):
    """The core holds no history, so whoever asks brings what the journal knows of that slot."""

    ticket: int
    job: str
    at: float
    journey: Journey
    inputs: Values | None = None
    by: str = ""


class StartBackfill(NamedTuple):
    """Its `serial` is one more than that of the last, or else it was planned on an old view."""

    ticket: int
    job: str
    backfill: Backfill
    by: str = ""


Request = Trigger | Kill | Pause | Ack | Rerun | StartBackfill
Event = (
    Load | Boot | Drain | ClockStep | Outage | Spawned | Refused | Ended | Survived | Evict
) | (Faults | Reclaim | RanBefore | Inherit | InheritedRunEnded | Admit | Request)
