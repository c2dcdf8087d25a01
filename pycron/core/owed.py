"""Raises a concern for work that stays undone: `failing` if the slot ran, and else `late`.

A slot is one time at which a job is due. It is owed until its work is done or it is settled,
usually by a later slot's success. A job's ledger (`standings`) holds its slots as stretches, each
of consecutive slots that fared alike. A slot has a share for each shard or node.

One cause gives one alert, so slots that another job holds up are listed under that job's concern,
and raise none of their own. A stretch's `held_by` names that job: a step above it in its pipeline,
or one that it needs. A concern is a lasting problem, and `known` is the one already raised. A guard
concern only notes that a command's own check declined to run.
"""

from collections.abc import Sequence
from operator import attrgetter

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
    failed = [each for each in core.state.of(job.name).ledger_or_empty.owed if each.has_failed]
    known = concerns.current(core, job.name, Trouble.FAILING)
    if any(core.state.slots[run.slot].worst_so_far in FAILURES for run in runs):
        return  # one share has failed, and the slot is not in the ledger until the others end
    if not failed:
        if known and not known.is_guard:
            concerns.clear(core, job.name, Trouble.FAILING)
        return
    # The concern names one failed slot, and must move on to another once that one is not owed.
    named_slot = known.entry.run.scheduled_at if known and known.entry else None
    is_up_to_date = named_slot is None or any(each.covers(named_slot) for each in failed)
    if known is None or known.is_guard or not is_up_to_date:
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
    # Read this first, since `_first_unrun` changes it.
    was_listed = core.state.of(name).ledger_or_empty.listed_under is not None
    waiting = _time_the_wait(core, job, runs, is_late=bool(known))
    unrun = _first_unrun(core, job, runs, is_late=bool(known))
    waiting_since = core.state.of(name).waiting_since or core.now
    if unrun and waiting and waiting_since < unrun.first and not known:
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
        alert_after = _earliest_alert(core, job, unrun) if unrun and was_listed else 0
        late = Concern(Trouble.LATE, name, reason, late_at, entry, alert_after=alert_after)
        concerns.raise_or_update(core, late)
    return late_at if late_at > core.now else NEVER


def _earliest_alert(core: Core, job: Job, owed: Stretch) -> float:
    """Return the earliest time to alert about an owed slot, or 0 for at once.

    A slot that was skipped for a need waits for the job's next slot, if that is near. The need's
    own failure has been alerted already, and the next slot will settle this one.
    """
    upcoming = core.schedule_of(job).next_after(int(core.now)) or NEVER
    is_near = upcoming - core.now < core.now - owed.last
    was_skipped_for_a_need = owed.why is Why.NEED_UNMET and not core.graph.catches_up_all(job.name)
    return upcoming + job.options.late_after if is_near and was_skipped_for_a_need else 0


def _is_waiting_for_resources(run: Run) -> bool:
    """Return whether the machine had no room for a run, which is being tried again and again."""
    return run.waited is not None and run.waited.why is Why.SHORTAGE and run.pid is None


def _time_the_wait(core: Core, job: Job, runs: Sequence[Run], *, is_late: bool) -> Run | None:
    """Return the oldest run that waits for a lock, a place or a node, and note since when.

    None counts while another run of the job is running, since that run is judged instead.
    """
    ready = (run for run in runs if is_ready(run) or _is_waiting_for_resources(run))
    not_replays = (run for run in ready if run.cause not in REPLAYS)
    first = min(not_replays, key=attrgetter("scheduled_at"), default=None)
    is_held_on_purpose = core.is_paused(job.name) and not is_late
    if is_held_on_purpose or any(map(_is_running, runs)):
        first = None
    job_state = core.state.of(job.name)
    was_waiting = job_state.waiting_since is not None
    if bool(first) != was_waiting:
        core.state.put_job(job_state._replace(waiting_since=core.now if first else None))
    return first


