"""Implements `pycron check`, which reports the problems in crontabs and TOML files.

A slot is a time at which a job is due. A job's calendar may leave slots out, or move them to
another time. A `Loss` counts the slots that a calendar leaves out in the coming year. A follower
runs after another job. `after` is the Unix time from which to look ahead.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, NamedTuple

import typer

from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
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
from pycron.schedule.calendar import END, AllowedSlots, LeftOut
from pycron.schedule.describe import describe
from pycron.schedule.triggers import After, Schedule
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.text import one_line, plural, valid

_MOST_LEFT_OUT = 3  # periods, or moved slots, that are listed for one job


class _Report(NamedTuple):
    """Holds all that was found in the files."""

    jobs: list[tuple[Job, Loss | None]]
    problems: list[Problem]
    skipped: list[Skipped]  # files that were not read

    @property
    def errors(self) -> int:
        return sum(problem.severity == "error" for problem in self.problems)

    @property
    def warnings(self) -> int:
        return len(self.problems) - self.errors


def check(
    paths: flags.Files = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    each: Annotated[
        bool, typer.Option("--each", help="Check each file alone, as if on its own machine.")
    ] = False,
    elsewhere: Annotated[
        bool,
        typer.Option(
            "--elsewhere",
            help="Check for another machine: ignore this one's users, variables and paths.",
        ),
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
    after = int(parse_flag("--from", parse_moment, start or "now", zone, time.time(), future=True))
    report = _check_files(settings, after, compare, each=each, elsewhere=elsewhere)
    if as_json:
        jobs = [_job_json(job, after, loss) for job, loss in report.jobs]
        render.print_json({"jobs": jobs, "problems": list(map(_problem_json, report.problems))})
    else:
        _print_report(report, after, is_comparison=bool(compare))
    has_failed = report.errors or (strict and report.warnings)
    raise SystemExit(1 if has_failed else 0)


def _check_files(
    settings: Settings, after: int, compare: str | None, *, each: bool, elsewhere: bool
) -> _Report:
    """Load the files, and gather their jobs and problems.

    `compare` names another cron. Each line that it would read differently counts as a problem. With
    `each`, every file is loaded alone. With `elsewhere`, this machine's users, variables and paths
    are ignored.
    """
    # A group is the settings for files that are loaded together.
    groups, skipped = _file_by_file(settings) if each else ([settings], [])
    report = _Report(jobs=[], problems=[], skipped=skipped)
    with closing(UrlChecker(running=False, elsewhere=elsewhere)) as urls:
        for group in groups:
            urls.forget_jobs()  # with --each, one file's jobs cannot clash with another's
            loader = Loader(group, check_alerts=urls, elsewhere=elsewhere)
            if compare:
                loaded = compare_files(loader, get_dialect(compare), after)
            else:
                loaded = loader.load(after)
            losses = count_left_out(loaded.jobs, after)
            for name, job in loaded.jobs.items():
                # With --elsewhere a calendar at an absolute path is not read, so the count of
                # left-out slots would be wrong.
                has_unread_calendar = (
                    elsewhere and without_absolute_calendars(job.options) != job.options
                )
                report.jobs.append((job, None if has_unread_calendar else losses.get(name)))
            report.problems.extend(loaded.problems)
            report.skipped.extend(loaded.skipped)
    return report


def _print_report(report: _Report, after: int, is_comparison: bool) -> None:
    """Print the problems, the skipped files, what calendars leave out, and a line of totals."""
    for problem in report.problems:
        render.print_problem(str(problem), problem.severity)
    for file in report.skipped:
        print(one_line(f"{file.path}: skipped: {file.reason}"))
    for job, loss in report.jobs:
        if loss:
            for line in _left_out_lines(job, after, loss):
                print(one_line(line))
    totals = [plural(len(report.jobs), "job")]
    if report.errors:
        totals.append(plural(report.errors, "error"))
    if report.warnings:
        totals.append(plural(report.warnings, "difference" if is_comparison else "warning"))
    if not report.problems:
        totals.append("no differences" if is_comparison else "no problems")
    print(", ".join(totals))


def _file_by_file(settings: Settings) -> tuple[list[Settings], list[Skipped]]:
    """Return one `Settings` for each file, to load it alone, and the files that are skipped."""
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
    """Return the schedule in words, and its next three times. It is cached, as jobs share these.

    The times take the job's calendar into account, but the words do not mention the calendar.
    `after_on` is the job's option that says after which results a follower runs, and is part of its
    description.
    """
    without_calendar = schedule.schedule if isinstance(schedule, AllowedSlots) else schedule
    times = islice(schedule.times_after(after), 3)
    return describe(without_calendar, zone, after_on), list(map(zone.iso, times))


def _left_out(job: Job, after: int) -> list[dict[str, str]]:
    """Return the next few periods in which the job's calendar leaves a slot out, for JSON."""
    intervals = job.calendar.within(after + 1, END)
    periods = (_period_left_out(job, interval, after) for interval in intervals)
    return list(islice(filter(None, periods), _MOST_LEFT_OUT))


