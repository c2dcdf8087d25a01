"""`pycron ls`."""

import sys
import time
from collections.abc import Callable
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.flags import argument, option
from pycron.cli.render import Cell, Column
from pycron.errors import UsageError
from pycron.insight.access import Access
from pycron.insight.jobs import STATE_OF_LETTER, JobView, view_file, view_jobs
from pycron.journal.reader import Journal
from pycron.model.job import Listing, listing_of
from pycron.text import one_line, plural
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

    \b
    Examples:
      pycron ls
      pycron ls crontab.txt
    """
    access, listings = Access(state_dir, redis, cluster), None
    if file:
        jobs = flags.load_or_exit([file], time.time(), system=system, tz=tz, dialect=dialect).jobs
        listings = list(map(listing_of, jobs.values()))
    open_journal = access.journal if file else access.existing_journal
    if watch:
        if as_json or names:
            raise UsageError("--watch cannot be combined with --json or --names")
        _watch(open_journal, listings, file)
    with open_journal() as journal:
        if names:
            print("\n".join([job.name for job in listings] if listings else journal.job_names()))
        elif as_json:
            render.print_json([view.to_json() for view in _views(journal, listings)])
            if not journal.is_live and not file:
                print(_headline(journal, None), file=sys.stderr)
        else:
            print("\n".join(_screen(journal, listings, file)))


def _watch(
    open_journal: Callable[[], Journal], listings: list[Listing] | None, file: str | None
) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        while True:
            rows = live.console.height if live.console.is_terminal else -1
            with open_journal() as journal:
                screen = "\n".join(_screen(journal, listings, file, rows))
            if live.console.is_terminal:
                live.update(Text.from_ansi(screen, no_wrap=True), refresh=True)
            else:
                print(screen, end="\n\n", flush=True)
            time.sleep(1.2 - time.time() % 1)


def _views(journal: Journal, listings: list[Listing] | None, rows: int = -1) -> list[JobView]:
    if listings is None:
        return view_jobs(journal, journal.jobs(limit=rows), time.time())
    return view_file(journal, listings, time.time())


def _screen(
    journal: Journal, listings: list[Listing] | None, file: str | None, rows: int = -1
) -> list[str]:
    views = _views(journal, listings, rows)
    is_wide = render.width() >= _WIDE
    columns = _COLUMNS + [Column("COMMAND", 10)] * is_wide
    lines = render.table(columns, (_row(view)[: len(columns)] for view in views)) if views else []
    errors = [] if file else journal.scheduler().get("errors") or []
    notices = [render.paint(one_line(error), "red") for error in errors]
    return [render.paint(_headline(journal, file), "dim"), *notices, *lines]


def _headline(journal: Journal, file: str | None) -> str:
    if file:
        return one_line(f"Jobs in {file}")
    scheduler, now, jobs = journal.scheduler(), time.time(), plural(journal.job_count(), "job")
    if journal.is_live and scheduler.get("cluster"):
        nodes = journal.cluster()["nodes"]
        return f"{jobs} of cluster {scheduler['cluster']}, {plural(len(nodes), 'node')} running"
    if journal.is_live:
        started = relative(scheduler.get("started_at", now), now)
        return f"{jobs} of the running scheduler (pid {scheduler.get('pid')}, started {started})"
    ended = scheduler.get("stopped_at")
    how = f"stopped {relative(ended, now)}" if ended else "died" if scheduler else "never started"
    return f"Not running: {jobs} of the last scheduler, which {how}; `pycron run` starts one"


def _row(view: JobView) -> list[Cell | str]:
    last, upcoming, strip = view.last, view.next, view.standing.recent[-_STRIP:]
    painted = None
    if render.has_colour():
        styles = (render.STATE_STYLES[STATE_OF_LETTER[letter]] for letter in strip)
        painted = "".join(map(render.paint, strip, styles))
    when = relative(last.started_at or last.scheduled_at, view.now) if last else "-"
    return [
        view.name,
        view.listing.trigger,
        render.state_cell(view.condition),
        "-" if upcoming is None else relative(upcoming, view.now),
        when,
        Cell(strip, painted=painted),
        percent(view.success_rate),
        Cell(view.listing.command, "dim"),
    ]
