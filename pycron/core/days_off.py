"""Pings a job's monitor for a slot that had no run because there was no work to do.

A monitor is an outside service that expects a ping for each slot, which is each time that the job
is due. A slot may also get no run because of a pause, an overlap, or a calendar that is unreadable
or has run out. Work is then left undone, so no ping is sent, and the monitor notices. A job owes
the slots whose work is still to do. A step above is a job that this one follows in a pipeline, and
the head is the top one.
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
_SUCCESS = "0"  # the exit status that a ping reports


def ping(core: Core, job: Job, slot: Slot, reason: Reason) -> None:
    """Send the job's monitor a success for a slot that was skipped because it had no work.

    Otherwise the monitor would raise an alarm on each day off. The ping's text gives the reason.
    """
    if not job.options.has_ping or slot.cause not in (Cause.SCHEDULE, Cause.AFTER):
        return
    if not _is_up_to_date(core, job):
        return
    last_skipped = slot.until or slot.scheduled_at  # one record may stand for several slots
    why = _why_no_work(core, job, last_skipped, reason)
    if why:
        core.actions.append(Ping(job, _SUCCESS, slot, one_line(f"skipped: {why}").encode()))


def ping_of_move(core: Core, head: Job, at: int) -> None:
    """Tell a pipeline's monitors that a calendar has moved the slot `at` to another time.

    They expect a ping at the slot's own time, and would otherwise report a miss.
    """
    if not (_is_latest(core, head, at) and _is_up_to_date(core, head)):
        return
    for name in core.graph.downstream(head.name):
        job = core.jobs[name]
        expects_a_ping = job.options.has_ping and job.options.enabled
        runs_at = job.calendar.run_time(at)
        is_put_off = runs_at > core.now
        was_done_early = core.state.of(name).done_through == at
        if expects_a_ping and (is_put_off or was_done_early) and _is_up_to_date(core, job):
            text = f"moved to {job.zone.iso(runs_at)}"
            unrecorded_slot = Slot(id=0, job=name, scheduled_at=at)
            core.actions.append(Ping(job, _SUCCESS, unrecorded_slot, text.encode()))


def _is_up_to_date(core: Core, job: Job) -> bool:
    """Return whether a job's monitor may be told that all is well, although nothing ran.

    The answer is False if the job owes work, has a run open or is paused, since a ping could hide a
    real problem. It is also False for a job that runs only after a failure, since its monitor
    expects no regular ping.
    """
    runs_only_on_failure = core.graph.after_on(job.name) is AfterOn.FAILURE
    is_behind = core.state.of(job.name).ledger_or_empty.owed_count or core.index.has_runs(job.name)
    return not (runs_only_on_failure or is_behind or core.is_paused(job.name))


def is_monitored(core: Core, job: Job) -> bool:
    """Return whether a monitor expects to hear of each slot, from this job or one below it."""
    return any(core.jobs[name].options.has_ping for name in core.graph.downstream(job.name))


def _why_no_work(core: Core, job: Job, at: float, reason: Reason) -> str | None:
    """Return words for why a skipped slot had no work, or None if its work was left undone.

    A calendar's day off counts, and so does a step above that had a day off or nothing to do.
    """
    if reason.why in _BY_A_CALENDAR:
        is_just_a_day_off = _is_latest(core, job, at) and _resumes(job, at)
        return str(reason) if is_just_a_day_off else None
    is_excused_by_step_above = reason.why is Why.STOPPED_BY
    if not is_excused_by_step_above:
        return None
    step = str(reason.details["job"])
    above = standings.at(core, step, at)
    if above and above.standing is Standing.DONE:  # it exited with a skip code
        return f"{step} had nothing to do"
    if above and above.reason and above.why in _BY_A_CALENDAR:
        will_run_again = step in core.jobs and _resumes(core.jobs[step], at)
        if will_run_again and not core.is_paused(step):
            return _why_no_work(core, job, at, above.reason)  # as if this job had the day off
    return None


def _is_latest(core: Core, job: Job, at: float) -> bool:
    """Return whether `at` is the latest of the job's slots that have fallen due.

    A day off is pinged only if it is the latest slot, or the ping could hide later missed slots.
    """
    following = core.schedule_of(job).next_after(int(at)) if core.is_timed(job) else None
    return following is None or following > core.now


def _resumes(job: Job, at: float) -> bool:
    """Return whether the job's calendars let it run at any time from `at` on.

    They do not if, for example, its `only-on` lists only last year's dates.
    """
    return any(not left_out for _, _, left_out in job.calendar.split(int(at), END))
