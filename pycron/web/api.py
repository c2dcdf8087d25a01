"""The JSON API, in the CLI's shapes. The pages' buttons use it too."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from starlette import responses
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from pycron.client.client import Client
from pycron.client.doctor import findings_json
from pycron.client.period import read_moment, read_period, read_span, seconds_meant
from pycron.client.preview import Preview
from pycron.client.runs import RunView
from pycron.errors import NotFoundError, PycronError, UsageError
from pycron.model.run import NO_RUN
from pycron.units import parse_duration
from pycron.web.parameters import RunFilters, number


class JSONResponse(responses.JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # escaped, since text may hold bytes that are not UTF-8


def client_for(request: Request) -> Client:
    """Each request has its own, as they are served in threads."""
    shared: Client = request.app.state.client
    return shared.copy(by="the dashboard")


@contextlib.contextmanager
def _as_bad_parameter() -> Iterator[None]:
    try:
        yield
    except PycronError as error:
        raise UsageError(error.message, error.hint) from None


def next_times(request: Request, client: Client) -> Preview:
    query = request.query_params
    expression = " ".join(query.get("expression", "")[:1000].split())
    settings = {key: query.get(key, "") for key in ("tz", "dialect", "name")}
    client.scheduler()  # a journal that cannot be read is not the request's fault
    with _as_bad_parameter():
        return client.next_times(expression, number(request, "n", 10, 1000), **settings)


def _next(request: Request, client: Client) -> Any:
    return next_times(request, client).to_json(with_warnings=True)


def _job(request: Request, client: Client) -> Any:
    return client.job(request.path_params["name"]).to_json()


def _jobs(request: Request, client: Client) -> Any:
    limit, offset = number(request, "limit", 1 << 30), number(request, "offset", 0)
    return [job.to_json() for job in client.jobs(request.query_params.get("q", ""), offset, limit)]


def _stats(request: Request, client: Client) -> Any:
    return client.stats(client.job(request.path_params["name"])).to_json()


def _runs(request: Request, client: Client) -> Any:
    asked, limit = RunFilters(request), number(request, "n", 20, 1000)
    wanted = asked.wanted(client)
    if "name" in request.path_params:
        wanted = wanted._replace(job=client.job(request.path_params["name"]).name)
    runs: list[RunView] = []
    before: int | None = number(request, "before", NO_RUN)
    while before and len(runs) < limit:  # a list cannot say, as a page does, that it stopped early
        page = client.browse(wanted, asked["q"], before, limit - len(runs))
        runs, before = runs + page.runs, page.older
    return [run.to_json() for run in reversed(runs)]


def _run(request: Request, client: Client) -> Any:
    return client.output(client.run(request.path_params["id"])).to_json()


def _output(request: Request, client: Client) -> Any:
    run = client.run(request.path_params["id"])
    return client.output(run, number(request, "offset", 0)).parts_to_json()


def _queue(request: Request, client: Client) -> Any:
    return client.queue().to_json(time.time())


def _trigger(request: Request, client: Client) -> Any:
    return client.trigger(request.path_params["name"], exact=True).to_json()


def _rerun(request: Request, client: Client) -> Any:
    only = bool(number(request, "only", 0, 1))
    return client.rerun(request.path_params["id"], only=only).to_json()


def _backfill(request: Request, client: Client) -> Any:
    job, query = client.job(request.path_params["name"]), request.query_params
    if not query.get("from"):
        raise UsageError("from must give the time to start at")
    with _as_bad_parameter():
        span = read_span(query["from"], query.get("until"), job.zone)
    redo, dry_run = (bool(number(request, name, 0, 1)) for name in ("redo", "dry_run"))
    parallel = number(request, "parallel", 1)
    return client.backfill(job.name, *span, redo=redo, parallel=parallel, dry_run=dry_run).to_json()


def _length(request: Request) -> float | None:
    length = request.query_params.get("for")
    with _as_bad_parameter():
        return parse_duration(length) if length else None


def _pause(request: Request, client: Client) -> Any:
    return client.pause(request.path_params["name"], _length(request), exact=True).to_json()


def _resume(request: Request, client: Client) -> Any:
    return client.resume(request.path_params["name"], exact=True).to_json()


def _ack(request: Request, client: Client) -> Any:
    return client.ack(request.path_params.get("name"), _length(request), exact=True).to_json()


def _status(request: Request, client: Client) -> Any:
    query = request.query_params
    if query.get("until"):
        raise UsageError("status is about now, so it takes no until", "ask /api/events")
    return client.status(
        read_period(query.get("since") or "1d", None, client.zone()).since
    ).to_json()


def _events(request: Request, client: Client) -> Any:
    query = request.query_params
    period = read_period(query.get("since"), query.get("until"), client.zone())
    limit = None if query.get("since") and not query.get("n") else number(request, "n", 50, 1000)
    return [event.to_json() for event in client.events(query.get("job") or None, period, limit)]


def _show(request: Request, client: Client) -> Any:
    return client.show(request.path_params["name"]).to_json()


def _why(request: Request, client: Client) -> Any:
    name, at = request.path_params["name"], request.query_params.get("at", "")
    if client.find_name(name) != name:
        raise NotFoundError(f"no job is named '{name}'")
    moment = read_moment("at", at, client.zone(name), time.time()) if at else None
    return client.why(name, moment, seconds_meant(at)).to_json()


def _doctor(request: Request, client: Client) -> Any:
    return findings_json(client.doctor())


def _nodes(request: Request, client: Client) -> Any:
    return [node.to_json() for node in client.nodes(bool(number(request, "all", 0, 1)))]


def _kill(request: Request, client: Client) -> Any:
    return client.kill(request.path_params["name"], exact=True).to_json()


def _kill_run(request: Request, client: Client) -> Any:
    return client.kill_run(request.path_params["id"]).to_json()


def _health(request: Request) -> Response:
    with client_for(request) as client:
        found = client.health()
    return JSONResponse(found.to_json(), 503 if found.problems else 200)


class _Route(Route):
    """Starlette decodes a path before routing it. But %2F is part of a name, and ends nothing."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if b"%2f" in scope["raw_path"].rpartition(b"/")[2].lower() and not self.path.endswith("}"):
            return Match.NONE, {}
        return super().matches(scope)


