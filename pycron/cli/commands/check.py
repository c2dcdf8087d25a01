"""`pycron check`."""

import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

import typer

from pycron.cli import flags, render
from pycron.cli.flags import read
from pycron.config.calendar_losses import Loss, count_left_out
from pycron.config.compare import compare_files
from pycron.config.dialects import get_dialect
from pycron.config.load import Loader
from pycron.config.places import named_or_default
from pycron.config.problems import Problem
from pycron.errors import with_hint
from pycron.model.job import Job
from pycron.model.left_out import why_left_out
from pycron.model.settings import Settings
from pycron.notify.targets import UrlChecker
from pycron.schedule.calendar import END, Wanted
from pycron.schedule.describe import describe
from pycron.schedule.triggers import After, Schedule
from pycron.schedule.zones import Zone, parse_moment
from pycron.text import one_line, plural, valid

_MOST_LEFT_OUT = 3


def check(
    paths: flags.Files = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    compare: Annotated[
        str | None,
        typer.Option(
            "--compare",
            metavar="DIALECT",
            help="List lines that this cron reads differently.",
            autocompletion=lambda: flags.OTHER_CRONS,
        ),
    ] = None,
    start: flags.From = None,
    tz: flags.Tz = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    as_json: flags.Json = False,
) -> None:
    """Report every problem in the files, and run nothing.

    \b
    Examples:
      pycron check crontab.txt
      pycron check --compare debian crontab.txt
    """
    urls = UrlChecker(running=False)
    loader = Loader(Settings(named_or_default(paths), system, dialect, tz=tz), check_alerts=urls)
    after = int(read("--from", parse_moment, start or "now", loader.zone, time.time(), future=True))
    loaded = compare_files(loader, get_dialect(compare), after) if compare else loader.load(after)
    urls.close()
    errors = len(loaded.errors)
    warnings = len(loaded.problems) - errors
    losses = count_left_out(loaded.jobs, after)
    if as_json:
        jobs = [_job_json(job, after, losses.get(job.name)) for job in loaded.jobs.values()]
        render.print_json({"jobs": jobs, "problems": list(map(_problem_json, loaded.problems))})
    else:
        for problem in loaded.problems:
            render.print_problem(str(problem), problem.severity)
        for skipped in loaded.skipped:
            print(one_line(f"{skipped.path}: skipped: {skipped.reason}"))
        for name, loss in losses.items():
            for line in _left_out_lines(loaded.jobs[name], after, loss):
                print(one_line(line))
        noun = "difference" if compare else "warning"
        counts = [
            plural(count, word) for count, word in ((errors, "error"), (warnings, noun)) if count
        ]
        clean = "no differences" if compare else "no problems"
        print(", ".join([plural(len(loaded.jobs), "job"), *(counts or [clean])]))
    raise SystemExit(bool(errors or (strict and warnings)))


@lru_cache(maxsize=512)
def _timing(schedule: Schedule, after: int, zone: Zone, after_on: str) -> tuple[str, list[str]]:
    """Return the schedule in words, and its next three times."""
    whole = schedule.schedule if isinstance(schedule, Wanted) else schedule
    times = islice(schedule.times_after(after), 3)
    return describe(whole, zone, after_on), list(map(zone.iso, times))


def _left_out(job: Job, after: int) -> list[dict[str, str]]:
    """Return the next few stretches in which the job's calendar takes a slot away."""
    schedule = job.schedule
    zone = job.zone
    found = []
    for interval in job.calendar.within(after + 1, END):
        start = max(after, interval.first - 1)
        first = schedule.next_after(start) or start + 1
        # A follower's slots are not known here, but it does not skip the day of one that moves.
        is_moved = isinstance(schedule, After) and any(
            move.slot in (interval.first - 1, interval.last + 1) for move in job.calendar.moves
        )
        if first <= interval.last and not is_moved:
            found.append({"from": zone.iso(first), "reason": str(why_left_out(interval))})
            if interval.last < END:
                found[-1]["until"] = zone.iso(
                    schedule.latest(start, interval.last) or interval.last
                )
        if len(found) == _MOST_LEFT_OUT:
            break
    return found


def _left_out_lines(job: Job, after: int, loss: Loss) -> Iterator[str]:
    total = plural(loss.total, loss.unit)
    yield f"{job.name}: skips {loss.left_out:,} of {total} in the coming year"
    for each in _left_out(job, after):
        first = each["from"][:10]
        last = each.get("until", "")[:10]
        if first == last:
            days = f"on {first}"
        else:
            days = f"from {first} to {last}" if last else f"from {first}"
        yield f"{job.name}: skips {days}: {each['reason']}"
    for each in _moved(job, after):
        yield f"{job.name}: moves the slot of {each['slot'][:10]} to {each['to'][:10]}"


def _moved(job: Job, after: int) -> list[dict[str, str]]:
    """Return the next few slots that run at another time."""
    calendar = job.calendar
    coming = (move for move in calendar.moves if move.at > after and not calendar.at(move.slot))
    iso = job.zone.iso
    return [{"slot": iso(slot), "to": iso(at)} for slot, at in islice(coming, _MOST_LEFT_OUT)]


def _job_json(job: Job, after: int, loss: Loss | None) -> dict[str, Any]:
    description, times = _timing(*job.as_if_started(after), job.zone, job.options.after_on)
    return {
        "name": job.name,
        "file": valid(job.origin.path),
        "line": job.line,
        "schedule": job.trigger,
        "description": description,
        "timezone": job.zone.name,
        "user": job.options.user,
        "command": job.shown_command,
        "stdin": job.stdin and valid(job.stdin),
        "next": times if job.options.enabled else [],
        **({"left_out": _left_out(job, after)} if job.calendar else {}),
        **({"moved": _moved(job, after)} if job.calendar.moves else {}),
        **({"coming_year": loss._asdict()} if loss else {}),
    }


def _problem_json(problem: Problem) -> dict[str, Any]:
    message = valid(with_hint(problem.message, problem.hint))
    place = {"file": valid(problem.file), "line": problem.line}
    return {**place, "severity": problem.severity, "message": message}
