"""One job."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import NO_RUN, Client
from pycron.web import charts
from pycron.web.api import number
from pycron.web.pages.rendering import PAGE_SIZE, page

_CHARTED_RUNS = 60


def _job(request: Request, client: Client) -> dict[str, Any]:
    job, before = client.job(request.path_params["name"]), number(request, "before", NO_RUN)
    failed = bool(number(request, "failed", 0, 1))
    history = client.history(job.name, PAGE_SIZE + 1, failed=failed, before=before)
    bars, longest = charts.durations(client.history(job.name, _CHARTED_RUNS), client.zone())
    return {
        "job": job,
        "stats": client.stats(job),
        "changes": client.changes(job.name),
        "bars": bars,
        "longest": longest,
        "history": history[:PAGE_SIZE],
        "has_older": len(history) > PAGE_SIZE,
        "failed": failed,
        "is_paged": "before" in request.query_params,
    }


ROUTES = [page("/jobs/{name:path}", "job", _job)]
