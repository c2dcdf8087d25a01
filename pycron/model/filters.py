"""Which part of history a reader asks about."""

from typing import NamedTuple

from pycron.model.run import FOREVER, Cause, RunState


class Period(NamedTuple):
    since: float = 0
    until: float = FOREVER


ALWAYS = Period()


class RunFilter(NamedTuple):
    """What is empty lets everything through."""

    job: str = ""  # or a task, or a batch
    states: tuple[RunState, ...] = ()
    cause: Cause | None = None
    node: str = ""
    period: Period = ALWAYS


class NoteFilter(NamedTuple):
    job: str = ""
    kind: str = ""
    only_trouble: bool = False
    period: Period = ALWAYS
