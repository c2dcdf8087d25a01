"""Implements `pycron submit`, which queues one-off tasks.

A batch is a file of shell commands, in which each line becomes a task.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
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

_STDIN = 0  # its file descriptor


def submit(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="A program and its arguments.")
    ] = None,
    batch: Annotated[
        str | None,
        typer.Option(
            "--batch",
            metavar="FILE",
            help="Queue a task for each line of this file, or of stdin for -.",
        ),
    ] = None,
    wait: flags.Wait = False,
    priority: Annotated[
        str | None,
        typer.Option("--priority", metavar="N", help="Tasks with a higher priority start first."),
    ] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="Do not start before this time.")
    ] = None,
    delay: Annotated[
        str | None, typer.Option("--in", metavar="DURATION", help="Wait this long before starting.")
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            "--timeout", metavar="DURATION", help="End the task if it runs for this long."
        ),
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
        typer.Option(
            "--lock",
            metavar="NAME",
            help="Never run at the same time as another job or task with this lock.",
        ),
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
            help="The time zone of --at. The default is the scheduler's.",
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
    options = flags.job_options(pairs or [], priority=priority, **named)
    options["cwd"] = os.path.abspath(options.get("cwd", "."))
    connection = Connection(state_dir, redis, cluster)
    now = time.time()
    due = now + parse_flag("--in", parse_duration, delay or "0")
    zone = _zone(connection, tz)
    if at:
        due = max(now, parse_flag("--at", parse_moment, at, zone, now, future=True))
    lines = _lines(batch) if batch else []
    reply = submit_tasks(connection, words or None, lines, options, due, awaited=wait)
    render.print_notice(reply.notice)
    if wait:
        outputs = wait_for_tasks(connection, reply.name, reply.tasks, reply.after, whole=as_json)
        raise relay(outputs, as_json)
    if as_json:
        render.print_json(reply.to_json())
    else:
        # "LINE" is printed as it is: each task of a batch is named after its line's number.
        what = f"{plural(reply.tasks, 'task')} as {reply.name}.LINE" if batch else reply.name
        when = f" for {zone.iso(due)}" if due > now else ""
        print(f"Queued {what}{when}")


def _zone(connection: Connection, named: str | None) -> Zone:
    """Return the named zone, else the scheduler's, else this machine's."""
    if not named:
        with contextlib.suppress(PycronError), connection:
            return connection.zone
    return default_zone(named)


def _lines(batch: str) -> Iterator[tuple[int, str]]:
    """Yield each command of a batch with its line's number. Blanks and comments are left out."""
    source = _STDIN if batch == "-" else batch
    with open(source, encoding="utf-8-sig", errors="surrogateescape") as file:
        # Read no more of a line than it takes to tell that it is too long, to bound the memory.
        lines = iter(lambda: file.readline(MAX_LINE + 2), "")
        for number, line in enumerate(lines, 1):
            if len(line.rstrip("\n")) > MAX_LINE or "\0" in line:
                raise PycronError(f"{batch}:{number}: the line is over 64 KiB, or holds a NUL byte")
            # If files were joined with `cat`, a byte order mark may start any line.
            command = line.lstrip("\ufeff").strip()
            if not command or command.startswith("#"):
                continue
            if is_continued(command):
                message = (
                    f"{batch}:{number}: the line ends in \\, but each line is a task of its own"
                )
                raise PycronError(message, "join the lines")
            yield number, command
