"""Writes the text of `/metrics`, a small piece at a time, so that the loop can run in between.

A family is a metric with all of its samples. One-off tasks are counted together, as if they were
one job with the name `TASKS`. A concern is something that needs the user's attention.
"""

import marshal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from pycron import __version__
from pycron.core.actions import Report
from pycron.core.core import Node
from pycron.core.state import State
from pycron.endpoints.metrics.text import Family, Histogram, Line, job_labels, labels
from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.concern import Concern
from pycron.model.job import Job
from pycron.model.pause import pause_end
from pycron.model.run import QUEUED, RUNNING, TASKS, TASKS_LABEL, Run
from pycron.model.state import LETTERS, JobState
from pycron.model.upcoming import next_slot

_JOBS_PER_BATCH = 128
_DURATION_BOUNDS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
_LATENESS_BOUNDS = (0.005, 0.025, 0.1, 0.5, 1, 5, 60, 600)
_OUTCOMES = list(LETTERS)  # each way for a run to end; a job's state has a counter for each
_BY_STATE = [Line(more_labels=f',state="{state}"') for state in _OUTCOMES]
_TIME = [Line(value_format="%.3f")]
# Each key is the name of the column of a `JobBatch` that holds the family's values.
_FAMILIES = {
    "totals": Family("pycron_runs_total", "counter", "Runs by outcome.", _BY_STATE),
    "running": Family("pycron_running", "gauge", "Runs that are going on."),
    "queued": Family("pycron_queued", "gauge", "Runs that are waiting."),
    "paused": Family("pycron_paused", "gauge", "1 while the job is paused."),
    "streak": Family("pycron_consecutive_failures", "gauge", "Failures in a row."),
    "last_success": Family(
        "pycron_last_success_timestamp_seconds", "gauge", "When the job last succeeded.", _TIME
    ),
    "next": Family(
        "pycron_next_run_timestamp_seconds", "gauge", "When the job is next due.", _TIME
    ),
}
_CONCERN = Family("pycron_concern", "gauge", "1 while it is open.")
_BUILD = Family("pycron_build_info", "gauge", "1, with the version that is running.")


class JobBatch(NamedTuple):
    """Holds the figures of a few jobs, in columns that have one value for each name.

    The text is ordered by metric and not by job, so every batch is needed until the last metric has
    been written. To save memory meanwhile, each column is packed with `marshal`.
    """

    names: list[str]
    columns: dict[str, bytes]

    def column(self, name: str) -> list[Any]:
        """Unpack one column, which has a value for each job."""
        values: list[Any] = marshal.loads(self.columns[name])
        return values

    def labelled(self, values: Iterable[Any]) -> Iterator[tuple[bytes, Any]]:
        """Pair each job's labels with its value."""
        return zip(self.column("labels"), values, strict=True)


