"""Defines a replay: a pass over past slots, to run them again.

A rerun or a backfill starts a replay. A job that was skipped because of its `needs` option also
gets one, once the job that it needs is done.

A slot is one time at which a job is due. The steps below a job are those that follow it in its
pipeline, and the heads are the jobs at the top, whose schedules give the slots.
"""

from typing import NamedTuple

from pycron.model.ledger import Span, Stretch, Values
from pycron.model.run import Cause
from pycron.text import plural

MAX_PARALLEL = 100  # slots of one backfill


class History(NamedTuple):
    """What the journal knows of one job's slots, which may be older than the core remembers."""

    job: str
    stretches: tuple[Stretch, ...] = ()  # oldest first, and none overlaps another
    last_success: float | None = None  # the latest successful slot before these stretches


class Timing(NamedTuple):
    """The schedule of a pipeline's head, as it was written."""

    job: str
    trigger: str
    zone: str
    dialect: str
    hold: int = 0  # when the job's initial delay ends


class Replay(NamedTuple):
    """Slots of one job to go through, oldest first, each with all the steps below it."""

    spans: tuple[Span, ...]  # still to do
    total: int
    cause: Cause = Cause.BACKFILL
    # The heads' schedules when the replay began, so that a later edit does not change its slots.
    timings: tuple[Timing, ...] = ()
    history: tuple[History, ...] = ()  # of the jobs in `Graph.involved_in_rerun`
    repeats_job: bool = False  # the job runs even for slots that it has done already
    repeats_followers: bool = False  # the same, for the steps below the job
    is_alone: bool = False  # no follower runs
    inputs: Values | None = None  # for the job, if the steps above it have no values to give
    parallel: int = 1
    serial: int = 1  # which of the job's backfills this is, counting from 1
    started_at: float = 0
    going: tuple[float, ...] = ()  # slots that are on their way down the pipeline
    done: int = 0  # slots that have reached the pipeline's end, including those that failed
    failed: int = 0
    streak: int = 0  # slots that have failed in a row
    has_alerted: bool = False  # a backfill sends only one failure alert of its own
    stopped: str | None = None  # why the replay ended early

    @property
    def is_over(self) -> bool:
        """Return whether no slot is left to start, and none is still in the pipeline."""
        return not (self.spans or self.going)

    @property
    def progress(self) -> str:
        return f"{self.done:,} of {plural(self.total, 'slot')}, {self.failed:,} failed"

    def will_reach(self, at: float) -> bool:
        """Return whether this time is within the spans that are still to do."""
        return any(span.first <= at <= span.last for span in self.spans)

    def history_of(self, job: str) -> History:
        return next((each for each in self.history if each.job == job), History(job))


class Replays(NamedTuple):
    """The replays that begin at one job."""

    backfill: Replay | None = None  # the latest, also once it is over
    others: tuple[Replay, ...] = ()

    @property
    def under_way(self) -> tuple[Replay, ...]:
        """Return the replays that are not over. `others` never holds a finished replay."""
        if self.backfill and not self.backfill.is_over:
            return self.backfill, *self.others
        return self.others


NO_REPLAYS = Replays()
