"""What travels with a slot from one job to the next, and what waits for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.model.run import Cause, RunState
from pycron.text import plural

# A value is None where two jobs have handed on different ones under one name.
Values = Mapping[str, str | None]
MAX_PARALLEL = 100  # slots of one backfill


class Ending(NamedTuple):
    """What became of a job's slot, or of all its slots from `first` to `last`."""

    job: str
    first: float
    last: float
    state: RunState
    # For a follower that did not run, the job that stopped it. `state` is then that job's.
    # It is empty where the job has no such slot at all.
    culprit: str | None = None
    values: Values | None = None


def merged_values(endings: Sequence[Ending]) -> Values | None:
    values: dict[str, str | None] = {}
    for ending in endings:
        for name, value in (ending.values or {}).items():
            values[name] = value if values.get(name, value) == value else None
    return values or None


class Journey(NamedTuple):
    """It goes down the pipeline with a slot that was triggered, rerun or backfilled."""

    origin: str
    is_alone: bool = False  # no follower goes on
    already_ran: tuple[str, ...] = ()  # followers that have had this slot
    beside: tuple[Ending, ...] = ()  # of the other jobs that its joins wait for
    last_success: float | None = None  # the origin's latest earlier slot that succeeded
    awaited: tuple[str, ...] = ()  # other jobs that had yet to end when a rerun was planned


class Passage(NamedTuple):
    """An ending on its way to the job's followers, with what they take over from its slot."""

    ending: Ending
    cause: Cause
    size: int = 1
    journey: Journey | None = None


class Span(NamedTuple):
    """All of a schedule's slots between two of them, both included."""

    first: int
    last: int


class Backfill(NamedTuple):
    """It has its own copy of the schedule, and so keeps the slots that it began with."""

    trigger: str
    zone: str
    dialect: str
    hold: int
    spans: tuple[Span, ...]  # still to do, oldest first
    total: int
    parallel: int = 1
    beside: tuple[Ending, ...] = ()
    last_success: float | None = None
    serial: int = 1  # how many the job has had
    started_at: float = 0
    going: tuple[float, ...] = ()  # slots that are on their way down the pipeline
    failing: tuple[float, ...] = ()  # those of them in which a step has failed
    done: int = 0
    failed: int = 0
    streak: int = 0
    stopped: str | None = None  # why it ended early

    @property
    def is_over(self) -> bool:
        return not (self.spans or self.going)

    @property
    def progress(self) -> str:
        return f"{self.done:,} of {plural(self.total, 'slot')}, {self.failed:,} failed"


class Pipeline(NamedTuple):
    """The part of a job's state that only a join, a backfill or a deploy gives it."""

    endings: tuple[Ending, ...] = ()  # of the jobs that it follows, until all have one
    backfill: Backfill | None = None  # the latest, also once it is over
    parked: tuple[Passage, ...] = ()  # by a node whose crontab is not in force, for one whose is


NO_PIPELINE = Pipeline()
