"""Adds supercronic's metrics to pycron's, so that its users' graphs go on working.

A family is a metric with all of its samples.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from pycron.core.core import Node
from pycron.core.state import State
from pycron.endpoints.metrics.exposition import Exposition, JobBatch
from pycron.endpoints.metrics.text import Family, Histogram, labels
from pycron.model.job import Job
from pycron.model.run import SKIPPED, SUCCEEDED, Run
from pycron.model.state import LETTERS

_DURATION_BOUNDS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_NAMES = (
    "currently_running",
    "executions",
    "successful_executions",
    "failed_executions",
    "deadline_exceeded",
)
# These are "untyped" because supercronic's names lack the _total suffix, which Prometheus's checks
# demand of a counter.
_FAMILIES = [
    Family(f"supercronic_{name}", "untyped", name.replace("_", " ").capitalize() + ".")
    for name in _NAMES
]
_SKIPPED_INDEX = list(LETTERS).index(SKIPPED)  # in a job's totals of runs by outcome


class SupercronicExposition(Exposition):
    """Writes pycron's metrics, and then supercronic's."""

    def __init__(
        self,
        state_dir: str | None,
        node: Node,
        state: State,
        loaded_jobs: Callable[[], Mapping[str, Job]],
    ) -> None:
        super().__init__(state_dir, node, state, loaded_jobs)
        self._successes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._execution_time = Histogram(
            "supercronic_cron_execution_time_seconds", "Runs' length.", _DURATION_BOUNDS
        )

    def _forget(self, removed: list[str]) -> None:
        super()._forget(removed)
        self._execution_time.forget(removed)
        for name in removed:
            self._successes.pop(name, None)
            self._failures.pop(name, None)

    def _observe(self, run: Run, duration: float) -> None:
        """Count a run in pycron's metrics and, unless it is a one-off task, in supercronic's."""
        super()._observe(run, duration)
        if run.is_task:
            return
        if run.state is SUCCEEDED:
            self._successes[run.job] += 1
        else:
            self._failures[run.job] += 1
        self._execution_time.observe(run.job, duration)

    def _extra_metrics(
        self, jobs: Mapping[str, Job], batches: Sequence[JobBatch]
    ) -> Iterator[bytes]:
        """Yield the text of supercronic's families, one after another, a batch of jobs at a time.

        A job's row has one value for each family, in the order of this loop, so `index` picks the
        value of the family that is being written.
        """
        for index, family in enumerate([*_FAMILIES, self._execution_time]):
            yield family.head
            for rows in self._rows(jobs, batches):
                yield family.samples((row_labels, values[index]) for row_labels, values in rows)

    def _rows(
        self, jobs: Mapping[str, Job], batches: Sequence[JobBatch]
    ) -> Iterator[list[tuple[bytes, Sequence[object]]]]:
        """Yield each batch's rows: a job's labels, and its value for each family in order."""
        position = 0  # the job's number among all the jobs, which supercronic gives as a label
        for batch in batches:
            rows: list[tuple[bytes, Sequence[object]]] = []
            for name, running, totals, histogram in zip(
                batch.names,
                batch.column("running"),
                batch.column("totals"),
                self._execution_time.values(batch.names),
                strict=True,
            ):
                job = jobs.get(name)
                if not job:  # the row of the one-off tasks
                    continue
                successes = self._successes[name]
                failures = self._failures[name]
                skips = totals[_SKIPPED_INDEX]  # reported as `deadline_exceeded`
                values = running, successes + failures, successes, failures, skips, histogram
                row_labels = labels(
                    command=job.shown_command, position=str(position), schedule=job.trigger
                )
                rows.append((row_labels, values))
                position += 1
            yield rows
