"""Which part of history a reader asks about."""

from enum import StrEnum
from typing import NamedTuple

from pycron.model.run import FOREVER, Cause, RunState


class Period(NamedTuple):
    since: float = 0
    until: float = FOREVER


ALWAYS = Period()


class Timing(StrEnum):
    """What a run must have done within a period. The timeline counts runs in these two ways."""

    UNDER_WAY = "under_way"
    ENDED = "ended"


class RunFilter(NamedTuple):
    """What is empty lets everything through."""

    job: str = ""  # or a task, or a batch
    states: tuple[RunState, ...] = ()
    cause: Cause | None = None
    node: str = ""
    period: Period = ALWAYS
    timing: Timing | None = None  # with None, it is enough that it was due or waiting
    is_prefix: bool = False  # whether `job` is only the start of several names


class NoteFilter(NamedTuple):
    job: str = ""
    kind: str = ""
    only_trouble: bool = False
    period: Period = ALWAYS
    is_prefix: bool = False  # whether `job` is only the start of several names
