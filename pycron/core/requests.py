"""What users ask of a running scheduler: trigger, kill, pause and resume."""

from typing import Any

from pycron.core import admission, endings, pauses
from pycron.core.core import Core
from pycron.core.events import Kill, Pause, Request, Trigger
from pycron.errors import NotFoundError, PycronError, suggest
from pycron.model.job import Job
from pycron.model.run import TASKS, Cause
from pycron.model.task import batch_of, is_batch_name

_MOST_NAMED = 1000  # a reply must fit in one message


def answer(core: Core, request: Request) -> dict[str, Any]:
    match request:
        case Trigger():
            return _trigger(core, _job(core, request.job))
        case Kill():
            return _kill(core, request)
        case Pause():
            return _pause(core, request)


def _job(core: Core, name: str) -> Job:
    if name not in core.jobs:
        raise NotFoundError(f"no loaded job is named '{name}'", suggest(name, core.jobs))
    return core.jobs[name]


def _trigger(core: Core, job: Job) -> dict[str, Any]:
    slot = admission.open_slot(core, job, core.now, Cause.MANUAL)
    if slot.reason:
        raise PycronError(
            f"{job.name} was not started: {slot.reason} (overlap={job.options.overlap})",
            "wait for it, or end it with `pycron kill`",
        )
    return {"job": job.name, "runs": list(range(slot.id, core.state.next_id))}


def _pause(core: Core, request: Pause) -> dict[str, Any]:
    name = _job(core, request.job).name if request.job else TASKS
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
    if not (found or dropped):
        what = f"{target} has no run that is" if isinstance(target, str) else f"run {target} is not"
        raise PycronError(f"{what} running or waiting", "`pycron ps` lists those that are")
    for run in found:
        endings.cancel(core, run, kill.reason)
    name = target if isinstance(target, str) else found[0].job
    return {"job": name, "runs": [run.id for run in found], "dropped": dropped}
