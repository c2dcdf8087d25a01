"""The first page."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.web.api import number
from pycron.web.pages.rendering import PAGE_SIZE, page


def paged_jobs(request: Request, client: Client) -> dict[str, Any]:
    search = request.query_params.get("q", "").strip()
    at = max(1, number(request, "page", 1, 10**6))
    jobs, total = client.jobs_failing_first(search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    return {
        "jobs": jobs,
        "total": total,
        "search": search,
        "number": at,
        "pages": -(-total // PAGE_SIZE),
    }


def _overview(request: Request, client: Client) -> dict[str, Any]:
    return {**paged_jobs(request, client), "counts": client.counts()}


ROUTES = [page("/", "overview", _overview)]