def _period_left_out(job: Job, interval: LeftOut, after: int) -> dict[str, str] | None:
    """Describe the slots that a job loses in one interval of its calendar, or return None if none.

    "from" is the first lost slot, and "until" is the last. An endless interval has no "until". A
    job with no times of its own, such as a follower, gets the interval's two ends instead.
    """
    just_before = max(after, interval.first - 1)
    first = job.schedule.next_after(just_before) or just_before + 1
    has_slot = first <= interval.last
    if not has_slot or _follower_is_moved(job, interval):
        return None
    period = {"from": job.zone.iso(first), "reason": str(why_left_out(interval))}
    if interval.last < END:
        last = job.schedule.latest(just_before, interval.last) or interval.last
        period["until"] = job.zone.iso(last)
    return period


def _follower_is_moved(job: Job, interval: LeftOut) -> bool:
    """Return whether the job is a follower whose slot in this interval is moved, not skipped.

    Such an interval must not be listed as a loss. A follower has no times of its own, so its slots
    cannot be looked up. But a calendar that moves a slot cuts that slot's second out of the
    left-out interval, which leaves a piece on each side. So an interval that ends just before a
    moved slot, or begins just after one, is such a piece.
    """
    if not isinstance(job.schedule, After):
        return False
    neighbours = (interval.first - 1, interval.last + 1)
    return any(move.slot in neighbours for move in job.calendar.moves)


def _left_out_lines(job: Job, after: int, loss: Loss) -> Iterator[str]:
    """Yield lines on how much the job's calendar leaves out, and on the next few cases."""
    total = plural(loss.total, loss.unit)
    yield f"{job.name}: skips {loss.left_out:,} of {total} in the coming year"
    for period in _left_out(job, after):
        first = _date_of(period["from"])
        last = _date_of(period.get("until", ""))
        if first == last:
            days = f"on {first}"
        elif last:
            days = f"from {first} to {last}"
        else:
            days = f"from {first}"
        yield f"{job.name}: skips {days}: {period['reason']}"
    for move in _moved(job, after):
        yield f"{job.name}: moves the slot of {_date_of(move['slot'])} to {_date_of(move['to'])}"


def _date_of(iso_time: str) -> str:
    return iso_time.partition("T")[0]


def _moved(job: Job, after: int) -> list[dict[str, str]]:
    """Return the next few slots that the job's calendar moves, each with its new time, for JSON."""
    calendar = job.calendar
    # If a move's new time is left out too, the calendar goes on leaving out the original slot. That
    # slot is skipped, so do not list it as moved.
    coming = (move for move in calendar.moves if move.at > after and not calendar.at(move.slot))
    iso = job.zone.iso
    return [{"slot": iso(slot), "to": iso(at)} for slot, at in islice(coming, _MOST_LEFT_OUT)]


def _job_json(job: Job, after: int, loss: Loss | None) -> dict[str, Any]:
    """Describe a job for --json, with its next times and what its calendar leaves out or moves."""
    # Predict its runs as if a scheduler started at `after`, so that any initial delay counts.
    schedule, first_after = job.as_if_started(after)
    description, times = _timing(schedule, first_after, job.zone, job.options.after_on)
    report: dict[str, Any] = {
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
    }
    if job.calendar:
        report["left_out"] = _left_out(job, after)
    if job.calendar.moves:
        report["moved"] = _moved(job, after)
    if loss:
        report["coming_year"] = loss._asdict()
    return report


def _problem_json(problem: Problem) -> dict[str, Any]:
    message = valid(with_hint(problem.message, problem.hint))
    place = {"file": valid(problem.file), "line": problem.line}
    return {**place, "severity": problem.severity, "message": message}