def _route(method: str, path: str, answer: Callable[[Request, Client], Any]) -> Route:
    def endpoint(request: Request) -> Response:
        with client_for(request) as client:
            return JSONResponse(answer(request, client))

    return _Route(path, endpoint, methods=[method])


ROUTES = [
    _route("POST", "/jobs/{name:path}/trigger", _trigger),
    _route("POST", "/jobs/{name:path}/pause", _pause),
    _route("POST", "/jobs/{name:path}/resume", _resume),
    _route("POST", "/jobs/{name:path}/kill", _kill),
    _route("POST", "/runs/{id:int}/kill", _kill_run),
    _route("POST", "/runs/{id:int}/rerun", _rerun),
    _route("POST", "/jobs/{name:path}/backfill", _backfill),
    _route("POST", "/jobs/{name:path}/ack", _ack),
    _route("POST", "/ack", _ack),
    _route("GET", "/status", _status),
    _route("GET", "/events", _events),
    _route("GET", "/doctor", _doctor),
    _route("GET", "/nodes", _nodes),
    Route("/health", _health),
    _route("GET", "/jobs", _jobs),
    _route("GET", "/jobs/{name:path}/runs", _runs),
    _route("GET", "/jobs/{name:path}/stats", _stats),
    _route("GET", "/jobs/{name:path}/show", _show),
    _route("GET", "/jobs/{name:path}/why", _why),
    _route("GET", "/jobs/{name:path}", _job),
    _route("GET", "/runs", _runs),
    _route("GET", "/runs/{id:int}", _run),
    _route("GET", "/runs/{id:int}/output", _output),
    _route("GET", "/queue", _queue),
    _route("GET", "/next", _next),
]
