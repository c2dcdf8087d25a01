"""Implements `pycron rerun` and `pycron backfill`, which run past slots.

A slot is one time at which a job was due, and it is owed while its work is undone. A follower is a
job that runs after another. A task is a one-off command.
"""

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

_SECONDS_BETWEEN_LINES = 5  # between lines of progress, when stderr is not a terminal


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
        typer.Option(
            "--at",
            metavar="TIME",
            help="Repeat the run that was due at this time, even if it succeeded.",
        ),
    ] = None,
    only: Annotated[
        bool, typer.Option("--only", help="Do not run the jobs that follow it.")
    ] = False,
    wait: flags.Wait = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Repeat a run, or the work that a job has left undone.

    Given a job, it runs the slots (scheduled times) that failed or were missed and are still owed.
    If there are none, it repeats the job's suspect run: one that succeeded, but seems not to have
    worked. Given a run, it runs that run's slot again.

    It uses today's definition of the job, and the jobs that were held up by it then go on. A task
    from `submit` is submitted again, and a run from `trigger --trial` is again a trial.

    A number means a run, unless a job has that number as its name; then write '#7' for run 7.

    \b
    Examples:
      pycron rerun 1 --wait
      pycron rerun backup --at 02:00
    """
    connection = Connection(state_dir, redis, cluster)
    connection.require_journal()
    name_or_id = job_or_run(connection, target)
    reply: Reran | Submitted
    if isinstance(name_or_id, str):
        reply = rerun_job(connection, name_or_id, at, is_alone=only)
    else:
        flags.not_both("--at", at, "a run's number", second_value=True)  # a run has its own time
        run = get_run(connection, name_or_id).stored
        reply = rerun_run(connection, run, is_alone=only, is_awaited=wait)
    if isinstance(reply, Reran):
        outputs = wait_for_rerun(connection, reply, whole=as_json)
        message = _describe_rerun(reply)
    else:  # the run was a task's
        render.print_notice(reply.notice)
        outputs = wait_for_tasks(connection, reply.name, reply.tasks, reply.after, whole=as_json)
        message = f"Submitted again as {reply.name}"
    if wait:
        raise relay(outputs, as_json)
    if as_json:
        render.print_json(reply.to_json())
    else:
        print(one_line(message))


def _describe_rerun(reply: Reran) -> str:
    """Return a line on what is being rerun, and on where to watch it."""
    if reply.slots > 1 or not reply.runs:
        return f"Rerunning {plural(reply.slots, 'slot')} of {reply.job}; see `pycron ps`"
    first = reply.runs[0]
    return f"Rerunning {reply.job} as run {first}; see `pycron logs -f --run {first}`"


def backfill(
    job: flags.JobName,
    since: Annotated[
        str,
        typer.Option(
            "--from", metavar="TIME", help="Begin with the first slot at or after this time."
        ),
    ],
    until: Annotated[
        str | None,
        typer.Option(
            "--until",
            metavar="TIME",
            help="End at this time. A date includes that whole day. The default is now.",
        ),
    ] = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Also run the slots that are done, or may be.")
    ] = False,
    parallel: Annotated[
        int,
        typer.Option(
            "--parallel",
            metavar="N",
            help="Run at most N slots at once.",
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
    """Run a job for past times at which it did not succeed.

    It runs each slot (scheduled time) in the period that the job, or a job that follows it, has not
    done, oldest first. If JOB itself follows other jobs, it runs only for the slots at which their
    results meet its after-on option.

    Times are in the job's zone. `pycron ps` shows the progress, and `pycron kill JOB` ends it.

    \b
    Examples:
      pycron backfill backup --from 7d --dry-run
      pycron backfill backup --from 2d --wait
    """
    connection = Connection(state_dir, redis, cluster)
    connection.require_journal()
    name = resolve_job(connection, job)
    span = flags.parse_flag("--from, --until", read_span, since, until, connection.zone_of(name))
    plan = backfills.plan(connection, name, *span, redo, parallel)
    render.print_notice(plan.notice)
    if not dry_run:
        backfills.start(connection, plan)
    if as_json:
        render.print_json(plan.to_json())
    else:
        _print_plan(plan, dry_run, wait)
    if wait and not dry_run:
        sys.stdout.flush()
        _show_progress(name, backfills.watch(connection, plan))


def _print_plan(plan: Plan, is_dry: bool, is_awaited: bool) -> None:
    """Print what a backfill will run. For a dry run, list its slots too.

    Unless the user waits for it (`is_awaited`), also say where its progress can be seen.
    """
    backfill = plan.backfill
    iso = plan.zone.iso
    if not backfill.total:
        # If this job follows other jobs, their results may rule out some of its slots, and the plan
        # then has a notice. Those slots are still not done, so do not claim that nothing is left to
        # do.
        which = "that is due" if plan.notice else "left to do"
        print(one_line(f"Nothing to run: {plan.job} has no slot {which} in that span."))
        return
    span = f"from {iso(backfill.spans[0].first)} to {iso(backfill.spans[-1].last)}"
    what = one_line(f"{plural(backfill.total, 'slot')} of {plan.job}, {span}")
    if not is_dry:
        print(f"Backfilling {what}{'' if is_awaited else '; see `pycron ps`'}")
        return
    print(f"Would run {what}:", *map(iso, plan.slots), sep="\n")
    more = backfill.total - len(plan.slots)  # a plan lists only its first slots
    if more:
        print(f"and {more:,} more")


def _show_progress(name: str, updates: Iterable[Replay]) -> None:
    """Print a backfill's progress until it is over, and raise if it failed or was stopped.

    On a terminal, each update overwrites the last. Elsewhere, a line is printed every few seconds.
    """
    quiet_until = 0.0
    for backfill in updates:
        if sys.stderr.isatty() and not backfill.is_over:
            print(backfill.progress, end="\r", file=sys.stderr)
        elif backfill.is_over or time.monotonic() >= quiet_until:
            print(backfill.progress, file=sys.stderr)
            quiet_until = time.monotonic() + _SECONDS_BETWEEN_LINES
        if backfill.is_over and (backfill.stopped or backfill.failed):
            ending = f"stopped: {backfill.stopped}" if backfill.stopped else "had failures"
            hint = "`pycron logs --failed` shows what failed" if backfill.failed else None
            raise PycronError(f"the backfill of {name} {ending}", hint)
