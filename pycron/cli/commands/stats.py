"""Implements `pycron stats`, which shows the totals and timings of jobs."""

from pycron.cli import flags, render
from pycron.cli.render import Caption, Cell, Column
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.names import command_if_unnamed, resolve_job
from pycron.client.queries.search import count_pruned_runs
from pycron.client.queries.stats import Spread, Stats, all_stats, job_stats
from pycron.text import one_line, plural
from pycron.units import percent, rough_duration

_BARS = "▁▂▃▄▅▆▇█"


def stats(
    job: flags.AnyJob = None,
    since: flags.Since = None,
    until: flags.Until = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show totals, success rates, durations and lateness.

    Totals cover a job's whole life, or the period that you give. Durations and lateness come from
    its last 1,000 runs if you name the job. In the full list they come from the last 100 runs
    of each, or from as few as 20 if there are over 200 jobs.

    \b
    Examples:
      pycron stats
      pycron stats backup
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        name = resolve_job(connection, job) if job else None
        period = flags.read_period(since, until, connection.zone)
        found = [job_stats(connection, name, period)] if name else all_stats(connection, period)
        commands = [] if as_json else [command_if_unnamed(connection, each.name) for each in found]
        gone = count_pruned_runs(connection, name, period) if since or until else 0
        if gone:
            render.warn(f"could not count up to {plural(gone, 'older run')}, pruned; see --keep")
    if as_json:
        render.print_json([each.to_json() for each in found])
    elif job:
        _show_one(found[0], commands[0])
    else:
        titles = ("RUNS", "OK", "MEAN", "P50", "P95", "LATE")
        numbers = [Column(title, is_number=True) for title in titles]
        columns = [Column("JOB", 12), *numbers, Column("DURATIONS")]
        print("\n".join(render.table(columns, map(_row, found), list(map(Caption, commands)))))


def _sparkline(values: list[float]) -> str:
    """Draw the values as a row of small bars, scaled to the largest."""
    top = max(values, default=0) or 1
    return "".join(_BARS[round(value / top * (len(_BARS) - 1))] for value in values)


def _row(found: Stats) -> list[Cell | str]:
    """Return a job's cells for the table of all jobs."""
    times = ["-", "-", "-"]
    if found.duration:
        mean, p50, p95, _ = found.duration
        times = [rough_duration(mean), rough_duration(p50), rough_duration(p95)]
    late = rough_duration(found.lateness.p50) if found.lateness else "-"
    rate = percent(found.success_rate)
    trend = Cell(_sparkline(found.durations[-12:]), "cyan")
    return [found.name, f"{found.runs:,}", rate, *times, late, trend]


def _format_spread(spread: Spread | None) -> str:
    """Return timings as "mean 2s  p50 1s  p95 5s  max 9s", or "-" if there are none."""
    if spread is None:
        return "-"
    return "  ".join(f"{name} {rough_duration(value)}" for name, value in spread._asdict().items())


def _show_one(found: Stats, command: str) -> None:
    """Print one job's statistics in full."""
    totals = [
        f"{count:,} {state.replace('_', ' ')}" for state, count in found.totals.items() if count
    ]
    name = render.paint(one_line(found.name), "bold")
    rate = percent(found.success_rate)
    print(f"{name}: {plural(found.runs, 'run')}, {rate} succeeded")
    render.print_command(command)
    print(f"  totals    {', '.join(totals) or '-'}")
    print(f"  duration  {_format_spread(found.duration)}")
    print(f"  lateness  {_format_spread(found.lateness)}")
    print(f"  latest    {render.paint(_sparkline(found.durations[-60:]), 'cyan') or '-'}")
