"""The Preview page, which puts a schedule into words and lists its next times."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.jobs import scheduler_dialect
from pycron.errors import UsageError
from pycron.schedule.fields import has_spread
from pycron.web.api import next_times
from pycron.web.pages.rendering import page


def _preview(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the form as it was typed, and the schedule's next times or its error."""
    fields = ("expression", "tz", "dialect", "name")
    asked = {field: request.query_params.get(field, "") for field in fields}
    values = {
        "asked": asked,
        "dialect": scheduler_dialect(connection),
        "found": None,
        "error": None,
    }
    if not asked["expression"].strip():
        return values
    try:
        found = next_times(request, connection)
    except UsageError as error:
        return values | {"error": error}
    return values | {
        "found": found.to_json(with_warnings=True),
        # In a schedule, H and ~ stand for values that are picked by a hash of the job's name.
        "needs_name": has_spread(found.expression) and not asked["name"].strip(),
        "weekdays": [f"{found.zone.local(time):%a}" for time in found.times],
        "instants": found.times,
    }


ROUTES = [page("/preview", "preview", _preview)]
