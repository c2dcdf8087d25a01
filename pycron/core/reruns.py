"""Chooses the slots for a rerun, and refuses the rerun if another job must run first.

A slot is one time at which a job is due, and it is owed while its work is undone. A step above is a
job that this one follows. A replay is the plan of slots to run again, and a stretch is the record
of what became of some consecutive slots.
"""

from collections.abc import Sequence

from pycron.core import needs, owed, replays, standings
from pycron.core.core import Core
from pycron.errors import PycronError
from pycron.model import settling
from pycron.model.job import Job
from pycron.model.ledger import Span, Stretch, find, slot_time
from pycron.model.options import AfterOn
from pycron.model.orders import Rerun
from pycron.model.replay import Replay
from pycron.model.run import Cause

_WAIT_OR_KILL = "wait for it, or end it with `pycron kill`"


def plan(core: Core, job: Job, order: Rerun) -> Replay:
    """Return the replay for a `pycron rerun`, or raise PycronError with what to do instead.

    It covers the one slot that the order names, or else the slots that the job owes.
    """
    replay = Replay(
        spans=(), total=1, cause=Cause.RERUN, history=order.history, is_alone=order.is_alone
    )
    if order.at is None:
        slots = _owed_slots(core, job)
        _require_needs(core, job, slots[-1].last)
        spans = tuple(Span(each.first, each.last) for each in slots)
        replay = replay._replace(spans=spans, total=sum(each.size for each in slots))
    else:  # a slot that is asked for by its time runs even if it is done
        replay = replay._replace(spans=(Span(order.at, order.at),), repeats_job=True)
        _require_steps_above(core, job, replay, order.at)
    first_slot = replay.spans[0].first
    # A slot ahead of the clock is on record if a calendar ran it early, or the clock went back.
    if first_slot > core.now and not _on_record(core, replay, job.name, first_slot):
        raise PycronError("a slot in the future cannot be run")
    _require_closed(core, job, first_slot)
    # The order's inputs are the values that one earlier run was given, so they suit only one slot.
    return replay._replace(inputs=order.inputs if replay.total == 1 else None)


def _on_record(core: Core, replay: Replay, name: str, at: float) -> Stretch | None:
    """Return what became of a job's slot, by its ledger or else the history sent with the order."""
    return standings.at(core, name, at) or find(replay.history_of(name).stretches, at)


def _owed_slots(core: Core, job: Job) -> Sequence[Stretch]:
    """Return the owed slots that a job can rerun, or raise PycronError with why it has none."""
    job_state = core.state.of(job.name)
    if any(each.cause is Cause.RERUN and each.spans for each in job_state.replays_under_way):
        raise PycronError(f"the owed slots of {job.name} are already being rerun", _WAIT_OR_KILL)
    slots = settling.slots_to_rerun(core.graph, job.name, job_state.ledger_or_empty)
    if slots:
        return slots
    if not job_state.ledger_or_empty.owed:
        hint = "`pycron rerun RUN` repeats any run, and `pycron backfill` a span of slots"
        raise PycronError(f"{job.name} owes no slot that can be rerun", hint)
    # All that it owes was held up by steps above, so name the one behind the latest slot.
    latest = job_state.ledger_or_empty.owed[-1]
    step = latest.blamed or job.name
    raise PycronError(
        f"{job.name} cannot run its slot until {step} has: {latest.reason}",
        f"rerun that: `pycron rerun {step} --at {slot_time(latest.last, job.zone)}`",
    )


def _require_needs(core: Core, job: Job, at: float) -> None:
    """Refuse a rerun while a job that this one `needs` has work undone that should be run first.

    The hint names the job at the root of the trouble: the needed job, or whichever job holds the
    needed job up. If the job at the root is neither failing nor late, the rerun may go ahead.
    """
    for needed in needs.unmet(core, job, at):
        culprit = core.state.of(needed).ledger_or_empty.listed_under or needed
        if owed.is_in_trouble(core, culprit):
            slot = slot_time(at, job.zone)
            raise PycronError(
                f"{job.name} needs {needed}, which owes its own slot",
                f"run `pycron rerun {culprit}` first, or add `--at {slot}` to go ahead",
            )


def _require_steps_above(core: Core, job: Job, replay: Replay, at: float) -> None:
    """Refuse to run a slot out of order, before the steps that the job follows have succeeded.

    A job that has run the slot before may always run it again.
    """
    own = _on_record(core, replay, job.name, at)
    has_run_before = own and own.has_started
    if has_run_before or job.options.after_on is not AfterOn.SUCCESS:
        return
    for parent in core.graph.parents(job.name):
        above = _on_record(core, replay, parent, at)
        if not (above and above.has_succeeded):
            step = (above and above.held_by) or parent  # the parent may be held up in its turn
            raise PycronError(
                f"{job.name} follows {parent}, which has not succeeded for that slot",
                f"rerun that: `pycron rerun {step} --at {slot_time(at, job.zone)}`",
            )


def _require_closed(core: Core, job: Job, at: float) -> None:
    """Refuse a slot that this job, or a step above or below it, has yet to finish."""
    job_and_above = {job.name, *core.graph.above(job.name)}
    unfinished = (step for step in core.index.open_jobs.get(at, ()) if step in job_and_above)
    busy = next(unfinished, None) or replays.open_below(core, job.name, at)
    if busy:
        run = next(run for run in core.index.runs_of(busy) if run.scheduled_at == at)
        raise PycronError(f"that slot of {busy} is still open, as run {run.id}", _WAIT_OR_KILL)
