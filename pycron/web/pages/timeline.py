"""The Timeline page, which draws all jobs over time."""

from functools import partial
from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.timeline import planned_in, read_timeline
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import page
from pycron.web.parameters import number
from pycron.web.timeline_chart import Chart

_SPANS = {1: "1h", 3: "3h", 12: "12h", 24: "1d", 72: "3d", 168: "7d"}  # hours back, and labels
_MOST_PLANNED_SHOWN = 100


def _timeline(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the Timeline page, whose time is cut into equal buckets."""
    hours = max(1, number(request, "hours", 12, max(_SPANS)))
    timeline, paging = paged(request, partial(read_timeline, connection, hours))
    buckets = timeline.buckets
    # A click on the planned load asks for the jobs of the bucket that holds the time `at`.
    at = number(request, "at", 0)
    chosen = at - at % buckets.step  # that bucket's start
    is_drawn = chosen in buckets.starts
    planned = planned_in(connection, timeline, chosen) if is_drawn else []
    return {
        **paging,
        "timeline": timeline,
        "chart": Chart(timeline, connection.zone, request.query_params),
        "spans": _SPANS,
        "hours": hours,
        "chosen": chosen if is_drawn else None,
        "planned": planned,
        "most_planned": _MOST_PLANNED_SHOWN,
    }


ROUTES = [page("/timeline", "timeline", _timeline)]
