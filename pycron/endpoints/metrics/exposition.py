"""What `/metrics` says, a small piece at a time."""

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
from pycron.endpoints.metrics.text import Family, Histogram, job_labels, labels
from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.concern import Concern
from pycron.model.job import Job
from pycron.model.pause import pause_end
from pycron.model.run import QUEUED, RUNNING, TASKS, TASKS_LABEL, Run
from pycron.model.state import LETTERS, JobState
from pycron.model.upcoming import next_slot

_JOBS_A_PIECE = 128
_DURATIONS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
_LATENESS = (0.005, 0.025, 0.1, 0.5, 1, 5, 60, 600)
_BY_STATE = [("", f',state="{state}"', "%d.0") for state in LETTERS]
_TIME = [("", "", "%.3f")]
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


class Piece(NamedTuple):
    """The figures of a few jobs, packed, since all are held while the text goes by metric."""

    names: list[str]
    columns: dict[str, bytes]

    def column(self, name: str) -> list[Any]:
        values: list[Any] = marshal.loads(self.columns[name])
        return values

    def labelled(self, values: Iterable[Any]) -> Iterator[tuple[bytes, Any]]:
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
        self._jobs = loaded_jobs()  # as of the last run that ended
        self._duration = Histogram("pycron_run_duration_seconds", "Runs' length.", _DURATIONS)
        self._lateness = Histogram("pycron_run_lateness_seconds", "From slot to start.", _LATENESS)

    def count(self, report: Report) -> None:
        """Add a run that has ended to the histograms."""
        run = report.entry.run
        jobs = self._loaded_jobs()
        if jobs is not self._jobs:
            self._forget([name for name in self._jobs if name not in jobs])
            self._jobs = jobs
        is_counted = run.owner == self._node.token and (run.is_task or run.job in jobs)
        if is_counted and not run.is_trial and (duration := run.duration) is not None:
            self._observe(run, duration)

    def _forget(self, removed: list[str]) -> None:
        self._duration.forget(removed)
        self._lateness.forget(removed)

    def _observe(self, run: Run, duration: float) -> None:
        self._duration.observe(run.family, duration)
        if run.attempt == 1 and run.started_at is not None:
            job = self._jobs.get(run.job)
            due = job.calendar.run_time(run.scheduled_at) if job else run.scheduled_at
            self._lateness.observe(run.family, run.started_at - due)

    def text(self) -> Iterator[bytes]:
        """Yield the text in pieces, empty ones while it reads the journal. It blocks."""
        jobs = self._loaded_jobs()
        pieces = []
        with Journal.open(self._state_dir, is_live=True) as journal:
            if not journal.exists:  # zeros would pass for a scheduler that has run nothing
                raise PycronError(f"there is no journal in {self._state_dir}")
            journal.limit_cache()
            own_concerns = journal.cluster().concerns
            for piece in _read(journal, jobs):
                pieces.append(piece)
                yield b""
        yield _BUILD.head + _BUILD.samples([(labels(version=__version__), 1)])
        for name, family in _FAMILIES.items():
            yield family.head
            yield from (family.samples(piece.labelled(piece.column(name))) for piece in pieces)
        yield from self._concerns(pieces, own_concerns)
        for histogram in (self._duration, self._lateness):
            yield histogram.head
            for piece in pieces:
                yield histogram.samples(piece.labelled(histogram.values(piece.names)))
        yield from self._more(jobs, pieces)

    def _more(self, jobs: Mapping[str, Job], pieces: Sequence[Piece]) -> Iterable[bytes]:
        return ()

    def _concerns(self, pieces: Sequence[Piece], own: Sequence[Concern]) -> Iterator[bytes]:
        """Yield the open concerns from memory, since one may be that the journal is broken."""
        yield _CONCERN.head
        job_states = self._state.job_states
        for piece in pieces:
            watched = (each for each in map(job_states.get, piece.names) if each and each.watch)
            found = chain(own if TASKS in piece.names else (), *(each.concerns for each in watched))
            keys = {
                labels(job=TASKS_LABEL if each.is_of_task else each.job or "", kind=each.kind)
                for each in found
                if each.is_open
            }
            yield _CONCERN.samples((key, 1) for key in sorted(keys))


def _read(journal: Journal, jobs: Mapping[str, Job]) -> Iterator[Piece]:
    now, switch = time.time(), next(iter(journal.job_states([TASKS])), JobState(TASKS))
    live = {state: Counter(journal.open_by_family(state)) for state in (RUNNING, QUEUED)}
    live[QUEUED][TASKS] += journal.queue.count()
    end_of = cache(lambda until: pause_end(JobState(TASKS, paused_until=until), switch))
    remaining = chain(jobs, [TASKS])
    while names := list(islice(remaining, _JOBS_A_PIECE)):
        found = journal.state_columns(
            names, "streak", "last_success", "due", "hold", "paused_until", *LETTERS
        )
        streak, last_success, due, hold, paused_until, *totals = found
        pause_ends = list(map(end_of, paused_until))
        timing = zip(map(jobs.get, names), due, hold, pause_ends, strict=True)
        columns: dict[str, Any] = {
            "labels": job_labels(name or TASKS_LABEL for name in names),
            "totals": list(zip(*totals, strict=True)),
            "running": [live[RUNNING].get(name, 0) for name in names],
            "queued": [live[QUEUED].get(name, 0) for name in names],
            "paused": [end > now for end in pause_ends],
            "streak": streak,
            "last_success": last_success,
            "next": [
                next_slot(job, due, hold, paused, now) if job and job.options.enabled else None
                for job, due, hold, paused in timing
            ],
        }
        yield Piece(names, {name: marshal.dumps(values) for name, values in columns.items()})
