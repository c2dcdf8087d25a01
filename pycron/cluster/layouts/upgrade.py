"""What a node does before it joins: it waits for the old nodes to go, and imports their state."""

import contextlib
import time
from collections.abc import Callable, Sequence

from pycron.cluster import records
from pycron.cluster.connection import Connection, Position
from pycron.cluster.layouts import importing, scripts
from pycron.cluster.layouts.old_cluster import AlreadyImportedError, OldCluster, Stage
from pycron.cluster.members import LEASE, LONGEST_NORMAL_SILENCE, Member, Pulse
from pycron.core.actions import Announce, Decision
from pycron.core.core import Node
from pycron.model import named
from pycron.model.scheduler import ClusterInfo, NodeInfo
from pycron.text import listing, plural
from pycron.units import HOUR, rough_duration

_LOOK_SECONDS = 0.2
_REPORT_SECONDS = 1.0
_CHECK_SECONDS = 5.0  # a check reads the whole state
_MOST_OVERDUE = 60  # as for `health`
ORDERS_HINT = "until then, give orders through an old node, or with the old pycron"


class OldNodes:
    """Tells which old nodes may still be at work, from one look at Redis after another."""

    def __init__(self, remembered: Sequence[NodeInfo]) -> None:
        self._present = list(remembered)
        self._last_look: OldCluster | None = None
        self._is_interrupted = False
        # The nodes that have not been heard since Redis came back, and when that was.
        self._unheard: dict[str, NodeInfo] = {}
        self._resumed_at = 0.0

    def interrupt(self) -> None:
        self._is_interrupted = True

    def update(self, old: OldCluster) -> list[NodeInfo]:
        """Return those with a lease. If Redis was away or lost them, each gets a whole new one."""
        alive, dead = old.old_nodes(), old.old_nodes(dead=True)
        if self._is_interrupted or self._has_changed(old):
            self._unheard = {node.token: node for node in (*dead, *self._present, *alive)}
            self._resumed_at = old.time
        self._is_interrupted = False
        self._last_look = old
        if old.time >= self._resumed_at + LEASE:
            self._unheard.clear()
        for node in alive:
            if node.seen_at >= self._resumed_at:
                self._unheard.pop(node.token, None)
        self._present = list((self._unheard | {node.token: node for node in alive}).values())
        return self._present

    def _has_changed(self, old: OldCluster) -> bool:
        last = self._last_look
        is_emptied = not old.is_in_force and (last is None or last.is_in_force)
        if last is None or is_emptied:
            return is_emptied
        return old.server != last.server or abs(old.time - last.time) > LONGEST_NORMAL_SILENCE


