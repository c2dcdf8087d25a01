"""Tells how much of a job's history has been pruned (deleted for age or size) from the journal."""

from collections.abc import Sequence

from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, KILLED, SUCCEEDED, RunState

RAN = (SUCCEEDED, KILLED, *FAILURES)  # the states of runs that started and have ended


def pruned_since(journal: Journal, job: str, since: float, states: Sequence[RunState] = RAN) -> int:
    """Return an upper bound on how many of a job's runs from `since` on were pruned.

    The journal keeps only a count of pruned runs, and the latest times at which one was due or
    ended. So the answer is either the whole count or 0.
    """
    gone = journal.pruned(job, states)
    latest_pruned_time = max(gone.through, gone.ended_through)
    return gone.runs if latest_pruned_time >= since else 0
