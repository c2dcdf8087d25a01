"""Implements `pycron doctor`, which checks that jobs have what they need on this machine.

A finding is an error, a warning, or a note that is only for information.
"""

import contextlib
from collections import Counter
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.client.connection import Connection
from pycron.client.queries.doctor import examine_files, examine_scheduler, findings_json
from pycron.config.places import named_or_default
from pycron.doctor.finding import Finding
from pycron.errors import NoSchedulerError
from pycron.model.settings import Settings
from pycron.text import plural, printable


def doctor(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE...]",
            help="The files to check. If none is given, the running scheduler's jobs are "
            "checked, or else the default crontab.",
        ),
    ] = None,
    tz: flags.Tz = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Find what would keep the jobs from working here.

    It runs none of them. If a job calls a Python function, that function's module is imported.

    \b
    Examples:
      pycron doctor
      pycron doctor crontab.txt
    """
    findings = None
    if not paths:
        with contextlib.suppress(NoSchedulerError), Connection(state_dir) as connection:
            findings = examine_scheduler(connection, resolves_calls=True)
    if findings is None:
        settings = Settings(named_or_default(paths), system, dialect, tz=tz, state_dir=state_dir)
        findings = examine_files(settings._replace(redis=redis, cluster=cluster))
    if as_json:
        render.print_json(findings_json(findings))
    else:
        _print_findings(findings)
    has_errors = any(each.severity == "error" for each in findings)
    raise SystemExit(1 if has_errors else 0)


def _print_findings(findings: list[Finding]) -> None:
    """Print the notes, then the problems, and then how many errors and warnings there are."""
    for finding in findings:
        if finding.severity == "note":
            print(printable(finding.message))
    for finding in findings:
        if finding.severity != "note":
            render.print_problem(str(finding.as_problem()), finding.severity)
    counts: Counter[str] = Counter(finding.severity for finding in findings)
    totals = [plural(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    print(", ".join(totals) or "no problems")
