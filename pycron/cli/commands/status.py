"""`pycron status`."""

import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.render import Caption, Cell, Column, paint
from pycron.cli.suggestions import flags_to_repeat
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.names import command_if_unnamed
from pycron.client.queries.concerns import ConcernView
from pycron.client.queries.owed import some_of
from pycron.client.queries.status import Status, read_status
from pycron.model.run import FOREVER
from pycron.text import one_line, plural
from pycron.units import relative, rough_duration

_MOST_CONCERNS = 8
_MOST_ROWS = 6
_MOST_COMMANDS = 3  # in the row of an outage
_INDENT = " " * 13


def status(
    since: Annotated[
        str | None,
        typer.Option("--since", metavar="TIME", help="Look back to this time; else a day."),
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show what is wrong, what went wrong, and what is paused.

    Exit 1 if a concern is open and not quiet, or the scheduler is not working.

    \b
    Examples:
      pycron status
      pycron status --since 3d
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.aside(lag_notice(connection))
        connection.require_journal()
        found = read_status(
            connection, flags.read_period(since or "1d", None, connection.zone).since
        )
        more_flags = flags_to_repeat(state_dir, redis, cluster)
        if as_json:
            render.print_json(found.to_json(more_flags))
        else:
            _print_scheduler(connection, found)
            _print_concerns(connection, found, more_flags)
            _print_recent(connection, found, f"since {since}" if since else "in the last day")
            _print_paused(connection, found)
    raise SystemExit(found.needs_attention)


def headline(connection: Connection) -> str:
    """Say which scheduler an answer is about, and whether it is running."""
    scheduler = connection.scheduler
    jobs = plural(connection.job_count(), "job")
    now = time.time()
    if connection.is_live() and scheduler.cluster:
        nodes = connection.cluster().nodes
        stopping = sum(node.state == "stopping" for node in nodes)
        running = plural(len(nodes) - stopping, "node")
        more = f", {stopping:,} stopping" if stopping else ""
        return f"{jobs} of cluster {scheduler.cluster}, {running} running{more}"
    if connection.is_live():
        started = relative(scheduler.started_at or now, now)
        state = "stopping" if connection.stopping() else "running"
        return f"{jobs} of the {state} scheduler (pid {scheduler.pid}, started {started})"
    how = "died" if scheduler.started_at else "never started"
    if scheduler.stopped_at:
        how = f"stopped {relative(scheduler.stopped_at, now)}"
    return f"Not running: {jobs} of the last scheduler, which {how}; `pycron run FILE` starts one"


def _print_scheduler(connection: Connection, found: Status) -> None:
    problems = found.health.problems
    scheduler = connection.scheduler
    if not found.is_running:
        text = (
            f"Not running: {problems[0]}"
            if problems and connection.is_live()
            else headline(connection)
        )
        render.print_wrapped(text, style="bold red")
        return
    where = (
        f"pid {scheduler.pid}, started {relative(scheduler.started_at or time.time(), time.time())}"
    )
    if scheduler.cluster:
        where = f"{plural(len(connection.cluster().nodes), 'node')} of cluster {scheduler.cluster}"
    verdict = paint("Unhealthy", "bold red") if problems else paint("Running", "bold green")
    if found.stop:
        verdict = paint("Stopping", "bold yellow")
    print(f"{verdict}: {plural(connection.job_count(), 'job')}, {one_line(where)}")
    for problem in problems[:_MOST_ROWS]:
        render.print_wrapped(problem, "  ", "yellow" if found.stop else "red")
    if found.versions.notice:
        render.print_wrapped(found.versions.notice, "  ", "yellow")
    said = "\n".join(each.reason for each in found.concerns if each.job is None)
    for warning in found.health.warnings[:_MOST_ROWS]:
        if warning not in said:
            render.print_wrapped(warning, "  ", "yellow")


def _print_concerns(connection: Connection, found: Status, more_flags: Sequence[str]) -> None:
    concerns = found.concerns
    quiet = sum(each.is_quiet for each in concerns)
    title = plural(len(concerns), "concern")
    if quiet:
        title += f", {quiet:,} quiet"
    print("\n" + paint(title if concerns else "No open concerns", "bold"))
    rows = found.rows
    for row in rows[:_MOST_CONCERNS]:
        if len(row) == 1:
            print_concern(row[0], more_flags, command_if_unnamed(connection, row[0].job))
        else:
            _print_outage(connection, row, more_flags)
    rest = Counter(each.kind for row in rows[_MOST_CONCERNS:] for each in row)
    if rest:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in rest.items())
        render.print_wrapped(f"and more: {counts}; --json lists all", "  ", "dim")


def print_concern(
    concern: ConcernView, more_flags: Sequence[str] = (), job_command: str = ""
) -> None:
    """Print a concern with its reason, and the commands that explain it and settle it."""
    _print_heading(concern, concern.job, concern.tally)
    render.print_command(job_command, _INDENT)
    _print_sentence(concern.reason)
    _print_held_up([concern])
    _print_command(concern.next_command(*more_flags))
    _print_settling(concern, more_flags)
    if teaching := concern.teaching_command(*more_flags):
        _print_sentence("if the job did work, say so:", "dim")
        _print_command(teaching)


def _print_outage(
    connection: Connection, concerns: Sequence[ConcernView], more_flags: Sequence[str]
) -> None:
    """Print as one the concerns of all the jobs that missed slots for one cause."""
    oldest = min(concerns, key=lambda each: each.since)
    owed = sum(each.owed.slots for each in concerns)
    tally = f"{owed:,} slots owed" if owed > len(concerns) else None
    _print_heading(oldest, plural(len(concerns), "job"), tally)
    jobs = some_of([str(each.job) for each in concerns])
    _print_sentence(f"slots of {jobs} were missed: {oldest.outage}")
    _print_held_up(concerns)
    _print_command(concerns[0].next_command(*more_flags))
    settled = [each for each in concerns if each.owed.settlement]
    for concern in settled[:_MOST_COMMANDS]:
        _print_settling(concern, more_flags)
        render.print_command(command_if_unnamed(connection, concern.job), _INDENT + "  which ")
    if len(settled) > _MOST_COMMANDS:
        _print_sentence(f"and {len(settled) - _MOST_COMMANDS:,} more; --json lists all", "dim")
    unknown = [each for each in concerns if each.owed.is_unknown]
    if unknown:
        _print_settling(unknown[0], more_flags)


def _print_heading(concern: ConcernView, subject: str | None, tally: str | None) -> None:
    style = "dim" if concern.is_quiet else render.STATE_STYLES[concern.kind]
    age = rough_duration(max(1, round(time.time() - concern.since)))
    parts = [subject and paint(one_line(subject), "bold"), f"for {age}", tally]
    quiet = " (quiet)" if concern.is_quiet else ""
    print(f"  {paint(f'{concern.kind:<11}', style)}{', '.join(filter(None, parts))}{quiet}")


def _print_held_up(concerns: Sequence[ConcernView]) -> None:
    held_up = [each.words for concern in concerns for each in concern.held_up]
    if held_up:
        _print_sentence(f"holds up {some_of(held_up)}")


def _print_settling(concern: ConcernView, more_flags: Sequence[str]) -> None:
    command = concern.settling_command(*more_flags)
    if command:
        _print_command(command)
    if concern.owed.caution:
        _print_sentence(concern.owed.caution, "yellow")


def _print_command(command: str) -> None:
    print(_INDENT + paint(f"$ {one_line(command)}", "cyan"))


def _print_sentence(text: str, style: str | None = None) -> None:
    room = max(20, render.width() - len(_INDENT))
    for line in textwrap.wrap(one_line(text), room, max_lines=3, break_on_hyphens=False):
        print(_INDENT + paint(line, style))


def _print_recent(connection: Connection, found: Status, when: str) -> None:
    recent = found.other_setbacks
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
            Cell("; ".join(filter(None, [each.remedy, each.reason])), "dim"),
        ]
        for each in recent[:_MOST_ROWS]
    ]
    columns = [Column(""), Column("", 16), Column(""), Column("", 20)]
    captions = [Caption(command_if_unnamed(connection, each.job)) for each in recent[:_MOST_ROWS]]
    print(*render.table(columns, rows, captions, _INDENT)[1:], sep="\n")
    _print_rest(len(recent))


def _how_often(times: int, last_at: float) -> str:
    last = relative(last_at, time.time())
    return f"{times:,} times, last {last}" if times > 1 else last


def _print_paused(connection: Connection, found: Status) -> None:
    if found.paused:
        print("\n" + paint("Paused", "bold"))
    for job, until in found.paused[:_MOST_ROWS]:
        ending = "until resumed" if until >= FOREVER else f"resumes {relative(until, time.time())}"
        render.print_wrapped(f"{job or 'everything'}, {ending}", "  ")
        render.print_command(command_if_unnamed(connection, job), "    ")
    _print_rest(len(found.paused))


def _print_rest(count: int) -> None:
    if count > _MOST_ROWS:
        print(paint(f"  and {count - _MOST_ROWS:,} more; --json lists all", "dim"))
