"""`pycron doctor`."""

import contextlib
from typing import Annotated, Any

import typer

from pycron.cli import flags, render
from pycron.client.client import Client
from pycron.client.doctor import examine_files
from pycron.config.places import named_or_default
from pycron.doctor.finding import Finding
from pycron.errors import NoSchedulerError
from pycron.model.settings import Settings
from pycron.text import plural, printable, valid


def doctor(
    paths: Annotated[
        list[str] | None,
        flags.argument("[FILE...]", "Else the live scheduler's jobs, or the default crontab."),
    ] = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Find what would keep the jobs from working here, and run none of them.

    \b
    Examples:
      pycron doctor
      pycron doctor crontab.txt
    """
    findings = None
    if not paths:
        with contextlib.suppress(NoSchedulerError), Client(state_dir) as client:
            findings = client.doctor()
    if findings is None:
        settings = Settings(named_or_default(paths), system, dialect, state_dir=state_dir)
        findings = examine_files(settings._replace(redis=redis, cluster=cluster))
    notes = [each.message for each in findings if each.severity == "note"]
    findings = [each for each in findings if each.severity != "note"]
    errors = sum(each.severity == "error" for each in findings)
    if as_json:
        report = {"problems": list(map(_finding_json, findings))}
        render.print_json({**report, "notes": notes} if notes else report)
    else:
        for note in notes:
            print(printable(note))
        for finding in findings:
            headline, newline, rest = str(finding.as_problem()).partition("\n")
            style = "bold red" if finding.severity == "error" else "bold yellow"
            print(render.paint(headline, style) + newline + rest)
        counts = (errors, "error"), (len(findings) - errors, "warning")
        print(", ".join(plural(count, word) for count, word in counts if count) or "no problems")
    raise typer.Exit(bool(errors))


def _finding_json(finding: Finding) -> dict[str, Any]:
    message = valid(finding.message + (f"; {finding.hint}" if finding.hint else ""))
    place = {"file": valid(finding.file) or None, "line": finding.line, "job": finding.job}
    return {**place, "severity": finding.severity, "message": message}
