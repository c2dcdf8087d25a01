"""Implements `pycron notify-test`, which sends a test alert.

A channel is a number that picks one of a job's alert targets: one of its URLs, or its hook, which
is the shell command in its `notify-command` option.
"""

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
            help="An Apprise URL, or a job whose alert targets to test.",
            autocompletion=flags.complete_job,
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file", metavar="FILE", help="Read the job from this file, not the scheduler's."
        ),
    ] = None,
    notify: flags.Notify = None,
    hook: flags.NotifyCommand = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    as_json: flags.Json = False,
) -> None:
    """Send a test alert now, and say whether it was delivered.

    A target of the form env:NAME is read from this shell's environment, not the scheduler's.

    \b
    Examples:
      pycron notify-test json://127.0.0.1:8000/hook
      pycron notify-test backup --file crontab.txt
    """
    job_name = target
    if target and _is_url(target):
        notify = [target]
        job_name = None
    defaults = flags.job_options([], notify=notify, notify_command=hook)
    has_only_addresses = defaults and not job_name and not file
    if has_only_addresses:  # an alert needs a job, so make one up
        jobs = [task_job("notify-test", None, read_options(defaults))]
    else:
        jobs = _jobs(job_name, file, state_dir, system=system, dialect=dialect, defaults=defaults)
    results = _test_targets(jobs)
    if not results:
        hint = "give a URL, or a job that has the notify option"
        raise UsageError("there is nothing to notify", hint)
    if as_json:
        render.print_json(results)
    else:
        for result in results:
            outcome = f"not delivered: {result['error']}" if result["error"] else "delivered"
            print(one_line(f"{result['target']}: {outcome}"))
    has_failed = any(result["error"] for result in results)
    raise SystemExit(1 if has_failed else 0)


def _is_url(target: str) -> bool:
    """Say whether the argument is a URL, env:NAME or file:PATH, and so is not a job's name."""
    return "://" in target or target.startswith(("env:", "file:"))


def _test_targets(jobs: list[Job]) -> list[dict[str, str | None]]:
    """Send a test alert to each of the jobs' targets, and return each target's name and error.

    A target that several jobs share is tested once.
    """
    by_address = {
        _address(job, channel): (job, channel)
        for job in jobs
        for channel in messages.alert_channels(job)
    }
    results = []
    for address, (job, channel) in by_address.items():
        shown = mask(address) if messages.is_url(channel) else "notify-command"
        results.append({"target": shown, "error": _send(job, channel)})
    return results


def _address(job: Job, channel: int) -> str:
    """Return the URL or the shell command that one of a job's channels stands for."""
    if messages.is_url(channel):
        return job.options.notify[channel]
    return job.options.notify_command or ""


def _jobs(
    name: str | None, file: str | None, state_dir: str | None, **settings: object
) -> list[Job]:
    """Load the named job, or every job, from the file or else from the scheduler's files."""
    paths = [file] if file else []
    if not file:
        with Connection(state_dir) as connection:
            scheduler = connection.scheduler
        paths = list(scheduler.files)
        settings.update(scheduler.reading)  # parse the files with the scheduler's dialect and so on
    paths = [path for path in paths if path != "-"]  # the scheduler's stdin cannot be read again
    jobs = flags.load_or_exit(paths, time.time(), **settings).jobs
    return [jobs[pick_name(name, jobs)]] if name else list(jobs.values())


def _send(job: Job, channel: int) -> str | None:
    """Send a test alert through one of the job's channels. Return the reason if that fails."""
    if messages.is_url(channel):
        require_extra("notify", "the notify option", "apprise")
    run = Run(id=0, slot=0, job=job.name, scheduled_at=time.time(), state=SUCCEEDED)
    alert = Alert(event=None, entry=Entry(run), job=job)  # an alert with no event is a test
    body = wording.alert_body(alert, os.uname().nodename)
    try:
        return deliver_once(job, channel, body)
    except PycronError as error:
        return error.message
