"""Describes what is to be simulated, and estimates whether that is too much.

A slot is one time at which a job is due. An `@after` job has the slots of the jobs at the top of
its pipeline, its roots.
"""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from pycron.model.graph import Graph
from pycron.model.job import Job
from pycron.schedule.triggers import After, Delay

MAX_RUNS = 1_000_000


class Basis(StrEnum):
    """Where the figure for a job's duration comes from."""

    GIVEN = "given"  # by `--duration`
    USUAL = "usual"  # from its past runs
    ASSUMED = "assumed"  # it has no past run


class Duration(NamedTuple):
    """How long each of a job's runs is taken to last."""

    seconds: float = 1.0
    basis: Basis = Basis.ASSUMED


class Scenario(NamedTuple):
    """A scheduler that first starts at `start`, watched until just before `end`."""

    jobs: Mapping[str, Job]
    start: int
    end: float
    durations: Mapping[str, Duration]  # of every job
    failing: frozenset[str] = frozenset()
    max_parallel: int | None = None

    @property
    def last_second(self) -> int:
        return math.ceil(self.end) - 1


def most_runs(scenario: Scenario) -> dict[str, int]:
    """Return an upper bound on each job's runs, to refuse a simulation that would take too long."""
    jobs = scenario.jobs
    graph = Graph.of_jobs(jobs)
    slots = {name: _own_slots(scenario, job) for name, job in jobs.items()}
    for name, job in jobs.items():
        if isinstance(job.schedule, After):
            slots[name] = max((slots[root] for root in graph.roots(name)), default=0)
    return {name: slots[name] * _runs_in_a_slot(scenario, job) for name, job in jobs.items()}


def _own_slots(scenario: Scenario, job: Job) -> int:
    """Return how many slots a job's own schedule has in the scenario."""
    if not job.options.enabled:
        return 0
    if isinstance(job.schedule, Delay):  # each run comes a fixed time after the last one ended
        takes = min(scenario.durations[job.name].seconds, job.options.timeout or math.inf)
        return math.ceil((scenario.end - scenario.start) / (job.schedule.seconds + takes))
    # `count` leaves out its first bound, so begin a second early to include the start itself.
    schedule, begins_after = job.as_if_started(scenario.start - 1)
    begins_after = min(begins_after, scenario.last_second)  # an initial delay may outlast it all
    scheduled = schedule.count(begins_after, scenario.last_second)
    return scheduled + 1 if job.is_at_boot else scheduled


def _runs_in_a_slot(scenario: Scenario, job: Job) -> int:
    """Return how many runs one slot takes, counting shards and the retries of a failing job."""
    options = job.options
    times_out = scenario.durations[job.name].seconds > (options.timeout or math.inf)
    retries = options.retries if times_out or job.name in scenario.failing else 0
    return options.shards * (1 + retries)
