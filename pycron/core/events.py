"""Declares the events that the core is told of, and that it answers with actions.

A slot is one time at which a job is due, and to claim it is to give it a run or a reason for having
none. Redis holds the state that the nodes of a cluster share.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pycron.model.concern import Fault
from pycron.model.evidence import NO_EVIDENCE, Evidence
from pycron.model.job import Job
from pycron.model.ledger import Values
from pycron.model.orders import Order
from pycron.model.process import Exit
from pycron.model.reason import Reason
from pycron.model.run import Run, RunState
from pycron.model.slot import Slot
from pycron.model.state import Unrecorded
from pycron.model.task import Task


class Load(NamedTuple):
    """Gives the core the jobs to run from now on."""

    jobs: Mapping[str, Job]
    after_downtime: bool = False  # no scheduler was running until now
    floor: int | None = None  # new schedules begin after this second, by default the present one
    unrecorded: Unrecorded | None = None  # what the last scheduler may have done, but not recorded
    after_upgrade: bool = False  # this node has been waiting for those of an older release to go
    after_restart: bool = False  # the same scheduler goes on, after a moment's gap
    stopping_through: int = 0  # the last second that the last scheduler spent stopping


class Boot(NamedTuple):
    """This scheduler has started: the moment for `@reboot`, unless it has only been restarted."""

    is_restart: bool = False


class Quiesce(NamedTuple):
    """Tells the core to stop claiming slots and starting runs before a restart, or to resume."""

    is_on: bool  # True to stop, and False to resume


class Drain(NamedTuple):
    """Tells the core to start nothing more, since the scheduler is stopping."""


class ClockStep(NamedTuple):
    """The wall clock has jumped by that many seconds, which are negative for a step back."""

    seconds: float
    is_sleep: bool = False  # that much time has really passed, with the machine suspended


class Outage(NamedTuple):
    """Says that Redis was out of reach for a while, so no slot could be claimed."""


class Faults(NamedTuple):
    """All that is now wrong with this scheduler, by subject."""

    faults: Mapping[str, Fault]


class Spawned(NamedTuple):
    """A run's process has started."""

    run: int
    pid: int
    at: float


class Refused(NamedTuple):
    """Hands back a run whose process was not started, as when the machine had no room for it."""

    run: int
    reason: Reason


class Ended(NamedTuple):
    """A run's process has ended.

    `verdict` is the state that stopping it implies. Without one, the exit code decides.
    """

    run: int
    job: Job
    at: float
    exit: Exit = Exit()
    tail: bytes = b""
    verdict: RunState | None = None
    reason: Reason | None = None
    spawned: Spawned | None = None  # if the core has not heard of that yet
    evidence: Evidence = NO_EVIDENCE
    printed_tail: bytes | None = None  # `tail` without text from log files; None if it has none
    outputs: Values | None = None  # the values that it hands on to the jobs that follow it


class Survived(NamedTuple):
    """A run of the last scheduler still has its process, which this one now watches."""

    run: int
    pid: int
    is_handed_over: bool = False  # by a restart, so its output and its exit status are not lost


class Evict(NamedTuple):
    """Says that another scheduler process is gone, so its runs must be ended."""

    owner: str  # that process's token
    reason: Reason
    seen_at: float | None = None  # when it was last alive, if that was not just now


class Reclaim(NamedTuple):
    """Claims back a run that this node had, and that the cluster may have given up for lost.

    With `ended`, the run has ended here in the meantime.
    """

    run: Run
    slot: Slot
    rivals: Sequence[Run] = ()  # runs that have started since, and should not run beside it
    ended: Ended | None = None
    is_overtaken: bool = False  # an earlier decision found that it cannot be taken back

    @property
    def job(self) -> Job | None:
        return self.ended.job if self.ended else None


class RanBefore(NamedTuple):
    """Says that this node saw the run end, but that Redis has since lost the record of that."""

    run: int


class Admit(NamedTuple):
    """Offers the core some one-off tasks from a queue: the first few that wait for each lock."""

    tasks: Sequence[Task]
    more: frozenset[str]  # the locks that have further tasks in the queue
    shared: bool = False  # from the cluster's queue


Event = (
    Load | Boot | Drain | ClockStep | Outage | Spawned | Refused | Ended | Survived | Evict
) | (Quiesce | Faults | Reclaim | RanBefore | Admit | Order[Any])
