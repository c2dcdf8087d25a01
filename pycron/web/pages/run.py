"""One run, with its output."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pycron.client.client import Client
from pycron.web.api import JSONResponse, client_for
from pycron.web.pages.rendering import page
from pycron.web.parameters import number

_TERMINAL_BYTES = 2 << 20
_PLAIN_BYTES = 16 << 10  # for a reader without scripts


def _run(request: Request, client: Client) -> dict[str, Any]:
    run = client.run(request.path_params["id"])
    return {
        "run": run,
        "listing": client.listing(run.job),
        "command": client.command(run),
        "slot": client.slot_of(run),
        # The page's script fetches only the facts again; the output comes to it by offset.
        "output": None if "x-live" in request.headers else client.output(run, last=_PLAIN_BYTES),
        "usage": client.usage(run),
        "search": request.query_params.get("q", ""),
    }


def _feed(request: Request) -> Response:
    with client_for(request) as client:
        run = client.run(request.path_params["id"])
        output = client.output(run, number(request, "offset", 0), last=_TERMINAL_BYTES)
    return JSONResponse(output.bytes_to_json())


def _download(request: Request) -> Response:
    with client_for(request) as client:
        output = client.output(client.run(request.path_params["id"]))
    disposition = {"Content-Disposition": f'attachment; filename="run-{output.run.id}.log"'}
    return Response(output.data, headers=disposition, media_type="application/octet-stream")


ROUTES = [
    page("/runs/{id:int}", "run", _run),
    Route("/runs/{id:int}/feed", _feed),
    Route("/runs/{id:int}/download", _download),
]
