"""Runs of all jobs and tasks."""

from typing import Any

from starlette.requests import Request

from pycron.client.browse import RunFilter
from pycron.client.client import NO_RUN, Client
from pycron.client.period import read_period
from pycron.errors import NotFoundError, UsageError
from pycron.model.run import FAILURES, NOT_RUN, Cause, RunState
from pycron.web.api import number
from pycron.web.pages.filters import Filters
from pycron.web.pages.rendering import page

_PAGE_SIZE = 50
_MOST_REMOVED_SHOWN = 50
_STATES: dict[str, tuple[RunState, ...]] = {
    "any_failure": FAILURES,
    "not_run": NOT_RUN,
    **{state.value: (state,) for state in RunState},
}


def _runs(request: Request, client: Client) -> dict[str, Any]:
    asked = Filters(request, ("job", "state", "cause", "node", "since", "until", "q"))
    before = number(request, "before", NO_RUN)
    values = {
        "asked": asked,
        "states": list(_STATES),
        "causes": list(Cause),
        "is_paged": before != NO_RUN,
        "removed": client.removed_jobs(_MOST_REMOVED_SHOWN),
    }
    try:
        wanted = RunFilter(
            job=asked.job(client),
            states=_STATES.get(asked.choice("state", _STATES), ()),
            cause=Cause(asked["cause"]) if asked.choice("cause", list(Cause)) else None,
            node=asked["node"],
            period=read_period(asked["since"], asked["until"], client.zone()),
        )
    except (UsageError, NotFoundError) as error:  # said beside the form, where it can be put right
        return values | {"error": error}
    return values | {"error": None, "found": client.browse(wanted, asked["q"], before, _PAGE_SIZE)}


ROUTES = [page("/runs", "runs", _runs)]
