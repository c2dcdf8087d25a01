"""`pycron submit`."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import read
from pycron.cli.printer import relay
from pycron.client.connection import Connection
from pycron.client.orders.submit import submit_tasks
from pycron.client.queries.following import wait_for_tasks
from pycron.config.crontab import MAX_LINE
from pycron.errors import PycronError, UsageError
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.shell.quoting import is_continued
from pycron.text import plural
from pycron.units import parse_duration


def submit(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="A program and its arguments.")
    ] = None,
    batch: Annotated[
        str | None,
        typer.Option("--batch", metavar="FILE", help="One shell command a line; - for stdin."),
    ] = None,
    wait: flags.Wait = False,
    priority: Annotated[
        str | None, typer.Option("--priority", metavar="N", help="Higher starts first.")
    ] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="Not before this time.")
    ] = None,
    delay: Annotated[
        str | None, typer.Option("--in", metavar="DURATION", help="Not before this has passed.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option("--timeout", metavar="DURATION", help="End it after this.")
    ] = None,
    retries: Annotated[
        str | None, typer.Option("--retries", metavar="N", help="Further attempts after a failure.")
    ] = None,
    retry_delay: Annotated[
        str | None,
        typer.Option("--retry-delay", metavar="DURATION", help="The wait before a retry."),
    ] = None,
    lock: Annotated[
        str | None,
        typer.Option("--lock", metavar="NAME", help="Take turns with others that name it."),
    ] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option("-o", "--option", metavar="KEY=VALUE", help="Any other job option."),
    ] = None,
    tz: Annotated[
        str | None,
        typer.Option(
            "--tz",
            metavar="ZONE",
            envvar="PYCRON_TZ",
            help="The zone of --at; else the scheduler's.",
        ),
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Queue a one-off task, to run in this directory.

    \b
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
    connection = Connection(state_dir, redis, cluster)
    now = time.time()
    due = now + read("--in", parse_duration, delay or "0")
    zone = _zone(connection, tz)
    if at:
        due = max(now, read("--at", parse_moment, at, zone, now, future=True))
    lines = _lines(batch) if batch else []
    reply = submit_tasks(connection, words or None, lines, written, due, awaited=wait)
    render.aside(reply.notice)
    if wait:
        raise relay(
            wait_for_tasks(connection, reply.name, reply.tasks, reply.after, whole=as_json), as_json
        )
    if as_json:
        render.print_json(reply.to_json())
    else:
        what = f"{plural(reply.tasks, 'task')} as {reply.name}.LINE" if batch else reply.name
        print(f"Queued {what}" + (f" for {zone.iso(due)}" if due > now else ""))


def _zone(connection: Connection, named: str | None) -> Zone:
    """Return the named zone, else the scheduler's, else this machine's."""
    if not named:
        with contextlib.suppress(PycronError), connection:
            return connection.zone
    return default_zone(named)


def _lines(batch: str) -> Iterator[tuple[int, str]]:
    """Yield each command of a batch with its line's number. Blanks and comments are left out."""
    with open(0 if batch == "-" else batch, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 2), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE or "\0" in line:
                raise PycronError(f"{batch}:{number}: the line is over 64 KiB, or holds a NUL byte")
            command = line.lstrip("\ufeff").strip()  # files that were joined keep their marks
            if not command or command.startswith("#"):
                continue
            if is_continued(command):
                message = (
                    f"{batch}:{number}: the line ends in \\, but each line is a task of its own"
                )
                raise PycronError(message, "join the lines")
            yield number, command
