"""What users ask of a running scheduler: trigger, kill, pause and resume."""

from typing import Any

from pycron.core import runs
from pycron.core.desk import Desk
from pycron.core.events import Kill, Pause, Request, Trigger
from pycron.errors import NotFoundError, PycronError, suggest
from pycron.model.job import Job, batch_of, is_batch_name
from pycron.model.run import LETTERS, SKIPPED
from pycron.schedule.triggers import Delay


def answer(desk: Desk, request: Request) -> dict[str, Any]:
    match request:
        case Trigger():
            return _trigger(desk, _job(desk, request.job))
        case Kill():
            return _kill(desk, request.target, request.dropped)
        case Pause():
            jobs = [_job(desk, request.job)] if request.job else list(desk.jobs.values())
            for job in jobs:
                set_pause(desk, job.name, request.until)
            return {"jobs": len(jobs)}


def set_pause(desk: Desk, name: str, until: float | None) -> None:
    standing, job = desk.board.standing(name), desk.jobs.get(name)
    was_paused, standing = standing.paused_until is not None, standing._replace(paused_until=until)
    is_delay = job is not None and isinstance(job.schedule, Delay) and standing.due is not None
    if is_delay and was_paused and until is None and standing.recent.endswith(LETTERS[SKIPPED]):
        standing = standing._replace(due=desk.now)  # it has already sat out a whole delay
    desk.board.put_standing(standing)


def _job(desk: Desk, name: str) -> Job:
    if name not in desk.jobs:
        raise NotFoundError(f"no loaded job is named '{name}'", suggest(name, desk.jobs))
    return desk.jobs[name]


def _trigger(desk: Desk, job: Job) -> dict[str, Any]:
    queued = runs.enqueue(desk, job, desk.now, "manual")
    if all(run.state == SKIPPED for run in queued):
        raise PycronError(
            f"{job.name} was not started: {queued[0].reason} (overlap={job.options.overlap})",
            "wait for it, or end it with `pycron kill`",
        )
    return {"job": job.name, "runs": [run.id for run in queued]}


def _kill(desk: Desk, target: int | str, dropped: int) -> dict[str, Any]:
    board = desk.board
    if is_batch_name(target):
        found = [run for run in board.runs.values() if batch_of(run.job) == target]
    elif isinstance(target, str):
        found = board.runs_of(target)
    else:
        found = [board.runs[target]] if target in board.runs else []
    if not (found or dropped):
        what = f"{target} has no run that is" if isinstance(target, str) else f"run {target} is not"
        raise PycronError(f"{what} running or waiting", "`pycron ps` lists those that are")
    for run in found:
        runs.cancel(desk, run, "stopped by pycron kill")
    name = target if isinstance(target, str) else found[0].job
    return {"job": name, "runs": [run.id for run in found], "dropped": dropped}
