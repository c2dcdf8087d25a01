"""The JSON API, in the CLI's shapes. The pages' buttons use it too."""

import json
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from starlette import responses
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pycron.errors import NotFoundError, PycronError, UsageError
from pycron.insight import control
from pycron.insight.access import Access, scheduler_zone
from pycron.insight.health import check_health
from pycron.insight.jobs import JobView, view_job, view_jobs
from pycron.insight.runs import activity, end_of, output_json, read_output, run_json, texts_of
from pycron.insight.stats import stats_of
from pycron.journal.reader import Journal
from pycron.model.output import STREAM_NAMES
from pycron.model.run import FOREVER, Run
from pycron.schedule.describe import describe
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone
from pycron.text import printable
from pycron.units import parse_duration


class JSONResponse(responses.JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # escaped, since text may hold bytes that are not UTF-8


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def number(request: Request, name: str, default: int, highest: int = 1 << 62) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= highest):
        raise UsageError(f"{name} must be a whole number, at most {highest}")
    return int(text)


def job_in(request: Request, journal: Journal) -> JobView:
    if (view := view_job(journal, name := request.path_params["name"], time.time())) is None:
        raise NotFoundError(f"no job is named '{name}'")
    return view


def run_in(request: Request, journal: Journal) -> Run:
    run_id = request.path_params["id"]
    if run_id >= 1 << 62 or (run := journal.run(run_id)) is None:
        raise NotFoundError(f"there is no run {run_id}", "it may have been pruned")
    return run


def preview(request: Request, default_zone: str) -> dict[str, Any]:
    query = request.query_params
    expression = " ".join(query.get("expression", "")[:1000].split())
    try:
        zone = get_zone(query.get("tz") or default_zone)
        schedule, warnings = parse_schedule(expression, zone)
    except PycronError as error:
        raise UsageError(error.message, error.hint) from None
    times = islice(schedule.times_after(int(time.time())), number(request, "n", 10, 1000))
    return {
        "expression": expression,
        "description": describe(schedule, zone),
        "timezone": zone.name,
        "times": [zone.iso(slot) for slot in times],
        "warnings": [f"{warning.message}; {warning.hint}" for warning in warnings],
    }


def _jobs(request: Request, journal: Journal) -> Any:
    limit = number(request, "limit", 1 << 30)
    listings = journal.jobs(request.query_params.get("q", ""), number(request, "offset", 0), limit)
    return [view.to_json() for view in view_jobs(journal, listings, time.time())]


def _runs(request: Request, journal: Journal) -> Any:
    job = job_in(request, journal) if "name" in request.path_params else None
    failed, before = bool(number(request, "failed", 0, 1)), number(request, "before", 1 << 62)
    history = journal.history(job.name if job else None, failed=failed, before=before)
    zone = job.zone if job else scheduler_zone(journal)
    return [run_json(run, zone) for run in islice(history, number(request, "n", 20, 1000))][::-1]


def _stats(request: Request, journal: Journal) -> Any:
    return stats_of(journal, job_in(request, journal).standing).to_json()


def _run(request: Request, journal: Journal) -> Any:
    run = run_in(request, journal)
    return run_json(run, scheduler_zone(journal)) | output_json(read_output(journal, run))


def output_parts(journal: Journal, run: Run, offset: int) -> dict[str, Any]:
    chunks = read_output(journal, run, offset)
    parts = [
        {"stream": STREAM_NAMES[stream], "text": printable(text.replace("\r\n", "\n"))}
        for stream, text in texts_of(chunks)
    ]
    return {"state": run.state, "offset": end_of(chunks, offset), "parts": parts}


def _output(request: Request, journal: Journal) -> Any:
    return output_parts(journal, run_in(request, journal), number(request, "offset", 0))


def _queue(request: Request, journal: Journal) -> Any:
    zone, now = scheduler_zone(journal), time.time()
    return [entry.to_json(zone, now) for entry in activity(journal)[0]]


_READINGS: dict[str, Callable[[Request, Journal], Any]] = {
    "/jobs": _jobs,
    "/jobs/{name:path}/runs": _runs,
    "/jobs/{name:path}/stats": _stats,
    "/jobs/{name:path}": lambda request, journal: job_in(request, journal).to_json(),
    "/runs": _runs,
    "/runs/{id:int}": _run,
    "/runs/{id:int}/output": _output,
    "/queue": _queue,
    "/next": lambda request, journal: preview(request, scheduler_zone(journal).name),
}


def _reading(path: str) -> Route:
    def endpoint(request: Request) -> Response:
        with access_of(request).journal() as journal:
            return JSONResponse(_READINGS[path](request, journal))

    return Route(path, endpoint)


def _health(request: Request) -> Response:
    found = check_health(access_of(request))
    return JSONResponse(found.to_json(), 503 if found.problems else 200)


def _act_on_job(request: Request) -> Response:
    access, name = access_of(request), request.path_params["name"]
    action = request.scope["path"].rpartition("/")[2]
    if action == "kill":
        with access.journal() as journal:
            if not journal.knows(name):
                raise NotFoundError(f"no job is named '{name}'")
        return JSONResponse(control.kill(access, name))
    if action == "trigger":
        return JSONResponse(access.ask("trigger", job=name))
    until = FOREVER if action == "pause" else None
    if until and (length := request.query_params.get("for")):
        try:
            until = time.time() + parse_duration(length)
        except PycronError as error:
            raise UsageError(error.message, error.hint) from None
    return JSONResponse(access.ask("pause", job=name, until=until))


def _kill_run(request: Request) -> Response:
    with access_of(request).journal() as journal:
        run = run_in(request, journal)
    return JSONResponse(control.kill(access_of(request), run.id))


ROUTES = [
    *(
        Route(f"/jobs/{{name:path}}/{action}", _act_on_job, methods=["POST"])
        for action in ("trigger", "pause", "resume", "kill")
    ),
    Route("/runs/{id:int}/kill", _kill_run, methods=["POST"]),
    Route("/health", _health),
    *map(_reading, _READINGS),
]
