"""Implements `pycron simulate`, which plays a crontab through on a virtual clock."""

import sys
import time
from collections.abc import Collection, Sequence
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import parse_flag
from pycron.cli.render import Caption, Cell, Column
from pycron.client.connection import Connection
from pycron.client.names import pick_name
from pycron.client.queries.stats import all_stats
from pycron.config.places import named_or_default
from pycron.errors import NotFoundError, UsageError
from pycron.model.job import looks_generated
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.simulation import report
from pycron.simulation.scenario import MAX_RUNS, Basis, Duration, Scenario, most_runs
from pycron.text import plural
from pycron.units import format_duration, parse_duration, rough_duration

_MANY_RUNS = 100_000  # enough to keep a person waiting
_COLUMNS = [
    Column("JOB", 12),
    *(Column(title, is_number=True) for title in ("RUNS", "FAILED", "SKIPPED", "OVERLAPS")),
    Column("LONGEST WAIT", is_number=True),
    Column("TAKES"),
]


def simulate(
    paths: flags.Files = None,
    span: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long to simulate.")
    ] = "7d",
    start: flags.From = None,
    durations: Annotated[
        list[str] | None,
        typer.Option(
            "--duration", metavar="JOB=DURATION", help="Pretend that a job takes this long."
        ),
    ] = None,
    failing: Annotated[
        list[str] | None,
        typer.Option("--fail", metavar="JOB", help="Pretend that this job always fails."),
    ] = None,
    max_parallel: flags.MaxParallel = None,
    options: flags.Options = None,
    tz: flags.Tz = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    as_json: flags.Json = False,
) -> None:
    """Try the files on a virtual clock, and run nothing.

    Each job is assumed to take as long as --duration says. Without that it takes its usual time,
    if it has run here before, and otherwise one second.

    \b
    Examples:
      pycron simulate crontab.txt
      pycron simulate crontab.txt --for 30d --max-parallel 2
    """
    zone = default_zone(tz)
    defaults = flags.job_options(options or [])
    first = int(parse_flag("--from", parse_moment, start or "1s", zone, time.time(), future=True))
    first = max(first, 1)  # the scheduler takes a Unix time of 0 to mean no time at all
    seconds = parse_flag("--for", parse_duration, span)
    if seconds < 1:
        raise UsageError("--for: it must be at least 1s")
    jobs = flags.load_or_exit(
        named_or_default(paths), first - 1, system=system, tz=tz, dialect=dialect, defaults=defaults
    ).jobs
    scenario = Scenario(
        jobs=jobs,
        start=first,
        end=first + seconds,
        durations=_durations(jobs, durations or [], state_dir),
        failing=frozenset(parse_flag("--fail", _job_named, name, jobs) for name in failing or []),
        max_parallel=max_parallel,
    )
    _check_size(scenario)
    found = report.simulate(scenario)
    if as_json:
        render.print_json(found.to_json(zone))
    else:
        _show(found, zone)


def _job_named(text: str, names: Collection[str]) -> str:
    """Return the job name that is, or starts with, this text."""
    try:
        return pick_name(text, names)
    except NotFoundError as error:
        # `pycron ls` would list the scheduler's jobs, but these come from files.
        hint = error.hint and error.hint.replace("pycron ls", "pycron check --json FILE")
        raise NotFoundError(error.message, hint) from None


def _durations(
    names: Collection[str], pairs: Sequence[str], state_dir: str | None
) -> dict[str, Duration]:
    """Return how long each job takes: as --duration says, else by the journal, else a guess."""
    durations = dict.fromkeys(names, Duration())
    with Connection(state_dir) as connection:
        for stats in all_stats(connection):
            if stats.duration and stats.name in durations:
                durations[stats.name] = Duration(stats.duration.p50, Basis.USUAL)
    for pair in pairs:
        name, _, text = pair.rpartition("=")
        if not name:
            raise UsageError(f"--duration: '{pair}' is not JOB=DURATION", "write it like backup=5m")
        given = Duration(parse_flag("--duration", parse_duration, text), Basis.GIVEN)
        durations[parse_flag("--duration", _job_named, name, names)] = given
    return durations


def _check_size(scenario: Scenario) -> None:
    """Refuse a simulation with too many runs, and warn a person of a long one."""
    runs = most_runs(scenario)
    total = sum(runs.values())
    if total > MAX_RUNS:
        busiest = max(runs, key=runs.__getitem__)
        raise UsageError(
            f"that is up to {total:,} runs, and the limit is {MAX_RUNS:,}",
            f"shorten --for, or leave out {busiest}, which has {runs[busiest]:,}",
        )
    if total > _MANY_RUNS and sys.stderr.isatty():
        print(f"simulating up to {total:,} runs; a shorter --for is quicker", file=sys.stderr)


def _show(found: report.Report, zone: Zone) -> None:
    """Print the result: a table of the jobs, the busiest moments, and any notes."""

    def when(at: float) -> str:
        return zone.readable(at, weekday=True)

    scenario = found.scenario
    span = format_duration(scenario.end - scenario.start)
    jobs = plural(len(found.jobs), "job")
    render.print_wrapped(f"{jobs}, for {span} from {when(scenario.start)} ({zone.name})")
    captions = [
        Caption(scenario.jobs[name].shown_command if looks_generated(name) else "")
        for name in found.jobs
    ]
    rows = [_row(found, name) for name in found.jobs]
    print("", *render.table(_COLUMNS, rows, captions), sep="\n")
    overlaps = [
        f"{when(at)}  {running} at once: {', '.join(sorted(names))}"
        for running, at, names in found.busiest
        if running > 1
    ]
    _print_section("Busiest", overlaps or ["no two runs meet"])
    if found.notes:
        _print_section("Notes", found.notes)


def _print_section(title: str, lines: Sequence[str]) -> None:
    print("\n" + render.paint(title, "bold"))
    for line in lines:
        render.print_wrapped(line, "  ")


def _row(found: report.Report, name: str) -> list[Cell | str]:
    """Return a job's cells, in the order of `_COLUMNS`."""
    job = found.jobs[name]
    seconds, basis = found.scenario.durations[name]
    counts = (f"{count:,}" for count in (job.runs, job.failed, job.skipped, job.overlaps))
    wait = rough_duration(job.longest_wait) if job.longest_wait else "-"
    takes = Cell(f"{rough_duration(seconds)} ({basis})", "dim" if basis is Basis.ASSUMED else None)
    return [name, *counts, wait, takes]
