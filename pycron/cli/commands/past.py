"""`pycron rerun` and `pycron backfill`."""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.printer import relay
from pycron.client.connection import Connection
from pycron.client.names import job_or_run, resolve_job
from pycron.client.orders.past import backfill as backfills
from pycron.client.orders.past.backfill import Plan
from pycron.client.orders.past.rerun import rerun as rerun_run
from pycron.client.orders.past.rerun import rerun_job, wait_for_rerun
from pycron.client.orders.submit import Submitted
from pycron.client.queries.following import wait_for_tasks
from pycron.client.queries.runs import get_run
from pycron.client.times import read_span
from pycron.errors import PycronError
from pycron.model.orders import Reran
from pycron.model.replay import Replay
from pycron.text import one_line, plural

_SECONDS_BETWEEN_LINES = 5  # of progress, where one cannot replace another


def rerun(
    target: Annotated[
        str,
        typer.Argument(
            metavar="JOB|RUN",
            help="A job, or a run's number as `pycron logs` shows it.",
            autocompletion=flags.complete_job,
        ),
    ],
    at: Annotated[
        str | None,
        typer.Option("--at", metavar="TIME", help="The job's slot at this time, owed or not."),
    ] = None,
    only: Annotated[
        bool, typer.Option("--only", help="Leave the followers that it held up.")
    ] = False,
    wait: flags.Wait = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Run what a job owes, or a run's slot, again.

    It uses today's definition of the job, and the followers that it held up go on.
    A task is submitted again, and a trial is tried again. A job's name comes first: if one
    is named 7, write '#7' for the run.

    \b
    Examples:
      pycron rerun 1 --wait
      pycron rerun backup --at 02:00
    """
    connection = Connection(state_dir, redis, cluster)
    connection.require_journal()
    meant = job_or_run(connection, target)
    reply: Reran | Submitted
    if isinstance(meant, str):
        reply = rerun_job(connection, meant, at, is_alone=only)
    else:
        flags.not_both("--at", at, "a run's number", True)
        reply = rerun_run(connection, get_run(connection, meant).stored, only, is_awaited=wait)
    if isinstance(reply, Reran):
        outputs = wait_for_rerun(connection, reply, whole=as_json)
        told = _describe_rerun(reply)
    else:
        render.aside(reply.notice)
        outputs = wait_for_tasks(connection, reply.name, reply.tasks, reply.after, whole=as_json)
        told = f"Submitted again as {reply.name}"
    if wait:
        raise relay(outputs, as_json)
    if as_json:
        render.print_json(reply.to_json())
    else:
        print(one_line(told))


def _describe_rerun(reply: Reran) -> str:
    if reply.slots > 1 or not reply.runs:
        return f"Rerunning {plural(reply.slots, 'slot')} of {reply.job}; see `pycron ps`"
    first = reply.runs[0]
    return f"Rerunning {reply.job} as run {first}; see `pycron logs -f --run {first}`"


def backfill(
    job: flags.JobName,
    since: Annotated[
        str,
        typer.Option("--from", metavar="TIME", help="Begin with the slot at or after this time."),
    ],
    until: Annotated[
        str | None,
        typer.Option(
            "--until", metavar="TIME", help="Up to this time, or this day's end; else now."
        ),
    ] = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Also run those that are done, or unknown.")
    ] = False,
    parallel: Annotated[
        int,
        typer.Option(
            "--parallel",
            metavar="N",
            help="Most slots at once.",
            parser=flags.whole_number(least=1),
        ),
    ] = 1,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the slots, and run nothing.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress, and exit 1 if any failed.")
    ] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Run what a job and its followers have not done.

    The slots run oldest first. JOB may be a follower, and runs where its after-on is met.
    Times are in the job's zone. `pycron ps` shows the progress, and `pycron kill JOB` ends it.

    \b
    Examples:
      pycron backfill backup --from 7d --dry-run
      pycron backfill backup --from 2d --wait
    """
    connection = Connection(state_dir, redis, cluster)
    connection.require_journal()
    name = resolve_job(connection, job)
    span = flags.read("--from, --until", read_span, since, until, connection.zone_of(name))
    plan = backfills.plan(connection, name, *span, redo, parallel)
    render.aside(plan.notice)
    if not dry_run:
        backfills.start(connection, plan)
    if as_json:
        render.print_json(plan.to_json())
    else:
        _describe(plan, dry_run, wait)
    if wait and not dry_run:
        sys.stdout.flush()
        _show_progress(name, backfills.watch(connection, plan))


def _describe(plan: Plan, is_dry: bool, is_awaited: bool) -> None:
    backfill = plan.backfill
    iso = plan.zone.iso
    if not backfill.total:
        lacks = "that is due" if plan.notice else "left to do"
        print(one_line(f"Nothing to run: {plan.job} has no slot {lacks} in that span."))
        return
    span = f"from {iso(backfill.spans[0].first)} to {iso(backfill.spans[-1].last)}"
    what = one_line(f"{plural(backfill.total, 'slot')} of {plan.job}, {span}")
    if not is_dry:
        print(f"Backfilling {what}{'' if is_awaited else '; see `pycron ps`'}")
        return
    print(f"Would run {what}:", *map(iso, plan.slots), sep="\n")
    more = backfill.total - len(plan.slots)
    if more:
        print(f"and {more:,} more")


def _show_progress(name: str, steps: Iterable[Replay]) -> None:
    """Print a backfill's progress until it is over, and raise if it failed or was stopped."""
    quiet_until = 0.0
    for backfill in steps:
        if sys.stderr.isatty() and not backfill.is_over:
            print(backfill.progress, end="\r", file=sys.stderr)
        elif backfill.is_over or time.monotonic() >= quiet_until:
            print(backfill.progress, file=sys.stderr)
            quiet_until = time.monotonic() + _SECONDS_BETWEEN_LINES
        if backfill.is_over and (backfill.stopped or backfill.failed):
            ending = f"stopped: {backfill.stopped}" if backfill.stopped else "had failures"
            hint = "`pycron logs --failed` shows what failed" if backfill.failed else None
            raise PycronError(f"the backfill of {name} {ending}", hint)
