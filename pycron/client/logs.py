"""Finding runs with their output, and then following new ones."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.follow import Follower
from pycron.client.names import abridged
from pycron.client.output import Output, has_gaps, read_output, run_output
from pycron.client.pruned import RAN, pruned_since
from pycron.client.runs import view_of
from pycron.errors import NotFoundError
from pycron.journal.reader import Journal
from pycron.model.filters import Period
from pycron.model.output import Chunk
from pycron.model.run import FAILURES, Run
from pycron.text import decode, plural

_POLL_SECONDS = 0.1
Warn = Callable[[str], None]


class Search(NamedTuple):
    """Which runs `pycron logs` is asked for."""

    job: str | None = None
    run_id: int | None = None
    failed: bool = False
    since: float = 0
    until: float | None = None
    pattern: re.Pattern[str] | None = None
    limit: int | None = None  # of past runs

    def covers(self, run: Run) -> bool:
        return self.job in (None, run.job) and self.run_id in (None, run.id)

    def matches(self, chunks: list[Chunk]) -> bool:
        return not self.pattern or bool(self.pattern.search(printed(chunks)))


def printed(chunks: list[Chunk]) -> str:
    """Return output as text, without the markers of gaps, which a search must not match."""
    data = b"".join(chunk.data if chunk.run else b"\n" for chunk in chunks)
    return decode(data.replace(b"\r\n", b"\n"))


def read_logs(
    connection: Connection, search: Search, *, follow: bool, whole: bool, warn: Warn
) -> Iterator[Output]:
    """Yield the matching runs with their output, oldest first, and with `follow` each new one.

    With `whole`, a run comes once, when it has ended. `warn` is told what could not be searched.
    """
    journal = connection.journal
    last_id = journal.last_id()
    runs = _past(connection, search, last_id, warn)
    follower = Follower(last_id, search.covers)
    if follow:
        follower.watch([*runs, *journal.open_runs()])
    for run in runs:
        if run.id not in follower.watching:
            yield Output(run=view_of(connection, run), chunks=read_output(journal, run))
    # A filter needs the whole run, so it waits for its end.
    whole = whole or search.failed or search.pattern is not None
    while follow and (follower.watching or search.run_id is None):
        with connection:
            if whole:
                yield from _ended(connection, follower, search, warn)
            else:
                yield from follower.updates(connection)
        time.sleep(_POLL_SECONDS)


def _past(connection: Connection, search: Search, last_id: int, warn: Warn) -> list[Run]:
    """Return the matching runs up to `last_id`, oldest first."""
    journal = connection.journal
    runs: Iterable[Run]
    if search.run_id is None:
        runs = journal.history(
            search.job,
            failed=search.failed,
            since=search.since,
            until=search.until,
            before=last_id + 1,
        )
    else:
        runs = journal.runs_by_id([search.run_id])
        if not runs:
            hint = "it may have been pruned; see --keep"
            raise NotFoundError(f"there is no run {search.run_id}", hint)
    if search.pattern:
        return _matching(journal, runs, search, warn)[::-1]
    found = list(islice(runs, search.limit))
    if search.since or search.until:
        _warn_of_pruning(journal, search, len(found), warn)
    return found[::-1]


def _matching(journal: Journal, runs: Iterable[Run], search: Search, warn: Warn) -> list[Run]:
    found: list[Run] = []
    incomplete = []
    for run in takewhile(lambda _: len(found) != search.limit, runs):
        chunks = read_output(journal, run)
        if has_gaps(chunks):
            incomplete.append(run.id)
        if search.matches(chunks):
            found.append(run)
    if incomplete:
        warn(gaps_in(incomplete))
    _warn_of_pruning(journal, search, len(found), warn)
    return found


def _warn_of_pruning(journal: Journal, search: Search, found: int, warn: Warn) -> None:
    wants_older = found != search.limit and search.run_id is None
    gone = _pruned_runs(journal, search) if wants_older else 0
    if gone:
        some = "up to " if search.since or search.until else ""
        warn(f"could not search {some}{plural(gone, 'older run')}, pruned; see --keep")


def gaps_in(runs: list[int]) -> str:
    """Word the warning that some of these runs' output could not be searched."""
    which = f"{plural(len(runs), 'run')} ({abridged([f'#{run}' for run in runs])})"
    limits = "max-output and --max-journal-size"
    return f"could not search all the output of {which}: some was cut or pruned; see {limits}"


def count_pruned_runs(connection: Connection, job: str | None, period: Period) -> int:
    """Return how many runs from that period may be gone, at most."""
    return _pruned_runs(connection.journal, Search(job, since=period.since))


def _pruned_runs(journal: Journal, search: Search) -> int:
    job_states = journal.job_states([search.job] if search.job else None)
    states = FAILURES if search.failed else RAN
    return sum(pruned_since(journal, each, search.since, states) for each in job_states)


def _ended(
    connection: Connection, follower: Follower, search: Search, warn: Warn
) -> Iterator[Output]:
    """Yield the followed runs that have just ended, if they match."""
    for run in follower.ended(connection):
        if run.state in FAILURES or not search.failed:
            output = run_output(connection, run)
            if search.pattern and has_gaps(output.chunks):
                warn(gaps_in([run.id]))
            if search.matches(output.chunks):
                yield output
