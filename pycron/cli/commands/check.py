"""`pycron check`."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

import typer

from pycron.cli import flags, render
from pycron.cli.flags import read
from pycron.config.builder import without_absolute_calendars
from pycron.config.calendar_losses import Loss, count_left_out
from pycron.config.compare import compare_files
from pycron.config.dialects import get_dialect
from pycron.config.discover import File, Finder, Missing, Skipped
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
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.text import one_line, plural, valid

_MOST_LEFT_OUT = 3


def check(
    paths: flags.Files = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    each: Annotated[
        bool, typer.Option("--each", help="Judge each file alone, as if on its own machine.")
    ] = False,
    elsewhere: Annotated[
        bool,
        typer.Option("--elsewhere", help="Ignore this machine's users, variables and paths."),
    ] = False,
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
      pycron check --each --elsewhere crontab.txt
      pycron check --compare debian crontab.txt
    """
    settings = Settings(named_or_default(paths), system, dialect, tz=tz)
    zone = default_zone(tz)
    after = int(read("--from", parse_moment, start or "now", zone, time.time(), future=True))
    groups, skipped = _file_by_file(settings) if each else ([settings], [])
    problems: list[Problem] = []
    jobs: list[tuple[Job, Loss | None]] = []
    with closing(UrlChecker(running=False, elsewhere=elsewhere)) as urls:
        for group in groups:
            urls.forget_jobs()
            loader = Loader(group, check_alerts=urls, elsewhere=elsewhere)
            loaded = (
                compare_files(loader, get_dialect(compare), after)
                if compare
                else loader.load(after)
            )
            losses = count_left_out(loaded.jobs, after)
            for name, job in loaded.jobs.items():
                has_unread_calendar = (
                    elsewhere and without_absolute_calendars(job.options) != job.options
                )
                jobs.append((job, None if has_unread_calendar else losses.get(name)))
            problems += loaded.problems
            skipped += loaded.skipped
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = len(problems) - errors
    if as_json:
        shown = [_job_json(job, after, loss) for job, loss in jobs]
        render.print_json({"jobs": shown, "problems": list(map(_problem_json, problems))})
    else:
        for problem in problems:
            render.print_problem(str(problem), problem.severity)
        for file in skipped:
            print(one_line(f"{file.path}: skipped: {file.reason}"))
        for job, loss in jobs:
            for line in _left_out_lines(job, after, loss) if loss else ():
                print(one_line(line))
        noun = "difference" if compare else "warning"
        counts = [
            plural(count, word) for count, word in ((errors, "error"), (warnings, noun)) if count
        ]
        clean = "no differences" if compare else "no problems"
        print(", ".join([plural(len(jobs), "job"), *(counts or [clean])]))
    raise SystemExit(bool(errors or (strict and warnings)))


def _file_by_file(settings: Settings) -> tuple[list[Settings], list[Skipped]]:
    """Return the settings that load each file alone, and what the folders hold besides."""
    groups, skipped = [], []
    for found in Finder(settings).find():
        if isinstance(found, File):
            groups.append(settings._replace(paths=[found.source.path], system=found.source.system))
        elif isinstance(found, Missing):  # loading it says why
            groups.append(settings._replace(paths=[found.path]))
        elif isinstance(found, Skipped):
            skipped.append(found)
    return groups, skipped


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
