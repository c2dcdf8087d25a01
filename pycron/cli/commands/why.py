"""Implements `pycron why`, which explains why a job did or did not run.

A slot is one time at which the job was due. Its standing says whether its work is still to be done.
"""

import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.suggestions import flags_to_repeat
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.explanations.why import Explanation, explain
from pycron.client.names import command_if_unnamed, resolve_job
from pycron.client.times import read_moment, seconds_meant
from pycron.text import one_line
from pycron.units import relative


def why(
    job: flags.JobName,
    at: Annotated[
        str | None,
        typer.Option(
            "--at",
            metavar="TIME",
            help="The time to explain, in the job's zone. The default is when it was last due.",
        ),
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Explain why a job did or did not run.

    \b
    Examples:
      pycron why backup
      pycron why backup --at 03:00
    """
    now = time.time()
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        name = resolve_job(connection, job)
        moment = read_moment("--at", at, connection.zone_of(name), now) if at else None
        precision = seconds_meant(at or "")  # 03:00 stands for that whole minute
        answer = explain(connection, name, moment, precision)
        more_flags = flags_to_repeat(state_dir, redis, cluster)
        if as_json:
            render.print_json(answer.to_json(more_flags))
            return
        command = command_if_unnamed(connection, name)
    _print_explanation(answer, command, more_flags, now)


def _print_explanation(
    answer: Explanation, command: str, more_flags: list[str], now: float
) -> None:
    """Print the verdict, and below it the reasons, what is owed, what changed, and the schedule."""
    when = answer.zone.iso(answer.at).replace("T", " ")
    render.print_wrapped(f"{answer.job} {answer.verdict} {when}", style="bold")
    render.print_command(command)
    for line in (answer.reason, *answer.details):
        render.print_wrapped(line, "  ")
    standing = answer.slot and answer.slot.sentence(answer.zone, more_flags)
    if standing:
        print(f"  {one_line(standing)}")  # unwrapped, so that its command can be copied
    if answer.changes:
        render.print_wrapped("What changed since it last worked:", "  ")
    for change in answer.changes:
        render.print_wrapped(change, "    ")
    if answer.schedule:
        following = f"; next {relative(answer.next, now)}" if answer.next else ""
        render.print_wrapped(f"Schedule: {answer.schedule}{following}", "  ", "dim")
