"""All the jobs at once, for the dashboard and the metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.jobs import JobView, totals, view_jobs
from pycron.client.names import abridged
from pycron.client.stats import TASKS_LABEL
from pycron.journal.bookmark import Bookmark
from pycron.journal.reader import Journal
from pycron.model.run import FOREVER, QUEUED, RUNNING, SUCCEEDED, TASKS
from pycron.model.state import JobState
from pycron.units import rough_duration

PLANNED = "planned"
_BRIEF_ARREARS = 1.0
Stretch = tuple[str, float, float, int]  # state, start, end, count


class Counts(NamedTuple):
    jobs: int
    failing: int
    running: int
    queued: int


class JobPage(NamedTuple):
    jobs: list[JobView]
    total: int  # that match the search


class Lane(NamedTuple):
    """A job's past and coming runs. Failures come last, to be drawn on top."""

    job: JobView
    stretches: list[Stretch]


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


def pause_notice(connection: Connection) -> str | None:
    until = connection.journal.switch().paused_until or 0
    if until <= time.time():
        return None
    end = "`pycron resume --all`" if until >= FOREVER else connection.zone.iso(until)
    return f"Everything is paused until {end}, except what is asked for by hand"


def arrears_notice(connection: Connection) -> str | None:
    if connection.mirror or not connection.folder:
        return None
    since = Bookmark.read(connection.folder).arrears.since
    if not since or time.time() - since < _BRIEF_ARREARS:
        return None
    gap = f"The journal has recorded nothing for {rough_duration(time.time() - since)}"
    return f"{gap}, so this is out of date; see `pycron health`"


def removal_notice(journal: Journal) -> str | None:
    """A list of the loaded jobs would hide these."""
    if not (names := journal.removed_but_running() if journal.is_live else []):
        return None
    return f"Removed, but still running: {abridged(names)}; see `pycron ps`"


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


def timeline(
    journal: Journal, jobs: Sequence[JobView], start: float, now: float, end: float, step: float
) -> Iterator[Lane]:
    histories = journal.stretches([job.name for job in jobs], start, now, step)
    for job, past in zip(jobs, histories, strict=True):
        yield Lane(job=job, stretches=_joined([*past, *_coming(job, end, step)], step))


def _coming(view: JobView, end: float, step: float) -> Iterator[Stretch]:
    """Each is taken to last as long as the last run did."""
    slot, schedule = view.next, view.wanted
    length = (view.last and view.last.duration) or 0
    while slot is not None and slot < end:
        following = schedule.next_after(int(slot))
        is_dense = following is not None and following - slot < step
        yield PLANNED, slot, slot + max(length, step * is_dense), 1
        slot = schedule.next_after(int(slot + step) - 1) if is_dense else following


def _joined(stretches: list[Stretch], step: float) -> list[Stretch]:
    """Runs that are too close to tell apart become one stretch."""
    joined: list[Stretch] = []
    stretches.sort(key=lambda each: (each[0] != SUCCEEDED, *each))
    for state, begin, end, count in stretches:
        if joined and joined[-1][0] == state and begin - joined[-1][2] < step / 2:
            _, begin, earlier_end, earlier_count = joined.pop()
            end, count = max(end, earlier_end), 1 if state == PLANNED else count + earlier_count
        joined.append((state, begin, end, count))
    return joined
