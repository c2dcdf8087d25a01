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
    hours = max(1, number(request, "hours", default=12, highest=max(_SPANS)))
    timeline, paging = paged(request, partial(read_timeline, connection, hours))
    buckets = timeline.buckets
    # Clicking a bar of planned runs sets `at`. The page then lists the jobs due in that bucket.
    at = number(request, "at", default=0)
    bucket_start = at - at % buckets.step
    is_on_chart = bucket_start in buckets.starts
    planned = planned_in(connection, timeline, bucket_start) if is_on_chart else []
    return {
        **paging,
        "timeline": timeline,
        "chart": Chart(timeline, connection.zone, request.query_params),
        "spans": _SPANS,
        "hours": hours,
        "chosen": bucket_start if is_on_chart else None,
        "planned": planned,
        "most_planned": _MOST_PLANNED_SHOWN,
    }


ROUTES = [page("/timeline", "timeline", _timeline)]
