"""`pycron doctor`."""

import contextlib
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.client.connection import Connection
from pycron.client.queries.doctor import examine_files, examine_scheduler, findings_json
from pycron.config.places import named_or_default
from pycron.errors import NoSchedulerError
from pycron.model.settings import Settings
from pycron.text import plural, printable


def doctor(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE...]", help="Else the live scheduler's jobs, or the default crontab."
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

    It runs none of them, though it imports the module of each `call` job.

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
    report = findings_json(findings)
    notes = [each.message for each in findings if each.severity == "note"]
    findings = [each for each in findings if each.severity != "note"]
    errors = sum(each.severity == "error" for each in findings)
    if as_json:
        render.print_json(report)
    else:
        for note in notes:
            print(printable(note))
        for finding in findings:
            render.print_problem(str(finding.as_problem()), finding.severity)
        counts = (errors, "error"), (len(findings) - errors, "warning")
        print(", ".join(plural(count, word) for count, word in counts if count) or "no problems")
    raise SystemExit(bool(errors))
