"""Cancelling work, wherever it has got to."""

import contextlib
from typing import Any

from pycron.errors import PycronError
from pycron.insight.access import Access
from pycron.journal import inbox
from pycron.model.job import is_batch_name, task_command


def kill(access: Access, target: str | int) -> dict[str, Any]:
    task, is_batch, is_live = None, False, True
    if isinstance(target, str):
        # A broken journal must not keep a run from being stopped.
        with contextlib.suppress(PycronError), access.journal() as journal:
            task, is_live = journal.waiting_task(target), journal.is_live
            is_batch = is_batch_name(target) and journal.has_waiting_tasks(f"{target}.")
    dropped = 0
    if is_batch or (task and not is_live):
        dropped = inbox.remove(access.writable_folder(), str(target))
        if not is_live:
            return {"job": target, "runs": [], "dropped": dropped}
    command = task and task_command(task.spec)[:1000]
    return access.ask("kill", target=target, task=command, dropped=dropped)
