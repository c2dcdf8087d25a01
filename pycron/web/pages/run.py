"""The page of one run, and the routes that give its output.

A slot is one time at which a job was due, and it is owed while its work is undone. A "run" here may
also stand for several slots that did not run, from `scheduled_at` to `until`.
"""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pycron.client.connection import Connection
from pycron.client.explanations.standing import is_all_that_rerun_runs, standing_of
from pycron.client.queries.jobs import find_listing, view_job
from pycron.client.queries.output import run_output
from pycron.client.queries.queue import with_usage
from pycron.client.queries.runs import RunView, get_run, slot_of
from pycron.web.api import JSONResponse, connection_for
from pycron.web.pages.rendering import page, times_in
from pycron.web.parameters import number

# How much of the end of the output is sent.
_TERMINAL_BYTES = 2 << 20
_PLAIN_BYTES = 16 << 10  # for a reader without scripts


def _run(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the run's template."""
    run = get_run(connection, request.path_params["id"])
    zone = connection.zone_of(run.job)
    # The page's script sends this header when it refreshes the page. The output is left out then,
    # since the script reads it from `_feed`.
    is_refresh = "x-live" in request.headers
    return {
        **times_in(zone),
        "run": run,
        "span": {  # of its slots, for a backfill
            "from": zone.iso(run.scheduled_at),
            "until": zone.iso(run.until or run.scheduled_at),
        },
        "listing": find_listing(connection, run.job),
        "command": connection.command_of(run.stored) or run.command,
        "slot": slot_of(connection, run.stored),
        "output": None if is_refresh else run_output(connection, run, last=_PLAIN_BYTES),
        "usage": with_usage(connection, [run])[0],
        "search": request.query_params.get("q", ""),
        **_standing(connection, run),
    }


def _standing(connection: Connection, run: RunView) -> dict[str, Any]:
    """Gather a sentence on whether the run's slot is still owed, and whether to advise a rerun.

    There is neither for a one-off task, a trial (test run) or a job that is no longer loaded.
    """
    has_slot = not (run.is_task or run.is_trial)
    job = view_job(connection, run.job) if has_slot else None
    if job is None:
        return {"standing": None, "is_rerun_advised": False}
    at = run.until or run.scheduled_at  # for a series of slots that did not run, the last
    standing = standing_of(connection, job, at)
    return {
        "standing": standing and standing.sentence(job.zone),
        "is_rerun_advised": is_all_that_rerun_runs(connection, job, at),
    }


def _feed(request: Request) -> Response:
    """Answer with the run's output from an offset on, for the page's terminal."""
    with connection_for(request) as connection:
        run = get_run(connection, request.path_params["id"])
        output = run_output(connection, run, number(request, "offset", 0), last=_TERMINAL_BYTES)
    return JSONResponse(output.bytes_to_json())


def _download(request: Request) -> Response:
    """Answer with all of the run's output that is kept, as a file."""
    with connection_for(request) as connection:
        output = run_output(connection, get_run(connection, request.path_params["id"]))
    disposition = {"Content-Disposition": f'attachment; filename="run-{output.run.id}.log"'}
    return Response(output.data, headers=disposition, media_type="application/octet-stream")


ROUTES = [
    page("/runs/{id:int}", "run", _run),
    Route("/runs/{id:int}/feed", _feed),
    Route("/runs/{id:int}/download", _download),
]
