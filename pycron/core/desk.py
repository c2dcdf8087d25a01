"""What every part of the core works with during one decision."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.core.actions import Action
from pycron.core.board import Board
from pycron.model.job import Job, task_job
from pycron.model.options import DEFAULTS, Options
from pycron.model.run import Run
from pycron.schedule.fields import spread


class Node(NamedTuple):
    """One scheduler process. Its token is never used again, not even after a restart."""

    token: str
    name: str
    max_parallel: int = 1 << 30
    max_tasks: int = 1
    tags: frozenset[str] = frozenset()
    accepts_tasks: bool = True


class View(NamedTuple):
    """This node's place in a cluster. Alone it has no peers, and always claims."""

    peers: tuple[Node, ...] = ()  # every live node, this one included
    claims: bool = True  # its crontab is the one in force


class Desk:
    def __init__(self, node: Node, task_defaults: Options = DEFAULTS) -> None:
        self.node = node
        self.view = View()
        self.board = Board()
        self.jobs: Mapping[str, Job] = {}
        self.followers: dict[str, list[Job]] = {}
        self.task_defaults = task_defaults
        self.now = 0.0
        self.actions: list[Action] = []

    def job_of(self, run: Run) -> Job | None:
        if not run.task:
            return self.jobs.get(run.job)
        job = task_job(run.job, run.task, self.task_defaults)
        if self.node.accepts_tasks:
            return job
        # It may record that a task was interrupted, but must run nothing that the task names.
        quiet = job.options._replace(notify=(), notify_command=None)
        return job._replace(options=quiet)

    def nodes_for(self, job: Job) -> list[Node]:
        return [peer for peer in self.view.peers if peer.tags.issuperset(job.options.tags)]

    def next_in_turn(self, tokens: Sequence[str], slot: float) -> str:
        """Who is offered the next run. The hash keeps a steady rhythm from favouring anyone."""
        return tokens[(self.board.next_id + spread(str(int(slot)))) % len(tokens)]

    def is_paused(self, job: str) -> bool:
        standing = self.board.standings.get(job)
        return standing is not None and standing.paused_until is not None
