"""Runs past slots again, a few at a time: for a rerun, a backfill, or a need that is now met.

A slot is one time at which a job is due. A replay itself opens the slot for only one job. If that
job has already done the slot, the replay hands it straight to the job's followers. What then runs
below, in the job's pipeline, is decided by `following`, as for any slot. A join is a step that
follows several others, and the heads are the jobs at the top.

A replay's `spans` are the slots still to open, and `going` those now on their way down the
pipeline. Its `history` is what the jobs' ledgers knew of those slots, as stretches of consecutive
slots that fared alike. Its origin is the job at which it begins. A slot is owed while its work is
undone. A replay with the cause `CATCH_UP` runs slots that were skipped for a need.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from itertools import product

from pycron.config.dialects import get_dialect
from pycron.core import admission, endings, needs, standings
from pycron.core.core import Core, EndedSlots
from pycron.errors import PycronError
from pycron.model.history import Topic
from pycron.model.job import Job
from pycron.model.ledger import Span, Values, merged_values
from pycron.model.reason import Reason
from pycron.model.replay import NO_REPLAYS, History, Replay, Timing
from pycron.model.run import Cause
from pycron.model.settling import is_after_on_met
from pycron.model.standing import UNMET_NEEDS, Standing
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import Schedule, aligned_to_delay_end, shared_schedule
from pycron.schedule.zones import get_zone

_FAILURES_TO_STOP = 5


def begin(core: Core, job: Job, replay: Replay) -> Replay:
    """Store a new replay, and return it as stored. `advance` then opens its slots.

    The replay gets its own copy of the schedules (`timings`), and of what the ledgers know of its
    slots (`history`). Before it is over, schedules may be edited and ledgers may drop those slots.
    """
    if not replay.spans:
        raise PycronError("there is no slot to run")
    timings = replay.timings or _timings(core, job)  # a backfill brings those it was planned by
    needs_schedule = any(span.first < span.last for span in replay.spans)  # to step through a span
    if needs_schedule:
        _parse_timings(timings)  # raises for a bad one now, rather than halfway through
    involved = sorted(core.graph.involved_in_rerun(job.name))
    history = tuple(_history_with_ledger(core, replay, name) for name in involved)
    replay = replay._replace(timings=timings, history=history, started_at=core.now)
    _store(core, job.name, None, replay)
    return replay


def begin_backfill(core: Core, job: Job, backfill: Replay) -> None:
    """Store a backfill, or refuse it if another is under way or it reaches the future."""
    last = core.state.of(job.name).backfill
    if last and not last.is_over:
        hint = "`pycron ps` shows its progress, and `pycron kill` ends it"
        raise PycronError(f"{job.name} is already being backfilled", hint)
    next_serial = last.serial + 1 if last else 1
    if backfill.serial != next_serial:  # it was planned before the last one began
        raise PycronError(f"another backfill of {job.name} has just run", "ask again")
    if any(span.last > core.now for span in backfill.spans):
        raise PycronError("a slot in the future cannot be backfilled")
    begin(core, job, backfill._replace(cause=Cause.BACKFILL, going=()))


def resume_after_need(core: Core, job: Job) -> None:
    """Replay the slots that a job skipped because of its `needs`, now that the needed job has run.

    A job has only one such replay, so one that is under way is given the new slots instead.
    """
    slots = needs.slots_to_resume(core, job)
    if not slots:
        return
    spans = tuple(Span(each.first, each.last) for each in slots)
    count = sum(each.size for each in slots)
    for replay in core.state.of(job.name).replays_under_way:
        if replay.cause is Cause.CATCH_UP:
            total = replay.done + len(replay.going) + count
            renewed = replay._replace(spans=spans, total=total, stopped=None, streak=0)
            _store(core, job.name, replay, renewed)
            return
    begin(core, job, Replay(spans, count, Cause.CATCH_UP))


def stop(core: Core, name: str, reason: Reason) -> list[Replay]:
    """Stop a job's replays, and return those that were stopped.

    Runs that a rerun or backfill began in the steps below the job are cancelled here. The caller
    must cancel the runs of the job itself.
    """
    stopped = [each for each in core.state.of(name).replays_under_way if _can_be_stopped(each)]
    for replay in stopped:
        _store(core, name, replay, _stopped(replay, str(reason)))
        for step in _steps_below(core, name):
            for run in core.index.runs_of(step):
                if run.cause is replay.cause and run.scheduled_at in replay.going:
                    endings.cancel(core, run, reason)
    return stopped


def _steps_below(core: Core, name: str) -> list[str]:
    _itself, *below = core.graph.downstream(name)
    return below


def _can_be_stopped(replay: Replay) -> bool:
    """Return whether a `kill` of the job must stop this replay, besides ending the job's own runs.

    Any replay with slots still to open must be stopped. So must a backfill, or a rerun of several
    slots, so that its runs further down the pipeline are cancelled too. A rerun of one slot, or a
    catch-up that has opened all its slots, is left to finish in the steps below.
    """
    is_rerun_of_several = replay.cause is Cause.RERUN and replay.total > 1
    return bool(replay.spans) or replay.cause is Cause.BACKFILL or is_rerun_of_several


def advance(core: Core) -> bool:
    """Count each replay's finished slots, and open its next ones. Return whether any changed."""
    before = list(core.replays())
    for name, replay in before:
        job = core.jobs.get(name)
        replay = _finish_slots(core, name, replay)
        # A job that this node lacks may still be in the cluster's crontab, so ask the state too.
        is_removed = job is None and not core.state.of(name).is_loaded
        if is_removed and replay.spans:
            replay = _store(core, name, replay, _stopped(replay, "the job was removed"))
        while job and _may_open_next(core, job, replay):
            replay = open_next(core, job, replay)
        if replay.is_over:
            _tell_of_its_end(core, name, replay)
    return before != list(core.replays())


