"""Implements `pycron kill`, `pause`, `resume`, `ack`, `reload`, `restart` and `stop`.

Each sends an order to the running scheduler, and prints its reply. A slot is a time at which a job
was due, and is owed while its work is undone. A concern is an open problem that `status` shows.
"""

import shlex
from collections.abc import Sequence
from itertools import combinations
from typing import Annotated

import typer

from pycron import __version__
from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
from pycron.cli.suggestions import flags_to_repeat
from pycron.client.connection import Connection
from pycron.client.names import abridged, name_for_order
from pycron.client.orders.kill import kill_target, kill_work
from pycron.client.orders.restart import restart_scheduler
from pycron.client.orders.resume import Skipped, resume_jobs
from pycron.client.orders.stop import stop_scheduler
from pycron.client.times import end_after
from pycron.errors import UsageError
from pycron.model.orders import (
    Ack,
    Acked,
    Forget,
    GivenUp,
    Killed,
    LetGo,
    Pause,
    Paused,
    Taught,
    Teach,
)
from pycron.model.requests import Reload, Reloaded, Restarted
from pycron.text import listing, one_line, plural, printable
from pycron.units import format_duration, parse_duration

_MOST_RUNS_NAMED = 5
_MOST_JOBS_LISTED = 20
_Recorded = Acked | GivenUp | Paused | Taught  # replies that have an `unrecorded` field


