"""`pycron events`."""

import json
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.parsing import option
from pycron.cli.period import Since, Until, read_period
from pycron.client.client import Client
from pycron.client.events import Event
from pycron.text import listing, one_line

_STYLES = {"warning": "yellow", "error": "red"}


def events(
    job: flags.AnyJob = None,
    count: Annotated[int | None, option("-n --count", "How many; else 50.", "N")] = None,
    follow: flags.Follow = False,
    since: Since = None,
    until: Until = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show starts, stops, reloads, orders and concerns.

    The newest is last.

    Examples:
      pycron events
      pycron events backup --since yesterday
    """
    with Client(state_dir, redis, cluster) as client:
        render.aside(client.arrears_notice())
        client.require_journal()
        name = client.find_name(job) if job else None
        period = read_period(since, until, client.zone(), follow=follow)
        if (since or until or job) and (kinds := client.pruned_events(period)):
            render.warn(f"older events of kind {listing(kinds)} may have been pruned")
        limit, event = 50 if count is None and not since else count, None
        for event in client.events(name, period, limit, follow=follow):
            print(json.dumps(event.to_json()) if as_json else _line(event), flush=follow)
        if not (event or as_json):
            render.aside("No events match.")


def _line(event: Event) -> str:
    note = event.note
    when = render.paint(event.zone.readable(note.at), "dim")
    job = f"{render.paint(one_line(note.job), 'bold')}: " if note.job else ""
    return f"{when}  {job}{render.paint(one_line(note.text), _STYLES.get(note.level))}"
