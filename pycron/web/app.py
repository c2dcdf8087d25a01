"""The dashboard's server."""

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

from pycron.client.client import Client
from pycron.errors import JournalError, NoSchedulerError, NotFoundError, PycronError, UsageError
from pycron.web import api
from pycron.web.guard import Guard, Keys
from pycron.web.pages import events, job, nodes, overview, preview, queue, run, runs, timeline
from pycron.web.pages.rendering import render

_PAGES = (overview, timeline, queue, preview, job, run, runs, events, nodes)
_MAX_FORM = 4096
_STATUSES = {NotFoundError: 404, UsageError: 400, NoSchedulerError: 503, JournalError: 503}


def create_app(client: Client, token: str, read_only: bool) -> Starlette:
    keys = Keys(token)

    async def sign_in(request: Request) -> Response:
        offered = request.query_params.get("token")
        if request.method == "POST":
            form = b""
            async for piece in request.stream():
                if len(form := form + piece) > _MAX_FORM:
                    break
            offered = parse_qs(form.decode(errors="replace")).get("token", [""])[0]
        if offered is not None and keys.is_token(offered):
            return keys.sign_in(request)
        return render(request, "signin", 401, is_wrong=offered is not None)

    app = Starlette(
        routes=[
            Route("/signin", sign_in, methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[("pycron.web", "static")])),
            Mount("/api", routes=api.ROUTES),
            *(route for page in _PAGES for route in page.ROUTES),
        ],
        middleware=[Middleware(Guard, keys=keys, read_only=read_only)],
        exception_handlers={PycronError: _explain, HTTPException: _explain},
    )
    app.state.client, app.state.read_only = client, read_only
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, PycronError):
        status, message, hint = _STATUSES.get(type(error), 409), error.message, error.hint
    else:
        assert isinstance(error, HTTPException)
        status, message, hint = error.status_code, error.detail, None
    if request.url.path.startswith("/api"):
        return api.JSONResponse({"error": message, "hint": hint}, status)
    return render(request, "error", status, message=message, hint=hint)


def serve(listener: socket.socket, client: Client, token: str, read_only: bool) -> None:
    # No access log: the sign-in link holds the token.
    config = uvicorn.Config(
        create_app(client, token, read_only),
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])
