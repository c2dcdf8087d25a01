"""Defines a run: one attempt at a slot, or at one shard of it. Times are Unix seconds.

A slot is one time at which a job was due or was asked for. A task is a one-off command from `pycron
submit`, and a trial is a run that has no effect on its job. A guard is a command's own check of
whether it should run. A shard is one of several runs that a slot is split into. A run's owner is
the scheduler process that runs it, known by a token.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from pycron.model.process import Exit
from pycron.model.reason import Reason, Why

FOREVER = 1e11  # later than any real time, yet finite, so that it can be stored
NO_RUN = 1 << 62  # above every run's id
# The name of a job state that belongs to no job. It holds the totals of all one-off tasks, their
# concerns and the scheduler's own, and the pause of everything. No real job can have this name.
TASKS = ""
TASKS_LABEL = "(tasks)"


class RunState(StrEnum):
    """Where a run has got to. `TRANSITIONS` says which state may follow which."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    KILLED = "killed"
    INTERRUPTED = "interrupted"
    SKIPPED = "skipped"
    MISSED = "missed"


QUEUED, RUNNING, SUCCEEDED, FAILED, TIMED_OUT, KILLED, INTERRUPTED, SKIPPED, MISSED = RunState
OPEN = (QUEUED, RUNNING)
FAILURES = (FAILED, TIMED_OUT, INTERRUPTED)
NOT_RUN = (SKIPPED, MISSED)

TRANSITIONS = {
    QUEUED: {RUNNING, KILLED, SKIPPED, MISSED},
    # It goes back to the queue if the machine has no room for its process.
    RUNNING: {SUCCEEDED, SKIPPED, FAILED, TIMED_OUT, KILLED, INTERRUPTED, QUEUED},
    # A node that was taken for dead may come back with the process still alive.
    INTERRUPTED: {RUNNING},
    KILLED: {RUNNING},
}


class Cause(StrEnum):
    """What brought a slot about."""

    SCHEDULE = "schedule"
    CATCH_UP = "catch-up"
    MANUAL = "manual"
    AFTER = "after"
    REBOOT = "reboot"
    TASK = "task"
    RERUN = "rerun"
    BACKFILL = "backfill"
    TRIAL = "trial"


REPLAYS = (Cause.RERUN, Cause.BACKFILL)


class Pin(StrEnum):
    """Why a run may be started only by its owner, and by no other scheduler."""

    BOOT = "boot"  # `@reboot`, on one machine
    NODE = "node"  # each node of a cluster has a run of its own


# A share is the part of a slot that a run does: one shard, one node's run, or None for the whole.
# Two runs of a job count as overlapping only if they have the same share.
Share = int | str | None


class Run(NamedTuple):
    """One attempt, from its wait in the queue to its ending."""

    id: int
    slot: int
    job: str
    scheduled_at: float
    cause: Cause = Cause.SCHEDULE
    state: RunState = QUEUED
    attempt: int = 1
    shard: int | None = None
    pin: Pin | None = None
    priority: int = 0
    lock: str | None = None
    not_before: float | None = None  # FOREVER while it waits for a job that it needs
    waited: Reason | None = None  # why it could not start at once
    owner: str | None = None  # the scheduler process that runs it, or that should
    node: str | None = None
    definition: int | None = None  # the digest of the job's `Definition`, which says what it ran
    pid: int | None = None
    started_at: float | None = None
    stop_requested: Reason | None = None
    ended_at: float | None = None
    reason: Reason | None = None
    retry_at: float | None = None
    warning: str | None = None  # the line or the fact that casts doubt on its success
    slow_after: float | None = None  # only for a task; a job has this limit in its options
    clock_steps: float = 0  # how far the clock was moved while it ran
    overlapped: int | None = None  # the run that it ran beside while its node was cut off
    exit: Exit = Exit()

    def become(self, state: RunState, **changes: Any) -> "Run":
        """Return the run in a new state, or raise ValueError if `TRANSITIONS` forbids that."""
        if state not in TRANSITIONS.get(self.state, ()):
            raise ValueError(f"run {self.id} cannot go from {self.state} to {state}")
        return self._replace(state=state, **changes)

    @property
    def is_task(self) -> bool:
        return self.cause is Cause.TASK

    @property
    def is_trial(self) -> bool:
        return self.cause is Cause.TRIAL

    @property
    def failed_at_guard(self) -> bool:
        """Tell whether it failed only because its guard or its lock said no."""
        return self.reason is not None and self.reason.why in (Why.GUARD_SAID_NO, Why.LOCKED_OUT)

    @property
    def without_logged_text(self) -> "Run":
        """Return a copy that is fit for the scheduler's log, where no job's log file is quoted.

        If an error line was found in the job's log file, `warning` holds that line. In the copy it
        says only "it wrote an error to FILE".
        """
        is_quoting = self.reason is not None and self.reason.why is Why.ERROR_IN_LOG
        return self._replace(warning=str(self.reason)) if is_quoting else self

    @property
    def family(self) -> str:
        """Return the name that its totals are kept under: its job's, or `TASKS` for any task."""
        return TASKS if self.cause is Cause.TASK else self.job

    @property
    def place_in_queue(self) -> tuple[int, float]:
        """Return its sort key in the queue: the highest priority first, and then the oldest slot.

        Reruns and backfills go behind all other runs of their priority. Otherwise their old slots
        would put them first, and delay the runs that are due now.
        """
        at = self.scheduled_at + FOREVER if self.cause in REPLAYS else self.scheduled_at
        return -self.priority, at

    @property
    def share(self) -> Share:
        """Return which part of its slot it is: its node's token, its shard, or None for all."""
        return self.owner if self.pin is Pin.NODE else self.shard

    @property
    def marker(self) -> str:
        """Return the tag that its processes carry, by which they can be found: `OWNER-ID`.

        When a scheduler adopts a dead scheduler's run, the owner changes, but the processes keep
        their tag. That original tag is then saved in the details of the run's reason, and is
        returned instead.
        """
        original = self.reason.details.get("marker") if self.reason else None
        return str(original or f"{self.owner}-{self.id}")

    @property
    def duration(self) -> float | None:
        """Return the seconds that it ran, corrected for steps of the clock, or None if unknown."""
        if self.started_at is None or self.ended_at is None:
            return None
        return max(0.0, self.ended_at - self.started_at - self.clock_steps)
