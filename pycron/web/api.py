"""The JSON API, in the CLI's shapes. The pages' buttons use it too.

Each handler does what the command of its name does, and returns what goes into the JSON.
"""

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from starlette import responses
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from pycron.client.connection import Connection
from pycron.client.explanations.why import explain
from pycron.client.names import current_name
from pycron.client.orders.kill import kill_by_name, kill_work
from pycron.client.orders.past import backfill
from pycron.client.orders.past.rerun import rerun, rerun_job
from pycron.client.orders.resume import resume_jobs
from pycron.client.orders.trigger import trigger_job
from pycron.client.queries.browsing import browse
from pycron.client.queries.details import job_details
from pycron.client.queries.doctor import examine_scheduler, findings_json
from pycron.client.queries.events import read_events
from pycron.client.queries.health import check_health
from pycron.client.queries.jobs import get_job, list_jobs, scheduler_dialect
from pycron.client.queries.nodes import list_nodes
from pycron.client.queries.output import run_output
from pycron.client.queries.preview import Preview, preview
from pycron.client.queries.queue import read_queue
from pycron.client.queries.runs import RunView, get_run
from pycron.client.queries.stats import job_stats
from pycron.client.queries.status import read_status
from pycron.client.times import end_after, read_moment, read_period, read_span, seconds_meant
from pycron.errors import NotFoundError, PycronError, UsageError
from pycron.model.orders import Ack, Forget, LetGo, Order, Pause, Teach
from pycron.model.run import NO_RUN
from pycron.schedule.zones import get_zone
from pycron.units import parse_duration
from pycron.web.parameters import RunFilters, flag, number

_NO_LIMIT = 1 << 30
# These variables choose what a shell, a loader or an interpreter runs. A web request must not be
# able to choose that.
_CHOOSES_CODE = re.compile(
    r"\w*PATH|HOME|SHELL|SHELLOPTS|ENV|IFS|PS4|ZDOTDIR|\w+_OPTIONS|\w+_OPTS"
    r"|(BASH|LD_|DYLD_|PYTHON|PERL|RUBY|GIT_)\w*"
)


