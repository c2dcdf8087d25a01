"""Reads one page of runs for the dashboard, filtered and searched by their output.

The work for a page is bounded, so a page may stop early, and then says how far it got. Pruned runs
have been deleted from the journal, and a page warns if such runs might have matched.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.output import has_gaps, read_output
from pycron.client.queries.queue import with_present_reasons
from pycron.client.queries.runs import RunView, view_of_entry
from pycron.client.queries.search import count_pruned_runs, gap_warning, searchable_text
from pycron.journal.reader import Journal
from pycron.model.filters import RunFilter
from pycron.model.run import QUEUED, Run
from pycron.text import one_line, plural

_MOST_BATCHES = 10  # of ids, read from the journal for one page
_MOST_RUNS_SEARCHED = 500
_MOST_BYTES_SEARCHED = 2_000_000
_CONTEXT = 80  # characters on each side of a match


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
    searched: int = 0  # the number of runs whose output was searched
    unseen: list[str] = field(default_factory=list)  # what it could not look at, in words


class _OutputSearch:
    """Looks through runs' output for plain text, ignoring case, until its budget is spent."""

    def __init__(self, journal: Journal, text: str) -> None:
        self._journal = journal
        self._pattern = re.compile(re.escape(text), re.IGNORECASE)
        self._bytes = 0
        self.runs = 0  # how many were searched
        self.incomplete: list[int] = []  # ids of searched runs whose output was not all kept

    @property
    def is_spent(self) -> bool:
        return self.runs >= _MOST_RUNS_SEARCHED or self._bytes >= _MOST_BYTES_SEARCHED

    def find(self, run: Run) -> Hit | None:
        """Return the first match in a run's output, and count the work against the budget."""
        chunks = read_output(self._journal, run)
        text = searchable_text(chunks)
        if run.started_at is not None:
            self.runs += 1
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
    """Return up to `limit` runs that pass the filter and have ids below `before`, newest first.

    With `text`, their output must contain it. The work is bounded, so the page also says how far
    the search got, and what it could not look at.
    """
    journal = connection.journal
    page = RunPage()
    search = _OutputSearch(journal, text) if text else None
    runs = list(_page_of_matches(journal, page, wanted, search, before, limit))
    page.runs = _views(connection, runs)
    if page.older and len(page.runs) < limit:  # it gave up before the page was full
        last_reached = journal.run(page.older)
        if last_reached:
            page.stopped_at = last_reached.started_at or last_reached.scheduled_at
    if search:
        page.searched = search.runs
        if search.incomplete:
            page.unseen.append(gap_warning(search.incomplete))
    is_of_one_job = wanted.job and not wanted.is_prefix
    is_last_page = not page.older
    if is_of_one_job and is_last_page:
        pruned = count_pruned_runs(connection, wanted.job, wanted.period)
        if pruned:
            older_runs = plural(pruned, "older run")
            page.unseen.append(f"could not look at up to {older_runs}, pruned; see --keep")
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

    This also fills in `page`. Each match in a run's output goes into `page.hits`. The search may
    stop before the end of history, because the page is full or the limit on work is reached.
    `page.older` is then set to the id below which the next page should go on.
    """
    since = wanted.period.since
    count = 0
    lowest_id = journal.first_id_since(since) if since else 0
    batch_size = 100 if search else limit + 1  # one more than fits shows that there is a next page
    for _ in range(_MOST_BATCHES):
        ids, lowest_searched = journal.browsing.step(wanted, below, lowest_id, batch_size)
        for run in reversed(journal.runs_by_id(ids)):
            # Test the state again, as the query saw only the stored one: a run that is stored as
            # running reads as interrupted if its scheduler has died.
            if wanted.states and run.state not in wanted.states:
                continue
            if count == limit or (search and search.is_spent):
                page.older = below
                return
            below = run.id  # the next page would go on from here
            if search:
                hit = search.find(run)
                if hit is None:
                    continue
                page.hits[run.id] = hit
            count += 1
            yield run
        if lowest_searched <= lowest_id:  # there is nothing older to search
            return
        below = lowest_searched
    page.older = below
