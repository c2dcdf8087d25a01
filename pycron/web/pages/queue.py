"""What runs and what waits."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.queue import read_queue
from pycron.web.pages.rendering import page

_MOST_QUEUED_SHOWN = 200


def _queue(request: Request, connection: Connection) -> dict[str, Any]:
    return read_queue(connection, limit=_MOST_QUEUED_SHOWN)._asdict()


ROUTES = [page("/queue", "queue", _queue)]
