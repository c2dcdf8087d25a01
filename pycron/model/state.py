"""Defines where each job has got to, and the records that make up a scheduler's state.

A slot is one time at which a job is due, and it is claimed once it has a run or a reason for having
none. It is owed while its work is undone, and the job's ledger keeps track of that. A replay is a
rerun or backfill of past slots. A concern is a lasting problem. A slot is moved if the job's
calendar has it run on another day.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pycron.model.concern import Concern, Watch
from pycron.model.history import Note
from pycron.model.ledger import NO_LEDGER, Ledger
from pycron.model.reason import Reason
from pycron.model.replay import NO_REPLAYS, Replay, Replays
from pycron.model.run import Run, RunState
from pycron.model.slot import Slot
from pycron.model.task import Task

MAX_REMOVED_JOBS = 10_000  # whose totals and history are kept
NO_WATCH = Watch()
# How each ending is written in `JobState.recent`.
LETTERS = {
    RunState.SUCCEEDED: "+",
    RunState.FAILED: "F",
    RunState.TIMED_OUT: "T",
    RunState.KILLED: "K",
    RunState.INTERRUPTED: "I",
    RunState.SKIPPED: "-",
    RunState.MISSED: "M",
}


class JobState(NamedTuple):
    """A job's timer, totals, concerns and owed slots. It outlives pruning, reloads and restarts.

    Its fields are stored by name, so the names do not change.
    """

    job: str
    signature: int = 0  # a checksum of the schedule; 0 once the job is removed
    since: int = 0  # when that schedule was loaded
    mark: int = 0  # every slot up to here has a run or a reason
    due: float | None = None  # its next timer
    hold: int = 0  # when the initial delay ends
    paused_until: float | None = None
    succeeded: int = 0
    failed: int = 0
    timed_out: int = 0
    killed: int = 0
    interrupted: int = 0
    skipped: int = 0
    missed: int = 0
    streak: int = 0  # slots that have failed in a row
    alerted_at: float | None = None  # set by an alert, and cleared once the job has recovered
    last_run: int | None = None
    last_success: float | None = None
    recent: str = ""  # `LETTERS`, oldest first
    done_through: float = 0  # the latest slot that is done
    succeeded_through: float = 0
    done_at: float | None = None  # when work was last done, for `stale-after`
    waiting_since: float | None = None  # since when it has had a run ready, but none running
    successes: int = 0  # counted only until there are enough to learn what is normal
    pause_set_at: float = 0  # if a cluster's copies of the pause differ, the later one wins
    ended_through: float = 0  # the latest slot that has an outcome
    watch: Watch | None = None  # its concerns, and what its normal runs look like
    replays: Replays | None = None
    left_out: Reason | None = None  # why the calendar leaves out the slots between `mark` and `due`
    created: int = 0  # its slots come after this, and earlier ones are never owed
    ledger: Ledger | None = None
    moved_slot: int = 0  # the next slot's own time, if that differs from its timer, `due`; else 0
    early_slot: int = 0  # a slot after `mark` that has been claimed ahead of its own time
    traits: str | None = None  # of the job as it was last loaded
    renamed_to: str | None = None  # the job's new name, to which its state and history have moved

    @property
    def is_loaded(self) -> bool:
        """Return whether the job is in the crontab in force, and has not been removed."""
        return self.signature != 0

    @property
    def next_slot(self) -> float | None:
        """Return the first unclaimed slot's own time, even if it is moved to run at another."""
        return self.moved_slot or self.due

    @property
    def watch_or_empty(self) -> Watch:
        return self.watch or NO_WATCH

    @property
    def has_run(self) -> bool:
        """Return whether any run of the job has ended, other than as skipped or missed."""
        return any((self.succeeded, self.failed, self.timed_out, self.killed, self.interrupted))

    @property
    def ledger_or_empty(self) -> Ledger:
        return self.ledger or NO_LEDGER

    @property
    def backfill(self) -> Replay | None:
        """Return its latest backfill, even if that is over."""
        return self.replays.backfill if self.replays else None

    @property
    def replays_under_way(self) -> Sequence[Replay]:
        return (self.replays or NO_REPLAYS).under_way

    @property
    def concerns(self) -> Sequence[Concern]:
        """Return its open concerns, and those that have cleared in the last hour."""
        return self.watch.concerns if self.watch else ()


class Rename(NamedTuple):
    """An edited job has a new name, to which all earlier records of it move."""

    old: str
    new: str


class Records(NamedTuple):
    """A batch of new or changed records, which are stored together."""

    slots: Sequence[Slot] = ()
    runs: Sequence[Run] = ()
    job_states: Sequence[JobState] = ()
    notes: Sequence[Note] = ()
    renames: Sequence[Rename] = ()  # the other records in this batch have the new names already


class Unrecorded(NamedTuple):
    """What the last scheduler may have started or finished, although its journal does not say."""

    through: float  # slots up to this time
    seen_at: float = 0
    runs: Sequence[int] = ()
    tasks: Sequence[Task] = ()