def kill(
    target: Annotated[
        str,
        typer.Argument(
            metavar="JOB|RUN",
            help="A job, a task, a batch, or a run's number.",
            autocompletion=flags.complete_job,
        ),
    ],
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """End a run, or cancel a waiting run or retry.

    The run's whole process tree is ended. A number means a run, unless a job has that number as
    its name; then write '#7' for run 7.

    \b
    Examples:
      pycron kill backup
    """
    with Connection(state_dir, redis, cluster) as connection:
        reply = kill_work(connection, kill_target(connection, target))
    ids = list(map(str, reply.runs))
    text = f"Stopping {reply.job}"
    if len(ids) > _MOST_RUNS_NAMED:
        text += f" ({len(ids)} runs)"
    elif ids:
        text += f" (run {listing(ids)})"
    if reply.dropped:
        text += f"; {plural(reply.dropped, 'waiting task')} dropped"
    _report(reply, text, as_json)


def pause(
    job: flags.AnyJob = None,
    every_job: Annotated[
        bool, typer.Option("--all", help="Pause everything, including tasks and jobs added later.")
    ] = False,
    length: flags.For = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Skip a job's scheduled runs until it is resumed.

    A pause lasts across restarts. `pause --all` is separate from each job's own pause, and does not
    change those. While it is on, `trigger`, `submit --wait` and `resume JOB` still work.

    \b
    Examples:
      pycron pause backup
      pycron pause --all --for 2h
    """
    seconds = parse_flag("--for", parse_duration, length) if length else None
    with Connection(state_dir, redis, cluster) as connection:
        name = _one_or_all(connection, job, every_job)
        reply = connection.ask(Pause(name, end_after(seconds)))
    undo = "pycron resume" if name else "pycron resume --all"
    ending = f"until `{undo}`" if seconds is None else f"for {format_duration(seconds)}"
    what = name or f"{plural(reply.jobs, 'job')}, and any new job or task,"
    _report(reply, f"Paused {what} {ending}", as_json)


def resume(
    job: flags.AnyJob = None,
    every_job: Annotated[
        bool, typer.Option("--all", help="Undo `pause --all`. If that is not on, resume every job.")
    ] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Undo a pause, and list the runs that it skipped.

    If you resume one job during `pause --all`, that job runs and the rest stay paused.

    \b
    Examples:
      pycron resume --all
    """
    with Connection(state_dir, redis, cluster) as connection:
        name = _one_or_all(connection, job, every_job)
        resumed = resume_jobs(connection, name)
    reply = resumed.reply
    text = f"Resumed {name or plural(reply.jobs, 'job')}"
    if reply.still_paused:
        verb = "stays" if len(reply.still_paused) == 1 else "stay"
        text += f"; {abridged(reply.still_paused)} {verb} paused"
    more_flags = flags_to_repeat(state_dir, redis, cluster)
    if as_json:
        render.print_json(resumed.to_json(more_flags))
    else:
        print(one_line(text))
        _list_skipped(resumed.skipped, more_flags)
    _warn_if_unrecorded(reply)


def _list_skipped(skipped: Sequence[Skipped], more_flags: Sequence[str]) -> None:
    """Print the slots that each job skipped, with the command that would run them."""
    for each in skipped[:_MOST_JOBS_LISTED]:
        when = f"at {each.first}" if each.slots == 1 else f"from {each.first} to {each.last}"
        print(one_line(f"{each.job} skipped {plural(each.slots, 'slot')}, {when}"))
        render.print_command(each.command)
        command = each.backfill(more_flags)
        if command:
            print(f"  to make up for that: {one_line(shlex.join(command))}")
    unlisted = len(skipped[_MOST_JOBS_LISTED:])
    if unlisted:
        print(f"{plural(unlisted, 'other job')} skipped slots too; see `pycron logs`")


def ack(
    job: flags.AnyJob = None,
    scheduler: Annotated[
        bool, typer.Option("--scheduler", help="Quiet the scheduler's own concerns, not a job's.")
    ] = False,
    let_go: Annotated[
        bool, typer.Option("--let-go", help="Give up on the work that the job has left undone.")
    ] = False,
    normal: Annotated[
        bool, typer.Option("--normal", help="Accept as normal whatever made the job suspect.")
    ] = False,
    forget: Annotated[bool, typer.Option("--forget", help="Undo every --normal.")] = False,
    length: flags.For = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Acknowledge a job's problems, to stop the reminders.

    A concern is an open problem that `pycron status` shows. Once acknowledged it stays listed until
    it clears, but it sends no reminder and does not make `status` exit 1.

    With --let-go, pycron stops counting the runs that failed or were missed as work still to do.
    `pycron backfill` can still run them.

    With --normal, whatever made a successful run suspect (a line of output, its duration or its
    output's size) is accepted from now on.

    \b
    Examples:
      pycron ack backup
      pycron ack backup --for 4h
      pycron ack backup --let-go
      pycron ack sync --normal
      pycron ack sync --forget
    """
    if bool(job) == scheduler:  # both, or neither
        raise UsageError("name one job, or pass --scheduler")
    # At most one of these may be given, and only --for also applies to the scheduler.
    modes = {"--let-go": let_go, "--normal": normal, "--forget": forget, "--for": length}
    for one, other in combinations(modes, 2):
        flags.not_both(one, modes[one], other, modes[other])
    for mode in ("--let-go", "--normal", "--forget"):
        flags.not_both(mode, modes[mode], "--scheduler", scheduler)
    seconds = parse_flag("--for", parse_duration, length) if length else None
    with Connection(state_dir, redis, cluster) as connection:
        name = name_for_order(connection, job) if job else None
        if name and normal:  # teach pycron that what made the job suspect is normal for it
            _report_normal(connection.ask(Teach(name)), as_json)
        elif name and forget:
            _report_normal(connection.ask(Forget(name)), as_json)
        elif name and let_go:
            reply = connection.ask(LetGo(name))
            _report(reply, f"Gave up {plural(reply.slots, 'owed slot')} of {reply.job}", as_json)
        else:
            _quiet_concerns(connection, name, seconds, as_json)


def _quiet_concerns(
    connection: Connection, name: str | None, seconds: float | None, as_json: bool
) -> None:
    """Stop the reminders of a job's concerns, or of the scheduler's own if `name` is None.

    That lasts for `seconds`, or if that is None, until the concerns clear.
    """
    reply = connection.ask(Ack(name, end_after(seconds)))
    ending = "until that clears" if seconds is None else f"for {format_duration(seconds)}"
    what = f"{reply.job} ({listing(reply.kinds)})" if reply.job else "the scheduler's concerns"
    _report(reply, f"Quieted {what} {ending}", as_json)


def _report_normal(reply: Taught, as_json: bool) -> None:
    """Print what now counts as normal for a job, after --normal or --forget."""
    items = reply.lesson.in_words  # there are none after --forget
    text = f"Now normal for {reply.job}:" if items else f"Forgot what {reply.job} was taught"
    _report(reply, text, as_json)
    if not as_json:
        for item in items:
            print(f"  {one_line(item)}")


def reload(state_dir: flags.StateDir = None, as_json: flags.Json = False) -> None:
    """Make the scheduler read its files again now.

    If a file has errors, the scheduler keeps using its last good version.

    \b
    Examples:
      pycron reload
    """
    reply = Connection(state_dir).ask(Reload())
    if not as_json:
        for problem in reply.problems:
            render.print_notice(printable(problem))
    outcome = f"{plural(reply.errors, 'error')}; running" if reply.errors else "Reloaded"
    _report(reply, f"{outcome} {plural(reply.jobs, 'job')}", as_json)
    raise SystemExit(1 if reply.errors else 0)


def restart(state_dir: flags.StateDir = None, as_json: flags.Json = False) -> None:
    """Replace the scheduler with the installed version.

    Running jobs notice nothing. The new version is tried first, and if it would not start, the
    old one goes on running.

    \b
    Examples:
      pycron restart
    """
    reply = restart_scheduler(Connection(state_dir))
    text = f"Restarted: pycron {reply.new_version} has replaced {reply.old_version}"
    if reply.runs:
        text += f", and has taken over {plural(reply.runs, 'run')}"
    _report(reply, text, as_json)
    if reply.new_version != __version__:
        render.warn(
            f"this command is pycron {__version__}, but the scheduler was started from another "
            "installation; to switch, stop it and start it from this one"
        )


def stop(
    at_once: Annotated[
        bool, typer.Option("--now", help="End running jobs now, instead of waiting for them.")
    ] = False,
    max_wait: Annotated[
        str | None,
        typer.Option("--max-wait", metavar="DURATION", help="Stop waiting after this long."),
    ] = None,
    state_dir: flags.StateDir = None,
) -> None:
    """Stop the scheduler, and wait until it has gone.

    \b
    Examples:
      pycron stop
    """
    timeout = parse_flag("--max-wait", parse_duration, max_wait) if max_wait else None

    def print_progress(text: str) -> None:
        render.print_notice(render.wrapped(text))

    stop_scheduler(Connection(state_dir), at_once, timeout, print_progress)
    print("Stopped")


def _one_or_all(connection: Connection, job: str | None, every_job: bool) -> str | None:
    """Return the job's name, or None for --all. Exactly one of them must be given."""
    if bool(job) == every_job:
        raise UsageError("name one job, or pass --all")
    return name_for_order(connection, job) if job else None


def _report(reply: _Recorded | Killed | Reloaded | Restarted, text: str, as_json: bool) -> None:
    """Print the reply as JSON, or else print `text`.

    Warn if the order is not in the journal yet, since a restart would then undo it.
    """
    if as_json:
        render.print_json(reply.to_json())
    else:
        print(one_line(text))
    if isinstance(reply, _Recorded):
        _warn_if_unrecorded(reply)


def _warn_if_unrecorded(reply: _Recorded) -> None:
    if reply.unrecorded:
        risk = "the journal has not recorded this yet, and a restart before it does will undo it"
        render.warn(risk)