def open_next(core: Core, job: Job, replay: Replay) -> Replay:
    """Start a replay's next slot on its way down the pipeline, and return the updated replay."""
    at = replay.spans[0].first
    advanced = replay._replace(spans=_spans_after_next(replay), going=(*replay.going, at))
    replay = _store(core, job.name, replay, advanced)
    is_already_open = job.name in core.index.open_jobs.get(at, ())
    if is_already_open:
        return replay
    if _must_run(core, job, replay, at):
        inputs = _inputs(core, job, replay, at)
        # A rerun of owed slots waits for the job's needs, if the needed jobs may still meet them.
        reruns_owed_slots = replay.cause is Cause.RERUN and not replay.repeats_job
        waits_for_need = reruns_owed_slots and needs.is_being_met(core, job, at)
        admission.open_slot(core, job, at, replay.cause, inputs=inputs, heeds_needs=waits_for_need)
    else:
        # Report the slot as ended without a run, so that the job's followers are decided.
        core.ended_slots.append(EndedSlots(job.name, Span(at, at)))
    return replay


def _spans_after_next(replay: Replay) -> tuple[Span, ...]:
    """Return a replay's spans without their first slot."""
    first, last = replay.spans[0]
    later_spans = replay.spans[1:]
    if first >= last:
        return later_spans
    next_slot = _parse_timings(replay.timings).next_after(int(first)) or last
    return Span(min(next_slot, last), last), *later_spans


def going_above(core: Core, name: str, at: float) -> list[Replay]:
    """Return the replays that are bringing this slot down to a job."""
    if not core.index.replaying:
        return []
    above = core.graph.above(name)
    return [replay for origin, replay in core.replays() if origin in above and at in replay.going]


def awaits_another(core: Core, at: float, jobs: Collection[str]) -> bool:
    """Return whether a replay from one of these jobs has yet to reach the slot `at`.

    A join below several replays must wait for them all. A job that already has the slot open in one
    of its replays is not waited for.
    """
    arrived = {origin for origin, replay in core.replays() if at in replay.going}
    return any(
        origin in jobs and origin not in arrived and replay.will_reach(at)
        for origin, replay in core.replays()
    )


def open_below(core: Core, name: str, at: float) -> str | None:
    """Return a step below this job that has the slot open, and so could not take it again."""
    busy = core.index.open_jobs.get(at, ())
    return next((step for step in busy if name in core.graph.above(step)), None)


def last_success(core: Core, job: Job, at: float) -> float | None:
    """Return the job's latest successful slot before `at`, or None if none is known.

    The run for `at` is told of it, so that it can pick up where that one left off.
    """
    latest = core.state.of(job.name).succeeded_through
    if latest < at:
        return latest or None
    return _success_before_old_slot(core, job, at)


