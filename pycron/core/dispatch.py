"""Choosing which queued runs start on this node."""

from pycron.clock import NEVER
from pycron.core import policies
from pycron.core.actions import Start, Waiting
from pycron.core.board import TASK_SLOTS
from pycron.core.desk import Desk
from pycron.core.queue import Obstacle, is_ready
from pycron.model.run import RUNNING, Run

_NOT_FOR_THIS_NODE = ("node", "")
_OFFERED_ELSEWHERE = ("offered", "")
# Runs are dealt out to the nodes in turn. Any node may take one that lies for this long.
_FIRST_REFUSAL_SECONDS = 0.25


class Dispatcher:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self.next_offer = NEVER
        self._offered_below = 0
        self._free_below = 0

    def start_ready(self) -> None:
        desk, board, node = self._desk, self._desk.board, self._desk.node
        # The second test is for a clock that has gone back.
        if self.next_offer <= desk.now or desk.now + 1 < self.next_offer < NEVER:
            self._free_below, self.next_offer = self._offered_below, NEVER
            board.ready.wake_all(_OFFERED_ELSEWHERE)
        while board.running[node.token] < node.max_parallel:
            if (run := board.ready.pop(self._obstacle)) is None:
                break
            job = desk.job_of(run)
            assert job, "a run without a job has an obstacle"
            run = run._replace(state=RUNNING, owner=node.token, node=node.name, started_at=desk.now)
            board.put_run(run)
            overlapping = sum(other.state == RUNNING for other in board.siblings(run))
            desk.actions.append(Start(run, job, overlapping))

    def explain_waits(self) -> None:
        """Give each newly waiting run its reason, which stays in its record for `why`."""
        board = self._desk.board
        for run in [run for run in board.changed_runs.values() if is_ready(run) and not run.waited]:
            if reason := self._wait_reason(run):
                board.put_run(run := run._replace(waited=reason))
                self._desk.actions.append(Waiting(run))

    def _obstacle(self, run: Run) -> Obstacle | None:
        desk, board, node = self._desk, self._desk.board, self._desk.node
        if not self._may_run_here(run):
            return _NOT_FOR_THIS_NODE
        if run.lock in board.lock_holders:
            return ("lock", run.lock or "")
        if run.task:
            return TASK_SLOTS if board.running_tasks[node.token] >= node.max_tasks else None
        if (run.cause != "manual" and desk.is_paused(run.job)) or self._ahead_of(run):
            return ("job", run.job)
        if desk.view.peers and run.owner not in (None, node.token) and run.id >= self._free_below:
            if self.next_offer == NEVER:
                self.next_offer = desk.now + _FIRST_REFUSAL_SECONDS
                self._offered_below = board.next_id
            return _OFFERED_ELSEWHERE
        return None

    def _may_run_here(self, run: Run) -> bool:
        desk, node = self._desk, self._desk.node
        if run.task:
            return node.accepts_tasks
        job = desk.jobs.get(run.job)
        if job is None or (run.pinned and run.owner != node.token):
            return False
        if not desk.view.peers:
            return True
        return node.tags.issuperset(job.options.tags) and (
            desk.view.claims or run.digest == job.digest()
        )

    def _ahead_of(self, run: Run) -> Run | None:
        """The run of the same job that must end first."""
        job = self._desk.jobs.get(run.job)
        if job and policies.runs_alone(job.options, run):
            for other in self._desk.board.siblings(run):
                if other.state == RUNNING:
                    return other
        return None

    def _wait_reason(self, run: Run) -> str | None:
        desk, board, node = self._desk, self._desk.board, self._desk.node
        if run.lock in board.lock_holders:
            holder = board.runs[board.lock_holders[run.lock or ""]]
            return f"waiting for lock {run.lock}, held by {holder.job}"
        if ahead := self._ahead_of(run):
            return f"waiting for run {ahead.id} to end"
        if run.cause != "manual" and desk.is_paused(run.job):
            return "waiting for the job to be resumed"
        if peers := desk.view.peers:
            job = desk.jobs.get(run.job)
            able = desk.nodes_for(job) if job else [peer for peer in peers if peer.accepts_tasks]
            if not able:
                need = f"tags {','.join(job.options.tags)}" if job else "--accept-tasks"
                return f"waiting for a node with {need}"
            is_full = all(board.running[peer.token] >= peer.max_parallel for peer in able)
            return "waiting for a free slot on any node" if is_full else None
        if board.running[node.token] >= node.max_parallel:
            return f"waiting for a free slot ({node.max_parallel} runs at once)"
        return f"waiting for a free slot (--max-tasks {node.max_tasks})" if run.task else None
