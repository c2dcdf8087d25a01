"""Kills a run, a job's runs, a one-off task or a batch of tasks.

A task waits in a queue, which is kept in the journal, until the scheduler takes it. A batch is many
tasks that were submitted together, each named BATCH.LINE.
"""

import contextlib

from pycron.client.connection import Connection
from pycron.client.names import job_or_run
from pycron.control.protocol import MAX_MESSAGE
from pycron.errors import NotFoundError, PycronError
from pycron.journal.queue import open_queue
from pycron.model.orders import Kill, Killed
from pycron.model.task import Task, abridged_spec, batch_of, is_batch_name, masked_spec

_LONGEST_SPEC = MAX_MESSAGE // 4  # it must fit in the order, where escapes may double it


def kill_target(connection: Connection, text: str) -> str | int:
    """Read what a user typed, and return a task's or a job's name, or a run's number."""
    if _is_task_or_batch(text):
        return text
    return job_or_run(connection, text)


def kill_by_name(connection: Connection, name: str) -> Killed:
    """Kill the job, the task or the batch that has exactly this name."""
    if not (_is_task_or_batch(name) or connection.journal.jobs.knows(name)):
        raise NotFoundError(f"no job is named '{name}'")
    return kill_work(connection, name)


def _is_task_or_batch(name: str) -> bool:
    """Say whether a name has the form of a task's or a batch's.

    The name is not looked up, since the task may be in a cluster's queue in Redis, and so be
    missing from the journal.
    """
    return is_batch_name(batch_of(name)) and name.isascii()


def kill_work(connection: Connection, target: str | int) -> Killed:
    """Cancel a run by its id, or a job's runs, a task or a batch by name.

    Normally the scheduler does the work. In two cases this function deletes waiting tasks from the
    queue itself. It always deletes a batch's waiting tasks. It deletes a single task only if no
    scheduler is running, since a scheduler would record the task as cancelled.
    """
    waiting_task = None
    is_waiting_batch = False
    is_scheduler_running = True
    if isinstance(target, str):
        # A broken journal must not keep a run from being stopped.
        with contextlib.suppress(PycronError), connection:
            journal = connection.journal
            waiting_task = journal.queue.find(target)
            is_scheduler_running = journal.is_live
            is_waiting_batch = is_batch_name(target) and journal.queue.has_any(f"{target}.")
    dropped = 0
    if is_waiting_batch or (waiting_task and not is_scheduler_running):
        with open_queue(connection.writable_folder()) as queue:
            dropped = queue.remove(str(target))
        if not is_scheduler_running:
            return Killed(job=str(target), runs=[], dropped=dropped)
    spec = _spec_for_record(waiting_task) if waiting_task else None
    return connection.ask(Kill(target, spec, dropped))


def _spec_for_record(task: Task) -> str | None:
    """Return a waiting task's spec (its command and options), in the form to keep in the history.

    The scheduler has not yet read the task from the queue, so the kill order carries the spec.
    Secrets are masked, and a spec that is too long for the order is shortened.
    """
    fits_in_order = len(task.spec) <= _LONGEST_SPEC
    return masked_spec(task.spec) if fits_in_order else abridged_spec(task.spec)
