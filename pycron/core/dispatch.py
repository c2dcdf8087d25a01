"""Chooses which queued runs start on this node, and says why the rest wait.

An obstacle is what blocks a ready run, such as a lock or a pause. The queue parks the run under it
until it clears. In a cluster, each run is first offered to one node, its `owner`, and the others
leave it alone for a moment. A run's siblings are the other open runs of its job. A pinned run may
start only on its owner. A place is room for one more run under `max_parallel`, or `max_tasks`.
"""

from pycron.clock import NEVER
from pycron.core import admission, replays
from pycron.core.actions import Ping, Start, Waiting
from pycron.core.core import Core
from pycron.core.queue import A_PAUSE, TASK_PLACES, Obstacle, is_ready
from pycron.model.job import Job
from pycron.model.options import LEARNED, Overlap
from pycron.model.pause import is_held, why_held
from pycron.model.reason import Reason, Why
from pycron.model.run import RUNNING, Cause, Run
from pycron.model.slot import Slot

_NOT_FOR_THIS_NODE = ("node", "")
_OFFERED_ELSEWHERE = ("offered", "")
# Runs are offered to the nodes in turn. Any node may take a run that has waited for this long.
_OFFER_SECONDS = 0.25


class Dispatcher:
    """Starts ready runs, and times how long a run is left to the node it was offered to."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # This node leaves a run that is offered to another node alone until a timer fires. One
        # timer covers all the runs that existed when it was set. Run ids only grow, so those runs
        # are the ones below some id.
        self.offers_end_at = NEVER  # when the timer fires, or NEVER if it is not set
        self._timed_below_id = 0  # the timer covers the runs with ids below this
        self._expired_below_id = 0  # offers of runs with ids below this have run out

    def start_ready(self) -> None:
        """Start unblocked runs in queue order, until this node has no place left."""
        core = self._core
        node = core.node
        self._end_expired_offers()
        while core.index.running[node.token] < node.max_parallel:
            run = core.index.ready.pop(self._obstacle)
            if run is None:
                break
            job = core.job_of(run)
            assert job, "a run without a job has an obstacle"
            _start(core, job, run)

    def _end_expired_offers(self) -> None:
        """Let this node take the runs that were offered to others, once their time is up."""
        now = self._core.now
        has_clock_gone_back = now + 1 < self.offers_end_at < NEVER  # no offer lasts a second
        if self.offers_end_at <= now or has_clock_gone_back:
            self._expired_below_id = self._timed_below_id
            self.offers_end_at = NEVER
            self._core.index.ready.wake_all(_OFFERED_ELSEWHERE)

    def _obstacle(self, run: Run) -> Obstacle | None:
        """Return what keeps a run from starting here now, or None.

        For a run that is offered to another node, it also sets the timer that ends the offer.
        """
        core = self._core
        index = core.index
        node = core.node
        if not _may_run_here(core, run):
            return _NOT_FOR_THIS_NODE
        if _is_held_by_pause(core, run):
            return A_PAUSE
        if run.lock and run.lock in index.lock_holders:
            return ("lock", run.lock)
        if run.is_task:
            return TASK_PLACES if index.running_tasks[node.token] >= node.max_tasks else None
        if ahead_of(core, run):
            return ("job", run.job)
        is_offered_elsewhere = core.view.peers and run.owner not in (None, node.token)
        if is_offered_elsewhere and run.id >= self._expired_below_id:
            self._start_offer_timer()
            return _OFFERED_ELSEWHERE
        return None

    def _start_offer_timer(self) -> None:
        """Time the offers of all the runs so far, unless the timer is running already."""
        if self.offers_end_at == NEVER:
            self.offers_end_at = self._core.now + _OFFER_SECONDS
            self._timed_below_id = self._core.state.next_id


def _start(core: Core, job: Job, run: Run) -> None:
    """Mark a run as running on this node, and ask for its process to be started.

    The first run of a slot also pings the job's monitor, an outside service, with "start".
    """
    state = core.state
    node = core.node
    definition = None if run.is_task else core.definition_of(job)
    run = run.become(
        RUNNING, owner=node.token, node=node.name, started_at=core.now, definition=definition
    )
    has_fixed_slow_limit = job.options.slow_after not in (LEARNED, NEVER)
    if run.is_task and has_fixed_slow_limit:  # the check for slow tasks reads only their runs
        run = run._replace(slow_after=job.options.slow_after)
    overlapping = sum(other.state is RUNNING for other in core.index.siblings(run))
    state.put_run(run)
    slot = state.slots[run.slot]
    start = Start(run, job, overlapping, was_queued=state.is_stored(run.id))
    core.actions.append(start if run.is_task else _with_slot_details(core, start, slot))
    is_for_the_monitor = run.cause not in (Cause.BACKFILL, Cause.TRIAL)
    if job.options.has_ping and not slot.is_pinged and is_for_the_monitor:
        state.put_slot(slot._replace(is_pinged=True))
        core.actions.append(Ping(job, "start", slot))


def _with_slot_details(core: Core, start: Start, slot: Slot) -> Start:
    """Add what a job's run is told about its slot: inputs, schedule and last success."""
    job = start.job
    return start._replace(
        inputs=slot.inputs,
        has_followers=bool(core.graph.followers(job.name)),
        schedule=core.schedule_of(job),
        last_success=replays.last_success(core, job, slot.scheduled_at),
        variables=slot.variables,
    )


