"""Raises a concern for work that stays undone: `failing` if it failed, `late` if it did not run.

A slot is one time at which a job is due. It is owed until its work is done or it is settled,
usually by a later slot's success. A job's ledger (`standings`) holds its slots as stretches, each
of consecutive slots that fared alike. A slot has a share for each shard or node.

One cause should give one alert. So slots that another job holds up are listed under that job's
concern, and raise none of their own. A stretch's `held_by` names the job that holds it up, which is
a step above in the pipeline or a job named in `needs`. A concern is a lasting problem, and `known`
is the one already raised. A guard concern only notes that a command's own check declined to run.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from pycron.clock import NEVER
from pycron.core import concerns, standings
from pycron.core.core import Core
from pycron.core.queue import is_ready
from pycron.model.concern import Concern, Trouble
from pycron.model.history import FAILURE_VERBS, Entry
from pycron.model.job import Job
from pycron.model.ledger import Ledger, Stretch, is_scheduled
from pycron.model.options import Overlap
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILURES, FOREVER, MISSED, REPLAYS, RUNNING, SKIPPED, Run
from pycron.model.standing import Standing
from pycron.text import plural
from pycron.units import format_duration


def judge(core: Core, job: Job) -> float:
    """Bring a job's `failing` and `late` concerns up to date. Return when to look again."""
    runs = [run for run in core.index.runs_of(job.name) if not run.is_trial]
    settles_at = standings.settle(core, job)
    _judge_failing(core, job, runs)
    return min(settles_at, _judge_late(core, job, runs))


def _judge_failing(core: Core, job: Job, runs: Sequence[Run]) -> None:
    """Keep the job's `failing` concern open for just as long as it owes a slot that failed."""
    has_open_slot_failed = any(core.state.slots[run.slot].worst_so_far in FAILURES for run in runs)
    if has_open_slot_failed:
        return  # one share has failed, but the ledger will not show that until the others end
    failed = [each for each in core.state.of(job.name).ledger_or_empty.owed if each.has_failed]
    known = concerns.current(core, job.name, Trouble.FAILING)
    is_raised = known is not None and not known.is_guard
    if not failed:
        if is_raised:
            concerns.clear(core, job.name, Trouble.FAILING)
        return
    # The concern names one failed slot, and must move on to another once that one is not owed.
    named_slot = known.entry.run.scheduled_at if known and known.entry else None
    is_up_to_date = named_slot is None or any(each.covers(named_slot) for each in failed)
    if not (is_raised and is_up_to_date):
        entry = _entry(job, failed[-1])
        reason = Why.LAST_FAILED(run=entry.run.id, ending=FAILURE_VERBS[entry.run.state])
        concerns.raise_or_update(core, Concern(Trouble.FAILING, job.name, reason, core.now, entry))


def _judge_late(core: Core, job: Job, runs: Sequence[Run]) -> float:
    """Raise or clear the job's `late` concern. Return when it would next be raised.

    A job is late once a slot has gone unrun, or a run has been waiting, for `late-after`.
    """
    name = job.name
    limit = job.options.late_after
    known = concerns.current(core, name, Trouble.LATE)
    is_late = known is not None
    was_listed = core.state.of(name).ledger_or_empty.listed_under is not None
    waiting = _oldest_waiting(core, job, runs, is_late=is_late)
    _time_the_wait(core, job, is_waiting=waiting is not None)
    unrun, listed_under = _sort_out_unrun(core, job, runs, is_late=is_late)
    core.state.put_ledger(name, listed_under=listed_under)

    waiting_since = core.state.of(name).waiting_since or core.now
    if unrun and waiting and waiting_since < unrun.first and not is_late:
        unrun = None  # the wait began first, so it is what will make the job late
    if limit == NEVER or not (unrun or waiting):
        concerns.clear(core, name, Trouble.LATE)
        return NEVER

    if unrun:
        entry = _entry(job, unrun)
        late_at = job.calendar.run_time(unrun.first) + limit
    elif waiting:
        entry = Entry(waiting)
        late_at = waiting_since + limit
    reason = _why_late(job, entry)
    if known and unrun and known.reason != reason:
        concerns.raise_or_update(core, known._replace(reason=reason, entry=entry))
    elif not known and late_at <= core.now:
        # If it was listed under another job's concern, the user has heard of the cause already.
        alert_after = _earliest_alert(core, job, unrun) if unrun and was_listed else 0
        late = Concern(Trouble.LATE, name, reason, late_at, entry, alert_after=alert_after)
        concerns.raise_or_update(core, late)
    return late_at if late_at > core.now else NEVER


