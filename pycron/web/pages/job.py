"""One job, loaded or removed."""

import re
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.orders.past import backfill
from pycron.client.orders.past.backfill import Plan
from pycron.client.queries.history import JobHistory
from pycron.client.queries.jobs import JobView
from pycron.client.queries.runs import latest_runs
from pycron.client.queries.stats import job_stats
from pycron.client.times import read_span
from pycron.errors import JournalError, PycronError, UsageError
from pycron.model.run import NO_RUN
from pycron.web import job_charts
from pycron.web.pages.rendering import PAGE_SIZE, page
from pycron.web.parameters import number

_CHARTED_RUNS = 200


class BackfillPreview(NamedTuple):
    """What a backfill would run, or why it cannot."""

    plan: Plan | None = None
    query: str = ""  # that starts it
    error: PycronError | None = None


def _job(request: Request, connection: Connection) -> dict[str, Any]:
    history = JobHistory(connection, request.path_params["name"])
    job = history.job
    name = history.name
    charted = latest_runs(connection, name, _CHARTED_RUNS)
    unloaded = None if job else history.unloaded()
    slot = history.slot(_slot(request)) if job else None
    return {
        "name": name,
        "job": job,
        "unloaded": unloaded,
        "query": request.query_params,
        "signs": job_charts.SIGNS,
        "stats": None if unloaded and unloaded.is_task else job_stats(connection, job or name),
        "changes": history.changes(),
        "durations": job_charts.durations(charted, connection.zone),
        "slot": slot,
        "diagram": job_charts.diagram(slot.steps) if slot and len(slot.steps) > 1 else None,
        "can_backfill": history.can_backfill(),
        "backfill": history.backfill(),
        "preview": _preview(request, connection, job) if job else None,
        **_calendar(request, history),
        **_history(request, connection, history),
    }


def _slot(request: Request) -> float | None:
    if not (text := request.query_params.get("slot")):
        return None
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,20})?", text):
        raise UsageError("slot must be a time in seconds since 1970")
    return float(text)


def _date(request: Request, name: str) -> date | None:
    if not (text := request.query_params.get(name)):
        return None
    try:
        if 1970 < (day := date.fromisoformat(text)).year < 3000:
            return day
    except ValueError:
        pass
    raise UsageError(f"{name} must be a date such as 2026-01-31")


def _calendar(request: Request, history: JobHistory) -> dict[str, Any]:
    days = history.days()
    if not days.outcomes:
        return {"months": []}
    first, last = min(days.outcomes), max(days.outcomes)
    months = job_charts.months(days.outcomes, _date(request, "month") or last)
    start, end = months[0].first, months[-1].days[-1].day
    return {
        "months": months,
        "is_partial": days.is_partial,
        "earlier": max(day for day in days.outcomes if day < start) if first < start else None,
        "has_later": end < last,
    }


def _history(request: Request, connection: Connection, history: JobHistory) -> dict[str, Any]:
    day, before = _date(request, "day"), number(request, "before", NO_RUN)
    failed = bool(number(request, "failed", 0, 1))
    if day:
        runs = history.runs_on(day, PAGE_SIZE + 1, failed=failed, before=before)
    else:
        runs = latest_runs(connection, history.name, PAGE_SIZE + 1, failed=failed, before=before)
    return {
        "history": runs[:PAGE_SIZE],
        "has_older": len(runs) > PAGE_SIZE,
        "is_paged": before != NO_RUN,
        "failed": failed,
        "day": day,
    }


def _preview(request: Request, connection: Connection, job: JobView) -> BackfillPreview | None:
    query = request.query_params
    if not (since := query.get("from", "").strip()):
        return None
    try:
        span = read_span(since, query.get("until", "").strip(), job.zone)
        redo, parallel = number(request, "redo", 0, 1), number(request, "parallel", 1)
        plan = backfill.plan(connection, job.name, *span, bool(redo), parallel)
    except JournalError:
        raise
    except PycronError as error:
        return BackfillPreview(error=error)
    if not (spans := plan.backfill.spans):
        return BackfillPreview(plan)
    # "7d" will mean other slots by the time of the click, so the order has fixed times.
    shown = {"from": job.zone.iso(spans[0].first), "until": job.zone.iso(spans[-1].last)}
    return BackfillPreview(plan, urlencode({**shown, "redo": redo, "parallel": parallel}))


ROUTES = [page("/jobs/{name:path}", "job", _job)]
