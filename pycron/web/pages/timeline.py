"""All jobs over time."""

from functools import partial
from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.timeline import read_timeline
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import page
from pycron.web.parameters import number
from pycron.web.timeline_chart import Chart

_SPANS = {1: "1h", 3: "3h", 12: "12h", 24: "1d", 72: "3d", 168: "7d"}


def _timeline(request: Request, connection: Connection) -> dict[str, Any]:
    hours = max(1, number(request, "hours", 12, max(_SPANS)))
    timeline, paging = paged(request, partial(read_timeline, connection, hours))
    return {
        **paging,
        "timeline": timeline,
        "chart": Chart(timeline, connection.zone),
        "spans": _SPANS,
        "hours": hours,
    }


ROUTES = [page("/timeline", "timeline", _timeline)]
