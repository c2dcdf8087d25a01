"""`pycron health`."""

from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.flags import read
from pycron.cli.parsing import option
from pycron.client.client import Client
from pycron.units import parse_duration


def health(
    failures: Annotated[
        int | None,
        option("--failures", "Fail if a job has failed N times running.", "N", least=1),
    ] = None,
    overdue: Annotated[
        str,
        option(
            "--overdue", "Fail if a run has waited this long, but not for another job.", "DURATION"
        ),
    ] = "15m",
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Exit 1, with the reason, if jobs are not being run.

    Examples:
      pycron health --failures 3
    """
    patience = read("--overdue", parse_duration, overdue)
    with Client(state_dir, redis, cluster) as client:
        found = client.health(failures or 0, patience)
    if as_json:
        render.print_json(found.to_json())
    else:
        for problem in found.problems:
            render.print_wrapped(f"unhealthy: {problem}", style="red")
        if not found.problems:
            render.print_wrapped("healthy", style="green")
        for warning in found.warnings:
            render.print_wrapped(f"warning: {warning}", style="yellow")
    raise SystemExit(bool(found.problems))
