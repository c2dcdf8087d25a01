"""What the journal no longer has of a job's history."""

from collections.abc import Sequence

from pycron.journal.pruning import Pruned
from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, KILLED, SUCCEEDED, RunState
from pycron.model.state import JobState

RAN = (SUCCEEDED, KILLED, *FAILURES)


def pruned(journal: Journal, job_state: JobState, states: Sequence[RunState] = RAN) -> Pruned:
    """Return what is gone of the runs that ended in those states."""
    return journal.pruned(job_state.job, states)


def pruned_since(
    journal: Journal, job_state: JobState, since: float, states: Sequence[RunState] = RAN
) -> int:
    """Return how many runs from that time on are gone, at most."""
    gone = pruned(journal, job_state, states)
    return gone.runs if max(gone.through, gone.ended_through) >= since else 0
