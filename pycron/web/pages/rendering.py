"""What all pages share. They are rendered on the server."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from pycron import __version__, units
from pycron.client.connection import Connection
from pycron.client.explanations.notices import all_notices, lag_notice
from pycron.client.names import command_if_unnamed
from pycron.errors import PycronError
from pycron.shell.shortening import shorten
from pycron.text import one_line, plural
from pycron.web.api import connection_for

PAGE_SIZE = 25

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(os.path.join(os.path.dirname(__file__), "../templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    duration=units.rough_duration,
    size=units.rough_size,
    percent=units.percent,
    plural=plural,
    line=one_line,
    shorten=shorten,
    sentence=lambda text: one_line(text[:1].upper() + text[1:]).replace("`", ""),
    segment=lambda name: quote(name, safe=""),
)


def is_only_fleet(request: Request) -> bool:
    """Say whether there is a fleet to show, and no scheduler has ever run here."""
    if not request.app.state.fleet:
        return False
    with contextlib.suppress(PycronError), connection_for(request) as connection:
        return not connection.has_journal()
    return False  # the other pages say what is wrong with the journal


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    def link(**changes: Any) -> str:
        return "?" + urlencode({**request.query_params, **changes})

    shared = {"link": link, "version": __version__, "read_only": request.app.state.read_only}
    shared["root"] = request.app.state.root
    shared["has_fleet"] = bool(request.app.state.fleet)
    shared["is_only_fleet"] = is_only_fleet(request)
    source = _templates.get_template(f"{template}.html")
    return HTMLResponse(
        source.render({"page": template, "scheduler": None, **shared, **values}), status
    )


def page(
    path: str, template: str, gather: Callable[[Request, Connection], dict[str, Any]]
) -> Route:
    def endpoint(request: Request) -> Response:
        contact = request.state.contact = request.app.state.pulse.read()
        with connection_for(request) as connection:
            zone, now = connection.zone, time.time()
            values = gather(request, connection)
            values.update(scheduler=connection.scheduler, is_live=connection.is_running())
            values.update(is_stopping=bool(connection.stopping()))
            own_lag = lag_notice(connection)
            notices = [each for each in all_notices(connection) if each != own_lag]
            # The journal's own word is enough, and does not wait for the next question.
            lag = contact.warnings or ([own_lag] if own_lag else [])
            values.update(notices=notices, faults=contact.problems, lag=lag)
            helpers = {
                "clock": zone.readable,
                "relative": lambda instant: units.relative(instant, now),
                "command_if_unnamed": partial(command_if_unnamed, connection),
            }
            values = {"zone": zone.name, "now": now, **helpers, **values}
            return render(request, template, **values)

    return Route(path, endpoint)
