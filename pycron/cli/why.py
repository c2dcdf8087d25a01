"""`pycron why`."""

import re
import time
from typing import Annotated

from pycron.cli import flags, render
from pycron.cli.flags import option, read
from pycron.insight.access import Access, resolve_job, scheduler_zone
from pycron.insight.jobs import view_job
from pycron.insight.runs import run_json
from pycron.insight.why import explain
from pycron.schedule.zones import parse_moment
from pycron.units import relative


def why(
    job: flags.JobName,
    at: Annotated[
        str | None, option("--at", "A time in the job's zone; else its last slot.", "TIME")
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Explain why a job did or did not run.

    \b
    Examples:
      pycron why backup
      pycron why backup --at 03:00
    """
    now = time.time()
    with Access(state_dir, redis, cluster).existing_journal() as journal:
        name = resolve_job(journal, job)
        view = view_job(journal, name, now)
        zone = view.zone if view else scheduler_zone(journal)
        moment = read("--at", parse_moment, at, zone, now) if at else None
        # A time without seconds asks about the whole minute.
        span = 60 if re.search(r"(^|[T ])[0-9]{1,2}:[0-9]{2}($|[Z+-])", at or "") else 1
        answer = explain(journal, name, zone, moment, span)
    upcoming = view.next if view and journal.is_live else None
    if as_json:
        shape = {"job": name, "at": zone.iso(answer.at), "ran": answer.ran, "reason": answer.reason}
        runs = [run_json(run, zone) for run in answer.runs]
        render.print_json(
            {
                **shape,
                "details": answer.details,
                "runs": runs,
                "next": upcoming and zone.iso(upcoming),
            }
        )
        return
    verdict = "has not yet run for" if answer.is_pending else "did not run at"
    verdict = "ran for" if answer.ran else verdict
    render.print_wrapped(f"{name} {verdict} {zone.iso(answer.at).replace('T', ' ')}", style="bold")
    for line in (answer.reason, *answer.details):
        render.print_wrapped(line, "  ")
    if view:
        following = f"; next {relative(upcoming, now)}" if upcoming else ""
        render.print_wrapped(f"Schedule: {view.in_words}{following}", "  ", "dim")
