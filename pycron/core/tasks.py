"""Takes one-off tasks from their queues, and gives them runs.

Tasks wait in a stored queue: this machine's, or the cluster's (`shared`). A queue may hold a
million, so only a few at a time are admitted into memory. Each of those gets a slot, which is the
record that owns its runs.

Tasks that name the same lock take turns. So that one busy lock cannot keep out all other tasks,
each lock has its own window of admitted tasks, and is crowded once that is full. Tasks with no lock
count as having the lock "".

`is_paused(TASKS)` asks whether everything is paused. An awaited task came from `submit --wait`, and
runs even then.
"""

from collections import deque
from typing import NamedTuple

from pycron.clock import NEVER
from pycron.core.actions import Admitted, WantTasks
from pycron.core.core import Core
from pycron.core.events import Admit
from pycron.core.queue import is_ready
from pycron.model.orders import Kill
from pycron.model.run import QUEUED, TASKS, Cause
from pycron.model.slot import Slot
from pycron.model.task import Peek, Task, batch_of, first_run, is_awaited, is_batch_name

# Retries wait in memory. Past this many, a lock takes in only tasks of a higher priority.
MAX_RETRYING = 10_000
_KILLS_REMEMBERED = 100


def _window(max_tasks: int) -> int:
    """Return how many tasks of one lock to read at a time."""
    return max(128, 4 * max_tasks)


def _only_awaited(offer: Admit) -> Admit:
    """Cut an offer down to the tasks that a client waits for.

    While everything is paused, the others stay in their queue.
    """
    tasks = [task for task in offer.tasks if is_awaited(task.spec)]
    return offer._replace(tasks=tasks, more=offer.more & {task.lock for task in tasks})


class Feeder:
    """Decides when to read a task queue.

    There is one read at a time, so that no task is offered twice.
    """

    def __init__(self, max_tasks: int, *, shared: bool) -> None:
        self.window = _window(max_tasks)  # how many tasks of one lock to read at a time
        self._shared = shared  # True for the cluster's queue, and False for this machine's
        self._is_reading = False
        self._read_at = NEVER  # when the next read is wanted, or NEVER if none is

    def deadline(self) -> float:
        """Return the wall time of the next read."""
        return NEVER if self._is_reading else self._read_at

    def poke(self, at: float = 0) -> None:
        """Ask for a read by the time `at`, or by default at once.

        The request holds even if a read is under way, since that read may have missed a new task.
        """
        self._read_at = min(self._read_at, at)

    def begin_read(self) -> None:
        """Note that a read has begun. No other is due until `end_read`."""
        self._is_reading = True
        self._read_at = NEVER

    def offer(self, peek: Peek) -> Admit:
        """Turn what a read found into an event, and plan a read for when the next task is due."""
        self.poke(peek.next_due or NEVER)
        return Admit(peek.tasks, peek.more, self._shared)

    def end_read(self) -> None:
        self._is_reading = False

    def want_more(self) -> None:
        """Ask for a read at once, unless one is under way and so about to bring more tasks."""
        if not self._is_reading:
            self.poke()


class _LastRead(NamedTuple):
    """What the latest read of a task queue left in it, which tells when to read it again."""

    locks_with_more: set[str]  # the locks that still have tasks there
    was_paused: bool  # everything was paused, so all but the awaited tasks were left


class TaskIntake:
    """Admits the tasks that are read from the queues, and asks for more when few are left."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # One for each of the two queues. The key is `shared`, which is True for the cluster's.
        self._last_reads: dict[bool, _LastRead] = {}
        # Names of tasks and batches. A read that began before a kill may still offer them.
        self._recently_killed: deque[str] = deque(maxlen=_KILLS_REMEMBERED)

    def admit(self, offer: Admit) -> None:
        """Open a slot for each offered task, unless it was killed or must stay in its queue.

        A task whose lock is crowded normally stays in its queue. It is admitted anyway if it has a
        higher priority than some task that is already waiting in memory for that lock.
        """
        is_paused = self._core.is_paused(TASKS)
        if is_paused:
            offer = _only_awaited(offer)
        locks_with_more = set(offer.more)
        to_beat = self._priorities_to_beat({task.lock for task in offer.tasks})
        for task in offer.tasks:
            is_crowded_out = task.lock in to_beat and task.priority <= to_beat[task.lock]
            killed = self._recently_killed
            if is_crowded_out:
                locks_with_more.add(task.lock)
            elif task.name not in killed and batch_of(task.name) not in killed:
                self._open_slot(task)
        self._last_reads[offer.shared] = _LastRead(locks_with_more, was_paused=is_paused)
        self._core.actions.append(Admitted(offer.shared))

    def prepare_kill(self, kill: Kill) -> None:
        """Admit a task that is about to be killed, if it is still in its queue.

        The kill then has a run to end, which leaves a record in the history. The name is
        remembered, so that a read that is under way does not bring the task or batch back.
        """
        name = str(kill.target)
        spec_in_local_queue = kill.task
        queued_task: Task | None
        if spec_in_local_queue and isinstance(kill.target, str):
            queued_task = Task(name, spec_in_local_queue, due=self._core.now)
        else:
            queued_task = kill.shared_task  # None unless it is in the cluster's queue
        if queued_task:
            self._open_slot(queued_task)
        if queued_task or is_batch_name(name):
            self._recently_killed.append(name)

    def ask_if_low(self) -> None:
        """Ask for a queue to be read again if a lock is running low, or a pause has ended."""
        half_a_window = _window(self._core.node.max_tasks) // 2
        for shared, last_read in self._last_reads.items():
            is_resumed = last_read.was_paused and not self._core.is_paused(TASKS)
            locks = last_read.locks_with_more
            if is_resumed or any(self._backlog(lock) < half_a_window for lock in locks):
                self._core.actions.append(WantTasks(shared))

    def _priorities_to_beat(self, locks: set[str]) -> dict[str, int]:
        """Return, for each of these locks that is crowded, its lowest queued task's priority."""
        limit = _window(self._core.node.max_tasks)
        crowded = {lock for lock in locks if self._backlog(lock) >= limit}
        if not crowded:
            return {}
        lowest: dict[str, int] = {}
        for run in self._core.state.runs.values():
            lock = run.lock or ""
            if run.is_task and run.state is QUEUED and lock in crowded:
                lowest[lock] = min(run.priority, lowest.get(lock, run.priority))
        return lowest

    def _backlog(self, lock: str) -> int:
        """Return how many admitted tasks count against a lock's window.

        Those are the first attempts that are queued, and any retries beyond `MAX_RETRYING`.
        """
        index = self._core.index
        state = self._core.state
        if self._core.is_paused(TASKS):  # only awaited tasks can start now, so only they count
            waiting = (run for run in state.runs.values() if run.is_task and is_ready(run))
            specs = (state.slots[run.slot].task for run in waiting if (run.lock or "") == lock)
            return sum(map(is_awaited, specs))
        too_many_retries = max(0, index.retrying_tasks.get(lock, 0) - MAX_RETRYING)
        return index.waiting_tasks.get(lock, 0) + too_many_retries

    def _open_slot(self, task: Task) -> None:
        """Give a task its slot and first run, unless it already has an open run."""
        state = self._core.state
        if self._core.index.has_runs(task.name):
            return
        slot = Slot(
            id=state.next_id, job=task.name, scheduled_at=task.due, cause=Cause.TASK, task=task.spec
        )
        state.put_slot(slot)
        state.put_run(first_run(task, slot.id))
