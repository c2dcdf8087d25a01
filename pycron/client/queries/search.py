"""Searches runs and their output, for `pycron logs`.

Output is stored in chunks. Where some was not kept, a marker chunk stands in the gap. Pruned runs
have been deleted from the journal, and a search warns if such runs might have matched.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.names import abridged
from pycron.client.queries.following import RunWatcher
from pycron.client.queries.output import Output, has_gaps, is_gap_marker, read_output, run_output
from pycron.client.queries.pruned import RAN, pruned_since
from pycron.client.queries.runs import view_of
from pycron.errors import NotFoundError
from pycron.journal.reader import Journal
from pycron.model.filters import Period
from pycron.model.output import Chunk
from pycron.model.run import FAILURES, Run
from pycron.text import decode, plural, without_terminal_codes

_POLL_SECONDS = 0.1
Warn = Callable[[str], None]


class Search(NamedTuple):
    """Says which runs `pycron logs` is asked for."""

    job: str | None = None
    run_id: int | None = None
    failed: bool = False
    since: float = 0
    until: float | None = None
    pattern: re.Pattern[str] | None = None
    limit: int | None = None  # of past runs

    def covers(self, run: Run) -> bool:
        """Say whether a run has the job and the id that were asked for, if any were."""
        return self.job in (None, run.job) and self.run_id in (None, run.id)

    def matches(self, chunks: list[Chunk]) -> bool:
        """Say whether this output holds the pattern. Without a pattern, all output matches."""
        return not self.pattern or bool(self.pattern.search(searchable_text(chunks)))


def searchable_text(chunks: list[Chunk]) -> str:
    """Return output as text to search, without terminal codes and the markers of gaps."""
    data = b"".join(b"\n" if is_gap_marker(chunk) else chunk.data for chunk in chunks)
    return without_terminal_codes(decode(data.replace(b"\r\n", b"\n")))


def read_logs(
    connection: Connection, search: Search, *, follow: bool, whole: bool, warn: Warn
) -> Iterator[Output]:
    """Yield the matching runs with their output, oldest first, and with `follow` each new one.

    A followed run's output comes as it is written, or with `whole` all at once when it has ended.
    `warn` is told what could not be searched.
    """
    journal = connection.journal
    last_id = journal.last_id()
    runs = _past_runs(connection, search, last_id, warn)
    watcher = RunWatcher(after=last_id, wants=search.covers)
    if follow:
        watcher.watch([*runs, *journal.open_runs()])
    for run in runs:
        if run.id not in watcher.watching:  # the watcher yields those that are still going
            yield Output(run=view_of(connection, run), chunks=read_output(journal, run))
    if not follow:
        return
    # Whether a run has failed, or has the pattern in its output, is known only at its end.
    waits_for_end = whole or search.failed or search.pattern is not None
    is_open_ended = search.run_id is None  # following a single run stops when it ends
    while is_open_ended or watcher.watching:
        with connection:  # opens the journal afresh for each poll
            if waits_for_end:
                yield from _newly_ended(connection, watcher, search, warn)
            else:
                yield from watcher.updates(connection)
        time.sleep(_POLL_SECONDS)


def _past_runs(connection: Connection, search: Search, last_id: int, warn: Warn) -> list[Run]:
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
    """Return the runs whose output matches, up to the limit, and warn of what was not searched."""
    found: list[Run] = []
    incomplete = []
    for run in runs:
        if len(found) == search.limit:
            break
        chunks = read_output(journal, run)
        if has_gaps(chunks):
            incomplete.append(run.id)
        if search.matches(chunks):
            found.append(run)
    if incomplete:
        warn(gap_warning(incomplete))
    _warn_of_pruning(journal, search, len(found), warn)
    return found


def _warn_of_pruning(journal: Journal, search: Search, found: int, warn: Warn) -> None:
    """Warn if pruned runs might have matched. `found` is how many runs did match."""
    has_enough = found == search.limit
    is_for_one_run = search.run_id is not None
    if has_enough or is_for_one_run:
        return
    pruned = _pruned_runs(journal, search)
    if pruned:
        up_to = "up to " if search.since or search.until else ""  # not all may be from that period
        warn(f"could not search {up_to}{plural(pruned, 'older run')}, pruned; see --keep")


def gap_warning(runs: list[int]) -> str:
    """Word the warning that some of these runs' output could not be searched."""
    which = f"{plural(len(runs), 'run')} ({abridged([f'#{run}' for run in runs])})"
    limits = "max-output and --max-journal-size"
    return f"could not search all the output of {which}: some was cut or pruned; see {limits}"


def count_pruned_runs(connection: Connection, job: str | None, period: Period) -> int:
    """Return an upper bound on the pruned runs of that period. The period's end is ignored."""
    return _pruned_runs(connection.journal, Search(job, since=period.since))


def _pruned_runs(journal: Journal, search: Search) -> int:
    """Return an upper bound on how many pruned runs the search would have covered."""
    job_states = journal.job_states([search.job] if search.job else None)
    states = FAILURES if search.failed else RAN
    return sum(pruned_since(journal, each.job, search.since, states) for each in job_states)


def _newly_ended(
    connection: Connection, watcher: RunWatcher, search: Search, warn: Warn
) -> Iterator[Output]:
    """Yield the followed runs that have just ended, if they match."""
    for run in watcher.ended(connection):
        if run.state in FAILURES or not search.failed:
            output = run_output(connection, run)
            if search.pattern and has_gaps(output.chunks):
                warn(gap_warning([run.id]))
            if search.matches(output.chunks):
                yield output
