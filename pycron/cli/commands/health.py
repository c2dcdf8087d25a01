"""Implements `pycron health`, the check for monitors and for containers' probes."""

from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
from pycron.client.connection import Connection
from pycron.client.queries.health import check_health, check_liveness
from pycron.errors import UsageError
from pycron.units import parse_duration

_OVERDUE = "15m"


def health(
    failures: Annotated[
        int | None,
        typer.Option(
            "--failures",
            metavar="N",
            help="Fail if a job has failed N times in a row.",
            parser=flags.whole_number(least=1),
        ),
    ] = None,
    overdue: Annotated[
        str,
        typer.Option(
            "--overdue",
            metavar="DURATION",
            help="Fail if a run has waited this long, unless it waits for another job.",
        ),
    ] = _OVERDUE,
    liveness: Annotated[
        bool,
        typer.Option(
            "--liveness", help="Fail only for a problem that restarting this scheduler would fix."
        ),
    ] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Exit 1, with the reason, if jobs are not being run.

    \b
    Examples:
      pycron health --failures 3
      pycron health --liveness
    """
    if liveness:
        if failures or overdue != _OVERDUE:
            raise UsageError("--liveness does not look at jobs", "drop --failures and --overdue")
        with Connection(state_dir) as connection:  # this node, whatever Redis says of the others
            found = check_liveness(connection)
    else:
        longest_wait = parse_flag("--overdue", parse_duration, overdue)
        with Connection(state_dir, redis, cluster) as connection:
            found = check_health(connection, failures or 0, longest_wait)
    if as_json:
        render.print_json(found.to_json())
    else:
        for problem in found.problems:
            render.print_wrapped(f"unhealthy: {problem}", style="red")
        if not found.problems:
            render.print_wrapped("healthy", style="green")
        for warning in found.warnings:
            render.print_wrapped(f"warning: {warning}", style="yellow")
    raise SystemExit(1 if found.problems else 0)
