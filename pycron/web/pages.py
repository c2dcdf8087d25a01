"""The pages, rendered on the server."""

import os
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from pycron import __version__, units
from pycron.client.client import NO_RUN, Client
from pycron.errors import UsageError
from pycron.text import one_line, plural
from pycron.web import charts
from pycron.web.api import client_for, number, preview

PAGE_SIZE = 25
_CHARTED_RUNS = 60
_MOST_QUEUED_SHOWN = 200

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(os.path.join(os.path.dirname(__file__), "templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    duration=units.rough_duration,
    size=units.rough_size,
    percent=units.percent,
    plural=plural,
    line=one_line,
    segment=lambda name: quote(name, safe=""),
)


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    def link(**changes: Any) -> str:
        return "?" + urlencode({**request.query_params, **changes})

    shared = {"link": link, "version": __version__, "read_only": request.app.state.read_only}
    page = _templates.get_template(f"{template}.html")
    return HTMLResponse(
        page.render({"page": template, "scheduler": None, **shared, **values}), status
    )


def _page(path: str, template: str, gather: Callable[[Request, Client], dict[str, Any]]) -> Route:
    def endpoint(request: Request) -> Response:
        with client_for(request) as client:
            zone, now = client.zone(), time.time()
            values = gather(request, client)
            values.update(scheduler=client.scheduler(), is_live=client.is_live())
            values.update(notices=client.notices())
        times = {
            "clock": lambda instant: f"{zone.local(instant):%Y-%m-%d %H:%M:%S}",
            "relative": lambda instant: units.relative(instant, now),
        }
        values = {"zone": zone.name, "now": now, **times, **values}
        return render(request, template, **values)

    return Route(path, endpoint)


def _paged_jobs(request: Request, client: Client) -> dict[str, Any]:
    search = request.query_params.get("q", "").strip()
    page = max(1, number(request, "page", 1, 10**6))
    jobs, total = client.jobs_failing_first(search, (page - 1) * PAGE_SIZE, PAGE_SIZE)
    return {
        "jobs": jobs,
        "total": total,
        "search": search,
        "number": page,
        "pages": -(-total // PAGE_SIZE),
    }


def _overview(request: Request, client: Client) -> dict[str, Any]:
    return {**_paged_jobs(request, client), "counts": client.counts()}


def _timeline(request: Request, client: Client) -> dict[str, Any]:
    paged, hours = _paged_jobs(request, client), max(1, number(request, "hours", 3, 72))
    chart = charts.timeline(client, paged["jobs"], time.time(), hours)
    return {**paged, "hours": hours, "chart": chart}


def _job(request: Request, client: Client) -> dict[str, Any]:
    job, before = client.job(request.path_params["name"]), number(request, "before", NO_RUN)
    failed = bool(number(request, "failed", 0, 1))
    history = client.history(job.name, PAGE_SIZE + 1, failed=failed, before=before)
    bars, longest = charts.durations(client.history(job.name, _CHARTED_RUNS), client.zone())
    return {
        "job": job,
        "stats": client.stats(job),
        "changes": client.changes(job.name),
        "bars": bars,
        "longest": longest,
        "history": history[:PAGE_SIZE],
        "has_older": len(history) > PAGE_SIZE,
        "failed": failed,
        "is_paged": "before" in request.query_params,
    }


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


def _queue(request: Request, client: Client) -> dict[str, Any]:
    return client.queue(limit=_MOST_QUEUED_SHOWN)._asdict()


def _preview(request: Request, client: Client) -> dict[str, Any]:
    fields = ("expression", "tz", "dialect", "name")
    asked = {field: request.query_params.get(field, "") for field in fields}
    values = {"asked": asked, "dialect": client.dialect(), "found": None, "error": None}
    try:
        return values | {"found": asked["expression"].strip() and preview(request, client)}
    except UsageError as error:
        return values | {"error": error}


def _download(request: Request) -> Response:
    with client_for(request) as client:
        output = client.output(client.run(request.path_params["id"]))
    disposition = {"Content-Disposition": f'attachment; filename="run-{output.run.id}.log"'}
    return Response(output.data, headers=disposition, media_type="application/octet-stream")


ROUTES = [
    _page("/", "overview", _overview),
    _page("/timeline", "timeline", _timeline),
    _page("/queue", "queue", _queue),
    _page("/preview", "preview", _preview),
    _page("/jobs/{name:path}", "job", _job),
    _page("/runs/{id:int}", "run", _run),
    Route("/runs/{id:int}/download", _download),
]
