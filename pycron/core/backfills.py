"""Running a span of the past, a few slots at a time. Only what is left to do is held."""

from functools import lru_cache

from pycron.config.dialects import get_dialect
from pycron.core import admission, endings
from pycron.core.core import Core
from pycron.errors import PycronError
from pycron.model.history import Topic
from pycron.model.job import Job
from pycron.model.pipeline import Backfill, Journey, Span
from pycron.model.reason import Reason
from pycron.model.run import FAILURES, SUCCEEDED, Cause
from pycron.model.slot import Slot
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import Schedule, anchored
from pycron.schedule.zones import get_zone

_FAILURES_TO_STOP = 5


def of(core: Core, name: str) -> Backfill | None:
    pipeline = core.state.of(name).pipeline
    return pipeline.backfill if pipeline else None


def begin(core: Core, job: Job, backfill: Backfill) -> None:
    last = of(core, job.name)
    if last and not last.is_over:
        hint = "`pycron ps` shows its progress, and `pycron kill` ends it"
        raise PycronError(f"{job.name} is already being backfilled", hint)
    if backfill.serial != (last.serial if last else 0) + 1:
        raise PycronError(f"another backfill of {job.name} has just run", "ask again")
    if any(span.last > core.now for span in backfill.spans):
        raise PycronError("a slot in the future cannot be backfilled")
    _schedule_of(job, backfill)  # so that a bad one is refused now
    core.state.put_pipeline(job.name, backfill=backfill._replace(started_at=core.now))


def stop(core: Core, name: str, reason: Reason) -> bool:
    """Whether there was one. The runs of its followers end too."""
    backfill = of(core, name)
    if backfill is None or backfill.is_over:
        return False
    core.state.put_pipeline(name, backfill=backfill._replace(spans=(), stopped=str(reason)))
    for run in [run for run in core.state.runs.values() if run.cause is Cause.BACKFILL]:
        slot = core.state.slots[run.slot]
        if slot.journey and slot.journey.origin == name != run.job:
            endings.cancel(core, run, reason)
    return True


def note_ending(core: Core, slot: Slot) -> None:
    if slot.journey is None:
        return
    origin, at = slot.journey.origin, slot.scheduled_at
    if not (backfill := of(core, origin)) or at not in backfill.going:
        return
    if slot.outcome in FAILURES and at not in backfill.failing:
        core.state.put_pipeline(origin, backfill=backfill._replace(failing=(*backfill.failing, at)))
    elif slot.outcome is SUCCEEDED and slot.job == origin:
        latest = max(at, backfill.last_success or 0)
        core.state.put_pipeline(origin, backfill=backfill._replace(last_success=latest))


def advance(core: Core) -> None:
    for name in list(core.index.backfills):
        if not (before := of(core, name)):
            continue
        backfill, job = _with_results(core, name, before), core.jobs.get(name)
        if job is None and backfill.spans:
            backfill = backfill._replace(spans=(), stopped="the job was removed")
        while job and backfill.spans and len(backfill.going) < backfill.parallel:
            if core.is_paused(name):
                break
            backfill = _open_next(core, job, backfill)
        if backfill != before:
            core.state.put_pipeline(name, backfill=backfill)
        if backfill.is_over:
            _tell_of_its_end(core, name, backfill)


def _with_results(core: Core, name: str, backfill: Backfill) -> Backfill:
    for at in [at for at in backfill.going if not _is_going(core, name, at)]:
        has_failed = at in backfill.failing
        backfill = backfill._replace(
            going=tuple(each for each in backfill.going if each != at),
            failing=tuple(each for each in backfill.failing if each != at),
            done=backfill.done + 1,
            failed=backfill.failed + has_failed,
            streak=backfill.streak + 1 if has_failed else 0,
        )
    if backfill.streak >= _FAILURES_TO_STOP and backfill.spans:
        return backfill._replace(spans=(), stopped=f"{_FAILURES_TO_STOP} slots in a row failed")
    return backfill


def _is_going(core: Core, name: str, at: float) -> bool:
    if at not in core.index.backfilling:
        return False
    if len(core.index.backfills) == 1:
        return True
    runs = (run for run in core.state.runs.values() if run.cause is Cause.BACKFILL)
    journeys = (core.state.slots[run.slot].journey for run in runs if run.scheduled_at == at)
    return any(journey and journey.origin == name for journey in journeys)


def _open_next(core: Core, job: Job, backfill: Backfill) -> Backfill:
    (at, last), *later = backfill.spans
    following = _schedule_of(job, backfill).next_after(at)
    rest = [Span(following, last)] if following is not None and following <= last else []
    beside = tuple(each for each in backfill.beside if each.first <= at <= each.last)
    earlier = backfill.last_success if (backfill.last_success or at) < at else None
    journey = Journey(job.name, beside=beside, last_success=earlier)
    if not any(run.scheduled_at == at for run in core.index.runs_of(job.name)):
        admission.open_slot(core, job, at, Cause.BACKFILL, journey=journey)
    return backfill._replace(spans=(*rest, *later), going=(*backfill.going, at))


def _tell_of_its_end(core: Core, name: str, backfill: Backfill) -> None:
    ending = f"stopped: {backfill.stopped}" if backfill.stopped else "finished"
    level = "warning" if backfill.stopped or backfill.failed else "info"
    core.note(Topic.BACKFILL, f"the backfill {ending} ({backfill.progress})", name, level)


def _schedule_of(job: Job, backfill: Backfill) -> Schedule:
    return _schedule(job.name, backfill.trigger, backfill.zone, backfill.dialect, backfill.hold)


@lru_cache(maxsize=16)
def _schedule(name: str, trigger: str, zone: str, dialect: str, hold: int) -> Schedule:
    parsed = parse_schedule(trigger, get_zone(zone), name, get_dialect(dialect).syntax)
    return anchored(parsed.schedule, hold)
