"""Decides whether a follower runs a slot, by what became of the same slot in the steps above.

A slot is one time at which a job is due, and a follower is a job that runs after others. A join
follows several. `own` is the follower's own record of the slot, if it has one: the slot is open,
done, excused, or owed if its work is undone. `replays_above` are the reruns, backfills and
catch-ups that are bringing the slot down to the follower. A replay that `is_alone` came from `rerun
--only`, and runs no followers.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial

from pycron.core import pieces, replays, standings, stoppage
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import Stretch, is_scheduled
from pycron.model.reason import Reason, Why
from pycron.model.replay import Replay
from pycron.model.run import REPLAYS, Cause
from pycron.model.settling import is_after_on_met
from pycron.model.standing import Standing, is_excuse


class Verdict(Enum):
    WAIT = auto()  # a step above has yet to finish the slot
    RUN = auto()
    KEEP = auto()  # what is on record for the slot still holds


def decide(core: Core, job: Job, at: float) -> Verdict | Reason:
    """Return what a follower does about a slot: a verdict, or the reason for which it skips it."""
    own = standings.at(core, job.name, at)
    replays_above = replays.going_above(core, job.name, at)
    is_still_a_follower = core.graph.parents(job.name) and job.options.enabled
    if not is_still_a_follower:  # after an edit
        was_waiting = _is_waiting_for_steps(core, job, at, own)
        return stoppage.why_abandoned(job) if was_waiting else Verdict.KEEP
    if own is None and _joined_pipeline_later(core, job, at, replays_above):
        return Verdict.KEEP
    if _is_still_to_come(core, job, at, own, replays_above):
        return Verdict.WAIT

    cannot_be_joined = stoppage.why_one_sided(core, job, at)
    if cannot_be_joined:
        return _pass_over_or_keep(own, cannot_be_joined)
    if not is_after_on_met(core.graph, job.name, partial(standings.at, core, slot=at)):
        return _pass_over_or_keep(own, _why_not_due(core, job, at, own))
    return _decide_due_slot(core, job, at, own, replays_above)


def _is_waiting_for_steps(core: Core, job: Job, at: float, own: Stretch | None) -> bool:
    """Return whether a job has the slot on record as open, but has no run for it yet."""
    has_open_run = job.name in core.index.open_jobs.get(at, ())
    return own is not None and own.standing is Standing.OPEN and not has_open_run


def _joined_pipeline_later(
    core: Core, job: Job, at: float, replays_above: Sequence[Replay]
) -> bool:
    """Return whether a job became a follower too late to take this slot.

    The job may already have done the slot by its former schedule. There would be no record of that
    here, and the job must not do the slot twice. So it takes such a slot only from a rerun or
    backfill that began after it became a follower.
    """
    is_asked_for = any(each.cause in REPLAYS for each in replays_above)
    if not is_asked_for and core.predates_following(job, at):
        return True
    return _was_added_during(core, job, replays_above)


def _decide_due_slot(
    core: Core, job: Job, at: float, own: Stretch | None, replays_above: Sequence[Replay]
) -> Verdict | Reason:
    """Return what a follower does about a slot for which its `after-on` condition is met.

    It runs, unless it has dealt with the slot already, or is left out of a rerun above it.
    """
    if not _may_start(own, replays_above):
        return Verdict.KEEP
    if replays_above and all(each.is_alone for each in replays_above):
        return _pass_over_or_keep(own, Why.RERUN_ONLY())
    reason = _why_not_rerun(core, job, at, replays_above)
    if reason is None:
        return Verdict.RUN
    has_run_before = own is not None and own.has_started
    return Verdict.KEEP if has_run_before else reason  # a skip must not replace a real result


def _pass_over_or_keep(own: Stretch | None, reason: Reason | None) -> Verdict | Reason:
    """Return the reason for not running if it is worth recording, and otherwise KEEP."""
    return reason if reason and _changes_the_record(own, reason) else Verdict.KEEP


def _was_added_during(core: Core, job: Job, replays_above: Sequence[Replay]) -> bool:
    """Return whether an edit put a job below these replays when they were already under way.

    When a replay begins, it stores the history of each job below it. So it has no history for a job
    that was added later.
    """
    if not replays_above:
        return False
    edited_at = core.state.of(job.name).since
    were_under_way = all(0 < int(each.started_at) <= edited_at for each in replays_above)
    has_history = any(history.job == job.name for each in replays_above for history in each.history)
    return were_under_way and not has_history


def _why_not_rerun(
    core: Core, job: Job, at: float, replays_above: Sequence[Replay]
) -> Reason | None:
    """Return a reason if a follower's own calendar or pause keeps it out of a rerun above it.

    A rerun overrides the calendar and the pause of the job that was rerun, but not those of its
    followers. A pause of all jobs is overridden for the followers too.
    """
    if not any(each.cause is Cause.RERUN for each in replays_above):
        return None
    reason = stoppage.why_unwanted(core, job, at)
    return None if reason and reason.why is Why.ALL_PAUSED else reason


def _is_still_to_come(
    core: Core, job: Job, at: float, own: Stretch | None, replays_above: Sequence[Replay]
) -> bool:
    """Return whether it is too early to decide a follower's slot.

    It is too early while the job, or a step above it, has a run for the slot queued or running. A
    join must also wait for every branch to reach the slot. During a replay, that means waiting for
    any other replay above the join. Otherwise it means waiting for each branch's schedule.
    """
    above = pieces.steps_that_matter(core, job)
    with_open_run = core.index.open_jobs.get(at, ())
    if any(name == job.name or name in above for name in with_open_run):
        return True
    if not (core.graph.is_join(job.name) and is_scheduled(at)):
        return False
    if replays_above:
        is_done = own is not None and own.standing is Standing.DONE
        return not is_done and replays.awaits_another(core, at, above)
    return pieces.first_unclaimed(core, job) <= at


def _why_not_due(core: Core, job: Job, at: float, own: Stretch | None) -> Reason | None:
    """Return why a follower skips a slot whose `after-on` is unmet, or None to record nothing.

    The steps above usually give the reason. But if the follower's own pause or calendar would have
    stopped it anyway, that is given instead, so that it does not owe the slot.
    """
    reason = stoppage.why_not_due(core, job, at)
    if not _is_undecided(own):
        return reason
    if reason is None:  # no step above has the slot on record
        if own is None:
            return None
        reason = stoppage.why_abandoned(job)  # it was waiting for steps that an edit has replaced
    # An overlap excuses this job, but a join below it could still owe the slot.
    could_be_owed = not is_excuse(reason) or reason.why is Why.OVERLAP_ABOVE
    if could_be_owed:
        return stoppage.why_unwanted(core, job, at) or reason
    return reason


def _may_start(own: Stretch | None, replays_above: Sequence[Replay]) -> bool:
    """Return whether a follower may start a slot whose `after-on` is met.

    An undecided slot may always start. A slot that was decided earlier may start only if it is owed
    and never ran. A replay widens that to any slot that is not done, and with `--redo` to done
    slots too.
    """
    if own is None or _is_undecided(own):
        return True
    if not replays_above:
        return own.is_owed and not own.has_started
    is_repeated = any(each.repeats_followers for each in replays_above)
    return own.standing is not Standing.DONE or is_repeated


def _changes_the_record(own: Stretch | None, reason: Reason) -> bool:
    """Return whether a new reason for not running should replace a follower's record of a slot.

    It does if the slot is undecided. After that, only an owed slot that never ran may change: if it
    is now excused, or if another job is now to blame.
    """
    if own is None or _is_undecided(own):
        return True
    if own.has_started or not own.is_owed:
        return False
    return is_excuse(reason) or reason.details.get("job") != own.blamed


def _is_undecided(own: Stretch | None) -> bool:
    """Return whether a follower has no record of a slot, or is still waiting to decide it."""
    return own is None or own.standing is Standing.OPEN
