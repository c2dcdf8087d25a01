"""Gathers the dashboard's timeline: the total load, a lane for each job, and coming runs.

Time is cut into buckets of equal length. A slot is a time at which a job is due. A stretch is one
bar in a lane, and stands for one or more runs in the same state. A suspect run succeeded, but shows
a sign that it did not work.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, view_jobs, view_named_jobs
from pycron.client.queries.ranking import trouble_first, with_renamed
from pycron.client.queries.runs import SUSPECT, latest_results, verdict_of
from pycron.journal.reader import Journal
from pycron.journal.timeline import Buckets, Stretch
from pycron.model.run import FAILURES, MISSED, QUEUED, RUNNING, SUCCEEDED, Run

PLANNED = "planned"
_PAST_BUCKETS = 60
_COMING_BUCKETS = 20
# With more jobs than this, only each job's next run is counted. Working out all their coming slots
# would take seconds at each refresh.
_MAX_JOBS_PLANNED = 100
_SOONEST = 8
_RUNS_SEARCHED_FOR_SUSPECTS = 100  # of each job
# Stretches with a higher number are drawn later, and so on top.
_PAINTING_ORDER = {PLANNED: 0, SUCCEEDED: 1, SUSPECT: 3, MISSED: 3} | dict.fromkeys(FAILURES, 4)
_ORDER_OF_OTHER_STATES = 2


class Lane(NamedTuple):
    """Holds a job's past and coming runs. Failures come last, to be drawn on top."""

    job: JobView
    stretches: list[Stretch]

    @property
    def failures(self) -> int:
        return sum(each.size for each in self.stretches if each.state in FAILURES)


class Load(NamedTuple):
    """Holds for each bucket how many runs were under way, failed, or are planned in it."""

    runs: list[int]
    failures: list[int]
    planned: list[int]
    plans_only_next: bool  # `planned` counts only each job's next run, as there are many jobs


class Timeline(NamedTuple):
    """Holds all that one page of the timeline shows."""

    buckets: Buckets
    now: float
    load: Load
    lanes: list[Lane]
    total: int  # jobs that match the search
    soonest: list[JobView]


class Planned(NamedTuple):
    """Holds one job's coming runs in one bucket."""

    first: float
    job: str
    runs: int


def buckets_around(now: float, hours: int) -> Buckets:
    """Return buckets that cover the past `hours`, and a third as long into the future."""
    step = hours * 3600 // _PAST_BUCKETS
    current_bucket_start = int(now) // step * step
    start = current_bucket_start - _PAST_BUCKETS * step
    return Buckets(start=start, step=step, size=_PAST_BUCKETS + _COMING_BUCKETS)


def read_timeline(
    connection: Connection, hours: int, search: str, offset: int, limit: int
) -> Timeline:
    """Gather one page of the timeline, with the jobs that had trouble first."""
    journal = connection.journal
    now = time.time()
    buckets = buckets_around(now, hours)
    open_runs = journal.open_runs()
    # Two stable sorts put the jobs in trouble now first, and then the jobs that had trouble during
    # these hours.
    by_past_trouble = journal.timeline.troubled_first(buckets.start, (), search, offset=0, limit=-1)
    names = trouble_first(journal, with_renamed(journal, by_past_trouble, search))
    jobs = view_named_jobs(connection, names[offset : offset + limit])
    soonest = view_named_jobs(connection, journal.timeline.soonest(now, _SOONEST))
    return Timeline(
        buckets=buckets,
        now=now,
        load=_load(connection, buckets, open_runs, now),
        lanes=list(_lanes(journal, jobs, buckets, now)),
        total=len(names),
        soonest=sorted((job for job in soonest if job.next), key=lambda job: job.next or 0),
    )


def planned_in(connection: Connection, timeline: Timeline, start: int) -> list[Planned]:
    """List the jobs with runs planned in the bucket that begins at `start`, soonest first.

    The list must agree with the chart. With many jobs the chart counts only each job's next run, so
    the list then does the same.
    """
    journal = connection.journal
    buckets = timeline.buckets
    if timeline.load.plans_only_next:
        just_before_start = math.nextafter(start, 0)  # `due_between` excludes both ends
        after = max(just_before_start, _planning_from(journal, timeline.now))
        due = journal.timeline.due_between(after, start + buckets.step)
        return sorted(Planned(slot, job, runs=1) for job, slot in due)
    return sorted(
        Planned(first, job.name, count)
        for job in view_jobs(connection, journal.jobs.find())
        for first, _, count in _coming_slots(job, buckets)
        if start <= first < start + buckets.step
    )


def _planning_from(journal: Journal, now: float) -> float:
    """Return the earliest time at which a run can be planned: now, or when a global pause ends."""
    return max(now, journal.global_pause().paused_until or 0)


