"""The first page: `status`, and then the jobs."""

import time
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from pycron.client.connection import Connection
from pycron.client.queries.jobs import count_jobs_and_runs, job_page
from pycron.client.queries.status import read_status
from pycron.model.run import TASKS_LABEL
from pycron.units import DAY
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import is_only_fleet, page
from pycron.web.parameters import number

_FEW, _MANY = 8, 500


def _overview(request: Request, connection: Connection) -> dict[str, Any]:
    (jobs, _), paging = paged(request, partial(job_page, connection))
    return {
        **paging,
        "jobs": jobs,
        "counts": count_jobs_and_runs(connection),
        "report": read_status(connection, time.time() - DAY, request.state.contact, _MANY),
        "most": _MANY if number(request, "all", 0, 1) else _FEW,
        "many": _MANY,
        "tasks_label": TASKS_LABEL,
    }


_STATUS = page("/", "overview", _overview)


def _first_page(request: Request) -> Response:
    if is_only_fleet(request):
        return RedirectResponse(f"{request.app.state.root}/fleet")
    response: Response = _STATUS.endpoint(request)
    return response


ROUTES = [Route("/", _first_page)]
