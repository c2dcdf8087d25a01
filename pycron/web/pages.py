"""The pages, rendered on the server."""

import os
import time
from collections.abc import Callable
from itertools import islice
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from pycron import __version__, units
from pycron.errors import UsageError
from pycron.insight.access import scheduler_zone
from pycron.insight.jobs import STATE_OF_LETTER, view_jobs
from pycron.insight.runs import activity, read_output, with_usage
from pycron.insight.stats import stats_of
from pycron.journal.reader import Journal
from pycron.model.job import task_command
from pycron.model.run import QUEUED, RUNNING, describe_outcome
from pycron.text import one_line, plural
from pycron.web import charts
from pycron.web.api import access_of, job_in, number, output_parts, preview, run_in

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
    outcome=describe_outcome,
    command=lambda run: task_command(run.task),
    line=one_line,
    segment=lambda name: quote(name, safe=""),
    state_of=STATE_OF_LETTER.get,
)


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    def link(**changes: Any) -> str:
        return "?" + urlencode({**request.query_params, **changes})

    shared = {"link": link, "version": __version__, "read_only": request.app.state.read_only}
    page = _templates.get_template(f"{template}.html")
    return HTMLResponse(
        page.render({"page": template, "scheduler": None, **shared, **values}), status
    )


def _page(path: str, template: str, gather: Callable[[Request, Journal], dict[str, Any]]) -> Route:
    def endpoint(request: Request) -> Response:
        with access_of(request).journal() as journal:
            zone, now = scheduler_zone(journal), time.time()
            status = {
                "is_live": journal.is_live,
                "errors": [],
                "cluster": None,
                **journal.scheduler(),
            }
            values = gather(request, journal)
        times = {
            "clock": lambda instant: f"{zone.local(instant):%Y-%m-%d %H:%M:%S}",
            "relative": lambda instant: units.relative(instant, now),
        }
        values = {"zone": zone.name, "now": now, **times, **values}
        return render(request, template, scheduler=status, **values)

    return Route(path, endpoint)


def _paged_jobs(request: Request, journal: Journal) -> dict[str, Any]:
    search = request.query_params.get("q", "").strip()
    page = max(1, number(request, "page", 1, 10**6))
    listings, total = journal.jobs_failing_first(search, (page - 1) * PAGE_SIZE, PAGE_SIZE)
    views = view_jobs(journal, listings, time.time())
    return {
        "jobs": views,
        "total": total,
        "search": search,
        "number": page,
        "pages": -(-total // PAGE_SIZE),
    }


def _overview(request: Request, journal: Journal) -> dict[str, Any]:
    counts = {
        "all": journal.job_count(),
        "failing": journal.failing_count(),
        **journal.open_counts(),
    }
    return {**_paged_jobs(request, journal), "counts": counts}


def _timeline(request: Request, journal: Journal) -> dict[str, Any]:
    paged, hours = _paged_jobs(request, journal), max(1, number(request, "hours", 3, 72))
    chart = charts.timeline(journal, paged["jobs"], scheduler_zone(journal), time.time(), hours)
    return {**paged, "hours": hours, "chart": chart}


def _job(request: Request, journal: Journal) -> dict[str, Any]:
    job, before = job_in(request, journal), number(request, "before", 1 << 62)
    failed = bool(number(request, "failed", 0, 1))
    history = list(islice(journal.history(job.name, failed=failed, before=before), PAGE_SIZE + 1))
    latest = list(islice(journal.history(job.name), _CHARTED_RUNS))
    bars, longest = charts.durations(latest, scheduler_zone(journal))
    return {
        "job": job,
        "stats": stats_of(journal, job.standing),
        "bars": bars,
        "longest": longest,
        "history": history[:PAGE_SIZE],
        "has_older": len(history) > PAGE_SIZE,
        "failed": failed,
        "is_paged": "before" in request.query_params,
    }


def _run(request: Request, journal: Journal) -> dict[str, Any]:
    run = run_in(request, journal)
    # The page's script fetches only the facts again; the output comes to it by offset.
    output = output_parts(journal, run, 1 << 62 if "x-live" in request.headers else 0)
    is_open = run.state in (QUEUED, RUNNING)
    usage = with_usage(journal, [run])[0]
    return {
        "run": run,
        "listing": journal.job(run.job),
        "attempts": journal.attempts(run),
        "output": output,
        "is_open": is_open,
        "usage": usage,
    }


def _queue(request: Request, journal: Journal) -> dict[str, Any]:
    entries, unlisted = activity(journal, limit=_MOST_QUEUED_SHOWN)
    return {"entries": entries, "unlisted": unlisted}


def _preview(request: Request, journal: Journal) -> dict[str, Any]:
    asked = {name: request.query_params.get(name, "") for name in ("expression", "tz")}
    try:
        found = asked["expression"].strip() and preview(request, scheduler_zone(journal).name)
    except UsageError as error:
        return {"asked": asked, "found": None, "error": error}
    return {"asked": asked, "found": found, "error": None}


def _download(request: Request) -> Response:
    with access_of(request).journal() as journal:
        run = run_in(request, journal)
        data = b"".join(chunk.data for chunk in read_output(journal, run))
    disposition = {"Content-Disposition": f'attachment; filename="run-{run.id}.log"'}
    return Response(data, headers=disposition, media_type="application/octet-stream")


ROUTES = [
    _page("/", "overview", _overview),
    _page("/timeline", "timeline", _timeline),
    _page("/queue", "queue", _queue),
    _page("/preview", "preview", _preview),
    _page("/jobs/{name:path}", "job", _job),
    _page("/runs/{id:int}", "run", _run),
    Route("/runs/{id:int}/download", _download),
]
