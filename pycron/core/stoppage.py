"""Explains why a follower does not run. The reason says if its slot is excused, and whom to blame.

A slot is one time at which a job is due. Scheduled ones fall on whole seconds, and triggered ones
do not. A follower runs after its parents, and a join has several, which are its branches. A stretch
is a record of what became of some slots.

`HELD_UP` means that a step above left its work undone, so the follower owes the slot too.
`STOPPED_BY` means that the step had a good reason not to run, so the follower is excused.
"""

from collections.abc import Mapping

from pycron.core import standings
from pycron.core.core import Core
from pycron.model.history import FAILURE_VERBS
from pycron.model.job import Job
from pycron.model.ledger import Stretch, is_scheduled
from pycron.model.left_out import why_left_out
from pycron.model.options import AfterOn
from pycron.model.pause import why_skipped
from pycron.model.reason import Reason, Why
from pycron.model.run import KILLED, MISSED
from pycron.model.standing import OVERLAPS, Standing
from pycron.schedule.triggers import Delay
from pycron.units import HOUR

# A healthy join of two frequent jobs loses a slot to an overlap now and then.
_HEALTHY_JOIN_SECONDS = 3 * HOUR
_VERBS = {**FAILURE_VERBS, KILLED: "was killed", MISSED: "missed this slot"}


def why_one_sided(core: Core, job: Job, at: float) -> Reason | None:
    """Return a reason if a triggered slot has reached a join by only some of its branches.

    A trigger runs one job, so a branch that is not below that job never gets the slot.
    """
    needs_only_one_branch = job.options.after_on is AfterOn.FAILURE
    if is_scheduled(at) or needs_only_one_branch or not core.graph.is_join(job.name):
        return None
    for parent in core.graph.parents(job.name):
        if not any(standings.at(core, step, at) for step in core.graph.upstream(parent)):
            return Why.NOT_JOINED(job=parent)
    return None


def why_not_due(core: Core, job: Job, at: float) -> Reason | None:
    """Return why a follower's `after-on` is not met, or None if no parent has this slot on record.

    If several parents stand in the way, the reason names one, in this order: a parent that left its
    work undone, one that chose not to run, one with no record of the slot, and one that skipped the
    slot for an overlap. But under `after-on=success`, a parent that chose not to run comes first,
    since the follower would not have run whatever the others did.
    """
    parents = {name: standings.at(core, name, at) for name in core.graph.parents(job.name)}
    recorded = {name: each for name, each in parents.items() if each}
    if not recorded:
        return None
    unsuccessful = {name: each for name, each in recorded.items() if not each.has_succeeded}
    first = next(iter(unsuccessful), None)  # a parent's name
    if job.options.after_on is AfterOn.FAILURE:  # none has failed, or the follower would be due
        return _stopped_by(first, unsuccessful[first]) if first else Why.NOTHING_FAILED()

    reason = _blame_or_excuse(core, job, at, unsuccessful)
    if reason:
        return reason
    for name in parents:
        if name not in recorded:
            return _why_absent(core, job, name, at)
    return _lost_to_overlap(core, job, at, first, unsuccessful[first]) if first else None


def _blame_or_excuse(
    core: Core, job: Job, at: float, unsuccessful: Mapping[str, Stretch]
) -> Reason | None:
    """Return a reason that names a parent which left its work undone or chose not to run.

    Return None if there is no such parent. A skip for an overlap counts as neither of the two.
    """
    undone = []
    chose_not_to_run = []
    for name, stretch in unsuccessful.items():
        if _is_undone(stretch):
            undone.append(name)
        elif not _is_lost_to_overlap(stretch):
            chose_not_to_run.append(name)
    # If one branch chose not to run, a join would not have run whatever the others did.
    is_moot = bool(chose_not_to_run) and job.options.after_on is AfterOn.SUCCESS
    if undone and not is_moot:
        # A failure says more than a missed or skipped slot, so prefer a parent that failed.
        failed = [name for name in undone if unsuccessful[name].has_failed]
        blamed = failed[0] if failed else undone[0]
        return _held_up_by(core, at, blamed, unsuccessful[blamed])
    if chose_not_to_run:
        return _stopped_by(chose_not_to_run[0], unsuccessful[chose_not_to_run[0]])
    return None


def why_unwanted(core: Core, job: Job, at: float) -> Reason | None:
    """Return a reason if a follower would not have run this slot, whatever the steps above did."""
    interval = job.calendar.at(at)
    if interval:
        return why_left_out(interval)
    return why_skipped(core.state.of(job.name), at) if core.is_paused(job.name) else None


def why_abandoned(job: Job) -> Reason:
    """Return the reason for skipping a slot that was waiting at a join when an edit came."""
    return Why.RESCHEDULED() if job.options.enabled else Why.DISABLED()


