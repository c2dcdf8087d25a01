"""Decides whether a follower runs a slot, by what became of the same slot in the steps above.

A slot is one time at which a job is due, and a follower is a job that runs after others. A join
follows several. `own` is the follower's own record of the slot, if it has one: the slot is open,
done, excused, or owed if its work is undone. `replays_above` are the reruns, backfills and
catch-ups that are bringing the slot down to it. One that `is_alone` came from `rerun --only`.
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
    """Return what a follower does about a slot. A reason means that it is passed over for that."""
    own = standings.at(core, job.name, at)
    replays_above = replays.going_above(core, job.name, at)
    # A run that is taken back from a silent node reopens its slot too, but waits for no step.
    is_running_it = job.name in core.index.open_jobs.get(at, ())
    was_waiting = own is not None and own.standing is Standing.OPEN and not is_running_it
    is_still_a_follower = core.graph.parents(job.name) and job.options.enabled
    if not is_still_a_follower:
        return stoppage.why_abandoned(job) if was_waiting else Verdict.KEEP
    is_asked_for = any(each.cause in REPLAYS for each in replays_above)
    if own is None and not is_asked_for and core.predates_following(job, at):
        return Verdict.KEEP  # it did not follow anything when that slot came
    if own is None and _was_added_since(core, job, replays_above):
        return Verdict.KEEP  # it may have done the slot, and nothing here would know
    if _is_still_to_come(core, job, at, own, replays_above):
        return Verdict.WAIT

    one_sided = stoppage.why_one_sided(core, job, at)
    if one_sided:
        return _pass_over_or_keep(own, one_sided)
    if not is_after_on_met(core.graph, job.name, partial(standings.at, core, slot=at)):
        return _pass_over_or_keep(own, _why_not_due(core, job, at, own))
    return _decide_due_slot(core, job, at, own, replays_above)


def _decide_due_slot(
    core: Core, job: Job, at: float, own: Stretch | None, replays_above: Sequence[Replay]
) -> Verdict | Reason:
    """Return what a follower does about a slot that the steps above ended as `after-on` asks."""
    if not _may_start(own, replays_above):
        return Verdict.KEEP
    if replays_above and all(each.is_alone for each in replays_above):
        return _pass_over_or_keep(own, Why.RERUN_ONLY())
    reason = _why_not_rerun(core, job, at, replays_above)
    if reason is None:
        return Verdict.RUN
    has_run_before = own is not None and own.has_started
    return Verdict.KEEP if has_run_before else reason


def _pass_over_or_keep(own: Stretch | None, reason: Reason | None) -> Verdict | Reason:
    """Return the reason for not running if it is worth recording, and otherwise KEEP."""
    return reason if reason and _changes_the_record(own, reason) else Verdict.KEEP


def _was_added_since(core: Core, job: Job, replays_above: Sequence[Replay]) -> bool:
    """Return whether an edit put a job below these replays after they had read their history."""
    edited_at = core.state.of(job.name).since
    were_under_way = all(0 < int(each.started_at) <= edited_at for each in replays_above)
    is_known = any(history.job == job.name for each in replays_above for history in each.history)
    return bool(replays_above) and were_under_way and not is_known


def _why_not_rerun(
    core: Core, job: Job, at: float, replays_above: Sequence[Replay]
) -> Reason | None:
    """Return a reason if a follower's own calendar or pause keeps it out of a rerun above it.

    A rerun overrides only its own job's calendar and pause, and the pause of everything.
    """
    if not any(each.cause is Cause.RERUN for each in replays_above):
        return None
    reason = stoppage.why_unwanted(core, job, at)
    return None if reason and reason.why is Why.ALL_PAUSED else reason


def _is_still_to_come(
    core: Core, job: Job, at: float, own: Stretch | None, replays_above: Sequence[Replay]
) -> bool:
    """Return whether this job or a step above it has the slot open, or is about to."""
    above = pieces.steps_that_matter(core, job)
    if any(name == job.name or name in above for name in core.index.open_jobs.get(at, ())):
        return True
    if not (core.graph.is_join(job.name) and is_scheduled(at)):
        return False
    # A join also waits for a branch that has not opened the slot yet: its replay, or else its
    # head's schedule, has still to get there.
    if replays_above:
        is_done = own is not None and own.standing is Standing.DONE
        return not is_done and replays.awaits_another(core, at, above)
    return pieces.first_unclaimed(core, job) <= at


def _why_not_due(core: Core, job: Job, at: float, own: Stretch | None) -> Reason | None:
    """Return why the steps above stopped a slot, or None if there is nothing to record.

    If the follower would not have run it anyway, that is the reason, so that it owes nothing.
    """
    reason = stoppage.why_not_due(core, job, at)
    if not _is_undecided(own):
        return reason
    if reason is None:
        if own is None:
            return None
        reason = stoppage.why_abandoned(job)  # it was waiting for steps that no longer have it
    # An overlap excuses this job, but a join below it could still owe the slot.
    could_be_owed = not is_excuse(reason) or reason.why is Why.OVERLAP_ABOVE
    if could_be_owed:
        return stoppage.why_unwanted(core, job, at) or reason
    return reason


def _may_start(own: Stretch | None, replays_above: Sequence[Replay]) -> bool:
    """Return whether a follower may start a slot whose `after-on` is met.

    One that it has already decided starts only if it is owed and never ran. Under a replay, any
    that is not done starts, and with `--redo` even one that is.
    """
    if own is None or _is_undecided(own):
        return True
    if not replays_above:
        return own.is_owed and not own.has_started
    is_repeated = any(each.repeats_followers for each in replays_above)
    return own.standing is not Standing.DONE or is_repeated


def _changes_the_record(own: Stretch | None, reason: Reason) -> bool:
    """Return whether a reason for not running replaces what is known of the slot.

    Once decided, only an owed slot that never ran changes: to an excuse, or to blame another job.
    """
    if own is None or _is_undecided(own):
        return True
    if own.has_started or not own.is_owed:
        return False
    return is_excuse(reason) or reason.details.get("job") != own.blamed


def _is_undecided(own: Stretch | None) -> bool:
    """Return whether a follower has no record of a slot, or is still waiting to decide it."""
    return own is None or own.standing is Standing.OPEN
