"""A slot: one time that a job was due or was asked for. It owns its runs, and has one outcome."""

from collections.abc import Mapping
from typing import NamedTuple

from pycron.model.pipeline import Journey, Values
from pycron.model.reason import Reason
from pycron.model.run import FAILURES, KILLED, MISSED, SKIPPED, SUCCEEDED, Cause, RunState

_WORST_FIRST = (*FAILURES, MISSED, KILLED, SKIPPED)


class Slot(NamedTuple):
    """It is open while any of its runs is. One that has a `reason` never had a run."""

    id: int  # that of its first run, if it has any
    job: str
    scheduled_at: float
    cause: Cause = Cause.SCHEDULE
    task: str | None = None  # a one-off task's spec
    digest: int | None = None  # in a cluster, of the job as it was when the slot was claimed
    is_pinged: bool = False
    # How many of its shares have ended in each way other than success, at their last attempts.
    shortfalls: Mapping[str, int] | None = None
    outcome: RunState | None = None
    ended_at: float | None = None
    reason: Reason | None = None
    node: str | None = None  # that passed it over
    # Consecutive slots that are passed over for one reason are kept as one, up to `until`.
    size: int = 1
    until: float | None = None
    inputs: Values | None = None  # from the jobs that it follows
    outputs: Values | None = None
    journey: Journey | None = None

    @property
    def worst(self) -> RunState:
        """Its outcome, if nothing more goes wrong."""
        if not self.shortfalls:
            return SUCCEEDED
        return next(state for state in _WORST_FIRST if state in self.shortfalls)

    def with_shortfall(self, state: RunState, change: int = 1) -> "Slot":
        counts = dict(self.shortfalls or {})
        counts[state] = counts.get(state, 0) + change
        return self._replace(shortfalls={key: n for key, n in counts.items() if n > 0} or None)
