"""A cluster's nodes."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.web.pages.rendering import page


def _nodes(request: Request, client: Client) -> dict[str, Any]:
    is_known = client.is_live() and client.scheduler().cluster
    found = client.nodes(with_dead=True) if is_known else []
    return {
        "is_known": is_known,
        "alive": [node for node in found if node.info.state != "dead"],
        "dead": [node for node in found if node.info.state == "dead"],
    }


ROUTES = [page("/nodes", "nodes", _nodes)]
