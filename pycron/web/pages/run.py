"""One run, with its output."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pycron.client.client import Client
from pycron.web.api import client_for
from pycron.web.pages.rendering import page


def _run(request: Request, client: Client) -> dict[str, Any]:
    run = client.run(request.path_params["id"])
    return {
        "run": run,
        "listing": client.listing(run.job),
        "command": client.command(run),
        "attempts": client.attempts(run),
        # The page's script fetches only the facts again; the output comes to it by offset.
        "output": client.output(run, 1 << 62 if "x-live" in request.headers else 0),
        "usage": client.usage(run),
    }


def _download(request: Request) -> Response:
    with client_for(request) as client:
        output = client.output(client.run(request.path_params["id"]))
    disposition = {"Content-Disposition": f'attachment; filename="run-{output.run.id}.log"'}
    return Response(output.data, headers=disposition, media_type="application/octet-stream")


ROUTES = [page("/runs/{id:int}", "run", _run), Route("/runs/{id:int}/download", _download)]
