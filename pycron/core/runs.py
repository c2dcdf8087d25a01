"""A run's life: joining the queue, and what follows from its end."""

from pycron.core import policies
from pycron.core.actions import Alert, Report
from pycron.core.board import part_of
from pycron.core.desk import Desk
from pycron.model.job import Job
from pycron.model.run import (
    FAILURES,
    KILLED,
    LETTERS,
    MISSED,
    NOT_RUN,
    QUEUED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    Run,
    Standing,
)
from pycron.schedule.triggers import Delay

_STRIP_LENGTH = 30
PAUSED = "the job was paused"
_REPLACED = "replaced by run"


def enqueue(desk: Desk, job: Job, slot: float, cause: str, delay: float = 0.0) -> list[Run]:
    """The runs for one slot: one, or one for each shard or node. Some may be skipped at once."""
    options, board = job.options, desk.board
    if cause != "manual" and desk.is_paused(job.name):
        return [pass_over(desk, job, SKIPPED, PAUSED, slot)]
    nodes = [node.token for node in desk.nodes_for(job)] if desk.view.peers else []
    pins: list[str | None] = [None]
    if cause == "reboot":
        pins = [desk.node.token]
    elif options.nodes == "all" and nodes:
        pins = list(nodes)
    if options.jitter and cause not in ("manual", "catch-up"):
        delay += policies.jitter(options, f"{desk.node.token} {job.name} {slot}")
    if desk.view.peers and not nodes and cause == "schedule" and options.catch_up == "all":
        cause = "catch-up"  # so that they take turns once a node can run them
    digest = job.digest() if desk.view.peers else 0
    runs = []
    for pin in pins:
        for shard in range(options.shards) if options.shards > 1 and not pin else [None]:
            owner = pin or (desk.next_in_turn(nodes, slot) if nodes else None)
            run = Run(
                *(board.next_id, job.name, QUEUED, slot, cause, 1, options.priority, options.lock),
                *(shard, None, digest, bool(pin), owner),
            )
            if delay:
                run = run._replace(
                    not_before=desk.now + delay, waited="waiting out its start delay"
                )
                board.put_run(run)
            else:
                run = admit(desk, job, run)
            runs.append(run)
    if skipped := next((run for run in runs if run.state == SKIPPED), None):
        _spoil_slot(desk, skipped)
    return runs


def admit(desk: Desk, job: Job, run: Run) -> Run:
    """Apply the overlap policy to a run whose time has come."""
    board = desk.board
    active = [other for other in board.siblings(run) if other.not_before is None]
    if active and (refusal := _refusal(desk, job, run, active)):
        skipped = run._replace(state=SKIPPED, reason=refusal)
        if run.id in board.runs:
            return close(desk, job, skipped, gave_up=run.attempt > 1)
        return _extend_stretch(desk, job, skipped)
    if active and job.options.overlap == "replace" and run.cause != "catch-up":
        board.put_run(run)
        for other in active:
            cancel(desk, other, f"{_REPLACED} {run.id}", SKIPPED)
    board.put_run(run)
    return run


def _refusal(desk: Desk, job: Job, run: Run, active: list[Run]) -> str | None:
    is_catch_up = run.cause == "catch-up"
    if desk.view.peers and not desk.nodes_for(job):
        waiting = [other for other in active if other.state == QUEUED]
        if len(waiting) >= (policies.MAX_CATCH_UP if is_catch_up else 1):
            tags = ",".join(job.options.tags)
            return f"run {waiting[0].id} was still waiting for a node with tags {tags}"
    return None if is_catch_up else policies.overlap_refusal(job.options, run, active)


def cancel(desk: Desk, run: Run, reason: str, state_if_waiting: str = KILLED) -> None:
    if run.state != RUNNING:
        close(desk, desk.job_of(run), run._replace(state=state_if_waiting, reason=reason))
    elif not run.stop_requested:
        desk.board.put_run(run._replace(stop_requested=reason))


def pass_over(
    desk: Desk, job: Job, state: str, reason: str, first: float, slots: int = 1, last: float = 0
) -> Run:
    """Record slots that do not run."""
    run = Run(desk.board.next_id, job.name, state, first, reason=reason, slots=slots)
    return _extend_stretch(desk, job, run._replace(last_slot=last or None))


def _extend_stretch(desk: Desk, job: Job, run: Run) -> Run:
    board, last_slot = desk.board, run.last_slot or run.scheduled_at
    stretch = board.stretches.get((run.job, part_of(run)))
    # Each outage is a story of its own, and so is each trigger: only skipped slots are joined.
    story = SKIPPED, run.reason, run.cause
    is_alike = stretch and (stretch.state, stretch.reason, stretch.cause) == story
    if stretch and is_alike and run.cause != "manual" and last_slot > (stretch.last_slot or 0):
        standing = board.standing(run.job)
        standing = standing._replace(skipped=standing.skipped + run.slots)
        board.put_standing(_rearm_delay(desk, standing))
        run = stretch._replace(
            slots=stretch.slots + run.slots, last_slot=last_slot, ended_at=desk.now
        )
        board.put_run(run)
        return run
    return close(desk, job, run._replace(last_slot=last_slot))


