"""Implements `pycron ls`, which lists the scheduler's jobs, or those in a file.

A listing is a job's definition. `listings` holds those of the file that the user named, and is None
if the scheduler's own jobs are wanted. `rows` limits the number of jobs, and -1 means no limit.
"""

import sys
import time
from typing import Annotated, NoReturn

import typer

from pycron.cli import flags, render
from pycron.cli.render import Caption, Cell, Column
from pycron.cli.summaries import headline
from pycron.client.connection import Connection
from pycron.client.explanations.notices import all_notices
from pycron.client.names import job_names
from pycron.client.queries.jobs import JobView, list_jobs, view_file
from pycron.model.job import Listing, listing_of, looks_generated
from pycron.text import one_line
from pycron.units import percent, relative

_RECENT_SHOWN = 10
_WIDE = 110  # a terminal with room for the commands of named jobs too
_COLUMNS = [
    Column("NAME", 29, stays_whole=True),  # the longest generated name
    Column("SCHEDULE", 16, stays_whole=True),
    Column("STATE"),
    Column("NEXT"),
    Column("LAST", is_optional=True),
    Column("RECENT", is_optional=True),
    Column("OK", is_number=True, is_optional=True),
]


def ls(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="List this file's jobs instead.")
    ] = None,
    watch: Annotated[bool, typer.Option("-w", "--watch", help="Keep the list up to date.")] = False,
    names: Annotated[bool, typer.Option("--names", help="Print only the names.")] = False,
    tz: flags.Tz = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """List the jobs: next run, last run and recent results.

    In RECENT, oldest first: + succeeded, F failed, T timed out, K killed,
    I interrupted, - skipped, M missed.

    --tz, --system and --dialect apply only when you name a FILE.

    \b
    Examples:
      pycron ls
      pycron ls crontab.txt
    """
    flags.not_both("--names", names, "--json", as_json)
    connection = Connection(state_dir, redis, cluster)
    listings = None
    if file:
        jobs = flags.load_or_exit([file], time.time(), system=system, tz=tz, dialect=dialect).jobs
        listings = list(map(listing_of, jobs.values()))
    if watch:
        flags.not_both("--watch", watch, "--json", as_json)
        flags.not_both("--watch", watch, "--names", names)
        _watch(connection, listings, file)
    with connection:
        if names:
            _print_names(connection, listings)
        elif as_json:
            _print_json(connection, listings)
        else:
            print("\n".join(_screen(connection, listings, file)))


def _print_names(connection: Connection, listings: list[Listing] | None) -> None:
    """Print the names of the file's jobs, or else of the scheduler's, one to a line."""
    if listings is None:
        connection.require_journal()
        names = job_names(connection)
    else:
        names = [job.name for job in listings]
    for name in names:
        print(name)


def _print_json(connection: Connection, listings: list[Listing] | None) -> None:
    """Print the jobs as JSON, and on stderr any notices that the table would have shown."""
    render.print_json([view.to_json() for view in _views(connection, listings)])
    if listings is None and not connection.is_live():
        print(headline(connection), file=sys.stderr)
    for notice in all_notices(connection):
        print(one_line(notice), file=sys.stderr)


def _watch(connection: Connection, listings: list[Listing] | None, file: str | None) -> NoReturn:
    """Show the list anew just after each whole second, until interrupted."""
    from rich.live import Live  # slow to load, and only --watch needs it
    from rich.text import Text

    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        while True:
            rows = live.console.height if live.console.is_terminal else -1
            with connection:
                screen = "\n".join(_screen(connection, listings, file, rows))
            if live.console.is_terminal:
                live.update(Text.from_ansi(screen, no_wrap=True), refresh=True)
            else:
                print(screen, end="\n\n", flush=True)
            until_next_second = 1 - time.time() % 1
            time.sleep(until_next_second + 0.2)  # jobs start on the second, so let them show


def _views(connection: Connection, listings: list[Listing] | None, rows: int = -1) -> list[JobView]:
    """Return the file's jobs, or else the scheduler's, each with its state."""
    if listings is not None:
        return view_file(connection, listings)
    connection.require_journal()
    return list_jobs(connection, limit=rows)


def _screen(
    connection: Connection, listings: list[Listing] | None, file: str | None, rows: int = -1
) -> list[str]:
    """Return the lines to show: a title, any notices, and the table."""
    views = _views(connection, listings, rows)
    is_wide = render.width() >= _WIDE
    captions = [_caption(view, is_wide) for view in views]
    lines = render.table(_COLUMNS, map(_row, views), captions) if views else []
    errors = [] if file else connection.scheduler.errors
    notices = [render.paint(one_line(error), "red") for error in errors]
    notices += [render.paint(render.wrapped(each), "yellow") for each in all_notices(connection)]
    title = one_line(f"Jobs in {file}") if file else headline(connection)
    return [render.paint(title, "dim"), *notices, *lines]


def _caption(view: JobView, is_wide: bool) -> Caption:
    """Return the command to show beside a job.

    A generated name says little, so such a job always shows its command. A job that the user named
    shows it only on a wide terminal.
    """
    if looks_generated(view.name):
        return Caption(view.listing.command, view.options.description)
    return Caption(view.listing.command if is_wide else "")


def _row(view: JobView) -> list[Cell | str]:
    """Return a job's cells, in the order of `_COLUMNS`."""
    last = view.last
    letters = view.letters[-_RECENT_SHOWN:]  # one for each recent result, as the help lists them
    painted = None
    if render.has_colour():
        styles = (render.STATE_STYLES[state] for state in view.recent[-_RECENT_SHOWN:])
        painted = "".join(map(render.paint, letters, styles))
    last_run = relative(last.started_at or last.scheduled_at, view.now) if last else "-"
    return [
        view.name,
        view.listing.trigger,
        render.state_cell(*view.conditions),
        "-" if view.next is None else relative(view.next, view.now),
        last_run,
        Cell(letters, painted=painted),
        percent(view.shown_success_rate),
    ]
