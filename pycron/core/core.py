"""Holds what every rule works with during one decision.

A slot is one time at which a job is due. Scheduled slots fall on whole seconds, and triggered ones
do not. In a pipeline, a follower takes its slots from the jobs above it, a join follows several,
and the heads (or roots) are the jobs at the top. A replay is a rerun, backfill or catch-up of past
slots. A slot is owed while its work is undone, and settled once that no longer matters. A job's
ledger records what became of its slots. In its state, `hold` is the end of its initial delay, and
`mark` is the last second whose slots have been dealt with.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pycron.clock import NEVER
from pycron.core.actions import Action
from pycron.core.state import State
from pycron.model.graph import Graph
from pycron.model.history import Note, Topic
from pycron.model.job import Job, definition_of
from pycron.model.ledger import Span, is_scheduled
from pycron.model.options import DEFAULTS, CatchUp, Options
from pycron.model.pause import pause_end
from pycron.model.replay import Replay
from pycron.model.run import TASKS, Run
from pycron.model.state import JobState
from pycron.model.task import task_job
from pycron.schedule.fields import spread
from pycron.schedule.triggers import (
    After,
    Delay,
    Manual,
    Reboot,
    Schedule,
    aligned_to_delay_end,
    shared_schedule,
)

_UNPAUSED = JobState(TASKS)
_CLOCK_SLACK = 60  # seconds; a slot must be further ahead than this to count as in the future


class Node(NamedTuple):
    """Describes one scheduler process.

    `token` identifies the process. It stays the same through `pycron restart`, and is never given
    to another scheduler.
    """

    token: str
    name: str
    max_parallel: int = 1 << 30
    max_tasks: int = 1
    tags: frozenset[str] = frozenset()
    accepts_tasks: bool = True
    is_current: bool = True  # whether it has the newest crontab of its cluster


class View(NamedTuple):
    """Describes the cluster as this node sees it. A lone scheduler has no peers."""

    peers: tuple[Node, ...] = ()  # every live node, this one included
    # Whether this node may turn due slots into runs. A lone scheduler always may. In a cluster, a
    # node may only while its crontab is the one in force.
    claims: bool = True


class EndedSlots(NamedTuple):
    """Says that some slots of a job have ended, so its followers must be decided for them."""

    job: str
    span: Span
    size: int = 1  # how many slots the span holds
    has_run: bool = False  # whether they have ended by running, rather than without a run


class Core:
    """The state, this node's jobs, the time, and the actions that have been decided so far."""

    def __init__(self, node: Node, task_defaults: Options = DEFAULTS) -> None:
        self.node = node
        self.view = View()
        self.state = State()
        self.index = self.state.index
        self._task_defaults = task_defaults
        self.load({})

        # If Redis has lost writes, slots up to this second may have run and left no record, so
        # they are not run again. Otherwise it is 0.
        self.unknown_through = 0
        # The last second that the previous scheduler spent stopping, or 0. Slots that were missed
        # up to then are given that as their reason.
        self.stopping_through = 0

        # The decision in hand: its time, its results, and the work that its rules leave for later.
        self.now = 0.0
        self.actions: list[Action] = []
        self.ended_slots: deque[EndedSlots] = deque()  # whose followers are still to be decided
        # (join, slot) pairs to decide again, since the replay that they waited for has stopped.
        self.released_joins: list[tuple[str, float]] = []
        self.ledgers_to_trim: dict[str, None] = {}  # an ordered set of jobs whose ledgers grew

    def load(self, jobs: Mapping[str, Job]) -> None:
        """Replace this node's jobs, and rebuild the pipeline graph."""
        self.jobs = jobs
        self.graph = Graph.of_jobs(jobs)
        self._digests: dict[str, int] = {}
        self._definitions: dict[str, int] = {}

    def note(
        self, topic: Topic, text: str, job: str | None, level: str = "info", run: int | None = None
    ) -> None:
        """Record an event in every node's journal, and in this node's log."""
        note = Note(self.now, level, text, topic, job or "", run)
        self.state.put_note(note)
        self.actions.append(note)

    def trim_later(self, name: str) -> None:
        """Mark a job's ledger to be trimmed, once the job's followers have been decided."""
        self.ledgers_to_trim[name] = None

    def job_of(self, run: Run) -> Job | None:
        """Return a run's job, built from its spec for a task, or None if it is not loaded."""
        if not run.is_task:
            return self.jobs.get(run.job)
        job = task_job(run.job, self.state.slots[run.slot].task, self._task_defaults)
        if self.node.accepts_tasks:
            return job
        # This node may record that the task was interrupted, but must not run the task's hooks.
        quiet = job.options.without_alerts()
        return job._replace(options=quiet)

    def schedule_of(self, job: Job) -> Schedule:
        """Return the schedule of a job's slots.

        A follower has none of its own. It gets the slots that all the heads of its pipeline share.
        """
        if not isinstance(job.schedule, After):
            return aligned_to_delay_end(job.schedule, self.state.of(job.name).hold)
        roots = [self.jobs[name] for name in self.graph.roots(job.name)]
        heads = [root for root in roots if not isinstance(root.schedule, After)]
        if not heads:  # they are not loaded, and `@after` by itself has no slots
            return job.schedule
        return shared_schedule([self.schedule_of(head) for head in heads])

    def is_timed(self, job: Job) -> bool:
        """Return whether a job's slots come from the clock, by its own or its head's schedule."""
        first_head = self.graph.roots(job.name)[0]
        schedule = self.jobs[first_head].schedule
        return not isinstance(schedule, After | Delay | Manual | Reboot)

    def has_slot(self, job: Job, at: float) -> bool:
        """Return whether a job's schedule has a slot at exactly this time."""
        return self.schedule_of(job).next_after(int(at) - 1) == at

    def predates(self, job: Job, at: float) -> bool:
        """Return whether a slot of the schedule is from before the job existed."""
        return at <= self.state.of(job.name).created and is_scheduled(at) and self.is_timed(job)

    def predates_following(self, job: Job, at: float) -> bool:
        """Return whether a scheduled slot is from before a job became a follower.

        The job must not take such a slot from the jobs above it, since it may already have run the
        slot by the schedule that it had then. Its `mark` has not moved since, and so tells when
        that schedule ended.
        """
        job_state = self.state.of(job.name)
        began = max(job_state.created, job_state.mark)
        return at <= began and is_scheduled(at) and self.is_timed(job)

    def is_ahead(self, slot: float) -> bool:
        """Return whether a slot on record is dated in the future, because the clock was put back.

        A calendar can also run a slot before the slot's own time. Such a slot is dated in the
        future although the clock is right, so the answer for it is False.
        """
        if slot <= self.now + _CLOCK_SLACK:
            return False
        return not any(each.early_slot == slot for each in self.state.job_states.values())

    def done_through(self, name: str) -> float:
        """Return the time up to which a job's work counts as done: usually its latest done slot.

        The exception is a triggered run that overtakes a postponed slot. Say that a calendar puts
        Sunday's slot off to Tuesday, and somebody triggers the job on Monday. Sunday's work is
        still to do, so the time returned is just before Sunday's slot.
        """
        latest_done = self.state.of(name).done_through
        job = self.jobs.get(name)
        if job is None or is_scheduled(latest_done):
            return latest_done
        return min(latest_done, job.calendar.due_through(latest_done))

    def precedes(self, slot: float, other: float) -> bool:
        """Return whether `slot` is earlier than `other`, and `other` is not dated in the future.

        Both are times of slots. `other` is already on record, as a job's latest done slot is. If
        `other` is dated in the future, it was recorded before the clock was put back. It is then
        really the older of the two, despite its later time, so the answer is False.
        """
        return slot < other and not self.is_ahead(other)

    def catch_up_window(self, job: Job) -> float:
        """Return for how many seconds a slot stays owed even though a later one has succeeded.

        Usually a later success settles the slot at once, and the result is minus infinity. Under
        `catch-up=all` the result is the job's `catch-up-within`. If the job sets none, it is the
        longest among the heads of its pipeline, where no limit counts as infinity.
        """
        if not self.graph.catches_up_all(job.name):
            return -NEVER
        heads = [self.jobs[name].options for name in self.graph.roots(job.name)]
        limits = [each.catch_up_within or NEVER for each in heads if each.catch_up is CatchUp.ALL]
        return job.options.catch_up_within or max(limits, default=NEVER)

    def replays(self) -> Iterator[tuple[str, Replay]]:
        """Yield each replay that is under way, with the job at which it begins."""
        for name in self.index.replaying:
            for replay in self.state.of(name).replays_under_way:
                yield name, replay

    def since_of(self, name: str) -> int:
        """Return the last second at which the schedule of a job, or of any head above it, began."""
        return max(self.state.of(each).since for each in (name, *self.graph.roots(name)))

    def latest_slot(self, job: Job, at: float) -> int | None:
        """Return the job's latest slot up to `at`, or None if its present schedule has had none.

        Slots that its own or a head's calendar leaves out do not count.
        """
        if not self.is_timed(job):
            return None
        schedule = self.schedule_of(job)
        for name in {job.name, *self.graph.roots(job.name)}:
            schedule = self.jobs[name].calendar.applied_to(schedule)
        return schedule.latest(self.since_of(job.name), int(at))

    def digest_of(self, job: Job) -> int:
        """Return the cached checksum by which nodes tell that they have the same job."""
        if job.name not in self._digests:
            self._digests[job.name] = job.digest()
        return self._digests[job.name]

    def definition_of(self, job: Job) -> int:
        """Return the cached checksum of the job's definition, which each run records."""
        if job.name not in self._definitions:
            self._definitions[job.name] = definition_of(job).digest
        return self._definitions[job.name]

    def nodes_for(self, job: Job) -> list[Node]:
        """Return the cluster's live nodes that have all the job's tags. Alone, there are none."""
        return [peer for peer in self.view.peers if peer.tags.issuperset(job.options.tags)]

    def next_in_turn(self, tokens: Sequence[str], run_id: int, at: float) -> str:
        """Return the token of the node that is offered a run first.

        Nodes take turns by the run's id. A hash of the slot's time `at` is added, since a job whose
        ids grow by a fixed step could otherwise land on the same node every time.
        """
        return tokens[(run_id + spread(str(int(at)))) % len(tokens)]

    def pause_end(self, job: str) -> float:
        """Return when a job's pause ends, whether it is paused by itself or with all jobs."""
        job_states = self.state.job_states
        return pause_end(job_states.get(job, _UNPAUSED), job_states.get(TASKS, _UNPAUSED))

    def is_paused(self, job: str) -> bool:
        """Return whether a job is paused now. Pass `TASKS` to ask whether everything is paused."""
        return self.pause_end(job) > self.now
