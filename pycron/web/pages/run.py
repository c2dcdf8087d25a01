"""One run, with its output."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pycron.client.connection import Connection
from pycron.client.queries.jobs import find_listing
from pycron.client.queries.output import run_output
from pycron.client.queries.queue import with_usage
from pycron.client.queries.runs import get_run, slot_of
from pycron.web.api import JSONResponse, connection_for
from pycron.web.pages.rendering import page
from pycron.web.parameters import number

_TERMINAL_BYTES = 2 << 20
_PLAIN_BYTES = 16 << 10  # for a reader without scripts


def _run(request: Request, connection: Connection) -> dict[str, Any]:
    run = get_run(connection, request.path_params["id"])
    return {
        "run": run,
        "listing": find_listing(connection, run.job),
        "command": connection.command_of(run.stored) or run.command,
        "slot": slot_of(connection, run.stored),
        # The page's script fetches only the facts again; the output comes to it by offset.
        "output": None
        if "x-live" in request.headers
        else run_output(connection, run, last=_PLAIN_BYTES),
        "usage": with_usage(connection, [run])[0],
        "search": request.query_params.get("q", ""),
    }


def _feed(request: Request) -> Response:
    with connection_for(request) as connection:
        run = get_run(connection, request.path_params["id"])
        output = run_output(connection, run, number(request, "offset", 0), last=_TERMINAL_BYTES)
    return JSONResponse(output.bytes_to_json())


def _download(request: Request) -> Response:
    with connection_for(request) as connection:
        output = run_output(connection, get_run(connection, request.path_params["id"]))
    disposition = {"Content-Disposition": f'attachment; filename="run-{output.run.id}.log"'}
    return Response(output.data, headers=disposition, media_type="application/octet-stream")


ROUTES = [
    page("/runs/{id:int}", "run", _run),
    Route("/runs/{id:int}/feed", _feed),
    Route("/runs/{id:int}/download", _download),
]
