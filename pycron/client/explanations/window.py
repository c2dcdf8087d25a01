"""Defines the second or the minute that `pycron why` is asked about.

A slot is one time at which a job was due, and a stretch is a series of slots that ended alike.
"""

from typing import NamedTuple

from pycron.client.queries.runs import RunView
from pycron.model.ledger import Stretch
from pycron.model.state import JobState
from pycron.schedule.triggers import Schedule


class Window(NamedTuple):
    """Covers `seconds` whole seconds, from the Unix time `start` on."""

    start: int
    seconds: int = 1

    @property
    def end(self) -> int:
        """Return the first second after the window."""
        return self.start + self.seconds

    @property
    def last_second(self) -> int:
        return self.end - 1

    def contains(self, at: float) -> bool:
        return self.start <= at < self.end

    def overlaps(self, stretch: Stretch) -> bool:
        return stretch.first < self.end and self.start <= stretch.last

    def has_slot_of(self, schedule: Schedule) -> bool:
        """Say whether the schedule is due at some time in the window."""
        return bool(schedule.count(after=self.start - 1, until=self.last_second))

    def stretches_of(self, job_state: JobState) -> list[Stretch]:
        """Return the stretches in a job's state that overlap the window, oldest first."""
        return [each for each in job_state.ledger_or_empty.stretches if self.overlaps(each)]

    def slots_of(self, record: RunView) -> list[float]:
        """Return the times of a record's first and last slot, each only if it is in the window.

        A run has just one slot. A record of several slots that did not run has its last in `until`.
        """
        return [at for at in (record.scheduled_at, record.until) if at and self.contains(at)]