def _success_before_old_slot(core: Core, job: Job, at: float) -> float | None:
    """Search the job's ledger and its replays' histories for its last success before `at`."""
    histories = [replay.history_of(job.name) for _, replay in core.replays() if at in replay.going]
    successes = [history.last_success or 0 for history in histories]
    stretches = list(core.state.of(job.name).ledger_or_empty.stretches)
    for history in histories:
        stretches += history.stretches
    for each in stretches:
        if not each.has_succeeded or each.first >= at:
            continue
        if each.last < at:
            successes.append(each.last)
        else:  # `at` is inside this stretch, so take the slot just before it
            before = core.schedule_of(job).latest(int(each.first), int(at) - 1)
            successes.append(before or each.first)
    return max((time for time in successes if 0 < time < at), default=None)


def _must_run(core: Core, job: Job, replay: Replay, at: float) -> bool:
    """Return whether a replay runs its own job for this slot, or only passes it on to followers.

    A catch-up runs the job only if the slot is still owed for an unmet need. A rerun or backfill
    runs the job if the slot is not done, or if the replay was told to repeat done slots.
    """
    own = standings.at(core, job.name, at)
    if replay.cause is Cause.CATCH_UP:
        is_wanted = own is not None and own.is_owed and own.why in UNMET_NEEDS
    else:
        is_wanted = replay.repeats_job or own is None or own.standing is not Standing.DONE
    if replay.cause is Cause.RERUN:  # `reruns.plan` has already checked the steps above
        return is_wanted
    return is_wanted and _parents_allow(core, job, at)


def _parents_allow(core: Core, job: Job, at: float) -> bool:
    """Return whether the steps above a job ended this slot as its `after-on` asks."""
    if not core.graph.parents(job.name):
        return True
    return is_after_on_met(core.graph, job.name, partial(standings.at, core, slot=at))


def _inputs(core: Core, job: Job, replay: Replay, at: float) -> Values | None:
    """Return the input values for a replayed run: those that its parents handed on for this slot.

    If a parent has no success on record, the values that the job got on its earlier run are used
    instead, provided that the replay has them.
    """
    above = [standings.at(core, parent, at) for parent in core.graph.parents(job.name)]
    have_all_succeeded = all(each and each.has_succeeded for each in above)
    if replay.inputs and not have_all_succeeded:
        return replay.inputs
    return merged_values(each.values for each in above if each)


def _may_open_next(core: Core, job: Job, replay: Replay) -> bool:
    """Return whether a replay has a next slot, room for it, and nothing in its way."""
    if not replay.spans or len(replay.going) >= replay.parallel:
        return False
    is_held_by_pause = replay.cause is not Cause.RERUN and core.is_paused(job.name)
    next_slot = replay.spans[0].first
    return not is_held_by_pause and not open_below(core, job.name, next_slot)


def _finish_slots(core: Core, name: str, replay: Replay) -> Replay:
    """Count as done a replay's slots that no step has open any more, and return the replay.

    Too many failures in a row stop it.
    """
    involved = core.graph.involved_in_rerun(name)
    for at in replay.going:
        is_open = any(step in involved for step in core.index.open_jobs.get(at, ()))
        # A join below may still run this slot. It may be waiting for another replay to reach the
        # slot, or be in `released_joins` because that other replay has just been stopped.
        a_join_may_yet_run = core.released_joins or awaits_another(core, at, involved)
        if is_open or a_join_may_yet_run:
            continue
        results = (standings.at(core, step, at) for step in core.graph.downstream(name))
        has_failed = any(each and each.has_failed for each in results)
        going = tuple(each for each in replay.going if each != at)
        finished = replay._replace(
            going=going,
            history=_history_after(core, replay, at, going),
            done=replay.done + 1,
            failed=replay.failed + has_failed,
            streak=replay.streak + 1 if has_failed else 0,
        )
        if finished.streak >= _FAILURES_TO_STOP and finished.spans:
            finished = _stopped(finished, f"{_FAILURES_TO_STOP} slots in a row failed")
        replay = _store(core, name, replay, finished)
    return replay


