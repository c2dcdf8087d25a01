"""The page of one job, which may be loaded or removed.

A slot is one time at which the job was due, and it is owed while its work is undone. A backfill
runs a span of past slots. A task is a one-off command, and its name has a page here too.
"""

import contextlib
import re
from datetime import date
from functools import partial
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
from pycron.web import job_charts, remedies
from pycron.web.pages.rendering import PAGE_SIZE, page, times_in
from pycron.web.parameters import flag, number

_CHARTED_RUNS = 200


class BackfillPreview(NamedTuple):
    """Holds what a backfill would run, or the error that prevents it."""

    plan: Plan | None = None
    query: str = ""  # the parameters of the request that starts it
    error: PycronError | None = None


def _job(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather the values for the job's template."""
    history = JobHistory(connection, request.path_params["name"])
    job, name, zone = history.job, history.name, history.zone
    unloaded = None if job else history.unloaded()  # what is known of a removed job or a task
    is_task = unloaded is not None and unloaded.is_task
    charted = latest_runs(connection, name, _CHARTED_RUNS)
    slot = history.slot(_slot_parameter(request)) if job else None
    owed = history.owed()
    return {
        # The calendar, the history and a backfill agree on days only if all are in the job's zone.
        **times_in(zone),
        "name": name,
        "job": job,
        "unloaded": unloaded,
        "former_names": history.former_names(),
        "log_files": history.log_files(),
        "query": request.query_params,
        "owed": owed,
        "latest_owed": history.latest_owed(),
        "owed_remedies": remedies.for_owed(connection, name, owed, zone),
        "remedies_for": partial(remedies.for_concern, connection),
        "changes": history.changes(),
        "signs": job_charts.SIGNS,
        "stats": None if is_task else job_stats(connection, job or name),
        "durations": job_charts.durations(charted, zone),
        "slot": slot,
        "diagram": job_charts.diagram(slot.steps) if slot and len(slot.steps) > 1 else None,
        "can_backfill": history.can_backfill(),
        "backfill": history.backfill(),
        "backfill_wait": history.backfill_wait(),
        "preview": _backfill_preview(request, connection, job) if job else None,
        **_calendar(request, history),
        **_history(request, connection, history),
    }


def _slot_parameter(request: Request) -> float | None:
    """Read the time of the slot that the URL selects, in Unix seconds, if it selects one."""
    text = request.query_params.get("slot")
    if not text:
        return None
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,20})?", text):
        raise UsageError("slot must be a time in seconds since 1970")
    return float(text)


def _date_parameter(request: Request, name: str) -> date | None:
    """Read a parameter as an ISO date, or None if it is absent. Raise if it is invalid."""
    text = request.query_params.get(name)
    if not text:
        return None
    with contextlib.suppress(ValueError):
        day = date.fromisoformat(text)
        if 1970 < day.year < 3000:  # so that stepping to nearby dates cannot overflow
            return day
    raise UsageError(f"{name} must be a date such as 2026-01-31")


def _calendar(request: Request, history: JobHistory) -> dict[str, Any]:
    """Gather the calendar of daily outcomes, and its links to earlier and later months.

    It ends with the month in the URL, or else with the last one in which anything happened.
    """
    days = history.days()
    if not days.outcomes:
        return {"months": []}
    last_recorded = max(days.outcomes)
    months = job_charts.months(days.outcomes, _date_parameter(request, "month") or last_recorded)
    first_shown = months[0].first
    last_shown = months[-1].days[-1].day
    earlier_days = [day for day in days.outcomes if day < first_shown]
    return {
        "months": months,
        "is_partial": days.is_partial,  # older history is left out
        "earlier": max(earlier_days, default=None),  # so that the link skips any empty months
        "has_later": last_shown < last_recorded,
    }


def _history(request: Request, connection: Connection, history: JobHistory) -> dict[str, Any]:
    """Gather one page of the job's runs. One extra run is read, to see if older runs exist."""
    day = _date_parameter(request, "day")
    before = number(request, "before", NO_RUN)  # a run's id; the default is above them all
    failed = flag(request, "failed")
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


def _backfill_preview(
    request: Request, connection: Connection, job: JobView
) -> BackfillPreview | None:
    """Plan the backfill that the page's form asks for, or return None if it asks for none."""
    query = request.query_params
    since = query.get("from", "").strip()
    if not since:
        return None
    try:
        start, end = read_span(since, query.get("until", "").strip(), job.zone)
        redo = number(request, "redo", default=0, highest=1)
        parallel = number(request, "parallel", default=1)
        plan = backfill.plan(connection, job.name, start, end, bool(redo), parallel)
    except JournalError:  # not the form's fault, so the whole page fails
        raise
    except PycronError as error:
        return BackfillPreview(error=error)
    spans = plan.backfill.spans
    if not spans:  # there is nothing to run
        return BackfillPreview(plan)
    # The button that starts the backfill gets absolute times. By the time that it is clicked, a
    # relative time such as "7d" would cover other slots than the preview shows.
    shown = {"from": job.zone.iso(spans[0].first), "until": job.zone.iso(spans[-1].last)}
    return BackfillPreview(plan, urlencode({**shown, "redo": redo, "parallel": parallel}))


ROUTES = [page("/jobs/{name:path}", "job", _job)]
