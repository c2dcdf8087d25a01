"""Which part of history a reader asks about."""

from enum import StrEnum
from typing import NamedTuple

from pycron.model.run import FOREVER, Cause, RunState


class Period(NamedTuple):
    """A span of time, in Unix seconds. By default it is all time."""

    since: float = 0
    until: float = FOREVER


ALWAYS = Period()


class Timing(StrEnum):
    """What a run must have done within a period. The timeline counts runs in these two ways."""

    UNDER_WAY = "under_way"
    ENDED = "ended"


class RunFilter(NamedTuple):
    """Selects runs. A field that is left empty lets every run through."""

    job: str = ""  # or a task, or a batch
    states: tuple[RunState, ...] = ()
    cause: Cause | None = None
    node: str = ""
    period: Period = ALWAYS
    timing: Timing | None = None  # with None, a run that was only due or waiting counts too
    is_prefix: bool = False  # whether `job` is only the start of several names


class NoteFilter(NamedTuple):
    """Selects events other than runs. A field that is left empty lets every one through."""

    job: str = ""
    kind: str = ""
    only_trouble: bool = False
    period: Period = ALWAYS
    is_prefix: bool = False  # whether `job` is only the start of several names
