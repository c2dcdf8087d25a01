"""Defines a job's ledger: what became of its slots, for as long as that matters to a decision.

A slot is one time at which a job is due. Scheduled slots fall on whole seconds, and triggered ones
never do. A slot is owed while its work is undone. A step is a job in a pipeline, and a step above
is one that it follows. A run can hand named values on to the steps that follow it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pycron.model.reason import Reason, Why
from pycron.model.run import FAILURES, SUCCEEDED, RunState
from pycron.model.standing import Standing
from pycron.schedule.zones import Zone

# What a job hands on. A value is None where two different ones were given under one name.
Values = Mapping[str, str | None]


class Span(NamedTuple):
    """All of a schedule's slots from `first` to `last`, both included. They may be one slot."""

    first: float
    last: float


class Stretch(NamedTuple):
    """What became of one slot, or of consecutive slots of a schedule that fared alike."""

    first: float
    last: float
    standing: Standing
    outcome: RunState | None = None  # None while it is open
    size: int = 1
    has_started: bool = False
    record: int = 0  # the id of its first slot in the journal
    reason: Reason | None = None
    values: Values | None = None

    def covers(self, at: float) -> bool:
        """Return whether the slot at that time is one of these.

        Between its two ends, a stretch holds only the schedule's own slots. A slot that was
        triggered by hand in that time does not belong to it.
        """
        if at in (self.first, self.last):
            return True
        return self.first < at < self.last and is_scheduled(at)

    @property
    def why(self) -> Why | None:
        """Return the code of its reason, if it has one."""
        return self.reason.why if self.reason else None

    @property
    def is_owed(self) -> bool:
        return self.standing is Standing.OWED

    @property
    def has_succeeded(self) -> bool:
        return self.outcome is SUCCEEDED

    @property
    def has_failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def blamed(self) -> str | None:
        """Return the job that its reason names, if any: a step above, or a job that it needs."""
        name = self.reason.details.get("job") if self.reason else None
        return None if name is None else str(name)

    @property
    def held_by(self) -> str | None:
        """Return the job whose undone work kept these slots from running, if that is the reason."""
        return self.blamed if self.why in (Why.HELD_UP, Why.NEED_UNMET) else None


class Ledger(NamedTuple):
    """Holds a job's owed slots. For a step of a pipeline, it also holds the latest other slots."""

    stretches: tuple[Stretch, ...] = ()  # in the order of their writing
    # How many owed slots no longer fit in `stretches`, and the time of the latest of them.
    older_owed: int = 0
    older_through: float = 0
    # The job that holds up the owed slots. `status` lists them under that job's problem.
    listed_under: str | None = None
    # Ended slots whose followers are still to be decided on. The node that ended them had an
    # outdated crontab, and so could not know who follows.
    unfollowed: tuple[Span, ...] = ()
    # When this step was last enabled again. A disabled job has no slots, so this explains why
    # earlier slots may be missing here.
    disabled_through: int = 0

    @property
    def owed(self) -> list[Stretch]:
        """Return the owed stretches, oldest first."""
        return sorted((each for each in self.stretches if each.is_owed), key=_span_of)

    @property
    def owed_count(self) -> int:
        """Return how many slots are owed, including those that are kept only as a count."""
        return self.older_owed + sum(each.size for each in self.stretches if each.is_owed)


NO_LEDGER = Ledger()


def is_scheduled(at: float) -> bool:
    """Return whether a schedule could have a slot at that time. Only whole seconds qualify."""
    return at % 1 == 0


def slot_time(at: float, zone: Zone) -> str:
    """Write a slot's time as `--at` takes it. A triggered slot needs its milliseconds too."""
    return zone.iso(at, "seconds" if is_scheduled(at) else "milliseconds")


def find(stretches: Sequence[Stretch], at: float) -> Stretch | None:
    """Return the stretch that has this slot. Of several, the last one written counts."""
    return next((each for each in reversed(stretches) if each.covers(at)), None)


def merged_values(handed_on: Iterable[Values | None]) -> Values | None:
    """Merge what several runs hand on, or return None if that is nothing.

    A name that is given two different values gets None.
    """
    merged: dict[str, str | None] = {}
    for values in handed_on:
        for name, value in (values or {}).items():
            is_in_conflict = name in merged and merged[name] != value
            merged[name] = None if is_in_conflict else value
    return merged or None


def _span_of(stretch: Stretch) -> Span:
    return Span(stretch.first, stretch.last)
