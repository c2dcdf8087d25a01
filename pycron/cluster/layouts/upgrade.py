"""What a node does before it joins: it waits for the old nodes to go, and imports their state.

An old node is one of an earlier release, whose keys in Redis have another layout. It counts as
alive while it has a lease, which its heartbeats renew. An `OldCluster` is one survey of those keys.
An import overwrites them with a mark, which stops any old node that comes back.
"""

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

_SURVEY_SECONDS = 0.2
_REPORT_SECONDS = 1.0
_CHECK_SECONDS = 5.0  # a check reads the whole state
_MOST_OVERDUE = 60  # seconds, as for `pycron health`
ORDERS_HINT = "until then, give orders through an old node, or with the old pycron"


class OldNodes:
    """Tracks which old nodes may still be at work, from one survey of Redis to the next."""

    def __init__(self, remembered: Sequence[NodeInfo]) -> None:
        """Start from the old nodes that this machine's journal `remembered`."""
        self._present = list(remembered)  # the nodes that may still be at work
        self._last_survey: OldCluster | None = None
        self._is_interrupted = False  # whether Redis has failed to answer since the last survey
        # The nodes, by token, that have sent no heartbeat since Redis came back at `_resumed_at`.
        # They count as present until a lease has passed since then.
        self._unheard: dict[str, NodeInfo] = {}
        self._resumed_at = 0.0

    def interrupt(self) -> None:
        """Note that Redis did not answer, so the old nodes may not have reached it either."""
        self._is_interrupted = True

    def update(self, old: OldCluster) -> list[NodeInfo]:
        """Return the old nodes that may still be at work.

        If Redis was away or lost its data, a missing heartbeat proves nothing. So every known node
        then counts as present for the length of a lease.
        """
        alive = old.old_nodes()
        dead = old.old_nodes(dead=True)
        if self._is_interrupted or self._may_have_lost_heartbeats(old):
            self._unheard = {node.token: node for node in (*dead, *self._present, *alive)}
            self._resumed_at = old.time
        self._is_interrupted = False
        self._last_survey = old
        if old.time >= self._resumed_at + LEASE:
            self._unheard.clear()
        for node in alive:  # a node that has been heard since Redis came back is no longer unheard
            if node.seen_at >= self._resumed_at:
                self._unheard.pop(node.token, None)
        alive_by_token = {node.token: node for node in alive}
        self._present = list((self._unheard | alive_by_token).values())
        return self._present

    def _may_have_lost_heartbeats(self, old: OldCluster) -> bool:
        """Return whether Redis was emptied, replaced or away since the last survey."""
        last = self._last_survey
        if last is None:  # with nothing to compare, finding no old cluster may mean a loss
            return not old.is_in_force
        is_emptied = last.is_in_force and not old.is_in_force
        is_new_server = old.server != last.server
        has_time_jumped = abs(old.time - last.time) > LONGEST_NORMAL_SILENCE
        return is_emptied or is_new_server or has_time_jumped


