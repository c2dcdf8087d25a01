"""Logging each node's death, and keeping dead nodes listed even if Redis loses its data.

A token identifies a node. A node counts as dead once its lease has run out, which is when its last
heartbeat is too old. A pulse is Redis's answer to a heartbeat, with every node's last one. Redis is
unsettled when it may have lost writes, until a node restores it.
"""

from pycron.cluster.members import LEASE, Heartbeat, Member, Members, Pulse
from pycron.cluster.store import Store
from pycron.model.history import Note, Topic
from pycron.model.scheduler import ClusterInfo, NodeInfo


class DeathWatch:
    """Follows the other nodes' heartbeats, and notices those that stop without a clean exit."""

    def __init__(self, store: Store, known: ClusterInfo) -> None:
        """Start from the dead nodes in `known`, the summary of the cluster saved on this machine.

        A dead node stays listed only while Redis has its last heartbeat. So a copy of each
        heartbeat is kept here, to be written back if Redis loses it.
        """
        self._store = store
        # Each node's last heartbeat, by token. Every pulse from a settled Redis replaces these.
        self._last_heard = {node.token: _heartbeat_of(node) for node in known.dead_nodes}
        # Filled from `_last_heard` when Redis is unsettled: the heartbeats that it may have lost.
        self._maybe_lost: dict[str, Heartbeat] = {}
        self._reported: set[str] = set()  # the tokens of the nodes whose death has been logged

    def put_back_lost(self, pulse: Pulse, members: Members) -> None:
        """Write back each heartbeat that Redis has lost, once its node counts as dead.

        Otherwise a dead node would vanish from the list of nodes. Nothing is written for a node
        that is in the pulse again, or for one that was leaving the cluster anyway.
        """
        if pulse.unsettled_at:
            self._maybe_lost |= self._last_heard
            return
        self._last_heard = dict(pulse.nodes)
        for token, (heard_at, member) in list(self._maybe_lost.items()):
            if token in pulse.nodes or member.is_leaving:
                del self._maybe_lost[token]
            elif members.has_expired(heard_at):
                del self._maybe_lost[token]
                self._store.put_back_heartbeat(token, heard_at, member)

    def new_deaths(self, members: Members) -> list[Note]:
        """Return a warning to log for each node that has died since the last call.

        Every node gives the warning the same text and time, so that a journal which gets it from
        several nodes stores it only once.
        """
        if not members.is_steady:  # Redis has been away, and the nodes need time to answer
            return []
        dead = members.described(dead=True)
        newly_dead = [node for node in dead if node.token not in self._reported]
        self._reported = {node.token for node in dead}
        return [
            Note(node.seen_at + LEASE, "warning", _describe_death(node), Topic.NODE)
            for node in newly_dead
        ]


def _describe_death(node: NodeInfo) -> str:
    return f"node {node.name} stopped answering, and counts as dead"


def _heartbeat_of(node: NodeInfo) -> Heartbeat:
    """Rebuild a dead node's last heartbeat from the journal, to be put back if Redis loses it.

    The journal keeps only what `pycron nodes` shows, so the other fields get zeros.
    """
    member = Member(
        name=node.name,
        max_parallel=0,
        max_tasks=0,
        tags=node.tags,
        accepts_tasks=node.accepts_tasks,
        crontab=int(node.crontab or "0", 16),
        crontab_since=0,
        jobs=node.jobs,
        timezone=node.timezone,
        wall=node.seen_at + node.clock_skew,
        claimed_through=0,
        is_leaving=False,
    )
    return Heartbeat(node.seen_at, member)