def _earliest_alert(core: Core, job: Job, owed: Stretch) -> float:
    """Return the earliest time to alert about an owed slot, or 0 for at once.

    If the slot was skipped because a needed job failed, the user has already had an alert about
    that failure. This job's next slot may then settle the owed one. So if the next slot is nearer
    to now than the owed slot is, the alert waits until `late-after` past the next slot.
    """
    if owed.why is not Why.NEED_UNMET or core.graph.catches_up_all(job.name):
        return 0
    next_slot = core.schedule_of(job).next_after(int(core.now)) or NEVER
    is_nearer_than_owed_slot = next_slot - core.now < core.now - owed.last
    return next_slot + job.options.late_after if is_nearer_than_owed_slot else 0


def _is_waiting_for_resources(run: Run) -> bool:
    """Return whether the machine had no room for a run, which is being tried again and again."""
    return run.waited is not None and run.waited.why is Why.SHORTAGE and run.pid is None


def _oldest_waiting(core: Core, job: Job, runs: Sequence[Run], *, is_late: bool) -> Run | None:
    """Return the oldest run whose wait, for a lock, a place or a node, could make its job late.

    Reruns and backfills never make a job late. The result is None while any run of the job is
    running, since the running run is watched for being slow instead. It is also None while the job
    is paused, unless the job is late already.
    """
    is_held_on_purpose = core.is_paused(job.name) and not is_late
    if is_held_on_purpose or any(map(_is_running, runs)):
        return None
    waiting = (run for run in runs if is_ready(run) or _is_waiting_for_resources(run))
    not_replays = (run for run in waiting if run.cause not in REPLAYS)
    return min(not_replays, key=attrgetter("scheduled_at"), default=None)


def _time_the_wait(core: Core, job: Job, *, is_waiting: bool) -> None:
    """Set a job's `waiting_since` when a wait begins, and clear it when the wait ends."""
    job_state = core.state.of(job.name)
    was_waiting = job_state.waiting_since is not None
    if is_waiting != was_waiting:
        core.state.put_job(job_state._replace(waiting_since=core.now if is_waiting else None))


class _Unrun(NamedTuple):
    """Says which job's concern covers the owed slots that a job did not run."""

    first_own: Stretch | None  # the oldest that count towards this job's own `late`
    listed_under: str | None  # the job under whose concern the held-up ones are shown


def _sort_out_unrun(core: Core, job: Job, runs: Sequence[Run], *, is_late: bool) -> _Unrun:
    """Divide a job's unrun slots into those that make it late, and those held up by another job.

    Slots that a run is making up for are in neither group. If the job is already late, it has a
    concern of its own, so none of its slots are listed under another job.
    """
    ledger = core.state.of(job.name).ledger_or_empty
    first_own = None
    blamed_jobs = []
    for each in (*_unrun(job, ledger), *_with_a_missed_share(core, job, runs)):
        if _is_being_made_up(core, job, each, runs, is_late=is_late):
            continue
        blamed_job = None if is_late else _listed_under(core, job, each)
        if blamed_job:
            blamed_jobs.append(blamed_job)
        elif not first_own:
            first_own = each
    in_trouble = [name for name in blamed_jobs if is_in_trouble(core, name)]
    candidates = in_trouble or blamed_jobs  # a job that has a concern to show them under is best
    return _Unrun(first_own, listed_under=candidates[0] if candidates else None)


