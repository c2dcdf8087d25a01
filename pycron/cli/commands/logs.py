"""Implements `pycron logs`, which shows runs with their output.

The journal is the scheduler's history. Its oldest runs are pruned (deleted) in time.
"""

import json
import re
import sys
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.printer import Printer, write_raw
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.names import command_if_unnamed, resolve_job
from pycron.client.queries.runs import has_runs
from pycron.client.queries.search import Search, read_logs
from pycron.errors import UsageError
from pycron.model.run import NO_RUN


def logs(
    job: flags.AnyJob = None,
    count: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--count",
            metavar="N",
            help="Show the last N runs. The default is 20.",
            parser=flags.whole_number(),
        ),
    ] = None,
    follow: flags.Follow = False,
    since: flags.Since = None,
    until: flags.Until = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only failed, timed out and interrupted runs.")
    ] = False,
    run_id: Annotated[
        int | None,
        typer.Option(
            "--run",
            metavar="RUN",
            help="Only the run with this number.",
            parser=flags.whole_number(most=NO_RUN),
        ),
    ] = None,
    grep: Annotated[
        str | None, typer.Option("--grep", metavar="REGEX", help="Only runs whose output matches.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Write only the output, byte for byte.")
    ] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show runs with their output, newest last.

    \b
    Examples:
      pycron logs
      pycron logs backup --failed --since 2d
    """
    flags.not_both("--raw", raw, "--json", as_json)
    flags.not_both("JOB", job, "--run", run_id is not None)
    connection = Connection(state_dir, redis, cluster)
    pattern = _compile(grep)
    warnings = []  # about output that could not be searched

    def warn(text: str) -> None:
        warnings.append(text)
        render.warn(text)

    with connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        name = resolve_job(connection, job) if job else job
        zone = connection.zone
        period = flags.read_period(since, until, zone, follow=follow)
        search = Search(
            job=name,
            run_id=run_id,
            failed=failed,
            since=period.since,
            until=period.until if until else None,
            pattern=pattern,
            limit=20 if count is None and not since else count,  # --since alone sets no limit
        )
        printer = Printer(
            zone,
            pattern,
            in_cluster=bool(connection.scheduler.cluster),
            command_of=lambda run: command_if_unnamed(connection, run.job, run.stored),
        )
        has_printed = False
        for output in read_logs(connection, search, follow=follow, whole=as_json, warn=warn):
            if as_json:
                print(json.dumps(output.to_json()))
            elif raw:
                write_raw(output.chunks)
            else:
                printer.show(output)
            has_printed = True
            if follow:
                sys.stdout.flush()
        is_for_program = as_json or raw
        if not has_printed and not follow and not is_for_program:
            verdict = "No match in what is kept." if warnings else _why_empty(connection, name)
            print(verdict, file=sys.stderr)


def _why_empty(connection: Connection, name: str | None) -> str:
    """Return a sentence on why there is no run to show."""
    if name and connection.waiting_task(name):
        return "The task is still waiting."
    return "No runs match." if has_runs(connection) else "Nothing has run yet."


def _compile(grep: str | None) -> re.Pattern[str] | None:
    """Compile the pattern of --grep, if one was given, or raise a usage error."""
    try:
        return re.compile(grep, re.MULTILINE) if grep else None
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--grep: {error}", "put \\ before ( ) [ ] * + ? to match them") from None
