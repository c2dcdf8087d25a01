"""Tells how much of a job's history has been pruned (deleted for age or size) from the journal."""

from collections.abc import Sequence

from pycron.journal.pruning import Pruned
from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, KILLED, SUCCEEDED, RunState
from pycron.model.state import JobState

RAN = (SUCCEEDED, KILLED, *FAILURES)  # the states of runs that started and have ended


def pruned(journal: Journal, job_state: JobState, states: Sequence[RunState] = RAN) -> Pruned:
    """Return how many of a job's runs in those states were pruned, and up to when."""
    return journal.pruned(job_state.job, states)


def pruned_since(
    journal: Journal, job_state: JobState, since: float, states: Sequence[RunState] = RAN
) -> int:
    """Return an upper bound on how many of a job's runs from `since` on were pruned."""
    gone = pruned(journal, job_state, states)
    latest_pruned_time = max(gone.through, gone.ended_through)
    return gone.runs if latest_pruned_time >= since else 0
