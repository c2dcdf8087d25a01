"""Lists a cluster's nodes, with the runs that each is running.

A node is one scheduler in the cluster. Its token identifies it, and its beats show it to be alive.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.runs import RunView, view_of
from pycron.errors import PycronError
from pycron.model.requests import GetBeats
from pycron.model.run import RUNNING
from pycron.model.scheduler import NodeInfo
from pycron.schedule.zones import get_zone

_MOST_RUNS_NAMED = 8


class NodeView(NamedTuple):
    """Shows a node with the runs that it is running."""

    info: NodeInfo
    running: int
    runs: Sequence[RunView] = ()  # the oldest few of its running runs

    def to_json(self) -> dict[str, Any]:
        shape = self.info._asdict()
        del shape["token"]
        seen_at = get_zone(self.info.timezone).iso(self.info.seen_at)
        return shape | {"seen_at": seen_at, "running": self.running}


def list_nodes(connection: Connection, with_dead: bool = False) -> list[NodeView]:
    """List the live nodes by name. With `with_dead`, add those that have gone, latest first."""
    beats = _last_beats(connection)
    # Get the journal after asking the scheduler, since asking closes the journal.
    journal = connection.journal
    connection.require_live()
    if not connection.scheduler.cluster:
        raise PycronError("this scheduler is not in a cluster", "pass --redis and --cluster")
    running = [run for run in journal.open_runs() if run.state == RUNNING]
    cluster = connection.cluster()
    found = [node._replace(seen_at=beats.get(node.token, node.seen_at)) for node in cluster.nodes]
    found.sort(key=lambda node: node.name)
    if with_dead:
        found += sorted(cluster.dead_nodes, key=lambda node: -node.seen_at)
    views = []
    for node in found:
        own = [run for run in running if run.owner == node.token]
        named = [view_of(connection, run) for run in own[:_MOST_RUNS_NAMED]]
        views.append(NodeView(info=node, running=len(own), runs=named))
    return views


def _last_beats(connection: Connection) -> dict[str, float]:
    """Ask this machine's node when it last heard from each node, and return that by token.

    The node's answer is more recent than the times in its journal. The result is empty if there is
    no node to ask.
    """
    if not connection.mirror:
        with contextlib.suppress(PycronError):
            return connection.ask(GetBeats()).seen_at
    return {}
