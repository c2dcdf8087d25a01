"""Pings a job's monitor for a slot that had no run, if there was no work and none is owed.

A pause, an overlap, or a calendar that is unreadable or has run out excuses a slot too, but its
work is left undone. The monitor must go on to notice those.
"""

from pycron.core import standings
from pycron.core.actions import Ping
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.options import AfterOn
from pycron.model.reason import Reason, Why
from pycron.model.run import Cause
from pycron.model.slot import Slot
from pycron.model.standing import Standing
from pycron.schedule.calendar import END
from pycron.text import one_line

_BY_A_CALENDAR = (Why.SKIP_ON, Why.ONLY_ON)


def ping(core: Core, job: Job, slot: Slot, reason: Reason) -> None:
    """Send a success that says why, if this slot was passed over for want of work."""
    if not job.options.has_ping or slot.cause not in (Cause.SCHEDULE, Cause.AFTER):
        return
    if not _may_vouch_for(core, job):
        return
    if why := _why_no_work(core, job, slot.until or slot.scheduled_at, reason):
        core.actions.append(Ping(job, "0", slot, one_line(f"skipped: {why}").encode()))


def ping_of_move(core: Core, head: Job, at: int) -> None:
    """Tell a pipeline's monitors, which expect a slot at its own time, that it runs at another."""
    if not (_is_latest(core, head, at) and _may_vouch_for(core, head)):
        return
    for job in map(core.jobs.__getitem__, core.graph.downstream(head.name)):
        runs_at = job.calendar.run_time(at)
        is_in_hand = runs_at > core.now or core.state.of(job.name).done_through == at
        if (
            job.options.has_ping
            and job.options.enabled
            and is_in_hand
            and _may_vouch_for(core, job)
        ):
            text = f"moved to {job.zone.iso(runs_at)}"
            core.actions.append(Ping(job, "0", Slot(0, job.name, at), text.encode()))


def _may_vouch_for(core: Core, job: Job) -> bool:
    """Return whether a job is expected to run, and has no work that is undone."""
    is_handler = core.graph.after_on(job.name) is AfterOn.FAILURE
    is_behind = core.state.of(job.name).standings.owed_count or core.index.has_runs(job.name)
    return not (is_handler or is_behind or core.is_paused(job.name))


def is_monitored(core: Core, job: Job) -> bool:
    """Return whether a monitor expects to hear of each slot, from this job or one below it."""
    return any(core.jobs[name].options.has_ping for name in core.graph.downstream(job.name))


def _why_no_work(core: Core, job: Job, at: float, reason: Reason) -> str | None:
    """Return words for why a slot had no work, or None if its work was left undone.

    A calendar's day off counts, and so does a step above that had a day off or nothing to do.
    """
    if reason.why in _BY_A_CALENDAR:
        return str(reason) if _is_latest(core, job, at) and _resumes(job, at) else None
    if reason.why is not Why.STOPPED_BY:
        return None
    step = str(reason.details["job"])
    above = standings.at(core, step, at)
    if above and above.standing is Standing.DONE:
        return f"{step} had nothing to do"
    if above and above.reason and above.why in _BY_A_CALENDAR:
        will_run_again = step in core.jobs and _resumes(core.jobs[step], at)
        if will_run_again and not core.is_paused(step):
            return _why_no_work(core, job, at, above.reason)
    return None


def _is_latest(core: Core, job: Job, at: float) -> bool:
    """Tell whether no later slot is due. A holiday must not vouch for slots missed after it."""
    following = core.schedule_of(job).next_after(int(at)) if core.is_timed(job) else None
    return following is None or following > core.now


def _resumes(job: Job, at: float) -> bool:
    """Tell whether the job's calendars ever let it run again. Last year's `only-on` does not."""
    return any(not left_out for _, _, left_out in job.calendar.split(int(at), END))
