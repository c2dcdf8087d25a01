"""`pycron kill`, `pause`, `resume` and `reload`."""

import contextlib
import re
import sys
import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import argument, option, read
from pycron.errors import PycronError, UsageError
from pycron.insight import control
from pycron.insight.access import Access
from pycron.model.job import batch_of, is_batch_name
from pycron.model.run import FOREVER
from pycron.text import listing, one_line, plural, printable
from pycron.units import format_duration, parse_duration

All = Annotated[bool, option("--all", "Every loaded job.")]


def kill(
    target: Annotated[str, argument("JOB|RUN", "A job, a task, a batch, or a run's number.")],
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """End a run's whole process tree, or cancel a waiting run or retry.

    A job's name comes first: if one is named 7, write '#7' for the run.

    \b
    Example:
      pycron kill backup
    """
    access = Access(state_dir, redis, cluster)
    reply = control.kill(access, _kill_target(access, target))
    ids = list(map(str, reply["runs"]))
    runs = f" ({len(ids)} runs)" if len(ids) > 5 else f" (run {listing(ids)})" if ids else ""
    dropped = f"; {plural(reply['dropped'], 'waiting task')} dropped" if reply["dropped"] else ""
    _report(reply, f"Stopping {reply['job']}{runs}{dropped}", as_json)


def pause(
    job: flags.AnyJob = None,
    every_job: All = False,
    length: Annotated[
        str | None, option("--for", "Resume by itself after this.", "DURATION")
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Skip a job's slots until it is resumed, across restarts too.

    \b
    Examples:
      pycron pause backup
      pycron pause --all --for 2h
    """
    seconds = read("--for", parse_duration, length) if length else None
    until = FOREVER if seconds is None else time.time() + seconds
    reply, what = _set_pause(Access(state_dir, redis, cluster), job, every_job, until)
    ending = "until `pycron resume`" if seconds is None else f"for {format_duration(seconds)}"
    _report(reply, f"Paused {what} {ending}", as_json)


def resume(
    job: flags.AnyJob = None,
    every_job: All = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Undo a pause.

    \b
    Example:
      pycron resume --all
    """
    reply, what = _set_pause(Access(state_dir, redis, cluster), job, every_job, None)
    _report(reply, f"Resumed {what}", as_json)


def reload(state_dir: flags.StateDir = None, as_json: flags.Json = False) -> None:
    """Read the files again now. A broken file keeps its last good version.

    \b
    Example:
      pycron reload
    """
    reply = Access(state_dir).ask("reload", timeout=120)
    for problem in [] if as_json else reply["problems"]:
        print(printable(problem), file=sys.stderr)
    outcome = f"{plural(reply['errors'], 'error')}; running" if reply["errors"] else "Reloaded"
    _report(reply, f"{outcome} {plural(reply['jobs'], 'job')}", as_json)
    raise typer.Exit(bool(reply["errors"]))


def _kill_target(access: Access, text: str) -> str | int:
    if is_batch_name(batch_of(text)) and text.isascii():
        return text  # it may be in a cluster's inbox, which no journal knows
    if not re.fullmatch("#?[0-9]{1,18}", text):
        return access.job_name(text)
    with contextlib.suppress(PycronError), access.journal() as journal:
        if journal.job(text):
            return text
    return int(text.removeprefix("#"))


def _set_pause(
    access: Access, job: str | None, every_job: bool, until: float | None
) -> tuple[dict[str, object], str]:
    if bool(job) == every_job:
        raise UsageError("name one job, or pass --all")
    name = access.job_name(job) if job else None
    reply = access.ask("pause", job=name, until=until)
    return reply, name or plural(reply["jobs"], "job")


def _report(reply: dict[str, object], text: str, as_json: bool) -> None:
    if as_json:
        render.print_json(reply)
    else:
        print(one_line(text))
