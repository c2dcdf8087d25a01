"""All jobs over time."""

import time
from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.web import charts
from pycron.web.api import number
from pycron.web.pages.overview import paged_jobs
from pycron.web.pages.rendering import page


def _timeline(request: Request, client: Client) -> dict[str, Any]:
    paged, hours = paged_jobs(request, client), max(1, number(request, "hours", 3, 72))
    chart = charts.timeline(client, paged["jobs"], time.time(), hours)
    return {**paged, "hours": hours, "chart": chart}


ROUTES = [page("/timeline", "timeline", _timeline)]
