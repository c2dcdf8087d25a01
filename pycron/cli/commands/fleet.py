"""Implements `pycron fleet`.

A fleet is a group of machines that each run their own jobs, and report on them to one Redis. A
machine is silent if its reports have stopped without notice. A concern is an open problem.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.render import Cell, Column, paint
from pycron.errors import UsageError, require_extra
from pycron.schedule.zones import default_zone
from pycron.text import one_line, plural
from pycron.units import relative

if TYPE_CHECKING:
    from pycron.fleet.records import ConcernLine
    from pycron.fleet.view import FleetView, JobAcrossFleet, MachineView

_STYLES = {"silent": "red", "concerns": "yellow", "stopped": "dim", "ok": "green"}


def fleet(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A job's whole name.")] = None,
    forget: Annotated[
        str | None,
        typer.Option(
            "--forget", metavar="NAME", help="Remove a silent or stopped machine from the fleet."
        ),
    ] = None,
    url: flags.Fleet = None,
    as_json: flags.Json = False,
) -> None:
    """List a fleet's machines, or one job on all of them.

    A fleet is the machines that report to one Redis, with `pycron run --fleet`.

    It exits 1 if a machine has stopped reporting, or has an open problem. If you name a job, only
    that job's machines and problems count.

    \b
    Examples:
      pycron fleet --fleet redis://127.0.0.1:6379
      pycron fleet backup --fleet redis://127.0.0.1:6379
    """
    flags.not_both("JOB", job is not None, "--forget", forget is not None)
    if not url:
        hint = "pass --fleet URL or set PYCRON_FLEET, as for the machines' `pycron run`"
        raise UsageError("the fleet's Redis is not given", hint)
    require_extra("cluster", "a fleet", "redis")
    from pycron.fleet import view  # it needs the extra

    zone = default_zone()
    if forget is not None:
        view.forget_machine(url, forget)
        if as_json:
            render.print_json({"forgotten": forget})
        else:
            print(f"Forgot {one_line(forget)}.")
        return
    found = view.read_fleet(url, zone) if job is None else view.find_job(url, job, zone)
    if as_json:
        render.print_json(found.to_json(zone))
    elif isinstance(found, view.FleetView):
        _print_machines(found)
    else:
        _print_job(found)
    if found.warning:
        render.warn(found.warning)
    raise SystemExit(1 if found.needs_attention else 0)


def _print_machines(found: "FleetView") -> None:
    """Print a table of the machines, and then how many are in each state."""
    columns = [Column("JOBS", is_number=True), Column("SEEN"), Column("VERSION", 8)]
    rows = [
        [*_name_and_state(each), f"{each.jobs:,}", relative(each.seen_at, found.now), each.version]
        for each in found.machines
    ]
    _print_table(columns, rows, [each.concerns for each in found.machines])
    counts = Counter(each.state for each in found.machines)
    totals = []
    for state, count in counts.items():
        label = "with concerns" if state == "concerns" else state
        totals.append(f"{count:,} {label}")
    print(f"\n{plural(len(found.machines), 'machine')}: {', '.join(totals)}")


def _print_job(found: "JobAcrossFleet") -> None:
    """Print one job's last result and next run on each machine that has it."""

    def when(instant: float | None, otherwise: str) -> str:
        return otherwise if instant is None else relative(instant, found.now)

    columns = [Column("LAST RESULT", 11), Column("LAST SUCCESS"), Column("NEXT")]
    rows = [
        [
            *_name_and_state(machine),
            Cell((job.result or "-").replace("_", " "), render.STATE_STYLES.get(job.result or "")),
            when(job.succeeded_at, "never"),
            when(job.next_at, "-"),
        ]
        for machine, job in found.places
    ]
    _print_table(columns, rows, [place.machine.concerns for place in found.places])


def _name_and_state(machine: "MachineView") -> list[Cell | str]:
    name = f"{machine.name} (cluster {machine.cluster})" if machine.cluster else machine.name
    return [name, Cell(machine.state, _STYLES[machine.state])]


def _print_table(
    columns: Sequence[Column],
    rows: Sequence[Sequence[Cell | str]],
    concerns: Sequence[Sequence["ConcernLine"]],
) -> None:
    """Print a row for each machine, with its concerns below it.

    Each row starts with the machine's name and state, and `columns` describes only the rest.
    `concerns` has a list for each row.
    """
    titles, *lines = render.table([Column("MACHINE", 24), Column("STATE"), *columns], rows)
    print(titles)
    for line, machines_concerns in zip(lines, concerns, strict=True):
        print(line)
        for concern in machines_concerns:
            heading = " ".join(filter(None, [concern.kind, concern.job]))
            quiet = " (quiet)" if concern.is_quiet else ""
            text = render.wrapped(f"{heading}{quiet}: {concern.reason}", "  ")
            print(paint(text, "dim" if concern.is_quiet else None))
