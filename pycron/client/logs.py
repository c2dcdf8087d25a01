"""Finding runs with their output, and then following new ones."""

import re
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.follow import Follower, whole_output
from pycron.client.output import Output, read_output
from pycron.client.runs import view_of
from pycron.errors import NotFoundError
from pycron.model.output import Chunk
from pycron.model.run import FAILURES, Run
from pycron.text import decode

_POLL_SECONDS = 0.1


class Search(NamedTuple):
    job: str | None = None
    run_id: int | None = None
    failed: bool = False
    since: float = 0
    pattern: re.Pattern[str] | None = None
    limit: int | None = None  # of past runs

    def covers(self, run: Run) -> bool:
        return self.job in (None, run.job) and self.run_id in (None, run.id)

    def matches(self, chunks: list[Chunk]) -> bool:
        if not self.pattern:
            return True
        return bool(self.pattern.search(decode(b"".join(chunk.data for chunk in chunks))))


def logs(connection: Connection, search: Search, follow: bool, whole: bool) -> Iterator[Output]:
    journal = connection.journal
    last_id = journal.last_id()
    runs = _past(connection, search, last_id)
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
                yield from _ended(connection, follower, search)
            else:
                yield from follower.updates(connection)
        time.sleep(_POLL_SECONDS)


def _past(connection: Connection, search: Search, last_id: int) -> list[Run]:
    """Oldest first."""
    journal = connection.journal
    runs: Iterable[Run]
    if search.run_id is None:
        runs = journal.history(
            search.job, failed=search.failed, since=search.since, before=last_id + 1
        )
    elif not (runs := journal.runs_by_id([search.run_id])):
        hint = "it may have been pruned; see --keep"
        raise NotFoundError(f"there is no run {search.run_id}", hint)
    if search.pattern:
        runs = (run for run in runs if search.matches(read_output(journal, run)))
    return list(islice(runs, search.limit))[::-1]


def _ended(connection: Connection, follower: Follower, search: Search) -> Iterator[Output]:
    for run in follower.ended(connection):
        if run.state in FAILURES or not search.failed:
            output = whole_output(connection, run)
            if search.matches(output.chunks):
                yield output
