"""Implements `pycron status`, which shows what is wrong, what went wrong, and what is paused.

A concern is a problem that is still open. A quiet one has been acknowledged, or does not call for
attention. A setback is something that went wrong lately, but is not an open concern. `more_flags`
are added to the commands that are suggested, so that they reach the same scheduler.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.render import Caption, Cell, Column, paint
from pycron.cli.suggestions import flags_to_repeat
from pycron.cli.summaries import INDENT, headline, print_concern, print_outage
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice, load_error_notice
from pycron.client.names import command_if_unnamed
from pycron.client.queries.status import Status, read_status
from pycron.model.run import FOREVER
from pycron.text import one_line, plural
from pycron.units import relative

_MOST_CONCERNS = 8
_MOST_ROWS = 6


def status(
    since: Annotated[
        str | None,
        typer.Option(
            "--since", metavar="TIME", help="Look back to this time. The default is a day ago."
        ),
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show what is wrong, what went wrong, and what is paused.

    It exits 1 if the scheduler is not working, or if a concern (an open problem) needs attention.
    `pycron ack` quiets a concern.

    \b
    Examples:
      pycron status
      pycron status --since 3d
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        period = flags.read_period(since or "1d", None, connection.zone)
        found = read_status(connection, period.since)
        more_flags = flags_to_repeat(state_dir, redis, cluster)
        if as_json:
            render.print_json(found.to_json(more_flags))
        else:
            _print_scheduler(connection, found)
            _print_concerns(connection, found, more_flags)
            _print_recent(connection, found, f"since {since}" if since else "in the last day")
            _print_paused(connection, found)
    raise SystemExit(1 if found.needs_attention else 0)


def _print_scheduler(connection: Connection, found: Status) -> None:
    """Print whether the scheduler is running, and below that its problems and warnings."""
    problems = found.health.problems
    if not found.is_running:
        # `headline` says "Not running" only if `is_live` is false. For a cluster read through
        # Redis, `is_live` is true even when no node is running, so write that line here instead.
        is_cluster_without_nodes = problems and connection.is_live()
        text = f"Not running: {problems[0]}" if is_cluster_without_nodes else headline(connection)
        render.print_wrapped(text, style="bold red")
        return
    jobs = plural(connection.job_count(), "job")
    print(f"{_verdict(found)}: {jobs}, {one_line(_which_scheduler(connection))}")
    is_stopping = found.stop is not None
    for problem in problems[:_MOST_ROWS]:
        render.print_wrapped(problem, "  ", "yellow" if is_stopping else "red")
    if found.versions.notice:
        render.print_wrapped(found.versions.notice, "  ", "yellow")
    not_loaded = load_error_notice(connection)
    if not_loaded:
        render.print_wrapped(not_loaded, "  ", "yellow")
    # Skip a warning that one of the scheduler's own concerns quotes, since the concerns are printed
    # next.
    shown_as_concerns = "\n".join(each.reason for each in found.concerns if each.job is None)
    for warning in found.health.warnings[:_MOST_ROWS]:
        if warning not in shown_as_concerns:
            render.print_wrapped(warning, "  ", "yellow")


def _verdict(found: Status) -> str:
    """Return the coloured first word of the report on a scheduler that is up."""
    if found.stop:
        return paint("Stopping", "bold yellow")
    if found.health.problems:
        return paint("Unhealthy", "bold red")
    return paint("Running", "bold green")


def _which_scheduler(connection: Connection) -> str:
    """Return the cluster's name and size, or else the scheduler's pid and age."""
    scheduler = connection.scheduler
    if scheduler.cluster:
        return f"{plural(len(connection.cluster().nodes), 'node')} of cluster {scheduler.cluster}"
    now = time.time()
    return f"pid {scheduler.pid}, started {relative(scheduler.started_at or now, now)}"


def _print_concerns(connection: Connection, found: Status, more_flags: Sequence[str]) -> None:
    """Print the first few open concerns in full, and count the rest by kind."""
    print("\n" + paint(found.concern_count, "bold"))
    # A row is a single concern, or else those of all the jobs that missed runs in the same outage.
    rows = found.rows
    for row in rows[:_MOST_CONCERNS]:
        if len(row) == 1:
            print_concern(row[0], more_flags, command_if_unnamed(connection, row[0].job))
        else:
            print_outage(connection, row, more_flags)
    rest = Counter(each.kind for row in rows[_MOST_CONCERNS:] for each in row)
    if rest:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in rest.items())
        render.print_wrapped(f"and more: {counts}; --json lists all", "  ", "dim")


def _print_recent(connection: Connection, found: Status, when: str) -> None:
    """Print a table of the recent setbacks. `when` is their period in words."""
    recent = found.other_setbacks  # those that the concerns above do not show already
    if not recent:
        if found.concerns:
            print("\n" + paint(f"Nothing else went wrong {when}", "dim"))
        else:
            print(paint(f"Nothing went wrong {when}", "dim"))
        return
    print("\n" + paint(f"Went wrong {when}", "bold"))
    rows: list[list[Cell | str]] = [
        [
            Cell(f"  {each.kind:<9}", render.STATE_STYLES.get(each.kind, "red")),
            each.job or "-",
            _how_often(each.times, each.at),
            Cell(f"{each.remedy} ({each.reason})" if each.remedy else each.reason, "dim"),
        ]
        for each in recent[:_MOST_ROWS]
    ]
    columns = [Column(""), Column("", 16), Column(""), Column("", 20)]
    captions = [Caption(command_if_unnamed(connection, each.job)) for each in recent[:_MOST_ROWS]]
    _titles, *lines = render.table(columns, rows, captions, INDENT)
    print(*lines, sep="\n")
    _print_rest(len(recent))


def _how_often(times: int, last_at: float) -> str:
    """Return words such as "3 times, last 2h ago", or only "2h ago" for a single case."""
    last = relative(last_at, time.time())
    return f"{times:,} times, last {last}" if times > 1 else last


def _print_paused(connection: Connection, found: Status) -> None:
    """Print each pause that is in force, and when it ends."""
    if found.paused:
        print("\n" + paint("Paused", "bold"))
    for job, until in found.paused[:_MOST_ROWS]:
        ending = "until resumed" if until >= FOREVER else f"resumes {relative(until, time.time())}"
        render.print_wrapped(f"{job or 'everything'}, {ending}", "  ")
        render.print_command(command_if_unnamed(connection, job), "    ")
    _print_rest(len(found.paused))


def _print_rest(count: int) -> None:
    """Print how many rows were left out, if there are more than fit."""
    if count > _MOST_ROWS:
        print(paint(f"  and {count - _MOST_ROWS:,} more; --json lists all", "dim"))
