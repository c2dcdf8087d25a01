"""Declares orders, which are the requests that reach the core, each with its reply.

The rule that carries an order out is in `core/orders.py`. A new order needs no other code, since
the socket and Redis carry whatever is declared here. A function in a field's `Annotated` checks its
value on arrival. A reply's `to_json` is what the command prints with `--json`.

A slot is one time at which a job is due, and it is owed while its work is undone. A concern is a
lasting problem. A job is suspect when its success is in doubt. The core is the part that decides
what runs, and the journal is its record on disk.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from pycron.model.evidence import Lesson
from pycron.model.ledger import Values
from pycron.model.reason import Reason, Why
from pycron.model.replay import MAX_PARALLEL, History, Replay
from pycron.model.requests import Local, R_co, Request
from pycron.model.task import Task, is_spec
from pycron.model.trial import require_storable


def _is_name(text: str) -> bool:
    return text != "" and text.isprintable()


def _is_parallel_in_range(backfill: Replay) -> bool:
    return 1 <= backfill.parallel <= MAX_PARALLEL


Name = Annotated[str, _is_name]
Spec = Annotated[str, is_spec]


class Order(Request[R_co]):
    """A request that the core decides on, so that in a cluster it holds for every node.

    Some replies have a field `unrecorded`. It is set if the journal's writes are behind, which
    means that a crash could still undo the order.
    """

    starts_runs: ClassVar[bool] = False  # if so, a scheduler that is stopping refuses it


class Triggered(NamedTuple):
    """The reply to `Trigger` and `Trial`: the ids of the runs that were queued."""

    job: str
    runs: list[int]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Trigger(Order[Triggered], command="trigger"):
    """Run a job now."""

    starts_runs = True

    job: Name


class Trial(Order[Triggered], command="trial"):
    """Run a job now, with no effect on its followers, its concerns or what is learned of it."""

    starts_runs = True

    job: Name
    variables: Annotated[Mapping[str, str], require_storable] | None = None


class Killed(NamedTuple):
    """The reply to `Kill`: the ids of the runs that were cancelled or told to stop."""

    job: str
    runs: list[int]
    dropped: int  # waiting tasks that were removed from the queue, and get no line in history

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Kill(Order[Killed], command="kill"):
    """End or cancel a run by its id, or by name all the runs of a job, a task or a batch."""

    target: Name | int
    task: Spec | None = None  # the spec of that task, if it is still in this machine's queue
    dropped: int = 0  # how many tasks of that batch have just been taken out of a queue
    shared_task: Local[Task | None] = None  # that task, if it is still in the cluster's queue
    reason: Local[Reason] = Reason(Why.KILLED)


class Paused(NamedTuple):
    """The reply to `Pause`."""

    jobs: int  # how many were paused or resumed
    still_paused: tuple[str, ...] = ()  # jobs whose own pause outlasts the lifted global pause
    unrecorded: bool = False  # in force, but not yet in the journal, so a crash would undo it

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"jobs": self.jobs}
        if self.still_paused:
            report["still_paused"] = self.still_paused
        if self.unrecorded:
            report["recorded"] = False
        return report


class Pause(Order[Paused], command="pause"):
    """Pause a job until a time, or resume it."""

    job: Name | None  # None for everything
    until: float | None  # None to resume


class Acked(NamedTuple):
    """The reply to `Ack`."""

    job: str | None
    kinds: list[str]  # of the concerns that were quieted
    unrecorded: bool = False  # in force, but not yet in the journal, so a crash would undo it

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"job": self.job, "kinds": self.kinds}
        if self.unrecorded:
            report["recorded"] = False
        return report


class Ack(Order[Acked], command="ack"):
    """Quiet a job's open concerns until a time."""

    job: Name | None  # None for the scheduler's own
    until: float


class Taught(NamedTuple):
    """The reply to `Teach` and `Forget`."""

    job: str
    lesson: Lesson
    unrecorded: bool = False  # in force, but not yet in the journal, so a crash would undo it

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"job": self.job, "normal": self.lesson._asdict()}
        if self.unrecorded:
            report["recorded"] = False
        return report


class Teach(Order[Taught], command="teach"):
    """Accept as normal the signs that made a job suspect. The reply lists those signs."""

    job: Name


class Forget(Order[Taught], command="forget"):
    """Undo every `Teach` of a job. The reply's `lesson` is empty."""

    job: Name


class GivenUp(NamedTuple):
    """The reply to `LetGo`: how many owed slots were given up."""

    job: str
    slots: int
    unrecorded: bool = False  # in force, but not yet in the journal, so a crash would undo it

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"job": self.job, "let_go": self.slots}
        if self.unrecorded:
            report["recorded"] = False
        return report


class LetGo(Order[GivenUp], command="let-go"):
    """Give up a job's owed slots."""

    job: Name


class Reran(NamedTuple):
    """The reply to `Rerun`."""

    job: str
    runs: list[int]  # of the first slot
    slots: int = 1  # how many will be run again

    def to_json(self) -> dict[str, Any]:
        report = {"job": self.job, "runs": self.runs}
        return {**report, "count": self.slots} if self.slots > 1 else report


class Rerun(Order[Reran], command="rerun"):
    """Run a slot again, and then the steps below it that are not done."""

    starts_runs = True

    job: Name
    at: float | None = None  # the slot's time, or None for the job's owed slots
    history: tuple[History, ...] = ()  # of those slots, for the jobs in `Graph.involved_in_rerun`
    inputs: Values | None = None  # those that the job had, if it ran
    is_alone: bool = False  # `--only`: no follower runs


class BackfillStarted(NamedTuple):
    """The reply to `StartBackfill`."""

    job: str
    slots: int


class StartBackfill(Order[BackfillStarted], command="backfill"):
    """Begin a backfill.

    Its `serial` must be one more than that of the job's last backfill. Otherwise another backfill
    has begun since this one was planned, and the plan is out of date.
    """

    job: Name
    backfill: Annotated[Replay, _is_parallel_in_range]
