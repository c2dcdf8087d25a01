"""What the scheduler remembers: runs, and the standing of each job. Times are Unix seconds."""

from collections.abc import Sequence
from typing import NamedTuple

from pycron.units import rough_duration

QUEUED, RUNNING = "queued", "running"
SUCCEEDED, FAILED, TIMED_OUT = "succeeded", "failed", "timed_out"
KILLED, INTERRUPTED = "killed", "interrupted"
SKIPPED, MISSED = "skipped", "missed"

OPEN = (QUEUED, RUNNING)
FAILURES = (FAILED, TIMED_OUT, INTERRUPTED)
NOT_RUN = (SKIPPED, MISSED)
LETTERS = {
    SUCCEEDED: "+",
    FAILED: "F",
    TIMED_OUT: "T",
    KILLED: "K",
    INTERRUPTED: "I",
    SKIPPED: "-",
    MISSED: "M",
}

FOREVER = 1e11
# One-off tasks share one standing and one retention allowance, under a name that no job can have.
TASKS = ""


class Run(NamedTuple):
    """One attempt, or a stretch of `slots` that did not run."""

    id: int
    job: str
    state: str
    scheduled_at: float
    cause: str = "schedule"  # or catch-up, manual, after, reboot, task
    attempt: int = 1
    priority: int = 0
    lock: str | None = None
    shard: int | None = None
    task: str | None = None  # a one-off task's spec
    digest: int = 0  # in a cluster, of the job as it was when the slot was claimed
    pinned: int = 0  # only `owner` may run it
    owner: str | None = None  # the scheduler process that runs it, or that should
    node: str | None = None
    not_before: float | None = None
    waited: str | None = None
    stop_requested: str | None = None
    pid: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cpu_seconds: float | None = None
    max_rss: int | None = None
    output_bytes: int = 0
    result: str | None = None  # JSON
    reason: str | None = None
    retry_at: float | None = None
    first_attempt: int | None = None
    slots: int = 1
    last_slot: float | None = None
    spoiled: int = 0  # another shard or node has fallen short of the same slot

    @property
    def family(self) -> str:
        return TASKS if self.task else self.job

    @property
    def marker(self) -> str:
        """What its processes are known by."""
        return f"{self.owner}-{self.id}"

    @property
    def duration(self) -> float | None:
        if self.started_at is None or self.ended_at is None:
            return None
        return max(0.0, self.ended_at - self.started_at)


class Standing(NamedTuple):
    """Where a job has got to. It outlives pruning, reloads and restarts."""

    job: str
    signature: int = 0  # of the schedule; 0 once the job is removed
    since: int = 0  # when that schedule was loaded
    mark: int = 0  # every slot up to here has a run or a reason
    due: float | None = None
    hold: int = 0  # the end of the initial delay
    paused_until: float | None = None
    succeeded: int = 0
    failed: int = 0
    timed_out: int = 0
    killed: int = 0
    interrupted: int = 0
    skipped: int = 0
    missed: int = 0
    streak: int = 0  # failures in a row
    alerted_at: float | None = None
    last_run: int | None = None
    last_success: float | None = None
    recent: str = ""  # `LETTERS`, oldest first


class Note(NamedTuple):
    """Something that happened to the scheduler itself."""

    at: float
    level: str
    text: str


def describe_outcome(run: Run) -> str:
    """Why a run is in its state, in a few words; empty for a plain success."""
    if run.state == QUEUED:
        return run.waited or ""
    if run.reason:
        return run.reason
    return f"exit {run.exit_code}" if run.exit_code else ""


def describe_ending(run: Run, notes: Sequence[str] = ()) -> str:
    """What follows the state in a log line, as in ` in 2s (manual): exit 1; retry after 10s`."""
    text = ""
    if run.slots > 1:
        span = rough_duration((run.last_slot or 0) - run.scheduled_at)
        text += f" {run.slots:,} slots over {span}"
    if (duration := run.duration) is not None:
        text += f" in {rough_duration(duration)}"
    if notes:
        text += f" ({', '.join(notes)})"
    if outcome := describe_outcome(run):
        text += f": {outcome}"
    if run.retry_at:
        text += f"; retry after {rough_duration(run.retry_at - (run.ended_at or 0))}"
    return text


def describe_failure(run: Run) -> str:
    """In supercronic's words, which its users' alerts match on."""
    cause = run.reason if run.exit_code is None else f"exit status {run.exit_code}"
    return f"error running command: {cause}"
