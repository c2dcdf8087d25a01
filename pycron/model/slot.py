"""Defines a slot: one time that a job was due or was asked for. It owns its runs.

A slot has a share for each shard or node, and a share has one run for each attempt. A shortfall is
a share that ended in any way but success. The slot's outcome is that of its worst shortfall. A slot
or a share that left its work undone is excused if somebody chose that, as by a pause. Otherwise it
is owed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pycron.model.ledger import Stretch, Values
from pycron.model.reason import Reason
from pycron.model.run import FAILURES, KILLED, MISSED, SKIPPED, SUCCEEDED, Cause, RunState
from pycron.model.standing import Standing, is_excuse

_WORST_FIRST = (*FAILURES, MISSED, KILLED, SKIPPED)


class Slot(NamedTuple):
    """One slot, which is open until all its runs end. If it has a `reason`, it had no run."""

    id: int  # that of its first run, if it has any
    job: str
    scheduled_at: float
    cause: Cause = Cause.SCHEDULE
    task: str | None = None  # a one-off task's spec
    digest: int | None = None  # in a cluster, of the job as it was when the slot was claimed
    is_pinged: bool = False  # its start was sent to the job's monitor, so its end must be too
    # How many of its shares have ended in each way other than success, at their last attempts.
    shortfalls: Mapping[str, int] | None = None
    outcome: RunState | None = None
    ended_at: float | None = None
    reason: Reason | None = None
    node: str | None = None  # the node that passed the slot over, giving it a reason and no run
    # Consecutive slots that are passed over for one reason are kept as one, up to `until`.
    size: int = 1
    until: float | None = None
    inputs: Values | None = None  # from the jobs that it follows
    outputs: Values | None = None
    # How many of its shares have succeeded, are owed and are excused, at their last attempts.
    successes: int = 0
    owed_shares: int = 0
    excused_shares: int = 0
    has_started: bool = False
    variables: Mapping[str, str] | None = None  # that a trial was given

    @property
    def standing(self) -> Standing:
        """Return whether it is open, done, excused (left undone by choice) or owed (still to do).

        This is how the slot stood when it ended. An owed slot may have been made up for or let go
        since then, which only its job's ledger knows.
        """
        if self.outcome is None:
            return Standing.OPEN
        if self.reason:  # it never had a run
            return Standing.EXCUSED if is_excuse(self.reason) else Standing.OWED
        if self.excused_shares and not self.owed_shares:
            return Standing.EXCUSED
        # A run that starts and is then skipped has said "nothing to do", as by `skip-codes`.
        had_nothing_to_do = self.outcome is SKIPPED and self.has_started and not self.owed_shares
        return Standing.DONE if self.outcome is SUCCEEDED or had_nothing_to_do else Standing.OWED

    def as_stretch(self) -> Stretch:
        """Return it in the short form that a job's state keeps, in its ledger of slots."""
        return Stretch(
            first=self.scheduled_at,
            last=self.until or self.scheduled_at,
            standing=self.standing,
            outcome=self.outcome,
            size=self.size,
            has_started=self.has_started or self.outcome is SUCCEEDED,
            record=self.id,
            reason=self.reason,
            values=self.outputs,
        )

    @property
    def worst_so_far(self) -> RunState:
        """Return the worst ending among the shares so far. Once all end, that is the outcome.

        If some shares succeeded and the others only had nothing to do, the result is a success.
        """
        if not self.shortfalls:
            return SUCCEEDED
        has_undone_work = self.owed_shares or self.excused_shares
        others_had_nothing_to_do = list(self.shortfalls) == [SKIPPED] and not has_undone_work
        if self.successes and others_had_nothing_to_do:
            return SUCCEEDED
        return next(state for state in _WORST_FIRST if state in self.shortfalls)

    def with_shortfall(self, state: RunState, change: int = 1) -> "Slot":
        """Return the slot with one more share that ended in `state`, or with -1 one fewer."""
        counts = dict(self.shortfalls or {})
        counts[state] = counts.get(state, 0) + change
        shortfalls = {ending: count for ending, count in counts.items() if count > 0}
        return self._replace(shortfalls=shortfalls or None)
