"""All the jobs over time: how busy they were, a lane for each, and what is coming."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.jobs import JobView, view_jobs
from pycron.journal.reader import Journal
from pycron.journal.timeline import MOST_COUNTED, Buckets, Stretch
from pycron.model.run import FAILURES, MISSED, QUEUED, RUNNING, SUCCEEDED, Run

PLANNED = "planned"
_PAST_BUCKETS, _COMING_BUCKETS = 60, 20
_MOST_RUNS_READ = 5000  # one by one: by all the lanes together, and again for the load
_MOST_JOBS_PLANNED = 100
_SOONEST = 8
_PAINTING_ORDER = {PLANNED: 0, SUCCEEDED: 1, MISSED: 3} | dict.fromkeys(FAILURES, 4)


class Lane(NamedTuple):
    """A job's past and coming runs. Failures come last, to be drawn on top."""

    job: JobView
    stretches: list[Stretch]

    @property
    def failures(self) -> int:
        return sum(each.size for each in self.stretches if each.state in FAILURES)

    @property
    def is_sampled(self) -> bool:
        return any(not each.size for each in self.stretches)


class Load(NamedTuple):
    """For each bucket, the runs of all jobs and tasks."""

    runs: list[int]
    failures: list[int]
    planned: list[int]
    counts_only_ends: bool  # and not, as well, the buckets that a run went through
    plans_only_next: bool  # each job's next run, and not those after it

    @property
    def is_estimated(self) -> bool:
        return max(self.runs) >= MOST_COUNTED


class Timeline(NamedTuple):
    buckets: Buckets
    now: float
    load: Load
    lanes: list[Lane]
    total: int  # jobs that match the search
    soonest: list[JobView]


def buckets_around(now: float, hours: int) -> Buckets:
    step = hours * 3600 // _PAST_BUCKETS
    start = (int(now) // step - _PAST_BUCKETS) * step
    return Buckets(start=start, step=step, size=_PAST_BUCKETS + _COMING_BUCKETS)


def timeline(connection: Connection, hours: int, search: str, offset: int, limit: int) -> Timeline:
    journal, now = connection.journal, time.time()
    buckets, open_runs = buckets_around(now, hours), journal.open_runs()
    cut_short = [run.job for run in open_runs if run.state in FAILURES]
    names = journal.timeline.troubled_first(buckets.start, cut_short, search, offset, limit)
    soonest = _views(connection, journal.timeline.soonest(now, _SOONEST))
    return Timeline(
        buckets=buckets,
        now=now,
        load=_load(connection, buckets, open_runs, now),
        lanes=list(_lanes(journal, _views(connection, names), buckets, now)),
        total=journal.jobs_failing_first(search, 0, 0)[1] if search else journal.job_count(),
        soonest=sorted((job for job in soonest if job.next), key=lambda job: job.next or 0),
    )


def _views(connection: Connection, names: Iterable[str]) -> list[JobView]:
    listings = map(connection.journal.job, names)
    return view_jobs(connection, [listing for listing in listings if listing])


def _load(connection: Connection, buckets: Buckets, open_runs: Sequence[Run], now: float) -> Load:
    history = connection.journal.timeline
    runs, failures = history.ends(buckets), history.failed_ends(buckets)
    only_ends = sum(runs) > _MOST_RUNS_READ
    long_runs = [] if only_ends else history.long_runs(buckets)
    spans = [(buckets.holding(begin), buckets.holding(end)) for begin, end in long_runs]
    for run in open_runs:
        if run.state is RUNNING:
            spans.append((buckets.holding(run.started_at or now), buckets.holding(now) + 1))
        elif run.state in FAILURES and (at := buckets.holding(run.started_at or now)) >= 0:
            runs[min(at, buckets.size - 1)] += 1
            failures[min(at, buckets.size - 1)] += 1
    for first, stop in spans:
        for index in range(max(0, first), stop):
            runs[index] += 1
    only_next = connection.journal.job_count() > _MOST_JOBS_PLANNED
    planned = [0] * buckets.size
    for slot, count in _planned_slots(connection, buckets, now, only_next):
        planned[buckets.holding(slot)] += count
    return Load(runs, failures, planned, counts_only_ends=only_ends, plans_only_next=only_next)


def _planned_slots(
    connection: Connection, buckets: Buckets, now: float, only_next: bool
) -> list[tuple[float, int]]:
    journal = connection.journal
    if only_next:
        after = max(now, journal.switch().paused_until or 0)
        return journal.timeline.next_slots(after, buckets.end)
    jobs = view_jobs(connection, journal.jobs())
    return [(each.begin, each.size) for job in jobs for each in _coming(job, buckets)]


def _lanes(
    journal: Journal, jobs: Sequence[JobView], buckets: Buckets, now: float
) -> Iterator[Lane]:
    history, limit = journal.timeline, _MOST_RUNS_READ // max(1, len(jobs))
    failures = history.failures([job.name for job in jobs], buckets)
    first_ids = history.first_ids(buckets)
    for job in jobs:
        stretches = [*failures[job.name], *history.latest(job.name, buckets, limit)]
        if left_out := history.newest_left_out(job.name, buckets.start, limit):
            samples = history.samples(job.name, first_ids, left_out)
            stretches += [each for each in samples if each.end >= buckets.start]
        stretches += [_so_far(run, now) for run in job.open_runs if run.state is not QUEUED]
        stretches += _coming(job, buckets)
        stretches.sort(key=lambda each: (_PAINTING_ORDER.get(each.state, 2), each.begin))
        yield Lane(job=job, stretches=stretches)


def _so_far(run: Run, now: float) -> Stretch:
    """Nobody saw the end of a run whose scheduler died."""
    begin = run.started_at or now
    return Stretch(run.state, begin, now if run.state is RUNNING else begin, run=run.id)


def _coming(job: JobView, buckets: Buckets) -> Iterator[Stretch]:
    """Each is taken to last as long as the last run did, and a bucket's first gap to repeat."""
    slot, schedule = job.next, job.wanted
    length = (job.last and job.last.duration) or 0
    while slot is not None and slot < buckets.end:
        bucket_end = buckets.start + (buckets.holding(slot) + 1) * buckets.step
        following = schedule.next_after(int(slot))
        if following is None or following >= bucket_end:
            yield Stretch(PLANNED, slot, slot + length)
            slot = following
            continue
        gap = following - slot
        more = int((bucket_end - 1 - slot) // gap)
        yield Stretch(PLANNED, slot, slot + more * gap + length, 1 + more)
        slot = schedule.next_after(bucket_end - 1)
