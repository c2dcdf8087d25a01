"""The Nodes page, which lists a cluster's live and dead nodes."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.nodes import list_nodes
from pycron.web.pages.rendering import page


def _nodes(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the Nodes page. `is_known` says whether its lists can be trusted."""
    # A node that is not running knows only who was there when it stopped.
    is_known = connection.is_live() and connection.scheduler.cluster
    found = list_nodes(connection, with_dead=True) if is_known else []
    return {
        "is_known": is_known,
        "alive": [node for node in found if node.info.state != "dead"],
        "dead": [node for node in found if node.info.state == "dead"],
    }


ROUTES = [page("/nodes", "nodes", _nodes)]
