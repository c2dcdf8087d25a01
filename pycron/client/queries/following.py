"""Follows runs as they write output, by polling the journal, until they have ended.

A slot is one time at which a job was due: its runs are its shards and their retries. A slot has the
id of its first run. A task is a one-off command. To prune is to delete old history.
"""

import time
from collections.abc import Callable, Iterable, Iterator

from pycron.client.connection import Connection
from pycron.client.queries.output import Output, read_output, run_output
from pycron.client.queries.runs import RunView, view_of
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal.reader import Journal
from pycron.model.run import OPEN, Run
from pycron.text import plural

_WAIT_SECONDS = 0.05


class RunWatcher:
    """Polls the journal for new runs, and follows each until it has ended.

    It follows each run whose id is above `after`, if `wants(run)` is true.
    """

    def __init__(self, after: int, wants: Callable[[Run], bool]) -> None:
        self._last_id = after
        self._wants = wants
        self.watching: dict[int, int] = {}  # run's id -> bytes of its output seen so far

    def watch(self, runs: Iterable[Run]) -> None:
        """Also follow each of these runs that predates the watcher, is wanted and is still open."""
        for run in runs:
            if run.state in OPEN and run.id <= self._last_id and self._wants(run):
                self.watching[run.id] = 0

    def updates(self, connection: Connection) -> Iterator[Output]:
        """Yield each run that is followed, with the output that is new since the last call."""
        journal = connection.journal
        for run, seen in self._poll(journal):
            view = view_of(connection, run)
            chunks = read_output(journal, run, seen)
            update = Output(run=view, chunks=chunks, start=seen, is_update=True)
            if view.is_open:
                self.watching[run.id] = update.end
            yield update

    def ended(self, connection: Connection) -> Iterator[RunView]:
        """Yield the runs that have ended since the last call."""
        for run, _ in self._poll(connection.journal):
            if run.state in OPEN:
                self.watching[run.id] = 0
            else:
                yield view_of(connection, run)

    def _poll(self, journal: Journal) -> Iterator[tuple[Run, int]]:
        """Yield the watched runs and then the new ones, each with how many bytes have been seen.

        Each run is taken out of `watching`, and the caller puts it back if it has not ended.
        """
        # If the journal was replaced by a new one, ids have begun again from a lower number.
        self._last_id = min(self._last_id, journal.last_id())
        runs = journal.runs_by_id(self.watching)
        self.watching = {run.id: self.watching[run.id] for run in runs}  # drops any now pruned
        for run in runs:
            yield run, self.watching.pop(run.id)
        while True:
            new_runs = journal.runs_after(self._last_id, 1000)
            if not new_runs:
                return
            self._last_id = new_runs[-1].id
            for run in filter(self._wants, new_runs):
                yield run, 0


def wait_for_runs(connection: Connection, ids: list[int], *, whole: bool) -> Iterator[Output]:
    """Yield the output of the runs with these ids, which share one slot, and of their retries.

    With `whole`, each run is yielded once, with all its output, when it has ended. Otherwise output
    is yielded piece by piece, as it is written.
    """
    slot_id = min(ids)  # a slot has the id of its first run

    def is_ours(run: Run) -> bool:
        return run.slot == slot_id

    def is_pending() -> bool:
        """Say whether a run has yet to reach the journal. Raise if its scheduler has died."""
        journal = connection.journal
        # A dead scheduler's runs would read as interrupted, so ask for them as they were stored.
        if not journal.is_live and any(map(is_ours, journal.open_runs(as_stored=True))):
            raise NoSchedulerError(journal.folder)
        return journal.last_id() < max(ids)

    watcher = RunWatcher(after=slot_id - 1, wants=is_ours)
    return _wait(connection, watcher, len(ids), is_pending, whole)


def wait_for_tasks(
    connection: Connection, name: str, count: int, after: int, *, whole: bool
) -> Iterator[Output]:
    """Yield the output of the `count` tasks that were submitted under `name`, and of their retries.

    `after` is the id of the last run before them. `whole` is as for `wait_for_runs`.
    """

    def is_pending() -> bool:
        """Say whether some of the tasks may still be in a queue.

        Only the length of a cluster's queue is known here, so any task in that queue counts.
        """
        return connection.cluster().waiting_tasks > 0 or connection.journal.queue.has_any(name)

    watcher = RunWatcher(after, lambda run: run.job.startswith(name))
    return _wait(connection, watcher, count, is_pending, whole)


def _wait(
    connection: Connection,
    watcher: RunWatcher,
    count: int,
    is_pending: Callable[[], bool],
    whole: bool,
) -> Iterator[Output]:
    """Poll the journal, and yield the runs' output until `count` have had their last attempt.

    `is_pending` says whether more runs may yet appear. If it says no, and every run seen so far has
    ended, then the missing runs will never come. Raise in that case, instead of waiting for ever.
    """
    while count > 0:
        with connection:
            # Call `is_pending` before reading the runs. In the other order, a run that appeared
            # between the two steps would be seen by neither, and would seem lost.
            may_be_more = is_pending()
            outputs: Iterator[Output]
            if whole:
                outputs = (run_output(connection, run) for run in watcher.ended(connection))
            else:
                outputs = watcher.updates(connection)
            for output in outputs:
                yield output
                was_last_attempt = not output.run.is_open and output.run.retry_at is None
                if was_last_attempt:
                    count -= 1
        is_anything_left = may_be_more or watcher.watching
        if count > 0 and not is_anything_left:
            unseen = f"the outcome of {plural(count, 'run')} is unknown"
            raise PycronError(
                unseen, "they were cancelled, or their records are already pruned; see --keep"
            )
        if count > 0:
            time.sleep(_WAIT_SECONDS)