class JSONResponse(responses.JSONResponse):
    """Sends JSON with all but ASCII escaped, since text may hold bytes that are not UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def connection_for(request: Request) -> Connection:
    """Give a request a connection of its own, since requests are served in threads."""
    shared: Connection = request.app.state.connection
    return shared.copy(by="the dashboard")


@contextlib.contextmanager
def _as_bad_parameter() -> Iterator[None]:
    """Turn any of our errors into a `UsageError`, so that the answer is a 400."""
    try:
        yield
    except PycronError as error:
        raise UsageError(error.message, error.hint) from None


def next_times(request: Request, connection: Connection) -> Preview:
    """Describe the schedule expression in the URL, and list the next times at which it is due.

    The API and the Preview page share this. Time zone and dialect default to the scheduler's.
    """
    query = request.query_params
    expression = " ".join(query.get("expression", "")[:1000].split())
    # These two read the journal, whose errors must not be reported as bad parameters.
    default_zone = connection.zone
    dialect = query.get("dialect") or scheduler_dialect(connection)
    with _as_bad_parameter():
        return preview(
            expression,
            get_zone(query["tz"]) if query.get("tz") else default_zone,
            dialect=dialect,
            name=query.get("name", ""),
            after=int(time.time()),
            count=number(request, "n", default=10, highest=1000),
        )


def _next(request: Request, connection: Connection) -> Any:
    return next_times(request, connection).to_json(with_warnings=True)


def _job(request: Request, connection: Connection) -> Any:
    return get_job(connection, request.path_params["name"]).to_json()


def _jobs(request: Request, connection: Connection) -> Any:
    limit = number(request, "limit", _NO_LIMIT)
    offset = number(request, "offset", 0)
    return [
        job.to_json()
        for job in list_jobs(connection, request.query_params.get("q", ""), offset, limit)
    ]


def _stats(request: Request, connection: Connection) -> Any:
    return job_stats(connection, get_job(connection, request.path_params["name"])).to_json()


def _runs(request: Request, connection: Connection) -> Any:
    """List the latest `n` matching runs, oldest first, of the job in the path or else of all."""
    asked = RunFilters(request)
    limit = number(request, "n", default=20, highest=1000)
    wanted = asked.to_filter(connection)
    if "name" in request.path_params:
        job = get_job(connection, request.path_params["name"])
        wanted = wanted._replace(job=job.name, is_prefix=False)
    text_in_output = asked["q"]
    runs: list[RunView] = []
    before_id: int | None = number(request, "before", default=NO_RUN)  # which is above every id
    # `browse` limits its work, and so may return a short page. A JSON list cannot show that it is
    # incomplete, so keep reading until there are enough runs or history ends.
    while before_id and len(runs) < limit:
        page = browse(connection, wanted, text_in_output, before_id, limit - len(runs))
        runs += page.runs
        before_id = page.older
    return [run.to_json() for run in reversed(runs)]


def _run(request: Request, connection: Connection) -> Any:
    return run_output(connection, get_run(connection, request.path_params["id"])).to_json()


def _output(request: Request, connection: Connection) -> Any:
    run = get_run(connection, request.path_params["id"])
    return run_output(connection, run, number(request, "offset", 0)).parts_to_json()


def _queue(request: Request, connection: Connection) -> Any:
    return read_queue(connection).to_json(time.time())


def _trigger(request: Request, connection: Connection) -> Any:
    """Start a run of the job now, with the variables that the `env` parameters set.

    The web may start a job, but not change what it executes, so variables such as PATH are refused.
    """
    is_trial = flag(request, "trial")
    assignments = request.query_params.getlist("env")
    for assignment in assignments:
        name = assignment.partition("=")[0]
        if _CHOOSES_CODE.fullmatch(name):
            message = f"{name} could change what the job runs, so it cannot be set from the web"
            raise UsageError(message, "use `pycron trigger -e`")
    return trigger_job(connection, request.path_params["name"], is_trial, assignments).to_json()


def _rerun_job(request: Request, connection: Connection) -> Any:
    at = request.query_params.get("at")
    only = flag(request, "only")
    return rerun_job(connection, request.path_params["name"], at, is_alone=only).to_json()


def _rerun_run(request: Request, connection: Connection) -> Any:
    only = flag(request, "only")
    run = get_run(connection, request.path_params["id"])
    return rerun(connection, run.stored, is_alone=only, is_awaited=False).to_json()


def _backfill(request: Request, connection: Connection) -> Any:
    """Plan to run the job for its past scheduled times in a span, and start unless `dry_run`."""
    job = get_job(connection, request.path_params["name"])
    query = request.query_params
    if not query.get("from"):
        raise UsageError("from must give the time to start at")
    with _as_bad_parameter():
        since, until = read_span(query["from"], query.get("until"), job.zone)
    redo = flag(request, "redo")
    dry_run = flag(request, "dry_run")
    parallel = number(request, "parallel", default=1)
    plan = backfill.plan(connection, job.name, since, until, redo, parallel)
    if not dry_run:
        backfill.start(connection, plan)
    return plan.to_json()


def _until(request: Request) -> float:
    """Return when a pause or an acknowledgement ends, from the duration in the parameter `for`."""
    length = request.query_params.get("for")
    with _as_bad_parameter():
        return end_after(parse_duration(length) if length else None)


def _pause(request: Request, connection: Connection) -> Any:
    return connection.ask(Pause(request.path_params["name"], _until(request))).to_json()


def _resume(request: Request, connection: Connection) -> Any:
    return resume_jobs(connection, request.path_params["name"]).to_json()


# The flags of `pycron ack` that send another order in place of a plain acknowledgement.
_ORDER_BY_ACK_FLAG: dict[str, Callable[[str], Order[Any]]] = {
    "let_go": LetGo,  # give up the scheduled runs that the job has left undone
    "normal": Teach,  # accept what made a run look suspect as normal for the job
    "forget": Forget,  # undo `normal`
}


def _ack(request: Request, connection: Connection) -> Any:
    """Acknowledge the open problems of the job in the path, or with no job the scheduler's own.

    With a flag from `_ORDER_BY_ACK_FLAG`, send that flag's order instead.
    """
    job = request.path_params.get("name")
    flags = [name for name in _ORDER_BY_ACK_FLAG if flag(request, name)]
    if not flags:
        return connection.ask(Ack(job, _until(request))).to_json()
    has_other_parameter = len(flags) > 1 or request.query_params.get("for")
    if job is None or has_other_parameter:
        raise UsageError(f"{flags[0]} takes a job, and no other parameter")
    order = _ORDER_BY_ACK_FLAG[flags[0]](job)
    return connection.ask(order).to_json()


def _status(request: Request, connection: Connection) -> Any:
    """Report the open problems, and what has gone wrong from `since` on (by default, a day)."""
    query = request.query_params
    if query.get("until"):
        raise UsageError("status is about now, so it takes no until", "ask /api/events")
    period = read_period(query.get("since") or "1d", None, connection.zone)
    return read_status(connection, period.since).to_json()


def _events(request: Request, connection: Connection) -> Any:
    """List the latest `n` events, oldest first. `since` without `n` lists all from then on."""
    query = request.query_params
    period = read_period(query.get("since"), query.get("until"), connection.zone)
    wants_all = query.get("since") and not query.get("n")
    limit = None if wants_all else number(request, "n", default=50, highest=1000)
    return [
        event.to_json()
        for event in read_events(connection, query.get("job") or None, period, limit)
    ]


def _show(request: Request, connection: Connection) -> Any:
    return job_details(connection, request.path_params["name"]).to_json()


def _why(request: Request, connection: Connection) -> Any:
    """Explain why the job did or did not run at the time `at`, or else when it was last due."""
    name = current_name(connection, request.path_params["name"])
    at = request.query_params.get("at", "")
    moment = read_moment("at", at, connection.zone_of(name), time.time()) if at else None
    window_seconds = seconds_meant(at)  # "03:00" means that whole minute
    return explain(connection, name, moment, window_seconds).to_json()


def _doctor(request: Request, connection: Connection) -> Any:
    return findings_json(examine_scheduler(connection))


def _nodes(request: Request, connection: Connection) -> Any:
    return [node.to_json() for node in list_nodes(connection, flag(request, "all"))]


def fleet_url(request: Request) -> str:
    """Return the URL of the fleet's Redis, or raise `NotFoundError` if there is none."""
    url: str | None = request.app.state.fleet
    if not url:
        raise NotFoundError("this dashboard has no fleet", "start it with --fleet URL")
    return url