def _first_unrun(core: Core, job: Job, runs: Sequence[Run], *, is_late: bool) -> Stretch | None:
    """Return the oldest owed slots that did not run, and that nothing else accounts for.

    It also stores which job, if any, the held-up ones are listed under. A job that is already late
    has a concern of its own, and is listed under none.
    """
    ledger = core.state.of(job.name).ledger_or_empty
    first = None
    blamed_jobs = []
    for each in (*_unrun(job, ledger), *_with_a_missed_share(core, runs)):
        if _is_being_made_up(core, job, each, runs, is_late=is_late):
            continue
        blamed_job = None if is_late else _listed_under(core, job, each)
        if blamed_job:
            blamed_jobs.append(blamed_job)
        elif not first:
            first = each
    in_trouble = [name for name in blamed_jobs if is_in_trouble(core, name)]
    listed_under = next(iter(in_trouble or blamed_jobs), None)
    core.state.put_ledger(job.name, listed_under=listed_under)
    return first


def _unrun(job: Job, ledger: Ledger) -> list[Stretch]:
    """Return the owed stretches that did not run, and are later than the last failure.

    The `failing` concern already stands for the earlier ones.
    """
    owed = ledger.owed
    if ledger.older_owed:  # slots that are kept only as a count get a stretch to stand for them
        at = ledger.older_through
        slots = plural(ledger.older_owed, "slot")
        reason = Why.OLDER_OWED(slots=slots, at=job.zone.iso(int(at) + 1))
        owed.insert(0, Stretch(at, at, Standing.OWED, SKIPPED, reason=reason))
    last_failure = max((each.last for each in owed if each.has_failed), default=0)
    return [each for each in owed if not each.has_failed and each.last > last_failure]


def _with_a_missed_share(core: Core, runs: Sequence[Run]) -> list[Stretch]:
    """List the open slots that are bound to be owed, so that a long share does not hide that."""
    slots = (core.state.slots[slot] for slot in dict.fromkeys(run.slot for run in runs))
    return [
        slot._replace(outcome=MISSED, reason=Why.SHARE_MISSED()).as_stretch()
        for slot in slots
        if slot.worst_so_far is MISSED
    ]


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

    It may be a rerun of the last of them, or a run for another slot. Under `catch-up=all`, only a
    slot's own rerun will do.
    """
    every_slot_matters = core.graph.catches_up_all(job.name)
    if run.cause in REPLAYS or owed.covers(run.scheduled_at):
        # `record` is the id of the owed slot, so a rerun is a newer run that is not part of it.
        is_rerun = run.id > owed.record and run.slot != owed.record
        settles_all = owed.size == 1 or not every_slot_matters
        return is_rerun and settles_all and run.scheduled_at == owed.last
    waits_for_a_need = run.not_before == FOREVER
    if waits_for_a_need or every_slot_matters:
        return False
    # Without overlap, an earlier run that is still going would have taken the slot's turn.
    takes_its_turn = not is_late and job.options.overlap is not Overlap.ALLOW
    return run.scheduled_at > owed.last or takes_its_turn


def _listed_under(core: Core, job: Job, owed: Stretch) -> str | None:
    """Return the job under which held-up slots are listed, or None if they stand alone.

    That is the job that holds them up, if it is failing or late, or else the one that it is listed
    under. Otherwise it is that job only while work that could settle them is under way.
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
    """Return whether a step above, or a needed job, has a slot open that could settle these."""
    is_for_a_need = owed.why is Why.NEED_UNMET
    owes_several = core.state.of(job.name).ledger_or_empty.owed_count > 1
    holder = core.state.of(owed.held_by or "")
    if is_for_a_need and owes_several and not holder.ledger_or_empty.owed:
        return False  # the needed job owes nothing, so it will never alert, yet may always be busy
    above = core.graph.upstream(owed.held_by or "") if is_for_a_need else core.graph.above(job.name)
    for at, busy in core.index.open_jobs.items():
        could_settle = is_for_a_need or _could_settle(core, job, owed, at)
        if could_settle and any(step in above for step in busy):
            return True
    return False


def _could_settle(core: Core, job: Job, owed: Stretch, at: float) -> bool:
    """Return whether the job's doing the slot at `at` would settle these owed slots."""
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
