"""All the jobs at once, for the dashboard and the metrics."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.jobs import JobView, totals, view_jobs
from pycron.client.stats import TASKS_LABEL
from pycron.journal.reader import Journal
from pycron.model.run import QUEUED, RUNNING, TASKS
from pycron.model.state import JobState


class Counts(NamedTuple):
    jobs: int
    failing: int
    running: int
    queued: int


class JobPage(NamedTuple):
    jobs: list[JobView]
    total: int  # that match the search


class JobMetrics(NamedTuple):
    name: str
    totals: dict[str, int]
    running: int
    queued: int
    failures_in_a_row: int
    last_success: float | None
    next: float | None


def counts(journal: Journal) -> Counts:
    live = journal.open_counts()
    jobs, failing = journal.job_count(), journal.failing_count()
    return Counts(jobs=jobs, failing=failing, running=live[RUNNING], queued=live[QUEUED])


def job_page(connection: Connection, search: str, offset: int, limit: int) -> JobPage:
    listings, total = connection.journal.jobs_failing_first(search, offset, limit)
    return JobPage(jobs=view_jobs(connection, listings), total=total)


def metrics(journal: Journal) -> Iterator[JobMetrics]:
    live = Counter((run.family, run.state) for run in journal.open_runs())
    live[TASKS, QUEUED] += journal.queue.count()
    job_states, now = {job_state.job: job_state for job_state in journal.job_states()}, time.time()
    switch = journal.switch()
    for listing in [*journal.jobs(), None]:
        name = listing.name if listing else TASKS
        stored = job_states.get(name) or JobState(name)
        view = listing and JobView(listing=listing, stored=stored, switch=switch, now=now)
        yield JobMetrics(
            name=name or TASKS_LABEL,
            totals=totals(stored),
            running=live[name, RUNNING],
            queued=live[name, QUEUED],
            failures_in_a_row=stored.streak,
            last_success=stored.last_success,
            next=view.next if view else None,
        )
