"""What the journal no longer has. A job's totals outlive its runs, so the difference tells."""

from collections.abc import Sequence
from typing import NamedTuple

from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, FOREVER, KILLED, SUCCEEDED, RunState
from pycron.model.state import JobState

RAN = (SUCCEEDED, KILLED, *FAILURES)


class Pruned(NamedTuple):
    runs: int
    before: float  # from here on, history is whole


def pruned(journal: Journal, job_state: JobState, states: Sequence[RunState] = RAN) -> Pruned:
    kept, whole_from = journal.kept(job_state.job)
    runs = sum(max(0, getattr(job_state, state) - kept.get(state, 0)) for state in states)
    return Pruned(runs=runs, before=(whole_from or FOREVER) if runs else 0)


def pruned_since(
    journal: Journal, job_state: JobState, since: float, states: Sequence[RunState] = RAN
) -> int:
    """At most this many runs from that time on are gone."""
    has_had_any = any(getattr(job_state, state) for state in states)
    if not has_had_any or journal.slots.whole_from(job_state.job) <= since:  # so need not count
        return 0
    loss = pruned(journal, job_state, states)
    return loss.runs if loss.before > since else 0
