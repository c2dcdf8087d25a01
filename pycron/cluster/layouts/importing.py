"""Moving a cluster's data from an older release's keys in Redis into today's.

Each step is one script, which does nothing if another node has taken that step. So any number of
nodes may try at once, and any of them can finish what a dead one began.
"""

from pycron.cluster import records
from pycron.cluster.connection import LOG_START
from pycron.cluster.layouts import scripts
from pycron.cluster.layouts.old_cluster import OldCluster

_TASKS_AT_ONCE = 2000
# No server has this id, so the nodes will compare the state with their journals before they go on.
_UNKNOWN_SERVER = "unknown"


def import_state(old: OldCluster) -> bool:
    """Store the old state in today's keys, and mark the old keys so that old nodes stop.

    Return True if this call imported a state, and False if there was none or another node acted
    first. The state keeps its rank (how recent it is), so that a journal from before the upgrade
    can be compared with it as usual.
    """
    state, _ = old.snapshot()
    # With no crontab in force, the first new node takes over and publishes its list of jobs.
    head = state.head._replace(crontab=0)
    body = records.encode_change(state._replace(head=head))
    may_have_lost_writes = not state.is_settled
    server = _UNKNOWN_SERVER if may_have_lost_writes else old.server
    # The script does nothing if the old keys no longer have this fingerprint.
    is_stored = old.run(scripts.IMPORT_STATE, old.fingerprint, body, server)
    had_state = bool(head.version)
    return bool(is_stored) and had_state


def move_a_page(old: OldCluster) -> None:
    """Move some history or tasks, or finish the import if none are left.

    They are moved a page at a time, since a whole copy might not fit in Redis.
    """
    if not (_move_history(old) or _move_tasks(old)):
        old.run(scripts.FINISH_IMPORT)


def _move_history(old: OldCluster) -> bool:
    """Move one page of the old logs. Return whether there was any."""
    arguments: list[str] = []
    # What has been moved is deleted, so the next page is always at the start.
    for entry in old.read(after=LOG_START):
        milliseconds, sequence = entry.id
        arguments += [f"{milliseconds}-{sequence}", entry.kind, entry.author, entry.body]
    if arguments:
        old.run(scripts.MOVE_HISTORY, old.room.log_limit, *arguments)
    return bool(arguments)


def _move_tasks(old: OldCluster) -> bool:
    """Move one page of waiting tasks. Return whether there was any."""
    for layout in old.layouts:
        arguments: list[str] = []
        for text, task in old.tasks(layout, _TASKS_AT_ONCE).items():
            arguments += [text, str(task.due), records.encode_task(task)]
        if arguments:
            old.run(scripts.MOVE_TASKS, layout, *arguments)
            return True
    return False
