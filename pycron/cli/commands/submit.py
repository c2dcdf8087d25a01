"""`pycron submit`."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.flags import read
from pycron.cli.parsing import argument, option
from pycron.cli.printer import relay
from pycron.client.client import Client
from pycron.errors import PycronError, UsageError
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.text import plural
from pycron.units import parse_duration

Text = str | None


def submit(
    words: Annotated[
        list[str] | None, argument("[-- CMD...]", "A program and its arguments.", ends_flags=True)
    ] = None,
    batch: Annotated[
        Text, option("--batch", "One shell command a line; - for stdin.", "FILE")
    ] = None,
    wait: flags.Wait = False,
    priority: Annotated[Text, option("--priority", "Higher starts first.", "N")] = None,
    at: Annotated[Text, option("--at", "Not before this time.", "TIME")] = None,
    delay: Annotated[Text, option("--in", "Not before this has passed.", "DURATION")] = None,
    timeout: Annotated[Text, option("--timeout", "End it after this.", "DURATION")] = None,
    retries: Annotated[Text, option("--retries", "Further attempts after a failure.", "N")] = None,
    retry_delay: Annotated[
        Text, option("--retry-delay", "The wait before a retry.", "DURATION")
    ] = None,
    lock: Annotated[Text, option("--lock", "Take turns with others that name it.", "NAME")] = None,
    pairs: Annotated[
        list[str] | None, option("-o --option", "Any other job option.", "KEY=VALUE")
    ] = None,
    tz: Annotated[
        Text, option("--tz", "The zone of --at; else the scheduler's.", "ZONE", env=True)
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Queue a one-off task, to run in this directory.

    Examples:
      pycron submit --wait -- echo 'exactly $these arguments'
      pycron submit --in 10m --retries 3 -- sqlite3 shop.db VACUUM
    """
    if bool(words) == bool(batch):
        raise UsageError("give a command after --, or --batch FILE")
    flags.not_both("--at", at, "--in", delay)
    named = {"timeout": timeout, "retries": retries, "retry_delay": retry_delay, "lock": lock}
    written = flags.job_options(pairs or [], priority=priority, **named)
    written["cwd"] = os.path.abspath(written.get("cwd", "."))
    client, now = Client(state_dir, redis, cluster), time.time()
    due, zone = now + read("--in", parse_duration, delay or "0"), _zone(client, tz)
    if at:
        due = max(now, read("--at", parse_moment, at, zone, now, future=True))
    lines = _lines(batch) if batch else []
    reply = client.submit(words or None, lines, written, due, awaited=wait)
    render.aside(reply.notice)
    if wait:
        raise relay(client.wait_for_tasks(reply, whole=as_json), as_json)
    if as_json:
        render.print_json(reply.to_json())
    else:
        what = f"{plural(reply.tasks, 'task')} as {reply.name}.LINE" if batch else reply.name
        print(f"Queued {what}" + (f" for {zone.iso(due)}" if due > now else ""))


def _zone(client: Client, named: str | None) -> Zone:
    if not named:
        with contextlib.suppress(PycronError), client:
            return client.zone()
    return default_zone(named)


def _lines(batch: str) -> Iterator[tuple[int, str]]:
    from pycron.config.crontab import MAX_LINE

    with open(0 if batch == "-" else batch, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 2), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE or "\0" in line:
                raise PycronError(f"{batch}:{number}: the line is over 64 KiB, or holds a NUL byte")
            if (command := line.strip()) and command[0] != "#":
                yield number, command