def _unrun(job: Job, ledger: Ledger) -> list[Stretch]:
    """Return the owed stretches that did not run, and are later than the last failure.

    Slots up to the last failure are left out, since the `failing` concern already covers them.
    """
    owed = ledger.owed
    if ledger.older_owed:  # slots that are kept only as a count get a stretch to stand for them
        at = ledger.older_through
        slots = plural(ledger.older_owed, "slot")
        reason = Why.OLDER_OWED(slots=slots, at=job.zone.iso(int(at) + 1))
        owed.insert(0, Stretch(at, at, Standing.OWED, SKIPPED, reason=reason))
    last_failure = max((each.last for each in owed if each.has_failed), default=0)
    return [each for each in owed if not each.has_failed and each.last > last_failure]


def _with_a_missed_share(core: Core, job: Job, runs: Sequence[Run]) -> list[Stretch]:
    """Return, as owed stretches, the open slots in which one shard's or node's run was missed.

    Such a slot reaches the ledger only when its other runs end. Those may take long, and the alert
    must not wait for them. The oldest slot comes first, so that every node of a cluster names the
    same slot.
    """
    open_slots = (core.state.slots[slot_id] for slot_id in {run.slot for run in runs})
    missed = [
        slot
        for slot in open_slots
        if slot.worst_so_far is MISSED and is_still_wanted(core, job, slot.scheduled_at)
    ]
    missed.sort(key=attrgetter("scheduled_at", "id"))
    return [
        slot._replace(outcome=MISSED, reason=Why.SHARE_MISSED()).as_stretch() for slot in missed
    ]


def is_still_wanted(core: Core, job: Job, at: float) -> bool:
    """Return whether the job would owe the slot `at`, if that ended now with its work undone.

    A slot from before the job existed is never owed. Any other slot is owed until a later slot is
    done. Under `catch-up=all` it is owed even then, until it is too old to catch up.
    """
    is_loaded = job.name in core.jobs
    if is_loaded and core.predates(job, at):
        return False
    is_to_be_caught_up = is_loaded and at >= core.now - core.catch_up_window(job)
    return is_to_be_caught_up or not core.precedes(at, core.done_through(job.name))


def _is_being_made_up(
    core: Core, job: Job, owed: Stretch, runs: Sequence[Run], *, is_late: bool
) -> bool:
    """Return whether a run that would settle these slots is going on, or is planned.

    A job that is already late stays so until that run has really started.
    """
    if is_late:
        runs = [run for run in runs if _is_running(run)]
    elif any(replay.will_reach(owed.last) for replay in core.state.of(job.name).replays_under_way):
        return True
    return any(_makes_up_for(core, job, run, owed, is_late=is_late) for run in runs)


def _makes_up_for(core: Core, job: Job, run: Run, owed: Stretch, *, is_late: bool) -> bool:
    """Return whether this open run stands in for these owed slots, so that they are not late.

    A run for a later slot usually does, since its success will settle the owed slots. Under
    `catch-up=all` every slot must run, so only a rerun of the owed slot itself counts.
    """
    every_slot_matters = core.graph.catches_up_all(job.name)
    if run.cause in REPLAYS or owed.covers(run.scheduled_at):
        settles_all = owed.size == 1 or not every_slot_matters
        return settles_all and _is_rerun_of_last(run, owed)
    waits_for_a_need = run.not_before == FOREVER
    if waits_for_a_need or every_slot_matters:
        return False
    # An earlier run that is still open counts too, unless runs may overlap. Had these slots been
    # queued, they would only have been skipped as overlaps with that run.
    would_have_blocked_them = not is_late and job.options.overlap is not Overlap.ALLOW
    return run.scheduled_at > owed.last or would_have_blocked_them


def _is_rerun_of_last(run: Run, owed: Stretch) -> bool:
    """Return whether a run is a rerun of the last owed slot, and not one of its original runs."""
    owed_slot_id = owed.record
    is_newer = run.id > owed_slot_id and run.slot != owed_slot_id
    return is_newer and run.scheduled_at == owed.last


