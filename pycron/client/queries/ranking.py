"""Searches the loaded jobs for the dashboard's lists, and puts those in trouble first.

A job's streak is its failures in a row. A guard is a command's own check of whether it should run.
When it says no, the run is stored as failed, but the job is not in trouble.
"""

from collections.abc import Sequence

from pycron.journal.reader import Journal
from pycron.model.run import FAILURES
from pycron.model.state import JobState

_MOST_FORMER_NAMES = 20


def guard_said_no(job_state: JobState) -> bool:
    """Say whether the job counts as failing only because its guard said no."""
    return any(concern.is_guard and concern.is_open for concern in job_state.concerns)


def failing_jobs(journal: Journal) -> set[str]:
    """Return the loaded jobs that have a streak, except those whose guard said no."""
    return {each.job for each in journal.failing() if not guard_said_no(each)}


def with_renamed(journal: Journal, names: Sequence[str], search: str) -> list[str]:
    """Extend a search's results, `names`, so that a renamed job is found by its old name too."""
    if not search:
        return list(names)
    jobs = journal.jobs
    old_or_present = [search, *jobs.names_starting(search, _MOST_FORMER_NAMES)]
    loaded = [name for name in map(jobs.current_name, old_or_present) if jobs.get(name)]
    return list(dict.fromkeys([*names, *loaded]))  # without repeats


def trouble_first(journal: Journal, names: Sequence[str]) -> list[str]:
    """Sort jobs: the failing or retrying, then those with any other concern, then the rest.

    Each group keeps the order that it had.
    """
    failing = failing_jobs(journal)
    for run in journal.open_runs():
        is_retry = run.attempt > 1
        # An open run is read as interrupted, which is a failure, once its scheduler has died.
        is_interrupted = run.state in FAILURES
        if (is_retry or is_interrupted) and not run.is_trial:
            failing.add(run.job)
    concerned = {concern.job for concern in journal.concerns() if not concern.is_guard}

    def group(name: str) -> int:
        if name in failing:
            return 0
        return 1 if name in concerned else 2

    return sorted(names, key=group)
