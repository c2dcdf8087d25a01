"""Runs of all jobs and tasks."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.errors import NotFoundError, UsageError
from pycron.model.run import NO_RUN, Cause
from pycron.web.pages.rendering import page
from pycron.web.parameters import STATES, RunFilters, number

_PAGE_SIZE = 50
_MOST_REMOVED_SHOWN = 50


def _runs(request: Request, client: Client) -> dict[str, Any]:
    asked = RunFilters(request)
    before = number(request, "before", NO_RUN)
    values = {
        "asked": asked,
        "states": list(STATES),
        "causes": list(Cause),
        "is_paged": before != NO_RUN,
        "removed": client.removed_jobs(_MOST_REMOVED_SHOWN),
    }
    try:
        wanted = asked.wanted(client)
    except (UsageError, NotFoundError) as error:  # said beside the form, where it can be put right
        return values | {"error": error}
    return values | {"error": None, "found": client.browse(wanted, asked["q"], before, _PAGE_SIZE)}


ROUTES = [page("/runs", "runs", _runs)]
