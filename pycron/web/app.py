"""The dashboard's server."""

import gc
import socket
from urllib.parse import parse_qs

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
_MAX_FORM = 4096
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
) -> Starlette:
    keys = Keys(token)

    async def sign_in(request: Request) -> Response:
        offered, wanted = request.query_params.get("token"), getattr(request.state, "wanted", "")
        if request.method == "POST":
            form = b""
            async for piece in request.stream():
                if len(form := form + piece) > _MAX_FORM:
                    break
            fields = parse_qs(form.decode(errors="replace"))
            offered, wanted = (fields.get(name, [""])[0] for name in ("token", "next"))
        if offered is not None and keys.is_token(offered):
            return keys.sign_in(request, wanted)
        return render(request, "signin", 401, is_wrong=offered is not None, wanted=wanted)

    app = Starlette(
        routes=[
            Route("/signin", sign_in, methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[("pycron.web", "static")])),
            Mount("/api", routes=api.ROUTES),
            *(route for page in _PAGES for route in page.ROUTES),
        ],
        middleware=[Middleware(Guard, keys=keys, read_only=read_only, root=root)],
        exception_handlers={PycronError: _explain, HTTPException: _explain},
    )
    app.state.connection, app.state.read_only = connection, read_only
    app.state.root, app.state.pulse = root, Pulse(connection)
    app.state.fleet = fleet_url
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, PycronError):
        status, message, hint = _STATUSES.get(type(error), 409), error.message, error.hint
    else:
        assert isinstance(error, HTTPException)
        status, message, hint = error.status_code, error.detail, None
    if inner_path(request).startswith("/api"):
        return api.JSONResponse({"error": message, "hint": hint}, status)
    return render(request, "error", status, message=message, hint=hint, may_pass=status > 405)


def serve(
    listener: socket.socket,
    connection: Connection,
    token: str,
    read_only: bool,
    root: str,
    fleet_url: str | None,
) -> None:
    SleepingServer(configure(connection, token, read_only, root, fleet_url)).run([listener])


def configure(
    connection: Connection, token: str, read_only: bool, root: str, fleet_url: str | None
) -> uvicorn.Config:
    gc.set_threshold(100_000)  # a long list is many records, and no garbage
    # No access log: the sign-in link holds the token.
    return uvicorn.Config(
        create_app(connection, token, read_only, root, fleet_url),
        loop="asyncio",
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        date_header=False,  # the guard adds it, since uvicorn's needs a tick each second
        timeout_graceful_shutdown=2,
    )
