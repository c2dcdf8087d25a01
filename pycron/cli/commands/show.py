"""Implements `pycron show`, which prints all that is known about one job.

A step is a job in the same pipeline. A concern is an open problem that `pycron status` shows.
"""

from collections.abc import Iterable

from pycron.cli import flags, render
from pycron.cli.printer import Printer
from pycron.cli.render import Cell, Column
from pycron.cli.suggestions import flags_to_repeat
from pycron.cli.summaries import print_concern
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.names import resolve_job
from pycron.client.queries.details import JobDetails, job_details
from pycron.client.queries.output import Output
from pycron.client.queries.pipeline import Step
from pycron.model.options import option_as_text
from pycron.text import one_line, plural
from pycron.units import percent, relative, rough_duration

_SOURCES = {
    "job": "set for this job",
    "file": "from its file's defaults",
    "flags": "from the flags of pycron run",
    "dialect": "from the dialect",
}


def show(
    job: flags.JobName,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show everything about one job.

    It shows the job's definition, next times, pipeline, open problems and last runs.

    \b
    Examples:
      pycron show backup
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        connection.require_journal()
        found = job_details(connection, resolve_job(connection, job))
        if as_json:
            render.print_json(found.to_json())
            return
        _print_facts(found)
        if not connection.is_live():
            render.print_notice("No scheduler is running, so nothing will start.")
        if found.pipeline.steps:
            _print_pipeline(found)
        if found.job.concerns:
            print("\n" + render.paint("Concerns", "bold"))
        for concern in found.job.concerns:
            print_concern(concern, flags_to_repeat(state_dir, redis, cluster))
        print("\n" + render.paint("Last runs" if found.runs else "No runs yet", "bold"))
        printer = Printer(found.job.zone, None, in_cluster=bool(connection.scheduler.cluster))
        for run in found.runs:
            printer.show(Output(run=run, chunks=[]))


def _print_facts(found: JobDetails) -> None:
    """Print the job's name and state, and below them its definition, next times and statistics."""
    job = found.job
    listing = job.listing
    stats = found.stats
    states = render.state_cell(*job.conditions).painted
    print(f"{render.paint(one_line(job.name), 'bold')}: {states}")
    if listing.command:
        _print_fact("command", [listing.command])
    _print_fact("schedule", [listing.trigger, f"{job.in_words} ({listing.zone})"])
    if listing.file:
        _print_fact("defined", [f"{listing.file}:{listing.line}"])
    _print_fact("options", _option_lines(found))
    times = [
        f"{job.zone.readable(at, weekday=True)}  {relative(at, job.now)}" for at in found.times
    ]
    _print_fact("next", times)
    if stats.duration:
        usual = rough_duration(stats.duration.p50)
        longest = rough_duration(stats.duration.max)
        _print_fact("takes", [f"usually {usual}, at most {longest}"])
        rate = percent(stats.success_rate)
        _print_fact("record", [f"{plural(stats.runs, 'run')}, {rate} succeeded"])
    _print_fact("normal", found.normal)  # what was accepted with `pycron ack --normal`


def _option_lines(found: JobDetails) -> list[str]:
    """Return a line for each option that was set: KEY=VALUE, and then where it was set."""
    pairs = {}
    for key, value in found.options.items():
        text = "none" if value in (None, []) else option_as_text(key, value)
        pairs[key] = f"{key}={text}"
    width = min(30, max(map(len, pairs.values()), default=0))
    lines = []
    for key, pair in pairs.items():
        source = found.job.sources.get(key, "")
        lines.append(f"{pair:<{width}}  {_SOURCES.get(source, '')}")
    return lines


def _print_pipeline(found: JobDetails) -> None:
    """Print the job's pipeline as a tree, with each step's last run."""
    print("\n" + render.paint("Pipeline", "bold"))
    columns = [Column("", 30), Column(""), Column(""), Column("", 20)]
    rows = [_step_row(step, found) for step in found.pipeline.steps]
    _titles, *lines = render.table(columns, rows)
    print(*lines, sep="\n")
    unlisted = found.pipeline.unlisted
    if unlisted:
        print(render.paint(f"  and {plural(unlisted, 'more step')}, farther off", "dim"))


def _step_row(step: Step, found: JobDetails) -> list[Cell | str]:
    """Return the cells for one step: its place in the tree, and its last run's result."""
    links = []
    if len(step.after) > 1:  # the tree itself shows a single parent
        links.append(f"after {','.join(step.after)}")
    if step.needs:
        links.append(f"needs {','.join(step.needs)}")
    title = f"  {step.branch}{step.job}"  # the branch is the tree's lines that lead to it
    if links:
        title += f" ({'; '.join(links)})"
    name = Cell(title, "bold" if step.job == found.job.name else None)
    last = step.last
    if not last:
        return [name, Cell("not yet run", "dim"), "", ""]
    # One record may stand for several skipped or missed runs, of which `until` is the last.
    due = found.job.zone.readable(last.until or last.scheduled_at)
    return [name, render.state_cell(last.state), Cell(due, "dim"), Cell(last.outcome, "dim")]


def _print_fact(title: str, lines: Iterable[str]) -> None:
    """Print the lines in a column, with the title beside the first."""
    for line in lines:
        print(f"  {render.paint(f'{title:<11}', 'dim')}{one_line(line)}".rstrip())
        title = ""
