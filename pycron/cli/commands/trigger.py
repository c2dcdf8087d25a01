"""Implements `pycron trigger`, which runs a job now.

A trial is a test run, which does not count as the job's work. With --file the job runs in this
process, and no scheduler is involved.
"""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.printer import relay, say_if_failed, write_raw
from pycron.client.connection import Connection
from pycron.client.names import name_for_order, pick_name
from pycron.client.orders.trigger import follower_notice, trigger_job, trigger_order
from pycron.client.queries.following import wait_for_runs
from pycron.client.queries.output import Output
from pycron.client.queries.runs import RunView
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.orders import Trial, Trigger
from pycron.model.output import Chunk, with_gaps_marked
from pycron.model.run import Run
from pycron.process.capture import Capture
from pycron.text import listing, one_line


def trigger(
    job: flags.JobName,
    wait: flags.Wait = False,
    trial: Annotated[
        bool,
        typer.Option(
            "--trial",
            help="Make it a test run, which starts no other job, sends no alert, and "
            "does not count as the job's work.",
        ),
    ] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("-e", "--env", metavar="NAME=VALUE", help="Set a variable; implies --trial."),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file",
            metavar="FILE",
            help="Read the job from this file and run it here, without a scheduler.",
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
    """Run a job now, even if it is paused or disabled.

    It does not wait for the jobs in its `needs` option. If the job exits with one of its
    `skip-codes`, this command exits 0. Variables set with -e are stored with the run, so they must
    not be secrets.

    \b
    Examples:
      pycron trigger backup --wait
      pycron trigger backup -e DRY_RUN=1 --wait
      pycron trigger backup --file crontab.txt
    """
    if file:
        jobs = flags.load_or_exit([file], time.time(), system=system, tz=tz, dialect=dialect).jobs
        found = jobs[pick_name(job, jobs)]
        order = trigger_order(found.name, found.options, trial, assignments or ())
        raise _run_here(found, jobs.values(), order, as_json)
    connection = Connection(state_dir, redis, cluster)
    name = name_for_order(connection, job)
    is_trial = trial or bool(assignments)
    # Warn if the job normally runs after others. The warning may say what work the job has left
    # undone, so look it up now, before the run changes that.
    notice = None if is_trial else follower_notice(connection, name)
    reply = trigger_job(connection, name, trial, assignments or ())
    render.print_notice(notice and one_line(notice))
    if wait:
        raise relay(wait_for_runs(connection, reply.runs, whole=as_json), as_json)
    if as_json:
        render.print_json(reply.to_json())
    else:
        ids = list(map(str, reply.runs))
        runs = f"runs {listing(ids)}" if len(ids) > 1 else f"run {ids[0]}"
        verb = "Trying" if is_trial else "Triggered"
        print(one_line(f"{verb} {reply.job} as {runs}; see `pycron logs -f --run {ids[0]}`"))


def _run_here(job: Job, others: Iterable[Job], order: Trigger | Trial, as_json: bool) -> SystemExit:
    """Run the job in this process, with no scheduler, and return the exit to raise.

    The job's output is printed as it comes, or with `as_json` when each run ends. The exit's status
    is that of the first run that failed with no retry to come, or else 0. `others` are all the jobs
    in the job's file.
    """
    from pycron.daemon.once import run_once  # most of a scheduler, which only --file needs

    captures: dict[int, Capture] = {}  # each run's output so far, which only --json collects
    statuses = []  # of each run's last attempt

    def on_output(run: Run, stream: int, data: bytes) -> None:
        if as_json:
            captures.setdefault(run.id, Capture(run.id, job.options.max_output)).add(stream, data)
        else:
            write_raw([Chunk(run.id, offset=0, stream=stream, data=data)])

    def on_end(run: Run) -> None:
        unnumbered = run._replace(id=0)  # it is in no journal, so its id means nothing to the user
        view = RunView(
            Entry(unnumbered), zone_of=lambda _: job.zone, command_of=lambda _: job.command
        )
        if as_json:
            kept = captures.pop(run.id, Capture()).drain()  # an empty one if it printed nothing
            chunks = list(with_gaps_marked(item for item in kept if isinstance(item, Chunk)))
            render.print_json(Output(run=view, chunks=chunks).to_json())
        elif run.exit.result:  # what the function of a `call` job returned
            print(run.exit.result)
        say_if_failed(view)
        if run.retry_at is None:
            statuses.append(view.exit_status)

    if job.options.urls or job.options.notify_command:
        note = f"pycron: with --file, {job.name} sends no alerts or pings, and runs no hook"
        print(one_line(note), file=sys.stderr)
    run_once(job, others, order, on_output, on_end)
    failures = [status for status in statuses if status != 0]
    return SystemExit(failures[0] if failures else 0)
