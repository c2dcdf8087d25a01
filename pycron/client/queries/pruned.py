"""Tells how much of a job's history has been pruned (deleted for age or size) from the journal."""

from collections.abc import Sequence

from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, KILLED, SUCCEEDED, RunState

RAN = (SUCCEEDED, KILLED, *FAILURES)  # the states of runs that started and have ended


def pruned_since(journal: Journal, job: str, since: float, states: Sequence[RunState] = RAN) -> int:
    """Return an upper bound on how many of a job's runs from `since` on were pruned.

    The journal keeps only the number of pruned runs, and the latest time at which any of them was
    due or ended. If that time is before `since`, the answer is 0. Otherwise any of the pruned runs
    may be from `since` on, so the answer is their whole number.
    """
    gone = journal.pruned(job, states)
    latest_pruned_time = max(gone.through, gone.ended_through)
    return gone.runs if latest_pruned_time >= since else 0
