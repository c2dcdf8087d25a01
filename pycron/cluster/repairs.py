"""Puts back the jobs' marks and pauses that Redis has lost, and that one node still knows.

A slot is one time at which a job is due, and a job's mark is the last slot that was claimed. A
resync replaces the node's copy of the state with the one stored in Redis. The head is the stored
state's version and counters.
"""

from collections.abc import Mapping

from pycron.cluster.records import Head
from pycron.core.state import State
from pycron.model.run import TASKS
from pycron.model.state import JobState, Records


class Repairs:
    """Holds what a resync found to be newer in this node's copy, until it is committed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._marks_ahead: list[JobState] = []
        self._pauses_ahead: list[JobState] = []

    def plan(self, head: Head, stored: Records, *, may_know_more: bool) -> None:
        """Note where the stored state may be wrong, for the next decision to put right.

        Call this before the copy is replaced. `may_know_more` says that Redis may have been
        restored without this node's commits, and so may lack its pauses too.
        """
        stored_by_job = {job_state.job: job_state for job_state in stored.job_states}
        self._marks_ahead = self._find_marks_ahead(head, stored_by_job)
        if may_know_more:
            for ours in self._state.job_states.values():
                # The state named `TASKS` is no job's, and holds the pause of everything.
                is_in_use = ours.job in stored_by_job or ours.job == TASKS
                if is_in_use and ours.pause_set_at:
                    self._pauses_ahead.append(ours)

    def _find_marks_ahead(self, head: Head, stored: Mapping[str, JobState]) -> list[JobState]:
        """Return the states to write back for jobs that have claimed more slots than Redis knows.

        The states that an earlier resync found, and that are not yet committed, are checked again.
        """
        ahead = []
        for ours in (*self._marks_ahead, *self._state.job_states.values()):
            theirs = stored.get(ours.job)
            if theirs is None:
                # Redis lacks this job. If Redis's state is at least as late as the job's last
                # claim, then a reload removed the job. Otherwise Redis has lost it.
                was_removed_by_reload = head.version and ours.mark <= head.through
                if not was_removed_by_reload:
                    ahead.append(ours)
            else:
                has_same_schedule = theirs.signature == ours.signature
                if has_same_schedule and theirs.mark < ours.mark:
                    ahead.append(_with_later_slots(theirs, ours))
        return ahead

    def apply(self) -> None:
        """Put back the marks and pauses that Redis had lost, unless newer ones have come since.

        Otherwise a slot could run twice, or a paused job could run. `plan` lists them.
        """
        state = self._state
        for ours in self._marks_ahead:
            if ours.mark > state.of(ours.job).mark:
                state.put_job(ours)
        for ours in self._pauses_ahead:
            shared = state.of(ours.job)
            if ours.pause_set_at > shared.pause_set_at:
                state.put_job(
                    shared._replace(paused_until=ours.paused_until, pause_set_at=ours.pause_set_at)
                )

    def clear(self) -> None:
        """Forget the planned repairs, once they are committed."""
        self._marks_ahead = []
        self._pauses_ahead = []


def _with_later_slots(stored: JobState, ours: JobState) -> JobState:
    """Return a job's stored state, moved on past the slots that only this node saw claimed.

    The fields that say where its schedule has got to come from `ours`, so that no slot runs twice.
    The rest, such as its totals and its pause, stay as they are stored.
    """
    return stored._replace(
        mark=ours.mark,
        due=ours.due,
        moved_slot=ours.moved_slot,
        early_slot=ours.early_slot,
        left_out=ours.left_out,
        ledger=ours.ledger,
        done_through=max(stored.done_through, ours.done_through),
        ended_through=max(stored.ended_through, ours.ended_through),
    )
