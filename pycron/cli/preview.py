"""`pycron next`."""

import heapq
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import argument, option, read
from pycron.cli.render import Cell, Column
from pycron.config.dialects import get_dialect
from pycron.config.problems import Report
from pycron.errors import PycronError, UsageError
from pycron.schedule.cron import Cron
from pycron.schedule.describe import describe
from pycron.schedule.fields import has_spread
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import At, Schedule
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.units import relative

MAX_TIMES = 1_000_000


def command(
    words: Annotated[list[str] | None, argument("[EXPR]", "A schedule, in quotes.")] = None,
    count: Annotated[
        int | None, option("-n --count", "How many times; else 5.", "N", min=0, max=MAX_TIMES)
    ] = None,
    start: flags.From = None,
    until: Annotated[
        str | None, option("--until", "List every time up to this one.", "TIME")
    ] = None,
    file: Annotated[str | None, option("--file", "List a whole file's agenda.", "FILE")] = None,
    name: Annotated[
        str, option("--name", "The job's name, which fixes H and ~.", "NAME", show_default=False)
    ] = "",
    tz: flags.Tz = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    as_json: flags.Json = False,
) -> None:
    """Show a schedule in words, and its next times.

    \b
    Examples:
      pycron next "0 */5 9-17 * * 1-5"
      pycron next "30 2 * * *" --tz America/New_York --from 2027-03-13
      pycron next --file crontab.txt --until 1h
    """
    if bool(words) == bool(file):
        raise UsageError("give a schedule or --file", 'for example: pycron next "*/5 * * * *"')
    zone = default_zone(tz)
    after = int(read("--from", parse_moment, start or "now", zone, time.time(), future=True))
    end = read("--until", parse_moment, until, zone, after, future=True) if until else float("inf")
    if count is None and not until:
        count = 20 if file else 5
    if file:
        jobs = flags.load_or_exit([file], after, system=system, tz=tz, dialect=dialect).jobs
        plans = {job.name: job.as_if_started(after) for job in jobs.values() if job.options.enabled}
        _refuse_flood(plans.values(), end, count)
        slots = islice(takewhile(lambda slot: slot[0] <= end, _agenda(plans)), count)
        rows = [(at, jobs[job].name, jobs[job].zone, jobs[job].command) for at, job in slots]
        _show_agenda(rows, zone, as_json)
        return
    expression = " ".join(words or [])
    schedule = _parse(expression, zone, name, dialect, is_unquoted=len(words or []) > 1)
    _refuse_flood([(schedule, after)], end, count)
    times = list(islice(takewhile(lambda slot: slot <= end, schedule.times_after(after)), count))
    if as_json:
        head = {"expression": expression, "description": describe(schedule, zone)}
        render.print_json({**head, "timezone": zone.name, "times": list(map(zone.iso, times))})
        return
    render.print_wrapped(f"{describe(schedule, zone)} ({zone.name})", style="bold")
    for slot in times:
        hint = "" if start else "  " + render.paint(relative(slot, time.time()), "dim")
        print(f"  {zone.local(slot):%a} {zone.iso(slot).replace('T', ' ')}{hint}")
    if isinstance(schedule, Cron | At) and schedule.next_after(after) is None:
        print("  never: the date is past or does not exist")
    if has_spread(expression) and not name:
        print(render.paint("H and ~ depend on the job's name; give it with --name", "dim"))


def _parse(expression: str, zone: Zone, name: str, dialect: str, is_unquoted: bool) -> Schedule:
    report, syntax = Report("schedule"), get_dialect(dialect).syntax
    report.text = expression
    try:
        schedule, warnings = parse_schedule(expression, zone, name, syntax)
    except PycronError as error:
        if is_unquoted:
            raise UsageError(
                "that is not a schedule", "put it in quotes, or the shell expands *"
            ) from None
        report.error(error)
        print(report.problems[0], file=sys.stderr)
        raise typer.Exit(1) from None
    for warning in warnings:
        report.warn(warning.message, warning.hint, expression.split()[warning.position])
        print(report.problems[-1], file=sys.stderr)
    return schedule


def _refuse_flood(plans: Iterable[tuple[Schedule, int]], end: float, count: int | None) -> None:
    counts = (schedule.count(after, int(end)) for schedule, after in plans)
    if count is None and sum(counts) > MAX_TIMES:
        raise UsageError(f"that is more than the limit of {MAX_TIMES:,} times", "add -n")


def _agenda(plans: dict[str, tuple[Schedule, int]]) -> Iterator[tuple[int, str]]:
    def slots(name: str) -> Iterator[tuple[int, str]]:
        schedule, after = plans[name]
        return ((slot, name) for slot in schedule.times_after(after))

    return heapq.merge(*map(slots, plans))


def _show_agenda(slots: list[tuple[int, str, Zone, str]], zone: Zone, as_json: bool) -> None:
    if as_json:
        times = [{"time": own.iso(at), "job": job} for at, job, own, _ in slots]
        render.print_json({"timezone": zone.name, "times": times})
        return
    columns = [Column(f"TIME ({zone.name})"), Column("JOB", 12), Column("COMMAND", 10)]
    rows: list[list[Cell | str]] = [
        [f"{zone.local(at):%a %Y-%m-%d %H:%M:%S}", job, Cell(command, "dim")]
        for at, job, _, command in slots
    ]
    print("\n".join(render.table(columns, rows)))
