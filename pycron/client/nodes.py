"""A cluster's nodes."""

from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.errors import NoSchedulerError, PycronError
from pycron.model.run import RUNNING
from pycron.model.scheduler import NodeInfo
from pycron.schedule.zones import get_zone


class NodeView(NamedTuple):
    info: NodeInfo
    running: int

    def to_json(self) -> dict[str, Any]:
        shape = self.info._asdict()
        del shape["token"]
        seen_at = get_zone(self.info.timezone).iso(self.info.seen_at)
        return shape | {"seen_at": seen_at, "running": self.running}


def nodes(connection: Connection, with_dead: bool = False) -> list[NodeView]:
    journal = connection.journal
    if not journal.is_live:
        raise NoSchedulerError(journal.folder)
    if not connection.scheduler.cluster:
        raise PycronError("this scheduler is not in a cluster", "pass --redis and --cluster")
    owners = [run.owner for run in journal.open_runs() if run.state == RUNNING]
    cluster = connection.cluster()
    found = sorted(cluster.nodes, key=lambda node: node.name)
    if with_dead:
        found += sorted(cluster.dead_nodes, key=lambda node: -node.seen_at)
    return [NodeView(info=node, running=owners.count(node.token)) for node in found]