def _may_run_here(core: Core, run: Run) -> bool:
    """Return whether this node has the job, the tags and the permission to take a run."""
    node = core.node
    if run.is_task:
        return node.accepts_tasks
    job = core.jobs.get(run.job)
    is_pinned_elsewhere = run.pin and run.owner != node.token
    if job is None or is_pinned_elsewhere:
        return False
    if run.is_trial and core.state.slots[run.slot].variables and not node.accepts_tasks:
        return False  # a variable can make a job run anything, as a task can
    if not core.view.peers:
        return True
    has_newest_crontab = core.view.claims
    # An older crontab will do if its job has the checksum that the slot was created with.
    has_same_job = has_newest_crontab or core.state.slots[run.slot].digest == core.digest_of(job)
    return has_same_job and node.tags.issuperset(job.options.tags)


def _is_held_by_pause(core: Core, run: Run) -> bool:
    return is_held(run, core.state.slots[run.slot].task, core.pause_end(run.job), core.now)


def ahead_of(core: Core, run: Run) -> Run | None:
    """Return a running run of the same job that must end before this one starts, or None."""
    job = core.jobs.get(run.job)
    if not job:
        return None
    running = (other for other in core.index.siblings(run) if other.state is RUNNING)
    may_overlap = job.options.overlap is Overlap.ALLOW and not admission.takes_turns(core, run)
    if may_overlap:  # then only a running trial makes it wait
        return next((other for other in running if other.is_trial), None)
    if run.cause is Cause.BACKFILL:  # a backfill's runs may overlap each other, up to `--parallel`
        running = (other for other in running if other.cause is not Cause.BACKFILL)
    return next(running, None)


def explain_waits(core: Core) -> None:
    """Give each newly waiting run its reason, which stays in its record for `pycron why`."""
    changed = core.state.changed_runs.values()
    unexplained = [run for run in changed if is_ready(run) and not run.waited]
    for run in unexplained:
        reason = _why_blocked(core, run) or _why_no_place(core, run)
        if reason:
            explained = run._replace(waited=reason)
            core.state.put_run(explained)
            core.actions.append(Waiting(explained))


def _why_blocked(core: Core, run: Run) -> Reason | None:
    """Return the lock, earlier run or pause that a run waits for, or None."""
    if run.lock and run.lock in core.index.lock_holders:
        holder = core.state.runs[core.index.lock_holders[run.lock]]
        return Why.LOCK(lock=run.lock, job=holder.job)
    ahead = ahead_of(core, run)
    if ahead:
        return Why.BEHIND(run=ahead.id)
    return why_held(core.state.of(run.job), core.now) if _is_held_by_pause(core, run) else None


def _why_no_place(core: Core, run: Run) -> Reason | None:
    """Return the limit that keeps an otherwise unblocked run from starting, or None."""
    if core.view.peers:
        return _why_no_node(core, run)
    node = core.node
    if core.index.running[node.token] >= node.max_parallel:
        return Why.MAX_PARALLEL(limit=node.max_parallel)
    return Why.MAX_TASKS(limit=node.max_tasks) if run.is_task else None


def _why_no_node(core: Core, run: Run) -> Reason | None:
    """Return why no node of the cluster can take a run now, or None if one can.

    The nodes may lack its tags, refuse tasks, have an older crontab, or be full.
    """
    running = core.index.running
    job = core.jobs.get(run.job)  # None for a task
    able = core.nodes_for(job) if job else [peer for peer in core.view.peers if peer.accepts_tasks]
    if not able:
        return Why.NO_TAGGED_NODE(tags=",".join(job.options.tags)) if job else Why.NO_TASK_NODE()
    takers = [peer for peer in able if peer.token == run.owner] if run.pin else able
    if job and not any(peer.is_current for peer in takers):  # all have an older crontab
        return Why.NO_CURRENT_NODE()
    is_full = all(running[peer.token] >= peer.max_parallel for peer in able)
    return Why.NODES_FULL() if is_full else None
