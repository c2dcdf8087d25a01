"""One-off tasks. They wait on disk, and only the first few of each lock are in the queue."""

from collections import deque

from pycron.core.actions import Admitted, WantTasks
from pycron.core.desk import Desk
from pycron.core.events import Admit, Kill
from pycron.model.job import Task, batch_of, is_batch_name
from pycron.model.run import QUEUED, Run

# Retries wait in memory. Past this many, a lock takes in only tasks of a higher priority.
MAX_RETRYING = 10_000


def window(max_tasks: int) -> int:
    """How many tasks of one lock to read from the inbox at a time."""
    return max(128, 4 * max_tasks)


class TaskIntake:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._locks_with_more: dict[bool, set[str]] = {}
        # A read of the inbox that was already under way may still bring these.
        self._cancelled: deque[str] = deque(maxlen=100)

    def admit(self, event: Admit) -> None:
        board, more = self._desk.board, set(event.more)
        limit = window(self._desk.node.max_tasks)
        crowded = {lock for lock in {t.lock for t in event.tasks} if self._backlog(lock) >= limit}
        lowest: dict[str, int] = {}
        for run in board.runs.values() if crowded else ():
            if run.task and run.state == QUEUED and (lock := run.lock or "") in crowded:
                lowest[lock] = min(run.priority, lowest.get(lock, run.priority))
        for task in event.tasks:
            if task.lock in lowest and task.priority <= lowest[task.lock]:
                more.add(task.lock)
            elif not (task.name in self._cancelled or batch_of(task.name) in self._cancelled):
                self._enqueue(task)
        self._locks_with_more[event.shared] = more
        self._desk.actions.append(Admitted(event.shared))

    def cancel(self, kill: Kill) -> None:
        if kill.task:  # out of the inbox, so that it is cancelled on the record
            self._enqueue(kill.task)
        if kill.task or is_batch_name(kill.target):
            self._cancelled.append(str(kill.target))

    def ask_if_low(self) -> None:
        low = window(self._desk.node.max_tasks) // 2
        for shared, locks in self._locks_with_more.items():
            if any(self._backlog(lock) < low for lock in locks):
                self._desk.actions.append(WantTasks(shared))

    def _backlog(self, lock: str) -> int:
        board = self._desk.board
        return board.waiting_tasks[lock] + max(0, board.retrying_tasks[lock] - MAX_RETRYING)

    def _enqueue(self, task: Task) -> None:
        board = self._desk.board
        if not board.runs_of(task.name):
            place = (task.due, "task", 1, task.priority, task.lock or None)
            board.put_run(Run(board.next_id, task.name, QUEUED, *place, task=task.spec))
