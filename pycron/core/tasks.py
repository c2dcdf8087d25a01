"""Takes one-off tasks from their queues, and gives them runs.

Tasks wait in a `TaskQueue`: this machine's, or the cluster's (`shared`). Only the first few of each
lock, a window, are admitted at a time. Each of those gets a slot, which is the record that owns its
runs. Tasks with no lock count as having the lock "". An awaited task came from `submit --wait`. A
lock is crowded once its window is full. `is_paused(TASKS)` asks whether everything is paused.
"""

from collections import deque

from pycron.clock import NEVER
from pycron.core.actions import Admitted, WantTasks
from pycron.core.core import Core
from pycron.core.events import Admit
from pycron.core.queue import is_ready
from pycron.model.orders import Kill
from pycron.model.run import QUEUED, TASKS, Cause
from pycron.model.slot import Slot
from pycron.model.task import Peek, Task, batch_of, first_run, is_awaited, is_batch_name, task_spec

# Retries wait in memory. Past this many, a lock takes in only tasks of a higher priority.
MAX_RETRYING = 10_000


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
        self.window = _window(max_tasks)
        self._shared = shared
        self._is_reading = False
        self._read_at = NEVER

    def deadline(self) -> float:
        """Return the wall time of the next read."""
        return NEVER if self._is_reading else self._read_at

    def poke(self, at: float = 0) -> None:
        """Ask for a read by that time. One that is under way may have missed the change."""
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
        """Ask for a read at once, unless one is under way."""
        if not self._is_reading:
            self.poke()


class TaskIntake:
    """Gives slots to tasks from the local and shared queues, and asks for more when low."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # The locks that have further tasks in a queue, by whether that queue is shared.
        self._locks_with_more: dict[bool, set[str]] = {}
        self._read_while_paused: set[bool] = set()  # queues, by whether they are shared
        # Tasks and batches that were killed. A read that was under way may still bring them.
        self._cancelled: deque[str] = deque(maxlen=100)

    def admit(self, event: Admit) -> None:
        """Open a slot for each offered task, unless it is cancelled or its lock is crowded."""
        self._read_while_paused.discard(event.shared)
        if self._core.is_paused(TASKS):
            self._read_while_paused.add(event.shared)
            event = _only_awaited(event)
        more = set(event.more)
        to_beat = self._lowest_priorities({task.lock for task in event.tasks})
        for task in event.tasks:
            is_crowded_out = task.lock in to_beat and task.priority <= to_beat[task.lock]
            if is_crowded_out:  # it stays in its queue
                more.add(task.lock)
            elif not (task.name in self._cancelled or batch_of(task.name) in self._cancelled):
                self._open_slot(task)
        self._locks_with_more[event.shared] = more
        self._core.actions.append(Admitted(event.shared))

    def cancel(self, kill: Kill) -> None:
        """Give a task that is still in its queue a slot, so that it is cancelled on the record."""
        name = str(kill.target)
        task = kill.shared_task  # from the cluster's queue
        if kill.task and isinstance(kill.target, str):  # the command of one in this machine's
            task = Task(name, task_spec(kill.task), due=self._core.now)
        if task:
            self._open_slot(task)
        if task or is_batch_name(name):
            self._cancelled.append(name)

    def ask_if_low(self) -> None:
        """Ask for more from each queue that has tasks for a lock that is running low."""
        low = _window(self._core.node.max_tasks) // 2
        for shared, locks in self._locks_with_more.items():
            is_resumed = shared in self._read_while_paused and not self._core.is_paused(TASKS)
            if is_resumed or any(self._backlog(lock) < low for lock in locks):
                self._core.actions.append(WantTasks(shared))

    def _lowest_priorities(self, locks: set[str]) -> dict[str, int]:
        """Return, for each crowded lock, the priority that a new task must beat."""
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
        """Return how many admitted tasks count against a lock's window."""
        index = self._core.index
        state = self._core.state
        if self._core.is_paused(TASKS):  # only awaited tasks can start, so only they count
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
