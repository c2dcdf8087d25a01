"""The Status page: what `pycron status` reports, and then the list of jobs.

A concern is a problem that is still open. A setback went wrong lately, but is not an open concern.
"""

import time
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from pycron.client.connection import Connection
from pycron.client.queries.overview import count_jobs_and_runs, job_page, recent_verdicts
from pycron.client.queries.status import read_status
from pycron.model.run import TASKS_LABEL
from pycron.units import DAY
from pycron.web import remedies
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import is_only_fleet, page
from pycron.web.parameters import flag

# How many rows a list of concerns or setbacks has at first, and after "show more".
_FEW = 8
_MANY = 500


def _overview(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the Status page's template."""
    found, paging = paged(request, partial(job_page, connection))
    return {
        **paging,
        "jobs": found.jobs,
        "counts": count_jobs_and_runs(connection),
        "report": read_status(connection, time.time() - DAY, request.state.health, _MANY),
        "most": _MANY if flag(request, "all") else _FEW,
        "many": _MANY,
        "remedies_for": partial(remedies.for_concern, connection),
        "recent_verdicts": partial(recent_verdicts, connection),
        "tasks_label": TASKS_LABEL,
    }


_STATUS = page("/", "overview", _overview)


def _first_page(request: Request) -> Response:
    """Serve the Status page, or lead to the Fleet page if no scheduler has ever run here."""
    if is_only_fleet(request):
        return RedirectResponse(f"{request.app.state.root}/fleet")
    response: Response = _STATUS.endpoint(request)
    return response


ROUTES = [Route("/", _first_page)]
