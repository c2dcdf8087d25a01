"""The first page: `status`, and then the jobs."""

import time
from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.model.run import TASKS_LABEL
from pycron.units import DAY
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import page
from pycron.web.parameters import number

_FEW, _MANY = 8, 500


def _overview(request: Request, client: Client) -> dict[str, Any]:
    (jobs, _), paging = paged(request, client.jobs_failing_first)
    return {
        **paging,
        "jobs": jobs,
        "counts": client.counts(),
        "report": client.status(time.time() - DAY, request.state.contact, _MANY),
        "most": _MANY if number(request, "all", 0, 1) else _FEW,
        "many": _MANY,
        "tasks_label": TASKS_LABEL,
    }


ROUTES = [page("/", "overview", _overview)]
