"""Orders to the scheduler, and its replies."""

import contextlib
import re
import time
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.names import name_for_order
from pycron.clock import wait_until
from pycron.errors import NoSchedulerError, NotFoundError, PycronError
from pycron.journal import location
from pycron.journal.queue import open_queue
from pycron.model import orders
from pycron.model.orders import Ack, Kill, Killed, Pause, Trigger, Triggered
from pycron.model.requests import Reloaded, Shutdown
from pycron.model.task import batch_of, is_batch_name, task_command
from pycron.units import format_duration

__all__ = ["Acked", "Killed", "Paused", "Reloaded", "Triggered"]


class Paused(NamedTuple):
    job: str | None
    jobs: int
    still_paused: tuple[str, ...]
    is_recorded: bool

    def to_json(self) -> dict[str, Any]:
        return orders.Paused(self.jobs, self.still_paused, not self.is_recorded).to_json()


class Acked(NamedTuple):
    job: str | None
    kinds: list[str]
    is_recorded: bool

    def to_json(self) -> dict[str, Any]:
        return orders.Acked(self.job, self.kinds, not self.is_recorded).to_json()


def trigger(connection: Connection, job: str, exact: bool) -> Triggered:
    return connection.ask(Trigger(job if exact else name_for_order(connection, job)))


def set_pause(connection: Connection, job: str | None, until: float | None, exact: bool) -> Paused:
    name = job if job is None or exact else name_for_order(connection, job)
    reply = connection.ask(Pause(name, until))
    return Paused(name, reply.jobs, reply.still_paused, not reply.unrecorded)


def ack(connection: Connection, job: str | None, until: float, exact: bool) -> Acked:
    name = job if job is None or exact else name_for_order(connection, job)
    reply = connection.ask(Ack(name, until))
    return Acked(name, reply.kinds, not reply.unrecorded)


def kill_target(connection: Connection, text: str, exact: bool) -> str | int:
    if is_batch_name(batch_of(text)) and text.isascii():
        return text  # it may be in a cluster's queue, which no journal knows
    if exact:
        if not connection.journal.knows(text):
            raise NotFoundError(f"no job is named '{text}'")
        return text
    if not re.fullmatch("#?[0-9]{1,11}", text):
        return name_for_order(connection, text)
    with contextlib.suppress(PycronError):
        if connection.journal.job(text):
            return text
    return int(text.removeprefix("#"))


def kill(connection: Connection, target: str | int) -> Killed:
    """Cancels the work wherever it has got to."""
    task, is_batch, is_live = None, False, True
    if isinstance(target, str):
        # A broken journal must not keep a run from being stopped.
        with contextlib.suppress(PycronError), connection:
            journal = connection.journal
            task, is_live = journal.queue.find(target), journal.is_live
            is_batch = is_batch_name(target) and journal.queue.has_any(f"{target}.")
    dropped = 0
    if is_batch or (task and not is_live):
        with open_queue(connection.writable_folder()) as queue:
            dropped = queue.remove(str(target))
        if not is_live:
            return Killed(job=str(target), runs=[], dropped=dropped)
    command = task_command(task.spec)[:1000] if task else None
    return connection.ask(Kill(target, command, dropped))


def stop(connection: Connection, at_once: bool, patience: float | None) -> None:
    """By its socket, since its pid may mean another process outside its container."""
    folder = connection.folder
    if not (folder and location.is_owned(folder)):
        raise NoSchedulerError(folder)
    try:
        connection.ask(Shutdown(now=at_once))
    except NoSchedulerError:
        time.sleep(1)  # it holds the lock without a socket while it starts, and while it ends
        if location.is_owned(folder):
            connection.ask(Shutdown(now=at_once))
    if not wait_until(lambda: not location.is_owned(folder), patience):
        hint = "it stops when its runs end; `pycron stop --now` ends them"
        raise PycronError(f"it is still stopping after {format_duration(patience or 0)}", hint)
