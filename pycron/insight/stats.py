"""Totals for a job's whole life, and timings of its latest runs."""

import math
from typing import Any, NamedTuple

from pycron.insight.jobs import success_rate
from pycron.journal.reader import Journal
from pycron.model.run import LETTERS, NOT_RUN, TASKS, Standing

TASKS_LABEL = "(tasks)"
SAMPLE_FOR_ONE = 1000
# A listing of all jobs times this many runs in all, shared out within these bounds.
_SAMPLE_FOR_ALL, _LEAST_SHARE, _LARGEST_SHARE = 20_000, 20, 100


class Spread(NamedTuple):
    mean: float
    p50: float
    p95: float
    max: float


class Stats(NamedTuple):
    standing: Standing
    durations: list[float]  # oldest first
    duration: Spread | None
    lateness: Spread | None

    @property
    def name(self) -> str:
        return self.standing.job or TASKS_LABEL

    @property
    def totals(self) -> dict[str, int]:
        return {state: getattr(self.standing, state) for state in LETTERS}

    @property
    def runs(self) -> int:
        return sum(count for state, count in self.totals.items() if state not in NOT_RUN)

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.name,
            "runs": self.runs,
            **self.totals,
            "success_rate": success_rate(self.standing),
            "sample": len(self.durations),
            "duration": self.duration and self.duration._asdict(),
            "lateness": self.lateness and self.lateness._asdict(),
        }


def _spread(values: list[float]) -> Spread | None:
    if not values:
        return None
    ordered = sorted(values)
    ranks = (ordered[math.ceil(len(ordered) * share) - 1] for share in (0.5, 0.95, 1))
    return Spread(*(round(value, 6) for value in (sum(ordered) / len(ordered), *ranks)))


def stats_of(journal: Journal, standing: Standing, sample: int = SAMPLE_FOR_ONE) -> Stats:
    timings = journal.timings(standing.job, sample) if standing.last_run else []
    durations = [duration for duration, _ in reversed(timings)]
    lateness = [late for _, late in timings if late is not None]
    return Stats(standing, durations, _spread(durations), _spread(lateness))


def all_stats(journal: Journal) -> list[Stats]:
    standings = {standing.job: standing for standing in journal.standings()}
    names = journal.job_names() + [TASKS] * (TASKS in standings)
    share = min(max(_SAMPLE_FOR_ALL // (len(names) or 1), _LEAST_SHARE), _LARGEST_SHARE)
    return [stats_of(journal, standings.get(name) or Standing(name), share) for name in names]
