"""All the jobs at once, for the dashboard."""

from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.jobs import JobView, view_jobs
from pycron.journal.reader import Journal
from pycron.model.run import QUEUED, RUNNING


class Counts(NamedTuple):
    jobs: int
    failing: int
    running: int
    queued: int


class JobPage(NamedTuple):
    jobs: list[JobView]
    total: int  # that match the search


def counts(journal: Journal) -> Counts:
    live = journal.open_counts()
    jobs, failing = journal.job_count(), journal.failing_count()
    return Counts(jobs=jobs, failing=failing, running=live[RUNNING], queued=live[QUEUED])


def job_page(connection: Connection, search: str, offset: int, limit: int) -> JobPage:
    listings, total = connection.journal.jobs_failing_first(search, offset, limit)
    return JobPage(jobs=view_jobs(connection, listings), total=total)
