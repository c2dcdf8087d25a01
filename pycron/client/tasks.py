"""Submitting one-off tasks."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.notices import upgrade_wait
from pycron.errors import PycronError, UsageError
from pycron.journal.queue import open_queue
from pycron.model.options import Options, read_options, write_options
from pycron.model.pause import has_own_pause
from pycron.model.requests import CheckQueue
from pycron.model.scheduler import NodeInfo
from pycron.model.task import HEAD_START, MAX_WAITING, QueueFullError, Task, task_spec

Lines = Iterable[tuple[int, str]]  # a batch's shell commands, each with its line's number
_ONLY_FOR_JOBS = (
    *("enabled", "overlap", "tz", "catch-up", "jitter", "initial-delay"),
    *("nodes", "shards", "tags"),
)


class Submitted(NamedTuple):
    name: str
    tasks: int
    after: int  # the last run before these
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
    """Queue one task that runs `program`, or else one for each line of `batch`."""
    options = _checked(read_options(written))
    stem, count = f"task-{os.urandom(5).hex()}", 0
    is_paused = _is_everything_paused(connection, due)
    priority, lock = options.priority + HEAD_START * (awaited and is_paused), options.lock or ""

    def tasks() -> Iterator[Task]:
        nonlocal count
        for line, command in [(0, shlex.join(program))] if program else _spooled(batch):
            count += 1
            name = stem if program else f"{stem}.{line}"
            spec = task_spec(command, program, written, awaited=awaited)
            yield Task(name=name, spec=spec, due=due, priority=priority, lock=lock)

    after, notice = _store(connection, tasks())
    if is_paused and not (awaited or notice):
        notice = "everything is paused; the task is saved, and waits until that ends"
    return Submitted(name=stem, tasks=count, after=after, notice=notice)


def _is_everything_paused(connection: Connection, at: float) -> bool:
    with contextlib.suppress(PycronError), connection:  # storing the task reports any fault
        return has_own_pause(connection.journal.switch(), at)
    return False


def _checked(options: Options) -> Options:
    if misplaced := [key for key in write_options(options) if key in _ONLY_FOR_JOBS]:
        raise UsageError(f"the {misplaced[0]} option is for scheduled jobs, not tasks")
    if not all(url.startswith(("env:", "file:")) for url in options.urls):
        hint = "write env:NAME or file:PATH, for one that the scheduler has"
        raise UsageError("a task is stored in the journal, so it cannot hold an alert's URL", hint)
    return options


def _spooled(batch: Lines) -> Lines:
    """Read to the end first: a slow pipe must not keep the journal locked."""
    import tempfile

    with tempfile.SpooledTemporaryFile(8 << 20, "w+", errors="surrogateescape") as spool:
        for count, (line, command) in enumerate(batch, 1):
            if count > MAX_WAITING:
                raise QueueFullError
            spool.write(f"{line} {command}\n")
        spool.seek(0)
        for entry in spool:
            place, _, command = entry[:-1].partition(" ")
            yield int(place), command


def _store(connection: Connection, tasks: Iterator[Task]) -> tuple[int, str | None]:
    """Returns the last run before these, and a notice if nothing will take them yet."""
    tasks = chain(list(islice(tasks, 1)), tasks)  # reads the input before any lock is taken
    last_id = 0
    nodes: Sequence[NodeInfo] | None = None
    waiting = None
    if connection.mirror:
        nodes = ()
        with contextlib.suppress(PycronError), connection:
            last_id, nodes = connection.journal.last_id(), connection.cluster().nodes
            waiting = upgrade_wait(connection)
        connection.mirror.submit(tasks)
    else:
        with connection:
            last_id = connection.journal.last_id()
            if connection.journal.is_live and connection.scheduler.cluster:
                nodes = connection.cluster().nodes or None  # it has not joined yet
            waiting = upgrade_wait(connection)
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
