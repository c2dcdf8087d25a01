"""`pycron notify-test`."""

import os
import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.client.connection import Connection
from pycron.client.names import pick_name
from pycron.core.actions import Alert
from pycron.daemon.once import deliver_once
from pycron.errors import PycronError, UsageError, require_extra
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.options import read_options
from pycron.model.run import SUCCEEDED, Run
from pycron.model.task import task_job
from pycron.notify import messages, wording
from pycron.text import mask, one_line


def notify_test(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[JOB|URL]",
            help="A job whose alerts to try, or an Apprise URL.",
            autocompletion=flags.complete_job,
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--file", metavar="FILE", help="The job's file; else the scheduler's."),
    ] = None,
    notify: flags.Notify = None,
    hook: flags.NotifyCommand = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    as_json: flags.Json = False,
) -> None:
    """Send a test alert now, and say whether it was delivered.

    An env:NAME is looked up in this shell, not in the scheduler.

    \b
    Examples:
      pycron notify-test json://127.0.0.1:8000/hook
      pycron notify-test backup --file crontab.txt
    """
    if target and ("://" in target or target.startswith(("env:", "file:"))):
        notify = [target]
        target = None
    defaults = flags.job_options([], notify=notify, notify_command=hook)
    if target or file or not defaults:
        jobs = _jobs(target, file, state_dir, system=system, dialect=dialect, defaults=defaults)
    else:
        jobs = [task_job("notify-test", None, read_options(defaults))]
    channels = {
        _address(job, channel): (job, channel)
        for job in jobs
        for channel in messages.alert_channels(job)
    }
    if not channels:
        hint = "give a URL, or a job that has the notify option"
        raise UsageError("there is nothing to notify", hint)
    results = [
        {"target": mask(url) if channel >= 0 else "notify-command", "error": _send(job, channel)}
        for url, (job, channel) in channels.items()
    ]
    if as_json:
        render.print_json(results)
    else:
        for result in results:
            outcome = f"not delivered: {result['error']}" if result["error"] else "delivered"
            print(one_line(f"{result['target']}: {outcome}"))
    raise SystemExit(any(result["error"] for result in results))


def _address(job: Job, channel: int) -> str:
    return job.options.notify[channel] if channel >= 0 else job.options.notify_command or ""


def _jobs(
    name: str | None, file: str | None, state_dir: str | None, **settings: object
) -> list[Job]:
    """Load the named job, or every job, from the file or else from the scheduler's files."""
    paths = [file] if file else []
    if not file:
        with Connection(state_dir) as connection:
            scheduler = connection.scheduler
        paths = list(scheduler.files)
        settings.update(scheduler.reading)
    jobs = flags.load_or_exit([path for path in paths if path != "-"], time.time(), **settings).jobs
    return [jobs[pick_name(name, jobs)]] if name else list(jobs.values())


def _send(job: Job, channel: int) -> str | None:
    """Send a test alert through one of the job's channels. Return the reason if that fails."""
    if channel >= 0:
        require_extra("notify", "the notify option", "apprise")
    run = Run(id=0, slot=0, job=job.name, scheduled_at=time.time(), state=SUCCEEDED)
    alert = Alert(event=None, entry=Entry(run), job=job)
    body = wording.alert_body(alert, os.uname().nodename)
    try:
        return deliver_once(job, channel, body)
    except PycronError as error:
        return error.message
