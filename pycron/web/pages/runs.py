"""The Runs page, which lists and searches the runs of all jobs and tasks."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.browsing import browse
from pycron.client.queries.jobs import removed_jobs
from pycron.errors import NotFoundError, UsageError
from pycron.model.filters import Timing
from pycron.model.run import NO_RUN, Cause
from pycron.web.pages.rendering import page
from pycron.web.parameters import STATES, RunFilters, number

_PAGE_SIZE = 50
_MOST_REMOVED_SHOWN = 50


def _runs(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the Runs page, with the runs whose ids are below `before`."""
    asked = RunFilters(request)
    before = number(request, "before", NO_RUN)  # the default is above every id
    values = {
        "asked": asked,
        "states": list(STATES),
        "causes": list(Cause),
        "timings": list(Timing),
        "is_paged": before != NO_RUN,
        "removed": removed_jobs(connection, _MOST_REMOVED_SHOWN),
    }
    try:
        wanted = asked.to_filter(connection)
    except (UsageError, NotFoundError) as error:  # said beside the form, where it can be put right
        return values | {"error": error}
    return values | {
        "error": None,
        "found": browse(connection, wanted, asked["q"], before, _PAGE_SIZE),
    }


ROUTES = [page("/runs", "runs", _runs)]