def close(desk: Desk, job: Job | None, run: Run, tail: bytes = b"", gave_up: bool = False) -> Run:
    """Record a run's last state, and do all that follows. `gave_up` marks a skipped retry."""
    board = desk.board
    if run.ended_at is None:
        run = run._replace(ended_at=desk.now, not_before=None, node=run.node or desk.node.name)
    if job and run.state in FAILURES:
        run = _plan_retry(desk, job, run)
    board.put_run(run)
    desk.actions.append(Report(run, job))
    standing = _tally(board.standing(run.family), run)
    if job and run.retry_at is None:
        if run.state != SUCCEEDED:
            _spoil_slot(desk, run)
        elif _completes_its_slot(desk, run):
            for follower in desk.followers.get(run.job, ()):
                enqueue(desk, follower, desk.now, "after")
        standing = _rearm_delay(desk, _alert(desk, job, run, standing, tail, gave_up))
    board.put_standing(standing)
    return run


def _alert(
    desk: Desk, job: Job, run: Run, standing: Standing, tail: bytes, gave_up: bool
) -> Standing:
    """Count the failures in a row, and raise whatever alert this outcome earns."""
    options, event, failures = job.options, None, standing.streak
    # A retry that had to make way leaves its slot's failure standing.
    was_replaced = run.attempt > 1 and (run.reason or "").startswith(_REPLACED)
    if run.state in FAILURES or gave_up or was_replaced:
        standing = standing._replace(streak=failures + 1)
        if policies.alert_for_failure(options, standing, desk.now):
            event, failures = "failure", standing.streak
            standing = standing._replace(alerted_at=desk.now)
    elif run.state == MISSED:
        event = "missed"
    elif run.state == SUCCEEDED and _completes_its_slot(desk, run):
        event = policies.alert_for_success(options, standing)
        if standing.streak:
            standing = standing._replace(streak=0, alerted_at=None)
    if event and event in options.notify_on and (options.notify or options.notify_command):
        desk.actions.append(Alert(event, run, job, failures, tail))
    return standing


def _plan_retry(desk: Desk, job: Job, run: Run) -> Run:
    delay = policies.retry_delay(job.options, run.attempt)
    loaded = desk.jobs.get(job.name)
    is_wanted = run.task or (loaded and (loaded.options.enabled or run.cause == "manual"))
    if delay is None or not is_wanted:
        return run
    pending = sum(other.attempt > 1 for other in desk.board.siblings(run))
    if pending >= policies.MAX_LIVE_RUNS:
        cause = f"{run.reason}; " if run.reason else ""
        return run._replace(reason=f"{cause}not retried, as {pending} retries were already pending")
    retry = Run(
        *(desk.board.next_id, run.job, QUEUED, run.scheduled_at, run.cause, run.attempt + 1),
        *(run.priority, run.lock, run.shard, run.task, run.digest, run.pinned),
        owner=run.owner if run.pinned else None,
        not_before=desk.now + delay,
        waited=f"waiting to retry run {run.id}",
        first_attempt=run.first_attempt or run.id,
        spoiled=run.spoiled,
    )
    desk.board.put_run(retry)
    return run._replace(retry_at=retry.not_before)


def _tally(standing: Standing, run: Run) -> Standing:
    fields = {
        run.state: getattr(standing, run.state) + run.slots,
        "recent": (standing.recent + LETTERS[run.state])[-_STRIP_LENGTH:],
    }
    if run.state not in NOT_RUN or standing.last_run is None:
        fields["last_run"] = run.id
    if run.state == SUCCEEDED:
        fields["last_success"] = run.ended_at
    return standing._replace(**fields)


def _other_parts(desk: Desk, run: Run) -> list[Run]:
    """The shards or nodes that are still open for the same slot."""
    others = () if part_of(run) is None else desk.board.runs_of(run.job)
    return [other for other in others if other.scheduled_at == run.scheduled_at]


def _spoil_slot(desk: Desk, run: Run) -> None:
    for other in _other_parts(desk, run):
        if not other.spoiled:
            desk.board.put_run(other._replace(spoiled=1))


def _completes_its_slot(desk: Desk, run: Run) -> bool:
    return not run.spoiled and not _other_parts(desk, run)


def _rearm_delay(desk: Desk, standing: Standing) -> Standing:
    job = desk.jobs.get(standing.job)
    if not (job and isinstance(job.schedule, Delay) and job.options.enabled):
        return standing
    if desk.board.runs_of(job.name):
        return standing
    return standing._replace(due=desk.now + job.schedule.seconds)
