"""What runs and what waits."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.web.pages.rendering import page

_MOST_QUEUED_SHOWN = 200


def _queue(request: Request, client: Client) -> dict[str, Any]:
    return client.queue(limit=_MOST_QUEUED_SHOWN)._asdict()


ROUTES = [page("/queue", "queue", _queue)]
