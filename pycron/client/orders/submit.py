"""Submits one-off tasks to the queue. A batch is many tasks, one for each line of input."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from pycron.client.connection import Connection
from pycron.errors import PycronError
from pycron.journal.queue import open_queue
from pycron.model.pause import has_own_pause
from pycron.model.requests import CheckQueue
from pycron.model.scheduler import NodeInfo
from pycron.model.task import (
    MAX_WAITING,
    QueueFullError,
    Task,
    queue_priority,
    read_task_options,
    task_spec,
)

if TYPE_CHECKING:
    from pycron.cluster.mirror import Mirror

Lines = Iterable[tuple[int, str]]  # a batch's shell commands, each with its line's number


class Submitted(NamedTuple):
    """Describes what was queued: one task or a batch."""

    name: str
    tasks: int
    after: int  # the last run's id before the tasks were queued; their runs get higher ids
    notice: str | None  # why the tasks will not start yet, if there is a reason

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "count": self.tasks}


def submit_tasks(
    connection: Connection,
    program: Sequence[str] | None,
    batch: Lines,
    written: Mapping[str, Any],
    due: float,
    awaited: bool,
) -> Submitted:
    """Queue one task that runs `program`, or else one for each line of `batch`.

    `written` holds the options as the user wrote them. `awaited` means that the user waits for the
    result, which lets the tasks run even if everything is paused.
    """
    options = read_task_options(written)
    stem = f"task-{os.urandom(5).hex()}"  # the name of the task, or of the batch
    count = 0
    is_paused = _is_everything_paused(connection, due)
    priority = queue_priority(options.priority, passes_a_pause=awaited and is_paused)

    def tasks() -> Iterator[Task]:
        """Yield the tasks and count them, one at a time, as a batch may be too large to hold."""
        nonlocal count
        lines = [(0, shlex.join(program))] if program else _spooled(batch)
        for line, command in lines:
            count += 1
            name = stem if program else f"{stem}.{line}"
            spec = task_spec(command, program, written, awaited=awaited)
            yield Task(name=name, spec=spec, due=due, priority=priority, lock=options.lock or "")

    last_run_id, notice = _store(connection, tasks())
    is_held_by_pause = is_paused and not awaited
    if is_held_by_pause and not notice:
        notice = "everything is paused; the task is saved, and waits until that ends"
    return Submitted(name=stem, tasks=count, after=last_run_id, notice=notice)


def _is_everything_paused(connection: Connection, at: float) -> bool:
    # An error in the journal is ignored here, since it is reported when the task is stored.
    with contextlib.suppress(PycronError), connection:
        return has_own_pause(connection.journal.global_pause(), at)
    return False


def _spooled(batch: Lines) -> Lines:
    """Read a whole batch into a temporary file, and then yield its lines.

    Otherwise a slow pipe would keep the journal locked while the tasks are stored.
    """
    import tempfile

    with tempfile.SpooledTemporaryFile(8 << 20, "w+", errors="surrogateescape") as spool:
        for count, (line, command) in enumerate(batch, 1):
            if count > MAX_WAITING:
                raise QueueFullError
            spool.write(f"{line} {command}\n")
        spool.seek(0)
        for entry in spool:
            number, _, command = entry[:-1].partition(" ")
            yield int(number), command


def _store(connection: Connection, tasks: Iterator[Task]) -> tuple[int, str | None]:
    """Queue the tasks, in Redis from outside a cluster and otherwise in the journal.

    Return the id of the last run before them, and a notice if nothing will run them yet.
    """
    # Asking for the first task reads all of a batch's input (see `_spooled`). Do that now, so that
    # slow input is not waited for with the queue locked.
    first = list(islice(tasks, 1))
    tasks = chain(first, tasks)
    if connection.mirror:
        return _store_in_redis(connection, connection.mirror, tasks)
    return _store_in_journal(connection, tasks)


def _store_in_redis(
    connection: Connection, mirror: "Mirror", tasks: Iterator[Task]
) -> tuple[int, str | None]:
    """Put the tasks in the cluster's queue in Redis.

    Return the id of the last run before them, and a notice if nothing will run them yet.
    """
    last_id = 0
    nodes: Sequence[NodeInfo] = ()
    upgrade_wait = None
    with contextlib.suppress(PycronError), connection:  # the tasks can be queued without these
        last_id = connection.journal.last_id()
        nodes = connection.cluster().nodes
        upgrade_wait = connection.upgrade_wait()
    mirror.submit(tasks)
    return last_id, _cluster_notice(nodes, upgrade_wait)


def _store_in_journal(connection: Connection, tasks: Iterator[Task]) -> tuple[int, str | None]:
    """Put the tasks in this machine's queue, and tell its scheduler to look there.

    Return the id of the last run before them, and a notice if nothing will run them yet.
    """
    nodes = None
    with connection:
        last_id = connection.journal.last_id()
        if connection.journal.is_live and connection.scheduler.cluster:
            # The list is empty until this node has joined. So an empty list means "unknown" (None),
            # and not that the cluster has no nodes.
            nodes = connection.cluster().nodes or None
        upgrade_wait = connection.upgrade_wait()
    with open_queue(connection.writable_folder()) as queue:
        queue.add(tasks, time.time())
    try:
        connection.ask(CheckQueue())
    except PycronError as error:
        return last_id, f"{error.message}; the task is saved, and waits for `pycron run`"
    return last_id, _cluster_notice(nodes, upgrade_wait)


def _cluster_notice(nodes: Sequence[NodeInfo] | None, upgrade_wait: str | None) -> str | None:
    """Return why the cluster will not run a task yet, if there is a reason.

    `nodes` is None if there is no cluster to judge by. `upgrade_wait` is a message, if the cluster
    is waiting for nodes of an older release to stop.
    """
    if upgrade_wait:
        return f"{upgrade_wait}; the task is saved, and waits until then"
    if nodes is not None and not any(node.accepts_tasks for node in nodes):
        return "no running node has --accept-tasks; the task is saved, and waits for one"
    return None
