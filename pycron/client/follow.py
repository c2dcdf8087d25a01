"""Following runs as they happen."""

import time
from collections.abc import Callable, Iterable, Iterator

from pycron.client.connection import Connection
from pycron.client.output import Output, read_output, run_output
from pycron.client.runs import RunView, view_of
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal.reader import Journal
from pycron.model.run import OPEN, Run
from pycron.text import plural

_WAIT_SECONDS = 0.05


class Follower:
    """Polls the journal for the runs after `after` that it `wants`, until each has ended."""

    def __init__(self, after: int, wants: Callable[[Run], bool]) -> None:
        self._last_id = after
        self._wants = wants
        self.watching: dict[int, int] = {}  # how much output has been seen, by run

    def watch(self, runs: Iterable[Run]) -> None:
        """Also follow these, which began earlier, if they are not over."""
        earlier = (run for run in runs if run.state in OPEN and run.id <= self._last_id)
        self.watching.update((run.id, 0) for run in earlier if self._wants(run))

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
        """Yield the watched runs and then the new ones, each with how much output has been seen."""
        self._last_id = min(self._last_id, journal.last_id())  # a fresh journal counts anew
        runs = journal.runs_by_id(self.watching)
        self.watching = {run.id: self.watching[run.id] for run in runs}
        yield from ((run, self.watching.pop(run.id)) for run in runs)
        while runs := journal.runs_after(self._last_id, 1000):
            self._last_id = runs[-1].id
            yield from ((run, 0) for run in runs if self._wants(run))


def wait_for_runs(connection: Connection, ids: list[int], *, whole: bool) -> Iterator[Output]:
    """Follow the runs of one slot through their retries.

    With `whole`, each comes once, when it has ended. Otherwise it comes as updates.
    """

    def is_ours(run: Run) -> bool:
        return run.slot == min(ids)

    def is_pending() -> bool:
        journal = connection.journal
        if not journal.is_live and any(map(is_ours, journal.open_runs(as_stored=True))):
            raise NoSchedulerError(journal.folder)
        return journal.last_id() < max(ids)

    return _wait(connection, Follower(min(ids) - 1, is_ours), len(ids), is_pending, whole)


def wait_for_tasks(
    connection: Connection, name: str, count: int, after: int, *, whole: bool
) -> Iterator[Output]:
    """Follow the `count` tasks of one submission, as `wait_for_runs` does a slot."""

    def is_pending() -> bool:
        return connection.cluster().waiting_tasks > 0 or connection.journal.queue.has_any(name)

    follower = Follower(after, lambda run: run.job.startswith(name))
    return _wait(connection, follower, count, is_pending, whole)


def _wait(
    connection: Connection,
    follower: Follower,
    count: int,
    is_pending: Callable[[], bool],
    whole: bool,
) -> Iterator[Output]:
    """Follow until `count` runs have had their last attempt, or no more is pending."""
    while count > 0:
        with connection:
            may_be_more = is_pending()
            ended = (run_output(connection, run) for run in follower.ended(connection))
            for output in ended if whole else follower.updates(connection):
                yield output
                if not output.run.is_open and output.run.retry_at is None:
                    count -= 1
        if count > 0 and not (may_be_more or follower.watching):
            unseen = f"the outcome of {plural(count, 'run')} is unknown"
            raise PycronError(unseen, "they were cancelled, or pruned at once; see --keep")
        time.sleep(_WAIT_SECONDS if count else 0)
