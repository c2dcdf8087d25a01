"""Implements `pycron events`, which lists all that happened to the scheduler, other than runs."""

import json
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.names import resolve_job
from pycron.client.queries.events import Event, pruned_event_kinds, read_events
from pycron.shell.shortening import shorten
from pycron.text import listing, one_line

_ROOM_FOR_COMMAND = 40
_STYLES = {"warning": "yellow", "error": "red"}


def events(
    job: flags.AnyJob = None,
    count: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--count",
            metavar="N",
            help="Show the last N. The default is 50.",
            parser=flags.whole_number(),
        ),
    ] = None,
    follow: flags.Follow = False,
    since: flags.Since = None,
    until: flags.Until = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show starts, stops, reloads, commands and problems.

    These are the scheduler's own events, newest last. For runs, use `pycron logs`.

    \b
    Examples:
      pycron events
      pycron events backup --since yesterday
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        name = resolve_job(connection, job) if job else None
        period = flags.read_period(since, until, connection.zone, follow=follow)
        is_filtered = since or until or job
        pruned_kinds = pruned_event_kinds(connection, period) if is_filtered else None
        if pruned_kinds:
            render.warn(f"older events of kind {listing(pruned_kinds)} may have been pruned")
        limit = 50 if count is None and not since else count  # --since alone sets no limit
        has_printed = False
        for event in read_events(connection, name, period, limit, follow=follow):
            print(json.dumps(event.to_json()) if as_json else _line(event), flush=follow)
            has_printed = True
        if not has_printed and not as_json:
            render.print_notice("No events match.")


def _line(event: Event) -> str:
    """Format an event as one line: its time, its job if it has one, and its text."""
    note = event.note  # the event as the journal stores it
    when = render.paint(event.zone.readable(note.at), "dim")
    job = render.paint(one_line(note.job), "bold") if note.job else ""
    if event.command:
        job += render.paint(f" ({shorten(one_line(event.command), _ROOM_FOR_COMMAND)})", "dim")
    text = render.paint(one_line(note.text), _STYLES.get(note.level))
    return f"{when}  {job}: {text}" if job else f"{when}  {text}"
