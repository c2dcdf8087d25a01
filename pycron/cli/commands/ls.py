"""`pycron ls`."""

import sys
import time
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.headline import headline
from pycron.cli.parsing import argument, option
from pycron.cli.render import Cell, Column
from pycron.client.client import Client
from pycron.client.jobs import JobView
from pycron.model.job import Listing, listing_of
from pycron.text import one_line
from pycron.units import percent, relative

_STRIP = 10
_WIDE = 110
_COLUMNS = [
    *(Column("NAME", 12), Column("SCHEDULE", 11), Column("STATE"), Column("NEXT"), Column("LAST")),
    *(Column("RECENT"), Column("OK", is_number=True)),
]


def ls(
    file: Annotated[str | None, argument("[FILE]", "List this file's jobs instead.")] = None,
    watch: Annotated[bool, option("-w --watch", "Keep the list up to date.")] = False,
    names: Annotated[bool, option("--names", "Print only the names.")] = False,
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

    --tz, --system and --dialect only say how to read FILE.

    Examples:
      pycron ls
      pycron ls crontab.txt
    """
    flags.not_both("--names", names, "--json", as_json)
    client, listings = Client(state_dir, redis, cluster), None
    if file:
        jobs = flags.load_or_exit([file], time.time(), system=system, tz=tz, dialect=dialect).jobs
        listings = list(map(listing_of, jobs.values()))
    if watch:
        flags.not_both("--watch", watch, "--json", as_json)
        flags.not_both("--watch", watch, "--names", names)
        _watch(client, listings, file)
    with client:
        if names:
            if not file:
                client.require_journal()
            print("\n".join([job.name for job in listings] if listings else client.job_names()))
        elif as_json:
            render.print_json([view.to_json() for view in _views(client, listings)])
            if not client.is_live() and not file:
                print(headline(client), file=sys.stderr)
            for notice in client.notices():
                print(one_line(notice), file=sys.stderr)
        else:
            print("\n".join(_screen(client, listings, file)))


def _watch(client: Client, listings: list[Listing] | None, file: str | None) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        while True:
            rows = live.console.height if live.console.is_terminal else -1
            with client:
                screen = "\n".join(_screen(client, listings, file, rows))
            if live.console.is_terminal:
                live.update(Text.from_ansi(screen, no_wrap=True), refresh=True)
            else:
                print(screen, end="\n\n", flush=True)
            time.sleep(1.2 - time.time() % 1)


def _views(client: Client, listings: list[Listing] | None, rows: int = -1) -> list[JobView]:
    if listings is not None:
        return client.jobs_of_file(listings)
    client.require_journal()
    return client.jobs(limit=rows)


def _screen(
    client: Client, listings: list[Listing] | None, file: str | None, rows: int = -1
) -> list[str]:
    views = _views(client, listings, rows)
    is_wide = render.width() >= _WIDE
    columns = _COLUMNS + [Column("COMMAND", 10)] * is_wide
    lines = render.table(columns, (_row(view)[: len(columns)] for view in views)) if views else []
    errors = [] if file else client.scheduler().errors
    notices = [render.paint(one_line(error), "red") for error in errors]
    notices += [render.paint(one_line(notice), "yellow") for notice in client.notices()]
    title = one_line(f"Jobs in {file}") if file else headline(client)
    return [render.paint(title, "dim"), *notices, *lines]


def _row(view: JobView) -> list[Cell | str]:
    last, upcoming, strip = view.last, view.next, view.letters[-_STRIP:]
    painted = None
    if render.has_colour():
        styles = (render.STATE_STYLES[state] for state in view.recent[-_STRIP:])
        painted = "".join(map(render.paint, strip, styles))
    when = relative(last.started_at or last.scheduled_at, view.now) if last else "-"
    return [
        view.name,
        view.listing.trigger,
        render.state_cell(*view.conditions),
        "-" if upcoming is None else relative(upcoming, view.now),
        when,
        Cell(strip, painted=painted),
        percent(view.success_rate),
        Cell(view.listing.command, "dim"),
    ]
