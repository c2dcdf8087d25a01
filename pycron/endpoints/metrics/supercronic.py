"""Beside our metrics, those that supercronic's users have graphs for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from pycron.core.core import Node
from pycron.core.state import State
from pycron.endpoints.metrics.exposition import Exposition, Piece
from pycron.endpoints.metrics.text import Family, Histogram, labels
from pycron.model.job import Job
from pycron.model.run import SKIPPED, SUCCEEDED, Run
from pycron.model.state import LETTERS

_DURATIONS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_NAMES = ("currently_running", "executions", "successful_executions", "failed_executions")
# Its counters lack the _total suffix, so as counters they would fail Prometheus's checks.
_FAMILIES = [
    Family(f"supercronic_{name}", "untyped", name.replace("_", " ").capitalize() + ".")
    for name in (*_NAMES, "deadline_exceeded")
]
_SKIPS = list(LETTERS).index(SKIPPED)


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
        self._good: Counter[str] = Counter()
        self._bad: Counter[str] = Counter()
        self._time = Histogram(
            "supercronic_cron_execution_time_seconds", "Runs' length.", _DURATIONS
        )

    def _forget(self, removed: list[str]) -> None:
        super()._forget(removed)
        self._time.forget(removed)
        for name in removed:
            del self._good[name], self._bad[name]

    def _observe(self, run: Run, duration: float) -> None:
        super()._observe(run, duration)
        if not run.is_task:
            (self._good if run.state is SUCCEEDED else self._bad)[run.job] += 1
            self._time.observe(run.job, duration)

    def _more(self, jobs: Mapping[str, Job], pieces: Sequence[Piece]) -> Iterator[bytes]:
        for index, family in enumerate([*_FAMILIES, self._time]):
            yield family.head
            for rows in self._rows(jobs, pieces):
                yield family.samples((key, values[index]) for key, values in rows)

    def _rows(
        self, jobs: Mapping[str, Job], pieces: Sequence[Piece]
    ) -> Iterator[list[tuple[bytes, Sequence[object]]]]:
        """Yield each job's labels, with a value for each family."""
        position = 0
        for piece in pieces:
            rows: list[tuple[bytes, Sequence[object]]] = []
            columns = piece.column("running"), piece.column("totals")
            times = self._time.values(piece.names)
            for name, running, totals, time in zip(piece.names, *columns, times, strict=True):
                if job := jobs.get(name):
                    good, bad = self._good[name], self._bad[name]
                    key = labels(
                        command=job.shown_command, position=str(position), schedule=job.trigger
                    )
                    rows.append((key, (running, good + bad, good, bad, totals[_SKIPS], time)))
                    position += 1
            yield rows
