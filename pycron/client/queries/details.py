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

_NEXT_TIMES_SHOWN = 3
_LAST_RUNS_SHOWN = 5


class JobDetails(NamedTuple):
    """Holds a job with its next times, its statistics, its latest runs and its pipeline."""

    job: JobView
    times: list[float]
    stats: Stats
    runs: list[RunView]  # oldest first
    pipeline: Tree

    @property
    def options(self) -> dict[str, Any]:
        """Return every option that was set for the job, even if it was set to its default value.

        `sources` names every option that was set, but `written_options` has only the values that
        differ from the default. So an option that is only in `sources` was set to its default.
        """
        defaults = {}
        for key in self.job.sources:
            if key in OPTIONS and key != "name":
                option = OPTIONS[key]
                has_default = option.default is not None
                # `write` formats a value as a user would type it.
                defaults[option.key] = option.kind.write(option.default) if has_default else None
        return defaults | self.job.written_options

    @property
    def normal(self) -> list[str]:
        """List in words the signs of trouble that the user has declared normal for this job.

        A run that shows only such signs is not reported as suspect. `ack --normal` adds to them.
        """
        watch = self.job.stored.watch_or_empty
        normal = list(watch.taught.in_words)
        # pycron 0.2 kept accepted lines of output only as checksums, so they can be counted but not
        # shown.
        if watch.accepted:
            normal.append(f"{plural(len(watch.accepted), 'line')} from `ack` in pycron 0.2")
        return normal

    def to_json(self) -> dict[str, Any]:
        zone = self.job.zone
        return self.job.to_json() | {
            "options": self.options,
            "sources": self.job.sources,
            "times": list(map(zone.iso, self.times)),
            "duration": self.stats.to_json()["duration"],
            "normal": self.job.stored.watch_or_empty.taught._asdict(),
            "runs": [run.to_json(zone) for run in self.runs],
            "pipeline": [step.to_json() for step in self.pipeline.steps],
        }


def job_details(connection: Connection, name: str) -> JobDetails:
    """Gather all about a job, or raise `NotFoundError` with what became of it."""
    job = view_job(connection, name)
    if job is None:
        fate = _why_not_loaded(connection, name)
        raise NotFoundError(f"{name} {fate}", "`pycron logs` still has its runs")
    newest_first = islice(connection.journal.history(name), _LAST_RUNS_SHOWN)
    runs = [view_of(connection, run) for run in newest_first]
    return JobDetails(
        job=job,
        times=_next_times(job),
        stats=job_stats(connection, job),
        runs=runs[::-1],
        pipeline=tree_around(connection, name),
    )


def _why_not_loaded(connection: Connection, name: str) -> str:
    """Return the words that follow a missing job's name, such as "was removed at TIME"."""
    removals = connection.journal.periods.notes(ALWAYS, name, topics=[Topic.REMOVED])
    if not removals:
        return "is not a loaded job"
    _, last_removal = removals[-1]
    return f"was removed at {connection.zone.iso(last_removal.at)}"


def _next_times(job: JobView) -> list[float]:
    """Return the next few times at which the job will run."""
    times: list[float] = []
    schedule = job.run_times
    slot = job.next
    while slot is not None and len(times) < _NEXT_TIMES_SHOWN:
        times.append(slot)
        if isinstance(job.schedule, Delay):  # later times depend on when that run ends
            break
        slot = schedule.next_after(int(slot))
    return times
