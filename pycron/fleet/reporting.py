"""Gathering this machine's concerns and jobs for its report, as `status` and `ls` see them."""

import heapq
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.concerns import open_concerns
from pycron.client.queries.health import check_scheduler_and_jobs
from pycron.client.queries.jobs import JobView, list_jobs

# The health check imports this lazily. Load it now, before an upgrade can replace its file.
from pycron.control import client as _control  # noqa: F401
from pycron.errors import PycronError
from pycron.fleet.records import LONGEST_TEXT, MOST_CONCERNS, MOST_JOBS, ConcernLine, JobLine
from pycron.model import named
from pycron.model.concern import Trouble

_MOST_SOONEST = 10


class JobList(NamedTuple):
    """This machine's jobs, in each of the forms that it reports them in."""

    total: int = 0
    digest: str = ""  # of their names
    soonest: Sequence[JobLine] = ()
    text: str = "[]"  # JSON, with a `JobLine` for each job


def read_concerns(folder: str | None, *, is_stopped: bool) -> list[ConcernLine]:
    """Return what `pycron status` would say is wrong with the scheduler in this state directory.

    That is the scheduler's open concerns, which are lasting problems, and what `pycron health`
    finds. If the journal cannot be read, return a single concern that says so.
    """
    try:
        with Connection(folder) as connection:
            # A scheduler that has stopped on purpose would fail the health check.
            problems = [] if is_stopped else check_scheduler_and_jobs(connection).problems
            concerns = open_concerns(connection)
    except PycronError as error:
        return [ConcernLine(Trouble.SCHEDULER, error.message)]
    # A problem that the health check finds is left out if a concern already says the same.
    reasons = "\n".join(concern.reason for concern in concerns)
    lines = [ConcernLine(Trouble.SCHEDULER, text) for text in problems if text not in reasons]
    for each in concerns:
        lines.append(ConcernLine(each.kind, each.reason, each.job, each.since, each.is_quiet))
    return _within_limits(lines)


def _within_limits(lines: Sequence[ConcernLine]) -> list[ConcernLine]:
    """Shorten long reasons, and replace the concerns past the limit with a count of them."""
    kept = [line._replace(reason=line.reason[:LONGEST_TEXT]) for line in lines[:MOST_CONCERNS]]
    left_out = lines[MOST_CONCERNS:]
    if left_out:
        more = f"and {len(left_out):,} more; see `pycron status` there"
        kept.append(ConcernLine(left_out[0].kind, more, is_quiet=left_out[0].is_quiet))
    return kept


def read_jobs(folder: str | None) -> JobList:
    """Read the jobs from the journal in this state directory, in the forms that the fleet needs.

    The digest tells cheaply whether two machines have the same jobs. The soonest are named in the
    alert if this machine goes silent. The full list is for looking up one job across the fleet.
    """
    with Connection(folder) as connection:
        lines = [_line_of(job) for job in list_jobs(connection)]
    names = "\n".join(sorted(line.name for line in lines))
    scheduled = (JobLine(line.name, next_at=line.next_at) for line in lines if line.next_at)
    return JobList(
        total=len(lines),
        digest=f"{zlib.crc32(names.encode()):08x}",
        soonest=heapq.nsmallest(_MOST_SOONEST, scheduled, key=lambda line: line.next_at or 0),
        text=named.to_json(named.as_json_value(lines[:MOST_JOBS])),
    )


def _line_of(job: JobView) -> JobLine:
    return JobLine(
        name=job.name,
        result=job.last.state if job.last else None,
        succeeded_at=job.stored.last_success,
        next_at=_next_expected_run(job),
    )


def _next_expected_run(job: JobView) -> float | None:
    """Return when the fleet should expect a job's next run. An overdue job gives a past time."""
    due = job.stored.due
    is_past_due = due is not None and due <= job.now
    # A pause or a calendar, such as of holidays, may rightly keep it from running at that time.
    may_be_excused = job.is_paused or bool(job.calendar)
    if is_past_due and not may_be_excused:
        return due
    # `next` is None while the scheduler is stopping. Work it out as if the scheduler went on, so
    # that the fleet can tell when the stopped machine misses a run.
    return job._replace(is_all_stopping=False).next
