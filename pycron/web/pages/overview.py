"""The first page: `status`, and then the jobs."""

import time
from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.client.stats import TASKS_LABEL
from pycron.web.api import number
from pycron.web.pages.rendering import PAGE_SIZE, page

_DAY = 86400
_FEW, _MANY = 8, 500


def paged_jobs(request: Request, client: Client) -> dict[str, Any]:
    search = request.query_params.get("q", "").strip()
    at = max(1, number(request, "page", 1, 10**6))
    jobs, total = client.jobs_failing_first(search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    pages = max(1, -(-total // PAGE_SIZE))
    if at > pages:
        at = pages
        jobs, total = client.jobs_failing_first(search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    return {"jobs": jobs, "total": total, "search": search, "number": at, "pages": pages}


def _overview(request: Request, client: Client) -> dict[str, Any]:
    return {
        **paged_jobs(request, client),
        "counts": client.counts(),
        "report": client.status(time.time() - _DAY, request.state.contact, _MANY),
        "most": _MANY if number(request, "all", 0, 1) else _FEW,
        "many": _MANY,
        "tasks_label": TASKS_LABEL,
    }


ROUTES = [page("/", "overview", _overview)]
