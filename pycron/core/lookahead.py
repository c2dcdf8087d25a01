"""Decides a slot a moment early, so that its process can start on the very second.

A slot is one time at which a job is due. A start must be stored before its process exists, which
takes time. So the core's time is moved ahead to the slot, and the core decides just as it would on
the second. This is done only if no other timer is due before the slot.
"""

from pycron.core.core import Core
from pycron.model.options import Overlap
from pycron.model.run import Run

_LEAD_PER_JOB = 0.0001  # seconds, since more jobs take longer to decide
_LONGEST_LEAD = 0.1


class Lookahead:
    """Moves the core's time ahead to a slot that is about to be due, by `lead` seconds or so.

    In its methods, `slot` is the time of the next slot, and `other_work` that of any other timer.
    """

    def __init__(self, core: Core, lead: float) -> None:
        self._core = core
        self._lead = lead
        self._must_wait_for = 0.0  # the time of a slot that may not be decided early
        self._moved_to = 0.0  # the time of the last slot that was decided early

    def time_at(self, wall: float) -> float:
        """Return the core's time for a reading of the wall clock.

        After a move ahead, the core's time stands still until the wall clock catches up. So no
        decision is dated earlier than the one before it.
        """
        return self._moved_to if wall < self._moved_to <= wall + _LONGEST_LEAD else wall

    def deadline(self, slot: float, other_work: float) -> float:
        """Return when to wake: a little before the slot, if it may be decided early."""
        may_decide_early = self._lead and slot <= other_work and slot != self._must_wait_for
        if not may_decide_early:
            return min(slot, other_work)
        jobs_due = len(self._core.index.due.at(slot))
        return slot - min(self._lead + jobs_due * _LEAD_PER_JOB, _LONGEST_LEAD)

    def advance(self, slot: float, other_work: float) -> None:
        """Move the core's time to the slot, unless the slot may not be decided early.

        Call it once the deadline has come.
        """
        core = self._core
        is_slot_next = core.now < slot <= other_work
        if not is_slot_next:
            return
        if any(map(self._depends_on_an_ending, core.index.due.at(slot))):
            self._must_wait_for = slot
        else:
            core.now = self._moved_to = slot

    def _depends_on_an_ending(self, name: str) -> bool:
        """Return whether a run that ends at the last moment could change a job's next slot.

        Decided early, the slot could be skipped as an overlap with a run that is over by its real
        time. A job with `needs` also depends on how other runs end.
        """
        job = self._core.jobs.get(name)
        if job is None:
            return False
        if job.options.needs:
            return True
        return job.options.overlap is not Overlap.ALLOW and self._core.index.has_runs(name)


def time_to_wait(run: Run, now: float) -> float:
    """Return the seconds until a run that was decided ahead may start its process.

    A wait beyond the longest lead means that the clock has gone back, so it counts as 0.
    """
    wait = max(run.scheduled_at, run.started_at or 0) - now
    return wait if 0 < wait <= _LONGEST_LEAD else 0
