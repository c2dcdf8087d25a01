"""Computes the totals of a job's whole life, and the timings of its latest runs.

All one-off tasks count together, in one job state whose name is the constant TASKS. A run's family
is the name that it is counted under: its job's, or TASKS. Lateness is how late a run started.
"""

import math
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, success_rate_of, totals_of
from pycron.journal.reader import Journal
from pycron.model.filters import ALWAYS, Period
from pycron.model.run import NOT_RUN, TASKS, TASKS_LABEL
from pycron.model.state import JobState

_SAMPLE_FOR_ONE = 1000
# A list of all jobs reads the timings of about this many runs. Each job gets an equal share.
_SAMPLE_FOR_ALL = 20_000
_LEAST_SHARE = 20
_LARGEST_SHARE = 100


class Spread(NamedTuple):
    """Summarises some timings, in seconds."""

    mean: float
    p50: float
    p95: float
    max: float


class Stats(NamedTuple):
    """Holds the totals and timings of one job, or of all tasks."""

    stored: JobState  # only `pycron.client` reads this
    durations: list[float]  # oldest first
    duration: Spread | None
    lateness: Spread | None

    @property
    def is_of_tasks(self) -> bool:
        return self.stored.job == TASKS

    @property
    def name(self) -> str:
        return TASKS_LABEL if self.is_of_tasks else self.stored.job

    @property
    def totals(self) -> dict[str, int]:
        return totals_of(self.stored)

    @property
    def success_rate(self) -> float | None:
        return success_rate_of(self.stored)

    @property
    def runs(self) -> int:
        """Return the number of runs, not counting the slots that did not run."""
        return sum(count for state, count in self.totals.items() if state not in NOT_RUN)

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.name,
            "runs": self.runs,
            **self.totals,
            "success_rate": self.success_rate,
            "sample": len(self.durations),
            "duration": self.duration and self.duration._asdict(),
            "lateness": self.lateness and self.lateness._asdict(),
        }


def _spread(values: list[float]) -> Spread | None:
    """Return the mean, median, 95th percentile and maximum, or None if there are no values."""
    if not values:
        return None
    ordered = sorted(values)
    size = len(ordered)
    return Spread(
        mean=round(sum(ordered) / size, 6),
        p50=round(ordered[math.ceil(size * 0.5) - 1], 6),
        p95=round(ordered[math.ceil(size * 0.95) - 1], 6),
        max=round(ordered[-1], 6),
    )


def _stats(journal: Journal, job_state: JobState, sample: int, period: Period = ALWAYS) -> Stats:
    """Build a job's statistics, with timings from at most `sample` of its latest runs."""
    # Asking for more runs than the period has would make the query read the job's whole history.
    if period != ALWAYS:
        sample = min(sample, sum(totals_of(job_state).values()))
    has_runs = job_state.last_run and sample
    timings = journal.timings(job_state.job, sample, *period) if has_runs else []  # newest first
    durations = [duration for duration, _ in reversed(timings)]
    lateness = _spread([late for _, late in timings if late is not None])
    duration = _spread(durations)
    return Stats(stored=job_state, durations=durations, duration=duration, lateness=lateness)


def job_stats(connection: Connection, job: JobView | str, period: Period = ALWAYS) -> Stats:
    """Return one job's totals and timings. A task's name gives those of all tasks together.

    `period` applies only if `job` is a name. If `job` is a `JobView`, its state need not be read
    again, but the figures always cover the job's whole life.
    """
    journal = connection.journal
    if isinstance(job, JobView):
        return _stats(journal, job.stored, _SAMPLE_FOR_ONE)
    latest = journal.latest(job)
    family = latest.family if latest else job
    [job_state] = _recounted_for_period(journal, [journal.job_state(family)], period, family)
    return _stats(journal, job_state, _SAMPLE_FOR_ONE, period)


def _recounted_for_period(
    journal: Journal, job_states: list[JobState], period: Period, family: str | None = None
) -> list[JobState]:
    """Return stand-ins for these job states, whose totals count only the runs of that period.

    A state's own totals cover the job's whole life, so the period's totals are counted from the
    runs that the journal still has. `family` limits that query to one job, or to the tasks.
    """
    if period == ALWAYS:
        return job_states
    counts = journal.periods.totals(period, family)  # by job, and then by a field such as `failed`
    blanks = (JobState(each.job, last_run=each.last_run) for each in job_states)
    return [blank._replace(**counts.get(blank.job, {})) for blank in blanks]


def all_stats(connection: Connection, period: Period = ALWAYS) -> list[Stats]:
    """Return each loaded job's statistics, and then those of tasks if any has run."""
    journal = connection.journal
    job_states = {job_state.job: job_state for job_state in journal.job_states()}
    names = journal.jobs.names()
    if TASKS in job_states and job_states[TASKS].last_run is not None:
        names.append(TASKS)
    equal_share = _SAMPLE_FOR_ALL // (len(names) or 1)
    share = min(max(equal_share, _LEAST_SHARE), _LARGEST_SHARE)
    listed = [job_states.get(name) or JobState(name) for name in names]
    listed = _recounted_for_period(journal, listed, period)
    return [_stats(journal, job_state, share, period) for job_state in listed]
