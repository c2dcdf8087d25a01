"""Reads what the dashboard's first page shows: counts, a page of jobs, and their latest results."""

from collections import defaultdict
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, view_named_jobs
from pycron.client.queries.ranking import failing_jobs, trouble_first, with_renamed
from pycron.client.queries.runs import latest_results, verdict_of
from pycron.model.run import QUEUED, RUNNING


class Counts(NamedTuple):
    """Holds the numbers of jobs, of failing jobs, and of running and queued runs."""

    jobs: int
    failing: int
    running: int
    queued: int


class JobPage(NamedTuple):
    """Holds one page of a list of jobs."""

    jobs: list[JobView]
    total: int  # that match the search


def count_jobs_and_runs(connection: Connection) -> Counts:
    journal = connection.journal
    open_runs = journal.open_counts()
    return Counts(
        jobs=journal.jobs.count(),
        failing=len(failing_jobs(journal)),
        running=open_runs[RUNNING],
        queued=open_runs[QUEUED],
    )


def job_page(connection: Connection, search: str, offset: int, limit: int) -> JobPage:
    """Return a page of the jobs that match, with those in trouble first."""
    journal = connection.journal
    found = [job.name for job in journal.jobs.find(search)] if search else journal.jobs.names()
    names = trouble_first(journal, with_renamed(journal, found, search))
    jobs = view_named_jobs(connection, names[offset : offset + limit])
    return JobPage(jobs=jobs, total=len(names))


def recent_verdicts(connection: Connection, job: JobView) -> list[str]:
    """Return the job's latest results, oldest first, in more exact words than `job.recent` has.

    A run's verdict is its state, or a truer word such as "suspect" for a doubtful success. The
    verdict comes from the run's record, so a result whose run has been deleted keeps its plain
    state.
    """
    # `job.recent` is a list of states with no run ids. So match by state, from the newest back:
    # the last success in the list belongs to the last run that succeeded, and so on.
    verdicts_by_state: dict[str, list[str]] = defaultdict(list)
    runs_to_read = len(job.letters) + 10  # open runs and trials are read too, but give no result
    for run in latest_results(connection.journal, job.name, runs_to_read):
        verdicts_by_state[run.state].append(verdict_of(run))
    newest_first = []
    for state in reversed(job.recent):
        unmatched = verdicts_by_state[state]
        newest_first.append(unmatched.pop() if unmatched else state)
    return newest_first[::-1]
