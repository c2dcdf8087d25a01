"""Puts the dashboard together: its routes, its guard, its errors and its server."""

import gc
import socket
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl, unquote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pycron.client.connection import Connection
from pycron.errors import (
    FleetError,
    JournalError,
    NoSchedulerError,
    NotFoundError,
    PycronError,
    UsageError,
)
from pycron.web import api
from pycron.web.guard import Guard, Keys, inner_path
from pycron.web.pages import (
    events,
    fleet,
    job,
    nodes,
    overview,
    preview,
    queue,
    run,
    runs,
    timeline,
)
from pycron.web.pages.rendering import render
from pycron.web.pulse import Pulse
from pycron.web.sleeping import SleepingServer

_PAGES = (overview, timeline, queue, preview, job, run, runs, events, nodes, fleet)
_MAX_FORM = 4096  # bytes
# The HTTP status of each kind of error. Any other is a refusal by the scheduler, and gets a 409.
_STATUSES = {
    NotFoundError: 404,
    UsageError: 400,
    NoSchedulerError: 503,
    JournalError: 503,
    FleetError: 503,
}


def create_app(
    connection: Connection,
    token: str,
    read_only: bool,
    root: str = "",
    fleet_url: str | None = None,
    *,
    is_in_scheduler: bool = False,
) -> Starlette:
    """Build the dashboard's web application.

    `root` is the path prefix from --web-path. `is_in_scheduler` is true if `pycron run --web`
    serves it, and false for a separate `pycron web`.
    """
    keys = Keys(token)
    app = Starlette(
        routes=[
            Route("/signin", partial(_sign_in, keys), methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[("pycron.web", "static")])),
            Mount("/api", routes=api.ROUTES),
            *(route for page in _PAGES for route in page.ROUTES),
        ],
        middleware=[Middleware(Guard, keys=keys, read_only=read_only, root=root)],
        exception_handlers={PycronError: _error_response, HTTPException: _error_response},
    )
    app.state.connection = connection
    app.state.read_only = read_only
    app.state.root = root
    app.state.pulse = Pulse(connection)
    app.state.fleet = fleet_url
    app.state.is_in_scheduler = is_in_scheduler
    return app


async def _sign_in(keys: Keys, request: Request) -> Response:
    """Set the session cookie if the URL or the posted form has the token. Else show the form."""
    offered = request.query_params.get("token")
    # The page to go to after signing in. `Guard` sets `wanted` when it diverts a request to this
    # form.
    next_page = getattr(request.state, "wanted", "")
    if request.method == "POST":
        fields = await _read_form(request)
        offered = fields.get("token", "")
        next_page = fields.get("next", "")
    if offered is not None and (keys.is_token(offered) or keys.is_token(_token_in(offered))):
        return keys.sign_in(request, next_page)
    return render(request, "signin", 401, is_wrong=offered is not None, wanted=next_page)


def _token_in(link: str) -> str:
    """Return the token in a sign-in link, which people paste whole."""
    return unquote(link.partition("/signin?token=")[2])


async def _read_form(request: Request) -> dict[str, str]:
    """Read a posted form. Stop at about `_MAX_FORM` bytes, since anyone may post to the form."""
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > _MAX_FORM:
            break
    return dict(parse_qsl(body.decode(errors="replace")))


def _error_response(request: Request, error: Exception) -> Response:
    """Answer with an error: as JSON for the API, and otherwise as a page."""
    if isinstance(error, PycronError):
        status, message, hint = _STATUSES.get(type(error), 409), error.message, error.hint
    else:
        assert isinstance(error, HTTPException)
        status, message, hint = error.status_code, error.detail, None
    if inner_path(request).startswith("/api"):
        return api.JSONResponse({"error": message, "hint": hint}, status)
    # 400 to 405 mean that the request itself is wrong. Other errors, such as a stopped scheduler,
    # may go away, so their page keeps refreshing.
    is_temporary = status > HTTPStatus.METHOD_NOT_ALLOWED
    return render(request, "error", status, message=message, hint=hint, is_temporary=is_temporary)


def serve(listener: socket.socket, app: Starlette) -> None:
    """Serve until a signal comes."""
    SleepingServer(configure(app)).run([listener])


def configure(app: Starlette) -> uvicorn.Config:
    """Tune this process for serving, and return the server's settings."""
    # Collect seldom: a long page allocates many records, none of which is cyclic garbage.
    gc.set_threshold(100_000)
    return uvicorn.Config(
        app,
        loop="asyncio",
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,  # the sign-in link holds the token
        server_header=False,
        # `Guard` adds the Date header, as uvicorn would have to keep waking up to update its own.
        date_header=False,
        timeout_graceful_shutdown=2,
    )
