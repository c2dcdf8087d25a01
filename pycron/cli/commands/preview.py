"""Implements `pycron next`, which shows a schedule in words and lists its next times.

H and ~ in a schedule stand for a value that is picked from the job's name, to spread jobs out. An
agenda is the list of coming runs of all the jobs in a file.
"""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
from pycron.cli.render import Caption, Column
from pycron.client.queries.preview import MAX_TIMES, Preview, agenda, preview
from pycron.config.problems import Report
from pycron.errors import PycronError, UsageError
from pycron.model.job import Job
from pycron.schedule.fields import has_spread
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.units import relative


def next(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[EXPR]", help="A schedule, in quotes.")
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--count",
            metavar="N",
            help="Show N times. The default is 5, or 20 with --file.",
            parser=flags.whole_number(most=MAX_TIMES),
        ),
    ] = None,
    start: flags.From = None,
    until: Annotated[
        str | None, typer.Option("--until", metavar="TIME", help="List every time up to this one.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file", metavar="FILE", help="List the coming runs of every job in this file."
        ),
    ] = None,
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="The job's name, which decides the values of H and ~."
        ),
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
    after = int(parse_flag("--from", parse_moment, start or "now", zone, time.time(), future=True))
    end = float("inf")
    if until:
        end = parse_flag("--until", parse_moment, until, zone, after, future=True)
    if count is None and not until:
        count = 20 if file else 5
    if file:
        jobs = flags.load_or_exit([file], after, system=system, tz=tz, dialect=dialect).jobs
        _show_agenda(agenda(jobs, after, count, end), zone, as_json)
        return
    expression = " ".join(words or [])
    with _reporting_mistakes(expression, is_unquoted=len(words or []) > 1) as report:
        found = preview(
            expression, zone, dialect=dialect, name=name, after=after, count=count, end=end
        )
    for warning in found.warnings:
        faulty_field = expression.split()[warning.position]
        report.warn(warning.message, warning.hint, faulty_field)
        print(report.problems[-1], file=sys.stderr)  # the one just added, laid out as by `check`
    if as_json:
        render.print_json(found.to_json())
    else:
        _show_times(found, is_from_now=not start, is_named=bool(name))


@contextlib.contextmanager
def _reporting_mistakes(expression: str, is_unquoted: bool) -> Iterator[Report]:
    """Catch a mistake in the schedule, show it as `check` would, and exit 1.

    `is_unquoted` says that the schedule came as several arguments, so the likely mistake is that
    the shell has expanded its stars. The caller can use the yielded report to lay out warnings in
    the same way.
    """
    report = Report("schedule")
    report.text = expression
    try:
        yield report
    except UsageError:
        raise  # about a flag
    except PycronError as error:
        if is_unquoted:
            hint = "put it in quotes, or the shell expands *"
            raise UsageError("that is not a schedule", hint) from None
        report.error(error)
        print(report.problems[0], file=sys.stderr)
        raise SystemExit(1) from None


def _show_times(found: Preview, is_from_now: bool, is_named: bool) -> None:
    """Print a schedule in words, and then each of its next times on a line.

    With `is_from_now`, each time also says how far off it is. `is_named` says that --name was
    given.
    """
    zone = found.zone
    render.print_wrapped(f"{found.description} ({zone.name})", style="bold")
    for slot in found.times:
        hint = "  " + render.paint(relative(slot, time.time()), "dim") if is_from_now else ""
        print(f"  {zone.local(slot):%a} {zone.iso(slot).replace('T', ' ')}{hint}")
    if found.is_over:
        print("  never: the date is past or does not exist")
    if has_spread(found.expression) and not is_named:
        print(render.paint("H and ~ depend on the job's name; give it with --name", "dim"))


def _show_agenda(slots: list[tuple[int, Job]], zone: Zone, as_json: bool) -> None:
    """Print the coming runs of a file's jobs, as a table or as JSON."""
    if as_json:
        times = [{"time": job.zone.iso(at), "job": job.name} for at, job in slots]
        render.print_json({"timezone": zone.name, "times": times})
        return
    columns = [Column(f"TIME ({zone.name})"), Column("JOB", 12, stays_whole=True)]
    rows = [[zone.readable(at, weekday=True), job.name] for at, job in slots]
    print("\n".join(render.table(columns, rows, [Caption(job.shown_command) for _, job in slots])))
