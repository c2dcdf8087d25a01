"""The Queue page, which lists what runs and what waits."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.queue import read_queue
from pycron.web.pages.rendering import page
from pycron.web.parameters import Filters

_MOST_QUEUED_SHOWN = 200


def _queue(request: Request, connection: Connection) -> dict[str, Any]:
    search = Filters(request, ["q"])["q"]
    queue = read_queue(connection, _MOST_QUEUED_SHOWN, search)
    return queue._asdict() | {"batches": queue.batches, "search": search}


ROUTES = [page("/queue", "queue", _queue)]
