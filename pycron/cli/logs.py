"""`pycron logs`."""

import re
import sys
import time
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from pycron.cli import flags
from pycron.cli.flags import option, read
from pycron.cli.printer import Printer
from pycron.errors import NotFoundError, UsageError
from pycron.insight.access import Access, resolve_job
from pycron.insight.runs import Follower, Progress, read_output
from pycron.journal.reader import Journal
from pycron.model.run import FAILURES, Run
from pycron.schedule.zones import parse_moment

POLL_SECONDS = 0.1


def logs(
    job: flags.AnyJob = None,
    count: Annotated[
        int | None, option("-n --count", "How many runs; else 20.", "N", min=0, max=10**9)
    ] = None,
    follow: Annotated[bool, option("-f --follow", "Keep printing as runs happen.")] = False,
    since: Annotated[str | None, option("--since", "All since a time, or 2h ago.", "TIME")] = None,
    failed: Annotated[
        bool, option("--failed", "Only failed, timed out and interrupted runs.")
    ] = False,
    run_id: Annotated[
        int | None, option("--run", "Only this run.", "ID", min=0, max=1 << 62)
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

    \b
    Examples:
      pycron logs
      pycron logs backup --failed --since 2d
    """
    if raw and as_json:
        raise UsageError("--raw and --json cannot be combined")
    if job and run_id is not None:
        raise UsageError("name a job or give --run, not both")
    access, pattern = Access(state_dir, redis, cluster), _compile(grep)
    with access.existing_journal() as journal:
        name, last_id = job and resolve_job(journal, job), journal.last_id()
        printer = Printer(journal, pattern, raw=raw, as_json=as_json)
        start = read("--since", parse_moment, since, printer.zone, time.time()) if since else 0
        history = journal.history(name, failed=failed, since=start, before=last_id + 1)
        if run_id is not None:
            history = _only(journal, run_id)
        if pattern:
            history = (run for run in history if printer.matches(read_output(journal, run)))
        runs = list(islice(history, 20 if count is None and not since else count))[::-1]
        # A filter or a JSON object needs the whole run, so those wait for its end.
        is_live = not (as_json or failed or pattern)

        def wants(run: Run) -> bool:
            return name in (None, run.job) and run_id in (None, run.id)

        follower = Follower(last_id, wants, with_output=is_live)
        if follow:
            follower.watch([*runs, *journal.open_runs()])
        for run in runs:
            if run.id not in follower.watching:
                printer.show(Progress(run, read_output(journal, run)))
        if not (runs or follow or as_json or raw):
            print(_why_empty(journal, name), file=sys.stderr)
    if follow:
        _follow(access, follower, printer, failed, until_over=run_id is not None)


def _why_empty(journal: Journal, name: str | None) -> str:
    if name and journal.waiting_task(name):
        return "The task is still waiting."
    return "No runs match." if journal.last_id() else "Nothing has run yet."


def _compile(grep: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(grep, re.MULTILINE) if grep else None
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--grep: {error}", "put \\ before ( ) [ ] * + ? to match them") from None


def _only(journal: Journal, run_id: int) -> Iterator[Run]:
    if (run := journal.run(run_id)) is None:
        raise NotFoundError(f"there is no run {run_id}", "it may have been pruned; see --keep")
    return iter([run])


def _follow(
    access: Access, follower: Follower, printer: Printer, failed: bool, until_over: bool
) -> None:
    while follower.watching or not until_over:
        with access.journal() as journal:
            for progress in follower.poll(journal):
                run = progress.run
                if follower.with_output:
                    printer.show(progress, is_update=True)
                elif progress.is_over and (run.state in FAILURES or not failed):
                    output = read_output(journal, run)
                    if printer.matches(output):
                        printer.show(Progress(run, output))
        sys.stdout.flush()
        time.sleep(POLL_SECONDS)
