"""`pycron nodes`."""

import time
from typing import Any

from pycron.cli import flags, render
from pycron.cli.render import Cell, Column
from pycron.errors import NoSchedulerError, PycronError
from pycron.insight.access import Access
from pycron.model.run import RUNNING
from pycron.schedule.zones import get_zone
from pycron.units import relative


def nodes(
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """List a cluster's nodes, and whose crontab differs.

    \b
    Example:
      pycron nodes --redis redis://127.0.0.1:6379 --cluster shop
    """
    with Access(state_dir, redis, cluster).journal() as journal:
        if not journal.is_live:
            raise NoSchedulerError(journal.folder)
        if not journal.scheduler().get("cluster"):
            raise PycronError("this scheduler is not in a cluster", "pass --redis and --cluster")
        found = journal.cluster()["nodes"]
        owners = [run.owner for run in journal.open_runs() if run.state == RUNNING]
    found.sort(key=lambda node: node["name"])
    for node in found:
        node["running"] = owners.count(node.pop("token"))
    if as_json:
        for node in found:
            node["seen_at"] = get_zone(node["timezone"]).iso(node["seen_at"])
        render.print_json(found)
    elif found:
        titles = ("STATE", "CRONTAB", "JOBS", "RUNNING", "SEEN")
        columns = [Column("NODE", 12), *map(Column, titles), Column("TAGS", 8)]
        print("\n".join(render.table(columns, map(_row, found))))
    else:
        print("No node is running.")


def _row(node: dict[str, Any]) -> list[Cell | str]:
    return [
        node["name"],
        render.state_cell(node["state"]),
        node["crontab"] if node["current"] else Cell(f"{node['crontab']} differs", "yellow"),
        str(node["jobs"]),
        str(node["running"]),
        relative(node["seen_at"], max(time.time(), node["seen_at"])),  # by Redis's clock
        ",".join(node["tags"] + ["(tasks)"] * node["accepts_tasks"]),
    ]