def _load(connection: Connection, buckets: Buckets, open_runs: Sequence[Run], now: float) -> Load:
    """Count the past, failed and planned runs of all jobs and tasks in each bucket.

    A run counts in every bucket in which it was under way, and a failure only where it ended.
    """
    history = connection.journal.timeline
    # Count each ended run in the bucket where it ended. If a run spanned several buckets, then
    # count it in the earlier buckets too.
    runs = history.count_ends(buckets)
    failures = history.count_ends(buckets, only_failures=True)
    for first_bucket, last_bucket, count in history.count_long_runs(buckets):
        for index in range(first_bucket, last_bucket):
            runs[index] += count
    for run in open_runs:
        first_bucket = buckets.index_of(run.started_at or now)  # negative if before the chart
        if run.state is RUNNING:
            for index in range(max(0, first_bucket), buckets.index_of(now) + 1):
                runs[index] += 1
        elif run.state in FAILURES and first_bucket >= 0:
            # Its scheduler died and recorded no end, so count it where it started.
            index = min(first_bucket, buckets.size - 1)
            runs[index] += 1
            failures[index] += 1
    only_next = connection.journal.jobs.count() > _MAX_JOBS_PLANNED
    planned = [0] * buckets.size
    for slot, count in _planned_slots(connection, buckets, now, only_next):
        planned[buckets.index_of(slot)] += count
    return Load(runs, failures, planned, plans_only_next=only_next)


def _planned_slots(
    connection: Connection, buckets: Buckets, now: float, only_next: bool
) -> list[tuple[float, int]]:
    """Return (time, number of runs) for the coming slots, or only for each job's next one."""
    journal = connection.journal
    if only_next:
        return journal.timeline.next_slots(_planning_from(journal, now), buckets.end)
    jobs = view_jobs(connection, journal.jobs.find())
    return [(first, count) for job in jobs for first, _, count in _coming_slots(job, buckets)]


def _lanes(
    journal: Journal, jobs: Sequence[JobView], buckets: Buckets, now: float
) -> Iterator[Lane]:
    """Yield a lane for each job, with its stretches in the order in which to draw them."""
    past = journal.timeline.stretches([job.name for job in jobs], buckets)
    for job in jobs:
        under_way = [_stretch_so_far(run, now) for run in job.open_runs if run.state is not QUEUED]
        stretches = [*past.get(job.name, ()), *under_way, *_planned(job, buckets)]
        stretches += _suspect_stretches(journal, job.name, buckets)
        stretches.sort(key=_painting_order)
        yield Lane(job=job, stretches=stretches)


def _painting_order(stretch: Stretch) -> tuple[int, float]:
    return _PAINTING_ORDER.get(stretch.state, _ORDER_OF_OTHER_STATES), stretch.begin


def _suspect_stretches(journal: Journal, name: str, buckets: Buckets) -> Iterator[Stretch]:
    """Yield a stretch for each of a job's latest suspect runs, to be drawn over its success."""
    for run in latest_results(journal, name, _RUNS_SEARCHED_FOR_SUSPECTS):
        end = run.ended_at or 0
        if verdict_of(run) == SUSPECT and end >= buckets.start:
            yield Stretch(SUSPECT, run.started_at or end, end, run=run.id)


def _stretch_so_far(run: Run, now: float) -> Stretch:
    """Return an open run's stretch, from its start until now.

    If the run's scheduler died, nobody saw the run end, so the stretch has no length.
    """
    begin = run.started_at or now
    end = now if run.state is RUNNING else begin
    return Stretch(run.state, begin, end, run=run.id)


def _planned(job: JobView, buckets: Buckets) -> Iterator[Stretch]:
    """Yield one stretch for each bucket in which the job has coming runs.

    The stretch reaches from the first run's start to the last run's end, supposing that a run takes
    as long as the job's latest run did.
    """
    duration = (job.last and job.last.duration) or 0
    schedule = job.run_times
    for first_slot, bucket_end, count in _coming_slots(job, buckets):
        last_slot = schedule.latest(int(first_slot), bucket_end) if count > 1 else None
        yield Stretch(PLANNED, first_slot, (last_slot or first_slot) + duration, count)


def _coming_slots(job: JobView, buckets: Buckets) -> Iterator[tuple[float, int, int]]:
    """Yield (first slot, bucket's last second, count) for each bucket with coming slots.

    It steps from bucket to bucket and not from slot to slot, since a job may run every second.
    """
    schedule = job.run_times
    slot = job.next
    while slot is not None and slot < buckets.end:
        last_second = buckets.start + (buckets.index_of(slot) + 1) * buckets.step - 1
        yield slot, last_second, 1 + schedule.count(int(slot), last_second)
        slot = schedule.next_after(last_second)