class Upgrade:
    """Takes a node from its start until its cluster is in today's layout, and says what it awaits.

    If the cluster already is, that takes one step. Any call may raise `RedisAwayError`.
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
        self._known = known  # the journal's last summary of the cluster
        self._describe_self = introduce
        self._emit = emit
        self._old_nodes = OldNodes(_remembered_old_nodes(known, node.name))
        self._old: OldCluster | None = None  # the latest survey
        self._waiting_since: float | None = None
        self._next_report_at = 0.0  # when to list this node in Redis as waiting again
        self._next_check_at = 0.0  # when to check again that the old nodes keep up with the jobs
        self.is_done = False
        self.sees_old_nodes = False  # whether Redis has a recent heartbeat of any old node
        self.waiting: str | None = None  # a sentence that says which nodes it is waiting for
        self.fault: str | None = None  # why the wait is no longer harmless

    def step(self) -> float:
        """Survey the old keys. Wait if an old node may be at work, or else go on with the import.

        Return the seconds until the next step. Call it until `is_done`.
        """
        old = OldCluster(self._connection)
        self._old = old
        present = self._old_nodes.update(old) if old.stage is Stage.OLD else []
        self.sees_old_nodes = bool(old.old_nodes())
        # If another node imports the keys meanwhile, the next step's survey will show that.
        with contextlib.suppress(AlreadyImportedError):
            if present:
                self._wait(old, present)
                return _SURVEY_SECONDS
            self.waiting = None
            self.fault = None
            self._import(old)
        return 0

    def interrupt(self) -> None:
        """Note that Redis did not answer. It may not have answered the old nodes either."""
        self._old_nodes.interrupt()

    def leave(self) -> None:
        """Remove this node from the list of those that wait."""
        if self._old:
            self._old.run(scripts.REPORT_WAITING, self._token, "")

    def renew_marks(self) -> None:
        """Rewrite the marks that keep old nodes out, since they expire and Redis may lose them.

        Call it only once the upgrade is done.
        """
        if self._old:
            self._old.run(scripts.RENEW_MARKS)

    def _import(self, old: OldCluster) -> None:
        """Take the next step of the import, or note that it is done."""
        if old.stage is Stage.DONE:
            self.is_done = True
        elif old.stage is Stage.MOVING:
            importing.move_a_page(old)
        elif importing.import_state(old):  # false if there was none, or another node was first
            self._announce("the old nodes have gone, and this node has imported their state")

    def _wait(self, old: OldCluster, present: Sequence[NodeInfo]) -> None:
        """Do the chores of a node that waits for old nodes to stop, each at its own interval.

        It logs their names when those change, checks that jobs still run, and lists itself in
        Redis as waiting.
        """
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        waiting = describe_wait(present)
        if waiting != self.waiting:
            self.waiting = waiting
            self._next_report_at = now
            self._next_check_at = now
            self._announce(waiting)
        if now >= self._next_check_at:
            self._next_check_at = now + _CHECK_SECONDS
            self.fault = self._find_fault(old, now - self._waiting_since)
        if now >= self._next_report_at:
            self._next_report_at = now + _REPORT_SECONDS
            self._report(old, present)

    def _find_fault(self, old: OldCluster, waited: float) -> str | None:
        """Return a reason to fail `pycron health` if work is going undone while this node waits.

        Waiting is harmless only if the old nodes keep up with the jobs, and it ends soon.
        """
        state, _ = old.snapshot()
        due_times = [(each.due, each.job) for each in state.records.job_states if each.due]
        now = time.time()
        earliest_due, job = min(due_times, default=(now, ""))
        overdue = now - earliest_due
        if overdue > _MOST_OVERDUE:
            return f"{job} is overdue by {rough_duration(overdue)}, and {self.waiting}"
        # The old nodes keep up, but a long wait still delays the work that only this node can do:
        # jobs that need its tags, jobs that are new in its crontab, and its own tasks.
        if waited > HOUR:
            return f"this node has been idle for over an hour, since {self.waiting}"
        return None

    def _report(self, old: OldCluster, present: Sequence[NodeInfo]) -> None:
        """List this node in Redis as waiting, and store all the nodes, for `pycron nodes`."""
        old.run(scripts.REPORT_WAITING, self._token, named.dumps(self._describe_self()))
        new_survey = OldCluster(self._connection)  # unlike `old`, it has the report just made
        info = self._known._replace(
            nodes=[*present, *new_survey.waiting_nodes()],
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


def _remembered_old_nodes(known: ClusterInfo, own_name: str) -> list[NodeInfo]:
    """Return the other old nodes that this machine's journal last heard of.

    They are waited for even if Redis has lost their heartbeats.
    """
    if known.layout == records.FORMAT:  # the cluster had been upgraded already
        return []
    others = (node for node in known.nodes if node.name != own_name)
    # Those that were waiting are new nodes, like this one.
    return [node._replace(state="old") for node in others if node.state != "waiting"]
