"""`pycron logs`."""

import json
import re
import sys
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.parsing import option
from pycron.cli.period import Since, Until, read_period
from pycron.cli.printer import Printer, write_raw
from pycron.client.client import Client
from pycron.client.logs import Search
from pycron.errors import UsageError
from pycron.model.run import NO_RUN


def logs(
    job: flags.AnyJob = None,
    count: Annotated[int | None, option("-n --count", "How many; else 20.", "N")] = None,
    follow: flags.Follow = False,
    since: Since = None,
    until: Until = None,
    failed: Annotated[
        bool, option("--failed", "Only failed, timed out and interrupted runs.")
    ] = False,
    run_id: Annotated[
        int | None, option("--run", "Only the run with this number.", "RUN", most=NO_RUN)
    ] = None,
    grep: Annotated[
        str | None, option("--grep", "Only runs whose output matches.", "REGEX")
    ] = None,
    raw: Annotated[bool, option("--raw", "Write only the output, byte for byte.")] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show runs with their output, newest last.

    Examples:
      pycron logs
      pycron logs backup --failed --since 2d
    """
    flags.not_both("--raw", raw, "--json", as_json)
    flags.not_both("JOB", job, "--run", run_id is not None)
    client, pattern = Client(state_dir, redis, cluster), _compile(grep)
    unsearched = []

    def warn(text: str) -> None:
        unsearched.append(text)
        render.warn(text)

    with client:
        render.aside(client.arrears_notice())
        client.require_journal()
        name, zone = client.find_name(job) if job else job, client.zone()
        period = read_period(since, until, zone, follow=follow)
        search = Search(
            job=name,
            run_id=run_id,
            failed=failed,
            since=period.since,
            until=period.until if until else None,
            pattern=pattern,
            limit=20 if count is None and not since else count,
        )
        printer = Printer(zone, pattern, in_cluster=bool(client.scheduler().cluster))
        output = None
        for output in client.logs(search, follow=follow, whole=as_json, warn=warn):
            if as_json:
                print(json.dumps(output.to_json()))
            elif raw:
                write_raw(output.chunks)
            else:
                printer.show(output)
            if follow:
                sys.stdout.flush()
        if not (output or follow or as_json or raw):
            verdict = "No match in what is kept." if unsearched else _why_empty(client, name)
            print(verdict, file=sys.stderr)


def _why_empty(client: Client, name: str | None) -> str:
    if name and client.is_waiting(name):
        return "The task is still waiting."
    return "No runs match." if client.has_runs() else "Nothing has run yet."


def _compile(grep: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(grep, re.MULTILINE) if grep else None
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--grep: {error}", "put \\ before ( ) [ ] * + ? to match them") from None
