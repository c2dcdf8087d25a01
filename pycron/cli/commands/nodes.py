"""Implements `pycron nodes`. A node is one of the schedulers that share a crontab in a cluster."""

import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.render import Cell, Column
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.queries.nodes import NodeView, list_nodes
from pycron.units import relative


def nodes(
    with_dead: Annotated[
        bool, typer.Option("--all", help="Add the nodes that died in the last day.")
    ] = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """List a cluster's nodes, and compare their crontabs.

    Flags that set options for every job, such as --notify, count as part of a node's crontab.

    \b
    Examples:
      pycron nodes --redis redis://127.0.0.1:6379 --cluster shop
    """
    with Connection(state_dir, redis, cluster) as connection:
        found = list_nodes(connection, with_dead)
        render.print_notice(lag_notice(connection) or connection.upgrade_wait())
    if as_json:
        render.print_json([node.to_json() for node in found])
    elif found:
        titles = ("STATE", "CRONTAB", "JOBS", "RUNNING", "SEEN")
        columns = [Column("NODE", 12), *map(Column, titles), Column("TAGS", 8)]
        print("\n".join(render.table(columns, map(_row, found))))
    else:
        print("No node is running.")


def _row(view: NodeView) -> list[Cell | str]:
    """Return a node's cells: its name, state, crontab, jobs, runs, last heartbeat and tags."""
    node = view.info
    return [
        node.name,
        Cell("dead", "red") if node.state == "dead" else render.state_cell(node.state),
        # `crontab` is a checksum, and `current` says that it matches the crontab that the cluster
        # runs.
        node.crontab if node.current else Cell(f"{node.crontab} differs", "yellow"),
        str(node.jobs),
        str(view.running),
        relative(node.seen_at, max(time.time(), node.seen_at)),  # Redis's clock may be ahead
        ",".join([*node.tags, "(tasks)"] if node.accepts_tasks else node.tags),
    ]
