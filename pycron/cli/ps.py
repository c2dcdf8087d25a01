"""`pycron ps`."""

import time

from pycron.cli import flags, render
from pycron.cli.render import Cell, Column
from pycron.errors import NoSchedulerError
from pycron.insight.access import Access, scheduler_zone
from pycron.insight.runs import Activity, activity
from pycron.text import plural
from pycron.units import relative, rough_duration, rough_size


def ps(
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show what is running and what is waiting.

    \b
    Example:
      pycron ps
    """
    now = time.time()
    with Access(state_dir, redis, cluster).journal() as journal:
        (entries, unlisted), zone = activity(journal), scheduler_zone(journal)
        in_cluster = bool(journal.scheduler().get("cluster"))
    if as_json:
        render.print_json([entry.to_json(zone, now) for entry in entries])
    elif entries:
        numbers = [Column(title, is_number=True) for title in ("PID", "AGE", "CPU", "MEMORY")]
        columns = [Column("RUN", is_number=True), Column("JOB", 15), Column("STATE"), *numbers]
        columns.append(Column("NODE, NOTE" if in_cluster else "NOTE", 10))
        print("\n".join(render.table(columns, [_row(entry, now, in_cluster) for entry in entries])))
    elif journal.is_live and not unlisted:
        print("Nothing is running or waiting.")
    if unlisted and not as_json:
        print(f"{plural(unlisted, 'more task')} waiting")
    if not journal.is_live:
        raise NoSchedulerError(journal.folder)


def _row(entry: Activity, now: float, in_cluster: bool) -> list[Cell | str]:
    run, age = entry.run, entry.age(now)
    detail = entry.detail.removeprefix("waiting ")
    if run.not_before:
        detail = f"{'retry' if run.attempt > 1 else 'starts'} {relative(run.not_before, now)}"
    return [
        str(run.id or "-"),
        run.job,
        render.state_cell(run.state),
        str(run.pid or "-"),
        rough_duration(age) if age >= 0 else relative(run.scheduled_at, now),
        "-" if entry.cpu_seconds is None else rough_duration(entry.cpu_seconds),
        "-" if entry.rss is None else rough_size(entry.rss),
        Cell(" ".join(filter(None, [run.node if in_cluster else None, detail])), "dim"),
    ]
