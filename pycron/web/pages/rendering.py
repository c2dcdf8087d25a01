"""Renders pages on the server, with the values and filters that all templates share."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from pycron import __version__, units
from pycron.client.connection import Connection
from pycron.client.explanations.notices import all_notices, lag_notice, load_error_notice
from pycron.client.names import command_if_unnamed
from pycron.client.queries.health import Health
from pycron.errors import PycronError
from pycron.schedule.zones import Zone
from pycron.shell.shortening import shorten
from pycron.text import one_line, plural
from pycron.web.api import connection_for

PAGE_SIZE = 25


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _prose(text: str) -> Markup:
    """Return one of the client's messages as HTML, with what is between backticks as code."""
    escaped = str(Markup.escape(one_line(text)))
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", escaped))


def _with_offset(zone: Zone, instant: float) -> str:
    """Write a time that needs no context, such as `2027-01-31 02:30:00 UTC+5:30`."""
    offset = zone.offset(int(instant))
    hours, minutes = divmod(abs(offset) // 60, 60)
    sign = "+" if offset > 0 else "-"
    difference = f"{sign}{hours}:{minutes:02}".removesuffix(":00") if offset else ""
    return f"{zone.readable(instant)} UTC{difference}"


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
    capital=_capital,
    prose=_prose,
    sentence=lambda text: one_line(_capital(text)).replace("`", ""),
    css_class=lambda verdict: verdict.replace(" ", "-"),
    segment=lambda name: quote(name, safe=""),
)


def is_only_fleet(request: Request) -> bool:
    """Say whether this dashboard has only other machines (a fleet) to show.

    That is so if it was started with --fleet, and no scheduler has ever run here.
    """
    if not request.app.state.fleet:
        return False
    with contextlib.suppress(PycronError), connection_for(request) as connection:
        return not connection.has_journal()
    return False  # the journal cannot be read, and the other pages will say why


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    """Render a template with these values, and those that the frame of every page needs."""

    def link(**changes: Any) -> str:
        """Return the query string of this page, with some parameters changed."""
        return "?" + urlencode({**request.query_params, **changes})

    dashboard = request.app.state
    shared = {
        "link": link,
        "version": __version__,
        "read_only": dashboard.read_only,
        "root": dashboard.root,
        "has_fleet": bool(dashboard.fleet),
        "is_only_fleet": is_only_fleet(request),
        "is_in_scheduler": dashboard.is_in_scheduler,
    }
    source = _templates.get_template(f"{template}.html")
    return HTMLResponse(
        source.render({"page": template, "scheduler": None, **shared, **values}), status
    )


def times_in(zone: Zone) -> dict[str, Any]:
    """Return the values that make a template show its times in this zone."""
    return {"zone": zone.name, "clock": zone.readable, "with_offset": partial(_with_offset, zone)}


def page(
    path: str, template: str, gather: Callable[[Request, Connection], dict[str, Any]]
) -> Route:
    """Return the route of a page that shows what `gather` reads, beside the scheduler's state."""

    def endpoint(request: Request) -> Response:
        health = request.app.state.pulse.read()  # the scheduler's own recent answer
        request.state.health = health  # for a `gather` that needs it too
        with connection_for(request) as connection:
            helpers = _helpers(connection)
            values = gather(request, connection) | _scheduler_state(connection, health)
            return render(request, template, **(helpers | values))

    return Route(path, endpoint)


def _helpers(connection: Connection) -> dict[str, Any]:
    """Return the helpers that templates use to write times and names. A page may override them."""
    zone = connection.zone
    now = time.time()
    return {
        **times_in(zone),
        "now": now,
        "relative": lambda instant: units.relative(instant, now),
        "command_if_unnamed": partial(command_if_unnamed, connection),
    }


def _scheduler_state(connection: Connection, health: Health) -> dict[str, Any]:
    """Return the scheduler's state, for the header and the banners at the top of every page."""
    # The journal lags when the scheduler cannot write to it, so that pages are out of date.
    journal_lag = lag_notice(connection)
    # The scheduler's own warnings report the lag too, so prefer them. The notice is the fallback,
    # since it may appear before the warnings do.
    lag_alarms = health.warnings or ([journal_lag] if journal_lag else [])
    return {
        "scheduler": connection.scheduler,
        "is_live": connection.is_running(),
        "is_stopping": bool(connection.stopping()),
        "notices": [each for each in all_notices(connection) if each != journal_lag],  # not twice
        "load_error_notice": load_error_notice(connection),
        "faults": health.problems,
        "lag": lag_alarms,
    }
