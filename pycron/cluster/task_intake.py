"""Brings tasks from the cluster's shared queue to one node's core, to be run or cancelled.

A task is a one-off command, which any node may take. The core is the part of a scheduler that
decides, and it cannot reach Redis. The tasks that it is shown are collected by name in `offered`,
so that the commit of its decision can take them out of the queue.
"""

from pycron.core.events import Event
from pycron.core.tasks import Feeder
from pycron.model.orders import Kill
from pycron.model.task import Task, TaskQueue, is_batch_name


class TaskIntake:
    """Reads the shared queue for one node. Its `feeder` says when a read is needed."""

    def __init__(self, queue: TaskQueue, max_tasks: int) -> None:
        self._queue = queue
        self.feeder = Feeder(max_tasks, shared=True)

    def read_due(self, redis_time: float, offered: dict[str, Task]) -> Event:
        """Return an event that offers the core the due tasks, and add them to `offered`.

        The queue is read just before deciding. If another node then takes one of the tasks, its
        commit comes first, and so this node's commit fails.
        """
        # Tasks fall due by Redis's clock, or a node whose clock is fast would start them early.
        first_due = self._queue.peek(limit=self.feeder.window, now=redis_time)
        # For the same reason the feeder sets no timer: a heartbeat says when the next is due.
        first_due = first_due._replace(next_due=None)
        offered.update((task.name, task) for task in first_due.tasks)
        # Tell the feeder that a read has been made, so that it stops asking for one.
        self.feeder.begin_read()
        self.feeder.end_read()
        return self.feeder.offer(first_due)

    def drop_killed_batch(self, event: Event) -> Event:
        """If the event is an order to kill a batch, delete the batch's tasks from Redis's queue.

        A batch is the tasks that were submitted together. The core cannot reach those that wait in
        Redis. Return the event, with the number deleted added to its `dropped`, for the reply.
        """
        if not (isinstance(event, Kill) and is_batch_name(event.target)):
            return event
        name = str(event.target)
        is_single_task = self._queue.find(name)  # a lone task is named just as a batch is
        if is_single_task:  # left for the core to cancel, so that it shows in the history
            return event
        count = self._queue.remove(name)
        return event.replace(dropped=event.dropped + count) if count else event

    def attach_killed_task(self, event: Event, offered: dict[str, Task]) -> Event:
        """If the event is an order to kill a task in Redis's queue, attach that task to the order.

        The core can then record the task as cancelled. The task is also added to `offered`, so that
        the same commit takes it out of the queue. Return the event, changed or not.
        """
        if not isinstance(event, Kill):
            return event
        # A number is a run's id, and `task` is set if the task waits in this machine's own queue.
        if isinstance(event.target, int) or event.task:
            return event
        task = self._queue.find(event.target)
        if task:
            offered[task.name] = task
            return event.replace(shared_task=task)
        return event
