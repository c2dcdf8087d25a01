"""All jobs over time."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.web.api import number
from pycron.web.pages.rendering import PAGE_SIZE, page
from pycron.web.timeline_chart import Chart

_SPANS = {1: "1h", 3: "3h", 12: "12h", 24: "1d", 72: "3d", 168: "7d"}


def _timeline(request: Request, client: Client) -> dict[str, Any]:
    hours = max(1, number(request, "hours", 12, max(_SPANS)))
    search = request.query_params.get("q", "").strip()
    at = max(1, number(request, "page", 1, 10**6))
    timeline = client.timeline(hours, search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    return {
        "timeline": timeline,
        "chart": Chart(timeline, client.zone()),
        "spans": _SPANS,
        "hours": hours,
        "search": search,
        "number": at,
        "pages": -(-timeline.total // PAGE_SIZE),
    }


ROUTES = [page("/timeline", "timeline", _timeline)]
