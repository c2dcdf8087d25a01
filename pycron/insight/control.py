"""Cancelling work, wherever it has got to."""

from typing import Any

from pycron.errors import PycronError
from pycron.insight.access import Access
from pycron.journal import inbox
from pycron.model.job import task_command


def kill(access: Access, target: str | int) -> dict[str, Any]:
    task, is_live = None, True
    if isinstance(target, str):
        try:
            with access.journal() as journal:
                task, is_live = journal.waiting_task(target), journal.is_live
        except PycronError:
            task = None  # a broken journal must not keep a run from being stopped
    if task and not is_live:
        inbox.remove(access.writable_folder(), task.name)
        return {"job": task.name, "runs": []}
    return access.ask("kill", target=target, task=task and task_command(task.spec)[:1000])
