"""What users ask of a running scheduler: trigger, kill, pause, resume, ack and so on."""

from typing import Any

from pycron.core import admission, backfills, concerns, endings, following, pauses
from pycron.core.core import Core
from pycron.core.events import Ack, Kill, Pause, Request, Rerun, StartBackfill, Trigger
from pycron.errors import NotFoundError, PycronError, suggest
from pycron.model.history import Topic
from pycron.model.job import Job
from pycron.model.pipeline import Journey
from pycron.model.run import FOREVER, TASKS, Cause
from pycron.model.task import batch_of, is_batch_name
from pycron.text import listing, plural
from pycron.units import rough_duration

_MOST_NAMED = 1000  # a reply must fit in one message


def answer(core: Core, request: Request) -> dict[str, Any]:
    match request:
        case Trigger():
            return _trigger(core, request)
        case Kill():
            return _kill(core, request)
        case Pause():
            return _pause(core, request)
        case Ack():
            return _ack(core, request)
        case Rerun():
            return _rerun(core, request)
        case StartBackfill():
            return _backfill(core, request)


def _job(core: Core, name: str) -> Job:
    if name not in core.jobs:
        raise NotFoundError(f"no loaded job is named '{name}'", suggest(name, core.jobs))
    return core.jobs[name]


def _note(core: Core, request: Request, topic: Topic, text: str, job: str | None) -> None:
    core.note(topic, f"{text}, by {request.by}" if request.by else text, job)


def _span(core: Core, until: float) -> str:
    return f" for {rough_duration(max(0, round(until - core.now)))}" if until < FOREVER else ""


def _trigger(core: Core, request: Trigger) -> dict[str, Any]:
    job = _job(core, request.job)
    slot = admission.open_slot(core, job, core.now, Cause.MANUAL, journey=Journey(job.name))
    if slot.reason:
        core.endings.clear()  # whoever asked is told, and there is nothing to follow
        raise PycronError(
            f"{job.name} was not started: {slot.reason} (overlap={job.options.overlap})",
            "wait for it, or end it with `pycron kill`",
        )
    _note(core, request, Topic.TRIGGER, f"triggered run {slot.id}", job.name)
    return {"job": job.name, "runs": list(range(slot.id, core.state.next_id))}


def _rerun(core: Core, request: Rerun) -> dict[str, Any]:
    job, at = _job(core, request.job), request.at
    if other := next((run for run in core.index.runs_of(job.name) if run.scheduled_at == at), None):
        hint = "wait for it, or end it with `pycron kill`"
        raise PycronError(f"that slot of {job.name} is still open, as run {other.id}", hint)
    inputs, journey = request.inputs, request.journey
    if ended := following.ended_since_planning(core, journey, at):
        return {"job": job.name, "runs": [], "outdated_by": ended}
    slot = admission.open_slot(core, job, at, Cause.RERUN, inputs=inputs, journey=journey)
    _note(core, request, Topic.RERUN, f"reran {job.zone.iso(at)} as run {slot.id}", job.name)
    return {"job": job.name, "runs": list(range(slot.id, core.state.next_id))}


def _backfill(core: Core, request: StartBackfill) -> dict[str, Any]:
    job, total = _job(core, request.job), request.backfill.total
    backfills.begin(core, job, request.backfill)
    _note(core, request, Topic.BACKFILL, f"began a backfill of {plural(total, 'slot')}", job.name)
    return {"job": job.name, "count": total}


def _pause(core: Core, request: Pause) -> dict[str, Any]:
    name = _job(core, request.job).name if request.job else TASKS
    what = "" if request.job else " everything"
    if request.until is None:
        _note(core, request, Topic.RESUME, f"resumed{what}", name)
    else:
        _note(core, request, Topic.PAUSE, f"paused{what}{_span(core, request.until)}", name)
    if request.until is not None:
        pauses.pause(core, name, request.until)
    elif request.job:
        pauses.resume(core, name)
    elif core.is_paused(TASKS):
        return _lift_switch(core)
    else:
        for job in core.jobs:
            pauses.resume(core, job)
    return {"jobs": 1 if request.job else len(core.jobs)}


def _lift_switch(core: Core) -> dict[str, Any]:
    pauses.resume(core, TASKS)
    paused = [job for job in core.jobs if core.is_paused(job)]
    return {"jobs": len(core.jobs) - len(paused), "still_paused": paused[:_MOST_NAMED]}


def _kill(core: Core, kill: Kill) -> dict[str, Any]:
    runs, target, dropped = core.state.runs, kill.target, kill.dropped
    if is_batch_name(target):
        found = [run for run in runs.values() if batch_of(run.job) == target]
    elif isinstance(target, str):
        found = core.index.runs_of(target)
    else:
        found = [runs[target]] if target in runs else []
    has_backfill = isinstance(target, str) and backfills.stop(core, target, kill.reason)
    if not (found or dropped or has_backfill):
        what = f"{target} has no run that is" if isinstance(target, str) else f"run {target} is not"
        raise PycronError(f"{what} running or waiting", "`pycron ps` lists those that are")
    for run in found:
        endings.cancel(core, run, kill.reason)
    name = target if isinstance(target, str) else found[0].job
    count = len(found) + dropped
    what = f"run {found[0].id}" if found and count == 1 else f"{count:,} runs"
    what = "the backfill" if has_backfill else what
    _note(core, kill, Topic.KILL, f"killed {what}", name)
    return {"job": name, "runs": [run.id for run in found], "dropped": dropped}


def _ack(core: Core, ack: Ack) -> dict[str, Any]:
    name = _job(core, ack.job).name if ack.job else TASKS
    if not (quieted := concerns.acknowledge(core, name, ack.until)):
        raise PycronError(
            f"{ack.job or 'the scheduler'} has no open concern", "`pycron status` lists them"
        )
    kinds = list(dict.fromkeys(concern.kind for concern in quieted))
    _note(core, ack, Topic.ACK, f"acknowledged {listing(kinds)}{_span(core, ack.until)}", name)
    return {"job": ack.job, "kinds": kinds}