def _is_undone(stretch: Stretch) -> bool:
    return stretch.standing not in (Standing.DONE, Standing.EXCUSED)


def _is_lost_to_overlap(stretch: Stretch) -> bool:
    return stretch.why in (*OVERLAPS, Why.OVERLAP_ABOVE)


def _verb(stretch: Stretch) -> str:
    """Return words for how a stretch ended, such as "was killed"."""
    return _VERBS.get(stretch.outcome, "was skipped") if stretch.outcome else "was skipped"


def _held_up_by(core: Core, at: float, parent: str, stretch: Stretch) -> Reason:
    """Return a `HELD_UP` that blames the step at the root of a parent's undone slot.

    Normally the parent itself is blamed. If the parent was held up by a step further up, the
    parent's own reason is reused. If that further step has succeeded since, the parent's reason is
    out of date, and is worked out afresh.
    """
    inherited = None
    if stretch.why is Why.HELD_UP:
        blamed = standings.at(core, stretch.blamed or parent, at)
        is_out_of_date = blamed is not None and blamed.has_succeeded and parent in core.jobs
        inherited = why_not_due(core, core.jobs[parent], at) if is_out_of_date else stretch.reason
    return inherited or Why.HELD_UP(job=parent, mishap=_verb(stretch))


def _stopped_by(name: str, stretch: Stretch) -> Reason:
    """Return the excuse that names this step, or the one further up that stopped it."""
    if stretch.reason and stretch.why is Why.STOPPED_BY:
        return stretch.reason
    if stretch.reason and stretch.why is Why.HELD_UP:  # the same words, but as an excuse
        details = stretch.reason.details
        return Why.STOPPED_BY(job=details["job"], ending=details["mishap"])
    return Why.STOPPED_BY(job=name, ending=_verb(stretch))


def _lost_to_overlap(core: Core, job: Job, at: float, name: str, stretch: Stretch) -> Reason:
    """Return a follower's reason for a slot that a step above skipped because it was still busy.

    The reason normally excuses the follower. But if a join's branches keep skipping different
    slots, the join never runs. So a join that has done no work lately gets a reason that leaves the
    slot owed.
    """
    busy = stretch.blamed if stretch.why is Why.OVERLAP_ABOVE else None
    if core.graph.is_join(job.name) and not _is_at_work(core, job, at):
        return Why.JOIN_LOST_TO_OVERLAP(job=busy or name)
    return Why.OVERLAP_ABOVE(job=busy or name)


def _is_at_work(core: Core, join: Job, at: float) -> bool:
    """Return whether a join has done a slot lately, or has a recent one that is still open."""
    job_state = core.state.of(join.name)
    lately = core.now - _HEALTHY_JOIN_SECONDS
    open_slots = [run.scheduled_at for run in core.index.runs_of(join.name) if not run.is_trial]
    stretches = job_state.ledger_or_empty.stretches
    open_slots += [each.first for each in stretches if each.standing is Standing.OPEN]
    return (job_state.done_at or 0) >= lately or any(lately <= slot < at for slot in open_slots)


def _why_absent(core: Core, join: Job, parent: str, at: float) -> Reason:
    """Return why a branch of a join has no record of a slot that another branch has.

    - `BRANCH_DISABLED`: a step in the branch is disabled, so the join's regular work is not done.
    - `NOT_JOINED`: the branch never had the slot, which came from a trigger or from before an edit.
    - `FORGOTTEN_ABOVE`: the branch should have had the slot, so the record must have been dropped.
    """
    is_by_the_clock = is_scheduled(at) and core.is_timed(join)
    head_schedules = (core.jobs[head].schedule for head in core.graph.roots(join.name))
    is_regular_work = is_by_the_clock or any(isinstance(each, Delay) for each in head_schedules)
    disabled = parent in core.jobs and _disabled_step(core, parent, at)
    if disabled and is_regular_work:
        return Why.BRANCH_DISABLED(job=disabled)
    if parent not in core.jobs or not is_by_the_clock:
        return Why.NOT_JOINED(job=parent)
    steps = join.name, *core.graph.upstream(parent)
    was_edited_since = any(core.state.of(step).since >= at for step in steps)
    return Why.NOT_JOINED(job=parent) if was_edited_since else Why.FORGOTTEN_ABOVE(job=parent)


def _disabled_step(core: Core, parent: str, at: float) -> str | None:
    """Return a step of this branch that is disabled, or was still so when the slot came."""
    disabled_now = core.graph.disabled_above(parent)
    if disabled_now:
        return disabled_now
    for step in core.graph.upstream(parent):
        was_disabled = at <= core.state.of(step).ledger_or_empty.disabled_through
        if was_disabled and not standings.at(core, step, at):
            return step
    return None