def _fleet(request: Request, connection: Connection) -> Any:
    """List the machines that report to the fleet's Redis, or with `job` that job on each one."""
    url = fleet_url(request)
    job = request.query_params.get("job")
    zone = connection.zone
    from pycron.fleet import view  # it needs the `cluster` extra

    found = view.find_job(url, job, zone) if job else view.read_fleet(url, zone)
    return found.to_json(zone)


def _kill(request: Request, connection: Connection) -> Any:
    return kill_by_name(connection, request.path_params["name"]).to_json()


def _kill_run(request: Request, connection: Connection) -> Any:
    return kill_work(connection, get_run(connection, request.path_params["id"]).id).to_json()


def _health(request: Request) -> Response:
    """Answer with the scheduler's health. It builds its own response, to set the status."""
    with connection_for(request) as connection:
        found = check_health(connection)
    return JSONResponse(found.to_json(), 503 if found.problems else 200)


class _Route(Route):
    """Matches paths in which %2F is part of a job's name, as in `/jobs/db%2Fstats`.

    That path means the job `db/stats`. Starlette decodes a path before routing it, and so would
    take it for a request for the stats of the job `db`.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match as usual, but never take the end of an escaped name for a word such as `stats`."""
        last_raw_segment = scope["raw_path"].rpartition(b"/")[2]
        ends_in_a_name = b"%2f" in last_raw_segment.lower()
        expects_a_fixed_word = not self.path.endswith("}")  # as opposed to a {parameter}
        if ends_in_a_name and expects_a_fixed_word:
            return Match.NONE, {}
        return super().matches(scope)


def _route(method: str, path: str, answer: Callable[[Request, Connection], Any]) -> Route:
    """Return a route that gives `answer` a connection, and sends its result as JSON."""

    def endpoint(request: Request) -> Response:
        with connection_for(request) as connection:
            return JSONResponse(answer(request, connection))

    return _Route(path, endpoint, methods=[method])


# A name may hold slashes, so a job's longer paths must come before its bare one.
ROUTES = [
    _route("POST", "/jobs/{name:path}/trigger", _trigger),
    _route("POST", "/jobs/{name:path}/pause", _pause),
    _route("POST", "/jobs/{name:path}/resume", _resume),
    _route("POST", "/jobs/{name:path}/kill", _kill),
    _route("POST", "/runs/{id:int}/kill", _kill_run),
    _route("POST", "/runs/{id:int}/rerun", _rerun_run),
    _route("POST", "/jobs/{name:path}/rerun", _rerun_job),
    _route("POST", "/jobs/{name:path}/backfill", _backfill),
    _route("POST", "/jobs/{name:path}/ack", _ack),
    _route("POST", "/ack", _ack),
    _route("GET", "/status", _status),
    _route("GET", "/events", _events),
    _route("GET", "/doctor", _doctor),
    _route("GET", "/nodes", _nodes),
    _route("GET", "/fleet", _fleet),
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
