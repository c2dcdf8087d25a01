"""Bringing an old cluster into today's keys.

Each step is one script, which does nothing if another node has taken that step. So any number of
nodes may try at once, and any of them can finish what a dead one began.
"""

from pycron.cluster import records
from pycron.cluster.layouts import scripts
from pycron.cluster.layouts.old_cluster import OldCluster

_TASKS_AT_ONCE = 2000
# No server has this id, so the nodes will compare the state with their journals before they go on.
_DOUBTED_SERVER = "unknown"


def import_state(old: OldCluster) -> bool:
    """Store the old state and mark its keys. Return whether this call did, and there was a state.

    The state keeps its rank, so a journal from before the upgrade compares with it as usual.
    """
    state, _ = old.snapshot()
    head = state.head._replace(crontab=0)  # so that the first new node publishes its jobs
    body = records.encode_change(state._replace(head=head))
    server = old.server if state.is_settled else _DOUBTED_SERVER
    is_stored = old.run(scripts.IMPORT_STATE, old.fingerprint, body, server)
    return bool(is_stored and head.version)


def move_a_page(old: OldCluster) -> None:
    """Move some history or tasks, or finish the import. A copy might not fit in Redis."""
    if not (_move_history(old) or _move_tasks(old)):
        old.run(scripts.FINISH_IMPORT)


def _move_history(old: OldCluster) -> bool:
    arguments: list[str] = []
    for entry in old.read(after=(0, 0)):
        arguments += "{}-{}".format(*entry.id), entry.kind, entry.author, entry.body
    if arguments:
        old.run(scripts.MOVE_HISTORY, old.room.log_limit, *arguments)
    return bool(arguments)


def _move_tasks(old: OldCluster) -> bool:
    for layout in old.layouts:
        arguments: list[str] = []
        for text, task in old.tasks(layout, _TASKS_AT_ONCE).items():
            arguments += text, str(task.due), records.encode_task(task)
        if arguments:
            old.run(scripts.MOVE_TASKS, layout, *arguments)
            return True
    return False