class Exposition:
    """Writes the metrics. Totals are the journal's; histograms count this scheduler's own runs."""

    def __init__(
        self,
        state_dir: str | None,
        node: Node,
        state: State,
        loaded_jobs: Callable[[], Mapping[str, Job]],
    ) -> None:
        self._state_dir = state_dir
        self._node = node
        self._state = state
        self._loaded_jobs = loaded_jobs
        # The jobs as `count` last saw them. It compares these with the loaded jobs, to notice which
        # a reload has removed.
        self._jobs = loaded_jobs()
        self._duration = Histogram("pycron_run_duration_seconds", "Runs' length.", _DURATION_BOUNDS)
        self._lateness = Histogram(
            "pycron_run_lateness_seconds", "From slot to start.", _LATENESS_BOUNDS
        )

    def count(self, report: Report) -> None:
        """Add a run that has just ended to the histograms, unless it should not be counted.

        Left out are the runs of other cluster nodes and of removed jobs, and trials (test runs).
        """
        self._forget_removed_jobs()
        run = report.entry.run
        ran_here = run.owner == self._node.token
        is_listed = run.is_task or run.job in self._jobs
        duration = run.duration  # None if it never started
        if ran_here and is_listed and not run.is_trial and duration is not None:
            self._observe(run, duration)

    def _forget_removed_jobs(self) -> None:
        """If the jobs have been reloaded, drop the counts of those that are gone."""
        jobs = self._loaded_jobs()
        if jobs is not self._jobs:
            self._forget([name for name in self._jobs if name not in jobs])
            self._jobs = jobs

    def _forget(self, removed: list[str]) -> None:
        """Drop what has been counted for these jobs, which a reload has removed."""
        self._duration.forget(removed)
        self._lateness.forget(removed)

    def _observe(self, run: Run, duration: float) -> None:
        """Count a run's duration and, for a first attempt, how late it started."""
        key = TASKS if run.is_task else run.job
        self._duration.observe(key, duration)
        if run.attempt == 1 and run.started_at is not None:
            job = self._jobs.get(run.job)
            # The job's calendar may move a run, say off a holiday. That does not make it late.
            due = job.calendar.run_time(run.scheduled_at) if job else run.scheduled_at
            self._lateness.observe(key, run.started_at - due)

    def text(self) -> Iterator[bytes]:
        """Yield the whole text of `/metrics`, in small pieces between which the caller can pause.

        It first reads all jobs' figures from the journal, which may block, and yields an empty
        piece after each batch. Then it writes one family at a time, as the format requires.
        """
        jobs = self._loaded_jobs()
        batches = []
        with Journal.open(self._state_dir, is_live=True) as journal:
            if not journal.exists:  # zeros would pass for a scheduler that has run nothing
                raise PycronError(f"there is no journal in {self._state_dir}")
            journal.limit_cache()
            scheduler_concerns = journal.cluster().concerns
            for batch in _read_batches(journal, jobs):
                batches.append(batch)
                yield b""
        yield _BUILD.head + _BUILD.samples([(labels(version=__version__), 1)])
        for name, family in _FAMILIES.items():
            yield family.head
            for batch in batches:
                yield family.samples(batch.labelled(batch.column(name)))
        yield from self._concerns(batches, scheduler_concerns)
        for histogram in (self._duration, self._lateness):
            yield histogram.head
            for batch in batches:
                yield histogram.samples(batch.labelled(histogram.values(batch.names)))
        yield from self._extra_metrics(jobs, batches)

    def _extra_metrics(
        self, jobs: Mapping[str, Job], batches: Sequence[JobBatch]
    ) -> Iterable[bytes]:
        """Return the text that a subclass adds at the end."""
        return ()

    def _concerns(
        self, batches: Sequence[JobBatch], scheduler_concerns: Sequence[Concern]
    ) -> Iterator[bytes]:
        """Yield a sample for each open concern, a batch of jobs at a time.

        The jobs' concerns come from the scheduler's memory and not from the journal, so that they
        are still reported when the journal cannot be written.
        """
        yield _CONCERN.head
        for batch in batches:
            is_last_batch = TASKS in batch.names  # the tasks come after all jobs
            concerns = list(scheduler_concerns) if is_last_batch else []
            for job_state in map(self._state.job_states.get, batch.names):
                if job_state and job_state.watch:  # one with no `watch` has no concerns
                    concerns += job_state.concerns
            label_sets = {_labels_of(concern) for concern in concerns if concern.is_open}
            yield _CONCERN.samples((each, 1) for each in sorted(label_sets))


def _labels_of(concern: Concern) -> bytes:
    """Return a concern's labels. One about the scheduler itself has an empty `job`."""
    job = TASKS_LABEL if concern.is_of_task else concern.job
    return labels(job=job or "", kind=concern.kind)


def _read_batches(journal: Journal, jobs: Mapping[str, Job]) -> Iterator[JobBatch]:
    """Read every job's figures from the journal, and yield them a batch of jobs at a time.

    The one-off tasks come last. Figures are read and kept by column, with one value for each job.
    """
    now = time.time()
    # The state that is stored under `TASKS` also records a pause of all jobs (`pause --all`).
    global_state = next(iter(journal.job_states([TASKS])), JobState(TASKS))
    running = Counter(journal.open_by_family(RUNNING))
    queued = Counter(journal.open_by_family(QUEUED))
    queued[TASKS] += journal.queue.count()

    @cache
    def end_of_pause(paused_until: float | None) -> float:
        """Return when a job's pause ends, given its own pause and `pause --all`."""
        return pause_end(JobState(TASKS, paused_until=paused_until), global_state)

    remaining = chain(jobs, [TASKS])
    while names := list(islice(remaining, _JOBS_PER_BATCH)):
        stored = journal.state_columns(
            names, "streak", "last_success", "due", "hold", "paused_until", *_OUTCOMES
        )
        streaks, last_successes, due_times, delay_ends, own_pauses, *outcome_counts = stored
        pause_ends = list(map(end_of_pause, own_pauses))
        timing = zip(map(jobs.get, names), due_times, delay_ends, pause_ends, strict=True)
        columns: dict[str, Any] = {
            "labels": job_labels(name or TASKS_LABEL for name in names),  # `TASKS` is ""
            "totals": list(zip(*outcome_counts, strict=True)),  # a tuple for each job
            "running": [running.get(name, 0) for name in names],
            "queued": [queued.get(name, 0) for name in names],
            "paused": [end > now for end in pause_ends],
            "streak": streaks,
            "last_success": last_successes,
            "next": [
                next_slot(job, due, delay_end, paused, now) if job and job.options.enabled else None
                for job, due, delay_end, paused in timing
            ],
        }
        yield JobBatch(names, {name: marshal.dumps(values) for name, values in columns.items()})