class Upgrade:
    """Takes a node from its start until its cluster is in today's layout, and says what it awaits.

    For a cluster that is there already, that is one look. Any call may raise `RedisAwayError`.
    """

    def __init__(
        self,
        connection: Connection,
        node: Node,
        known: ClusterInfo,
        introduce: Callable[[], Member],
        emit: Callable[[Decision], None],
    ) -> None:
        self._connection = connection
        self._token = node.token
        self._known = known
        self._introduce = introduce
        self._emit = emit
        self._old_nodes = OldNodes(_old_company(known, node.name))
        self._old: OldCluster | None = None
        self._waiting_since: float | None = None
        self._report_at = 0.0
        self._check_at = 0.0
        self.is_done = False
        self.sees_old_nodes = False  # with leases, rather than only the time to renew them
        self.waiting: str | None = None  # for whom, in a sentence
        self.fault: str | None = None  # why the wait is no longer harmless

    def step(self) -> float:
        """Look at the old keys, do what they call for, and return the pause until the next step."""
        old = self._old = OldCluster(self._connection)
        present = self._old_nodes.update(old) if old.stage is Stage.OLD else []
        self.sees_old_nodes = bool(old.old_nodes())
        with contextlib.suppress(AlreadyImportedError):  # by another node, as the next look shows
            if present:
                self._wait(old, present)
                return _LOOK_SECONDS
            self.waiting = self.fault = None
            self._import(old)
        return 0

    def interrupt(self) -> None:
        """Note that Redis did not answer. It may not have answered the old nodes either."""
        self._old_nodes.interrupt()

    def leave(self) -> None:
        if self._old:
            self._old.run(scripts.REPORT_WAITING, self._token, "")

    def renew_marks(self) -> None:
        """Put the marks back, since they expire and Redis may lose them. Call it once done."""
        if self._old:
            self._old.run(scripts.RENEW_MARKS)

    def _import(self, old: OldCluster) -> None:
        if old.stage is Stage.DONE:
            self.is_done = True
        elif old.stage is Stage.MOVING:
            importing.move_a_page(old)
        elif importing.import_state(old):
            self._announce("the old nodes have gone, and this node has imported their state")

    def _wait(self, old: OldCluster, present: Sequence[NodeInfo]) -> None:
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        waiting = describe_wait(present)
        if waiting != self.waiting:
            self.waiting = waiting
            self._report_at = self._check_at = now
            self._announce(waiting)
        if now >= self._check_at:
            self._check_at = now + _CHECK_SECONDS
            self.fault = self._find_fault(old, now - self._waiting_since)
        if now >= self._report_at:
            self._report_at = now + _REPORT_SECONDS
            self._report(old, present)

    def _find_fault(self, old: OldCluster, waited: float) -> str | None:
        """Return a reason if work is going undone while this node waits."""
        state, _ = old.snapshot()
        due_times = [(each.due, each.job) for each in state.records.job_states if each.due]
        now = time.time()
        due, job = min(due_times, default=(now, ""))
        if now - due > _MOST_OVERDUE:
            return f"{job} is overdue by {rough_duration(now - due)}, and {self.waiting}"
        # Its tags, its new jobs and the tasks that were given to it have had no one all this time.
        if waited > HOUR:
            return f"this node has been idle for over an hour, since {self.waiting}"
        return None

    def _report(self, old: OldCluster, present: Sequence[NodeInfo]) -> None:
        """Tell the cluster that this node waits, and the journal who is there."""
        old.run(scripts.REPORT_WAITING, self._token, named.dumps(self._introduce()))
        info = self._known._replace(
            nodes=[*present, *OldCluster(self._connection).waiting_nodes()],
            dead_nodes=[node for node in old.old_nodes(dead=True) if node not in present],
            waiting_tasks=old.beat().waiting_tasks,
            waiting=self.waiting,
        )
        self._emit(Decision(cluster=info))

    def _announce(self, text: str) -> None:
        self._emit(Decision(actions=[Announce(text, "info")]))


def describe_old_cluster(old: OldCluster, pulse: Pulse, cursor: Position) -> ClusterInfo:
    """Sum up a cluster that has yet to be imported, for the journal of a reader."""
    old_nodes = old.old_nodes()
    return ClusterInfo(
        nodes=[*old_nodes, *old.waiting_nodes()],
        dead_nodes=old.old_nodes(dead=True),
        cursor=cursor,
        waiting_tasks=pulse.waiting_tasks,
        waiting=describe_wait(old_nodes) if old_nodes else None,
    )


def describe_wait(old_nodes: Sequence[NodeInfo]) -> str:
    names = sorted({node.name for node in old_nodes})
    count = plural(len(names), "node")
    return f"the upgrade is waiting for {count} of an older pycron to stop: {listing(names)}"


def _old_company(known: ClusterInfo, own_name: str) -> list[NodeInfo]:
    """Return the other nodes that the journal last heard of, if they were of an old layout."""
    if known.layout == records.FORMAT:
        return []
    others = (node for node in known.nodes if node.name != own_name)
    return [node._replace(state="old") for node in others if node.state != "waiting"]
