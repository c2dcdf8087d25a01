"""Declares the actions that the core asks the daemon to carry out.

The core only decides. Its records must be stored before any of these is carried out. A slot is one
time at which a job is due, and a concern is a lasting problem, such as a job that is failing.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.core.events import Ended
from pycron.model.concern import Concern
from pycron.model.history import Entry, Note, Topic
from pycron.model.job import Job
from pycron.model.ledger import Values
from pycron.model.options import AlertEvent
from pycron.model.output import Chunk, Trim
from pycron.model.reason import Reason
from pycron.model.run import Run, RunState
from pycron.model.scheduler import ClusterInfo, Rank
from pycron.model.slot import Slot
from pycron.model.state import Records
from pycron.model.task import Task
from pycron.schedule.triggers import Schedule


class Start(NamedTuple):
    """Asks for a run's process to be started."""

    run: Run
    job: Job
    overlapping: int = 0  # how many other runs of the job are running
    was_queued: bool = False  # an earlier decision stored it as waiting
    inputs: Values | None = None  # handed on by the jobs that it follows
    has_followers: bool = False
    schedule: Schedule | None = None  # the job's own, or for a follower that of the jobs above it
    last_success: float | None = None  # the latest earlier slot that succeeded
    variables: Mapping[str, str] | None = None  # extra environment variables, for a trial run


class Stop(NamedTuple):
    """Asks for a run's process to be stopped. `verdict` is the state in which it then ends."""

    run: int
    verdict: RunState
    reason: Reason

    def as_ending(self, job: Job, at: float) -> Ended:
        """Return the `Ended` event that carries this verdict and reason."""
        return Ended(run=self.run, job=job, at=at, verdict=self.verdict, reason=self.reason)


class Waiting(NamedTuple):
    """Says that a run cannot start yet. Its `waited` has the reason."""

    run: Run


class Report(NamedTuple):
    """Says that history has a new line: a run that has ended, or slots that got no run."""

    entry: Entry
    job: Job | None


class Alert(NamedTuple):
    """Asks for an alert to be sent about a run or a concern."""

    event: AlertEvent | None  # None for a test
    entry: Entry | None
    job: Job | None  # None if the alert is about the scheduler itself
    failures: int = 0  # in a row
    tail: bytes = b""  # the end of the run's output
    concern: Concern | None = None
    changes: Sequence[str] = ()  # what has changed since the job's last success


class Ping(NamedTuple):
    """Tells a job's monitor that a slot has started, has ended or had no work.

    `signal` is "start", or an exit status in which "0" is success.
    """

    job: Job
    signal: str
    slot: Slot
    tail: bytes = b""


class Announce(NamedTuple):
    """Asks for a line in this node's log."""

    text: str
    level: str = "warning"
    topic: Topic | None = None


class Reply(NamedTuple):
    """The answer to the order with that ticket: its declared reply, or a `Refusal`."""

    ticket: int
    body: NamedTuple


class WantTasks(NamedTuple):
    """Asks for more tasks from a queue: the cluster's if `shared`, and else this machine's."""

    shared: bool


class Admitted(NamedTuple):
    """Says that every task taken from a queue is recorded, so the queue may be read again."""

    shared: bool


class Confirmed(NamedTuple):
    """The cluster has heard how these runs ended."""

    runs: Sequence[int]


class Drained(NamedTuple):
    """Says that the scheduler is stopping, and that no `Start` comes after this."""


Action = (
    Start
    | Stop
    | Waiting
    | Report
    | Alert
    | Ping
    | Announce
    | Note
    | Reply
    | WantTasks
    | Admitted
    | Confirmed
    | Drained
)


class Decision(NamedTuple):
    """Records for the journal, and the actions that follow them."""

    records: Records = Records()
    actions: Sequence[Action] = ()
    output: Sequence[Chunk | Trim] = ()  # from other nodes
    cluster: ClusterInfo | None = None
    rank: Rank | None = None  # the version of the cluster's state that has these records
    submitted: Sequence[Task] = ()  # tasks that were added to the cluster's queue
    whole_queue: Sequence[Task] | None = None  # replaces the journal's copy of that queue
    claimed_through: float | None = None  # on one machine: no slot up to then is still due
