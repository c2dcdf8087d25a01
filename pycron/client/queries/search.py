"""Searches runs and their output, for `pycron logs` and the dashboard's pages of runs.

Output is stored in chunks. Where some was not kept, a marker chunk stands in the gap, and its `run`
is 0. Pruned runs have been deleted from the journal, and a search warns when it misses them.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.names import abridged
from pycron.client.queries.output import Follower, Output, has_gaps, read_output, run_output
from pycron.client.queries.pruned import RAN, pruned_since
from pycron.client.queries.queue import with_present_reasons
from pycron.client.queries.runs import RunView, view_of, view_of_entry
from pycron.errors import NotFoundError
from pycron.journal.reader import Journal
from pycron.model.filters import Period, RunFilter
from pycron.model.output import Chunk
from pycron.model.run import FAILURES, QUEUED, Run
from pycron.text import decode, one_line, plural, without_terminal_codes

_POLL_SECONDS = 0.1
Warn = Callable[[str], None]
_MOST_STEPS = 10
_MOST_RUNS_SEARCHED = 500
_MOST_BYTES_SEARCHED = 2_000_000
_CONTEXT = 80  # characters on each side of a match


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
        return not self.pattern or bool(self.pattern.search(_printed(chunks)))


def _printed(chunks: list[Chunk]) -> str:
    """Return output as text to search, without terminal codes and the markers of gaps."""
    data = b"".join(chunk.data if chunk.run else b"\n" for chunk in chunks)
    return without_terminal_codes(decode(data.replace(b"\r\n", b"\n")))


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
    """Return the runs whose output matches, up to the limit, and warn of what was not searched."""
    found: list[Run] = []
    incomplete = []
    for run in takewhile(lambda _: len(found) != search.limit, runs):
        chunks = read_output(journal, run)
        if has_gaps(chunks):
            incomplete.append(run.id)
        if search.matches(chunks):
            found.append(run)
    if incomplete:
        warn(_gaps_in(incomplete))
    _warn_of_pruning(journal, search, len(found), warn)
    return found


def _warn_of_pruning(journal: Journal, search: Search, found: int, warn: Warn) -> None:
    """Warn if pruned runs might have matched, unless the search has `found` all that it wanted."""
    wants_older = found != search.limit and search.run_id is None
    gone = _pruned_runs(journal, search) if wants_older else 0
    if gone:
        some = "up to " if search.since or search.until else ""
        warn(f"could not search {some}{plural(gone, 'older run')}, pruned; see --keep")


def _gaps_in(runs: list[int]) -> str:
    """Word the warning that some of these runs' output could not be searched."""
    which = f"{plural(len(runs), 'run')} ({abridged([f'#{run}' for run in runs])})"
    limits = "max-output and --max-journal-size"
    return f"could not search all the output of {which}: some was cut or pruned; see {limits}"


def count_pruned_runs(connection: Connection, job: str | None, period: Period) -> int:
    """Return how many runs from that period may be gone, at most."""
    return _pruned_runs(connection.journal, Search(job, since=period.since))


def _pruned_runs(journal: Journal, search: Search) -> int:
    """Return an upper bound on how many pruned runs the search would have covered."""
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
                warn(_gaps_in([run.id]))
            if search.matches(output.chunks):
                yield output


class Hit(NamedTuple):
    """Holds the first match in a run's output, with the text around it on its line."""

    before: str
    match: str
    after: str


@dataclass
class RunPage:
    """Holds one page of runs, and what the search could not cover."""

    runs: list[RunView] = field(default_factory=list)  # newest first
    hits: dict[int, Hit] = field(default_factory=dict)  # by run
    older: int | None = None  # the `before` of the next page, unless history ends here
    stopped_at: float | None = None  # how far back it got, if it gave up before the page was full
    searched: int = 0  # how many runs' output
    unseen: list[str] = field(default_factory=list)  # what it could not look at, in words


class _OutputSearch:
    """Looks through runs' output for plain text, in any case, until its budget is spent."""

    def __init__(self, journal: Journal, text: str) -> None:
        self._journal = journal
        self._pattern = re.compile(re.escape(text), re.IGNORECASE)
        self._bytes = 0
        self.runs = 0
        self.incomplete: list[int] = []

    @property
    def is_spent(self) -> bool:
        return self.runs >= _MOST_RUNS_SEARCHED or self._bytes >= _MOST_BYTES_SEARCHED

    def find(self, run: Run) -> Hit | None:
        """Return the first match in a run's output, and count the work against the budget."""
        chunks = read_output(self._journal, run)
        text = _printed(chunks)
        self.runs += run.started_at is not None
        self._bytes += len(text)
        if has_gaps(chunks):
            self.incomplete.append(run.id)
        found = self._pattern.search(text)
        if not found:
            return None
        start, end = found.span()
        before = re.split("[\r\n]", text[max(0, start - _CONTEXT) : start])[-1]
        after = re.split("[\r\n]", text[end : end + _CONTEXT])[0]
        return Hit(one_line(before), one_line(found[0]), one_line(after))


def browse(
    connection: Connection, wanted: RunFilter, text: str, before: int, limit: int
) -> RunPage:
    """Return a page of the runs below the id `before`. With `text`, their output must hold it.

    It does bounded work, and the page says where it stopped.
    """
    journal = connection.journal
    page = RunPage()
    search = _OutputSearch(journal, text) if text else None
    runs = list(_page_of_matches(journal, page, wanted, search, before, limit))
    page.runs = _views(connection, runs)
    has_given_up = len(page.runs) < limit
    last = journal.run(page.older) if page.older and has_given_up else None
    if last:
        page.stopped_at = last.started_at or last.scheduled_at
    if search:
        page.searched = search.runs
        page.unseen += [_gaps_in(search.incomplete)] if search.incomplete else []
    is_end_of_job = wanted.job and not wanted.is_prefix and not page.older
    gone = count_pruned_runs(connection, wanted.job, wanted.period) if is_end_of_job else 0
    if gone:
        page.unseen.append(
            f"could not look at up to {plural(gone, 'older run')}, pruned; see --keep"
        )
    return page


def _views(connection: Connection, runs: list[Run]) -> list[RunView]:
    """Build views of these runs, with an up-to-date reason for each one that is queued."""
    journal = connection.journal
    entries = list(map(journal.entry, runs))
    if any(run.state is QUEUED for run in runs):
        entries = list(with_present_reasons(journal, entries, journal.open_runs()))
    return [view_of_entry(connection, each) for each in entries]


def _page_of_matches(
    journal: Journal,
    page: RunPage,
    wanted: RunFilter,
    search: _OutputSearch | None,
    below: int,
    limit: int,
) -> Iterator[Run]:
    """Yield up to `limit` matching runs with ids under `below`, newest first.

    It also fills in `page.hits`, and sets `page.older` if it stops before the end of history.
    """
    since = wanted.period.since
    count = 0
    floor = journal.first_id_since(since) if since else 0
    for _ in range(_MOST_STEPS):
        ids, reached = journal.browsing.step(wanted, below, floor, 100 if search else limit + 1)
        for run in reversed(journal.runs_by_id(ids)):
            if wanted.states and run.state not in wanted.states:
                continue
            if count == limit or (search and search.is_spent):
                page.older = below
                return
            below = run.id
            if search and (hit := search.find(run)):
                page.hits[run.id] = hit
            if not search or run.id in page.hits:
                count += 1
                yield run
        if reached <= floor:
            return
        below = reached
    page.older = below