def _listed_under(core: Core, job: Job, owed: Stretch) -> str | None:
    """Return the job under whose concern these owed slots are shown, or None if there is none.

    Take the job that holds the slots up. If that job is failing or late, it is the answer. If it is
    itself listed under a third job, the third job is the answer. Otherwise it is healthy, and is
    the answer only while a run that could settle the slots is under way. With None, the slots count
    towards the `late` concern of `job` itself.
    """
    blamed = owed.held_by
    if blamed is None or blamed not in core.jobs:
        return None
    if is_in_trouble(core, blamed):
        return blamed
    further_up = core.state.of(blamed).ledger_or_empty.listed_under
    return further_up or (blamed if _is_on_its_way(core, job, owed) else None)


def is_in_trouble(core: Core, name: str) -> bool:
    """Return whether a job has a concern about undone work."""
    failing = concerns.current(core, name, Trouble.FAILING)
    return bool((failing and not failing.is_guard) or concerns.current(core, name, Trouble.LATE))


def _is_on_its_way(core: Core, job: Job, owed: Stretch) -> bool:
    """Return whether a step above, or a needed job, has an open run that could settle `owed`."""
    if owed.why is Why.NEED_UNMET:
        return _is_need_on_its_way(core, job, needed=owed.held_by or "")
    above = core.graph.above(job.name)
    for at, busy_jobs in core.index.open_jobs.items():
        if _could_settle(core, job, owed, at) and any(step in above for step in busy_jobs):
            return True
    return False


def _is_need_on_its_way(core: Core, job: Job, needed: str) -> bool:
    """Return whether a needed job, or a step above it, has a run that is worth waiting for.

    A needed job that owes nothing sends no alert, yet it may always have some run open. Waiting for
    it would then put off the alert about `job` for ever. So once `job` owes more than one slot, the
    answer is False unless the needed job owes a slot too.
    """
    owes_several = core.state.of(job.name).ledger_or_empty.owed_count > 1
    if owes_several and not core.state.of(needed).ledger_or_empty.owed:
        return False
    steps = core.graph.upstream(needed)
    return any(step in steps for busy_jobs in core.index.open_jobs.values() for step in busy_jobs)


def _could_settle(core: Core, job: Job, owed: Stretch, at: float) -> bool:
    """Return whether these owed slots would be settled if the job went on to do the slot `at`.

    Under `catch-up=all`, `at` must be one of the owed slots. Otherwise it may be the last owed slot
    or any later one. It must then also be a slot of this job, since a job that follows several
    steps has only the slots that they all share.
    """
    if core.graph.catches_up_all(job.name):
        return owed.covers(at)
    has_that_slot = not (is_scheduled(at) and core.is_timed(job)) or core.has_slot(job, at)
    return at >= owed.last and has_that_slot


def _is_running(run: Run) -> bool:
    """Return whether a run is really running, and not just trying again to get a process."""
    return run.state is RUNNING and not _is_waiting_for_resources(run)


def _entry(job: Job, owed: Stretch) -> Entry:
    """Return owed slots as a line of history, for a concern to show."""
    shown = Run(owed.record, owed.record, job.name, owed.first, state=owed.outcome or SKIPPED)
    return Entry(shown._replace(reason=owed.reason), size=owed.size, until=owed.last)


def _why_late(job: Job, entry: Entry) -> Reason:
    """Return the reason for a `late` concern: a slot missed or undone, or a run still queued."""
    run = entry.run
    if run.reason and run.reason.why is Why.OLDER_OWED:
        return run.reason
    if run.state is MISSED or run.reason:
        why = Why.SLOT_MISSED if run.state is MISSED else Why.SLOT_UNDONE
        return why(at=job.zone.iso(int(run.scheduled_at)), cause=str(run.reason or run.state))
    limit = format_duration(job.options.late_after)
    return Why.UNSTARTED(run=run.id, limit=limit, cause=str(run.waited or "still queued"))
