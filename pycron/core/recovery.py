"""Runs whose scheduler died, fell silent, or could not start them."""

from pycron.core import policies, runs
from pycron.core.actions import Stop
from pycron.core.desk import Desk
from pycron.core.events import Evict, Survived
from pycron.model.run import INTERRUPTED, KILLED, MISSED, QUEUED, RUNNING, SKIPPED, Run

_SHORTAGE_WAIT = 0.25


def requeue(desk: Desk, run: Run, reason: str) -> None:
    waiting = run._replace(state=QUEUED, node=None, waited=reason)
    if run.stop_requested:
        runs.cancel(desk, waiting._replace(started_at=None), run.stop_requested)
    else:
        desk.board.put_run(waiting._replace(not_before=desk.now + _SHORTAGE_WAIT))


def adopt_survivor(desk: Desk, event: Survived) -> None:
    """It stays open, to count for overlap and locks; its reason makes it read as interrupted."""
    if run := desk.board.runs.get(event.run):
        reason = f"the scheduler died; its process {event.pid} is still running"
        desk.board.put_run(run._replace(state=INTERRUPTED))  # a pinned run moves to another part
        desk.board.put_run(run._replace(owner=desk.node.token, pid=event.pid, reason=reason))


def evict(desk: Desk, event: Evict) -> None:
    board = desk.board
    for run in [run for run in board.runs.values() if run.owner == event.owner]:
        if run.state == RUNNING:
            state = KILLED if run.stop_requested else INTERRUPTED
            ended = run._replace(state=state, reason=run.stop_requested or event.reason)
            runs.close(desk, desk.job_of(run), ended)
    for run in [run for run in board.runs.values() if run.owner == event.owner and run.pinned]:
        runs.cancel(desk, run, event.reason, MISSED)


def reclaim(desk: Desk, run: Run) -> None:
    """Take a run back, unless its slot, its lock or its turn has gone to another."""
    board, job = desk.board, desk.job_of(run)
    siblings = list(board.siblings(run))
    retries = [other for other in siblings if other.first_attempt == (run.first_attempt or run.id)]
    untouched = [(QUEUED, run.attempt + 1)] if run.retry_at is not None and not run.pinned else []
    is_retried = [(retry.state, retry.attempt) for retry in retries] != untouched
    is_alone = job is not None and policies.runs_alone(job.options, run)
    is_overtaken = is_alone and any(other.state == RUNNING for other in siblings)
    if is_retried or is_overtaken or run.lock in board.lock_holders or run.id in board.runs:
        desk.actions.append(Stop(run.id, INTERRUPTED, "another node has taken it over"))
        return
    if run.state == INTERRUPTED:
        standing = board.standing(run.family)
        board.put_standing(standing._replace(interrupted=max(0, standing.interrupted - 1)))
    board.put_run(run._replace(state=RUNNING, reason=None, ended_at=None, retry_at=None))
    for retry in retries:
        runs.cancel(desk, retry, f"not needed: run {run.id} was still alive", SKIPPED)
