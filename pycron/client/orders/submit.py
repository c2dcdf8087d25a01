"""Submits one-off tasks to the queue. A batch is many tasks, one for each line of input."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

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

Lines = Iterable[tuple[int, str]]  # a batch's shell commands, each with its line's number


class Submitted(NamedTuple):
    """Describes what was queued: one task or a batch."""

    name: str
    tasks: int
    after: int  # the id of the last run before these were queued
    notice: str | None  # why nothing will take them yet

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
    result, which lets the tasks run although everything is paused.
    """
    options = read_task_options(written)
    stem = f"task-{os.urandom(5).hex()}"
    count = 0
    is_paused = _is_everything_paused(connection, due)
    priority = queue_priority(options.priority, passes_a_pause=awaited and is_paused)

    def tasks() -> Iterator[Task]:
        nonlocal count
        lines = [(0, shlex.join(program))] if program else _spooled(batch)
        for line, command in lines:
            count += 1
            name = stem if program else f"{stem}.{line}"
            spec = task_spec(command, program, written, awaited=awaited)
            yield Task(name=name, spec=spec, due=due, priority=priority, lock=options.lock or "")

    after, notice = _store(connection, tasks())
    is_held_by_pause = is_paused and not awaited
    if is_held_by_pause and not notice:
        notice = "everything is paused; the task is saved, and waits until that ends"
    return Submitted(name=stem, tasks=count, after=after, notice=notice)


def _is_everything_paused(connection: Connection, at: float) -> bool:
    with contextlib.suppress(PycronError), connection:  # storing the task reports any fault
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
    tasks = chain(list(islice(tasks, 1)), tasks)  # reads the input before any lock is taken
    last_id = 0
    nodes: Sequence[NodeInfo] | None = None  # None if there is no cluster to judge by
    waiting = None  # a message, if the node is waiting for an upgrade to finish
    if connection.mirror:
        nodes = ()
        with contextlib.suppress(PycronError), connection:
            last_id = connection.journal.last_id()
            nodes = connection.cluster().nodes
            waiting = connection.upgrade_wait()
        connection.mirror.submit(tasks)
    else:
        with connection:
            last_id = connection.journal.last_id()
            if connection.journal.is_live and connection.scheduler.cluster:
                nodes = connection.cluster().nodes or None  # empty until this node has joined
            waiting = connection.upgrade_wait()
        with open_queue(connection.writable_folder()) as queue:
            queue.add(tasks, time.time())
        try:
            connection.ask(CheckQueue())
        except PycronError as error:
            return last_id, f"{error.message}; the task is saved, and waits for `pycron run`"
    if waiting:
        return last_id, f"{waiting}; the task is saved, and waits until then"
    if nodes is not None and not any(node.accepts_tasks for node in nodes):
        return last_id, "no running node has --accept-tasks; the task is saved, and waits for one"
    return last_id, None