def _history_after(
    core: Core, replay: Replay, at: float, going: Sequence[float]
) -> tuple[History, ...]:
    """Return a replay's history, trimmed now that the slot `at` is finished and `going` are open.

    The stretches before the earliest slot still to do are dropped, to keep the stored replay small.
    Only the time of each job's latest success among them is kept, for `last_success`.
    """
    if not (going or replay.spans):
        return ()
    needed_from = min(going) if going else replay.spans[0].first
    kept = []
    for history in replay.history:
        result = standings.at(core, history.job, at)
        successes = [history.last_success or 0]
        if result and result.has_succeeded:
            successes.append(at)
        dropped = [each for each in history.stretches if each.last < needed_from]
        successes += [each.last for each in dropped if each.has_succeeded]
        stretches = tuple(each for each in history.stretches if each.last >= needed_from)
        kept.append(History(history.job, stretches, max(successes) or None))
    return tuple(kept)


def _history_with_ledger(core: Core, replay: Replay, name: str) -> History:
    """Return a replay's history of a job, plus what its ledger knows of the replay's slots."""
    history = replay.history_of(name)
    first = replay.spans[0].first
    last = replay.spans[-1].last
    in_ledger = core.state.of(name).ledger_or_empty.stretches
    overlapping = (each for each in in_ledger if each.first <= last and first <= each.last)
    # The ledger is more up to date, so it goes last: of two records of a slot, the later counts.
    return history._replace(stretches=(*history.stretches, *overlapping))


def _stopped(replay: Replay, why: str) -> Replay:
    return replay._replace(spans=(), stopped=why)


def _store(core: Core, name: str, old: Replay | None, new: Replay) -> Replay:
    """Store a replay in its job's state, in place of its earlier form `old`, and return it.

    A replay that is over is dropped, except that a job keeps its latest backfill.
    """
    replays = core.state.of(name).replays or NO_REPLAYS
    if new.cause is Cause.BACKFILL:
        replays = replays._replace(backfill=new)
    else:
        others = [new if each is old else each for each in replays.others]
        if old is None:
            others.append(new)
        replays = replays._replace(others=tuple(each for each in others if not each.is_over))
    has_any = replays.backfill or replays.others
    core.state.put_job(core.state.of(name)._replace(replays=replays if has_any else None))
    core.trim_later(name)  # the ledger may hold slots that only this replay needed
    has_just_stopped = old and new.stopped and not old.stopped
    if old and has_just_stopped:
        _release_joins(core, name, old)
    return new


def _release_joins(core: Core, name: str, stopped: Replay) -> None:
    """Stop joins from waiting for a replay of this job that has been stopped early.

    A join below two replays waits until both have brought it a slot. Each slot that the other
    replay has open, and that the stopped one will now never reach, is queued to be decided again.
    """
    joins = [step for step in _steps_below(core, name) if core.graph.is_join(step)]
    for origin, other in core.replays():
        joins_below_both = [join for join in joins if origin in core.graph.above(join)]
        abandoned_slots = [at for at in other.going if stopped.will_reach(at)]
        core.released_joins += product(joins_below_both, abandoned_slots)


def _tell_of_its_end(core: Core, name: str, replay: Replay) -> None:
    """Record an event for the end of a backfill, or of a replay of several slots."""
    ending = f"stopped: {replay.stopped}" if replay.stopped else "finished"
    level = "warning" if replay.stopped or replay.failed else "info"
    if replay.cause is Cause.BACKFILL:
        core.note(Topic.BACKFILL, f"the backfill {ending} ({replay.progress})", name, level)
    elif replay.total > 1:
        core.note(Topic.RERUN, f"the {replay.cause} {ending} ({replay.progress})", name, level)


def _timings(core: Core, job: Job) -> tuple[Timing, ...]:
    """Return the schedules of a job's heads as text, so that a replay outlasts edits to them."""
    heads = [core.jobs[name] for name in core.graph.roots(job.name)] if core.is_timed(job) else []
    return tuple(
        Timing(
            head.name,
            head.trigger,
            head.zone.name,
            head.origin.dialect,
            core.state.of(head.name).hold,
        )
        for head in heads
    )


@lru_cache(maxsize=16)
def _parse_timings(timings: tuple[Timing, ...]) -> Schedule:
    """Parse stored timings into the schedule of the slots that they all share."""
    schedules = []
    for name, trigger, zone, dialect, delay_end in timings:
        parsed = parse_schedule(trigger, get_zone(zone), name, get_dialect(dialect).syntax)
        schedules.append(aligned_to_delay_end(parsed.schedule, delay_end))
    return shared_schedule(schedules) if schedules else Schedule()
