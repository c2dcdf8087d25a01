"""Gathers all that `pycron show` says about one loaded job."""

from itertools import islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.pipeline import Tree, tree_around
from pycron.client.queries.runs import RunView, view_of
from pycron.client.queries.stats import Stats, job_stats
from pycron.errors import NotFoundError
from pycron.model.filters import ALWAYS
from pycron.model.history import Topic
from pycron.model.options import OPTIONS
from pycron.schedule.triggers import Delay
from pycron.text import plural

_TIMES = 3
_RUNS = 5


class JobDetails(NamedTuple):
    """Holds a job with its next times, its statistics, its latest runs and its pipeline."""

    job: JobView
    times: list[float]
    stats: Stats
    runs: list[RunView]  # oldest first
    pipeline: Tree

    @property
    def options(self) -> dict[str, Any]:
        """Return the written options, with those that were set back to their default."""
        undone = (OPTIONS[key] for key in self.job.sources if key in OPTIONS and key != "name")
        defaults = {
            each.key: None if each.default is None else each.kind.write(each.default)
            for each in undone
        }
        return defaults | self.job.written_options

    @property
    def normal(self) -> list[str]:
        """List in words what the user has declared normal for this job, with `ack --normal`."""
        watch = self.job.stored.watched
        wordless = [f"{plural(len(watch.accepted), 'line')} from `ack` in pycron 0.2"]
        return watch.taught.in_words + (wordless if watch.accepted else [])

    def to_json(self) -> dict[str, Any]:
        zone = self.job.zone
        return self.job.to_json() | {
            "options": self.options,
            "sources": self.job.sources,
            "times": list(map(zone.iso, self.times)),
            "duration": self.stats.to_json()["duration"],
            "normal": self.job.stored.watched.taught._asdict(),
            "runs": [run.to_json(zone) for run in self.runs],
            "pipeline": [step.to_json() for step in self.pipeline.steps],
        }


def job_details(connection: Connection, name: str) -> JobDetails:
    """Gather all about a job, or raise `NotFoundError` with what became of it."""
    journal = connection.journal
    job = view_job(connection, name)
    if job is None:
        removals = journal.periods.notes(ALWAYS, name, topics=[Topic.REMOVED])
        fate = (
            f"was removed at {connection.zone.iso(removals[-1][1].at)}"
            if removals
            else "is not a loaded job"
        )
        raise NotFoundError(f"{name} {fate}", "`pycron logs` still has its runs")
    times: list[float] = []
    schedule = job.wanted
    slot = job.next
    while slot is not None and len(times) < _TIMES:
        times.append(slot)
        slot = None if isinstance(job.schedule, Delay) else schedule.next_after(int(slot))
    runs = [view_of(connection, run) for run in islice(journal.history(name), _RUNS)]
    return JobDetails(
        job, times, job_stats(connection, job), runs[::-1], tree_around(connection, name)
    )
