"""The Fleet page, which lists the fleet's machines, or one job on each of them.

A fleet is a set of schedulers that each report their state to one Redis.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.errors import NotFoundError
from pycron.units import relative
from pycron.web.api import fleet_url
from pycron.web.pages.paging import paged
from pycron.web.pages.rendering import page

_Row = tuple[Any, Any]  # a `MachineView`, and its `JobLine` if a job was asked for


class _Page(NamedTuple):
    rows: Sequence[_Row]
    total: int


def _fleet(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather a row for each machine, or with `job` for each machine that has that job."""
    url = fleet_url(request)
    job = request.query_params.get("job", "")
    from pycron.fleet import view  # it needs the `cluster` extra

    found: view.FleetView | view.JobAcrossFleet
    rows: Sequence[_Row]
    if job:
        try:
            found = view.find_job(url, job, connection.zone)
        except NotFoundError as error:
            return {"job": job, "refusal": error, "search": request.query_params.get("q", "")}
        rows = found.places
    else:
        found = view.read_fleet(url, connection.zone)
        rows = [(machine, None) for machine in found.machines]
    shown, paging = paged(request, partial(_search, rows))
    return {
        **paging,
        "job": job,
        "refusal": None,
        "rows": shown.rows,
        "counts": Counter(machine.state for machine, _ in rows),
        "warning": found.warning,
        "relative": lambda instant: relative(instant, found.now),  # by Redis's clock
    }


def _search(rows: Sequence[_Row], text: str, offset: int, limit: int) -> _Page:
    """Return a page of the rows whose machine has this text in its name."""
    wanted = text.casefold()
    matches = [(machine, line) for machine, line in rows if wanted in machine.name.casefold()]
    return _Page(matches[offset : offset + limit], len(matches))


ROUTES = [page("/fleet", "fleet", _fleet)]
