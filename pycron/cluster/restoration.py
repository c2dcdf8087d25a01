"""When Redis may have gone back in time: the nodes say how much they know, and one puts it back.

From the moment that a script meets a new server or an empty state, Redis is *unsettled* and takes
no commit. Every node holds the whole state as of some commit. So the node with the latest commit
knows all that any other node does, and its copy can be written back with no merging.

A node's replica is its copy of the state, and its rank says how recent that is. A token identifies
a node. A pulse is Redis's answer to a heartbeat, with every node's last one. A task is a one-off
command: waiting ones are not in the state, so each node's journal keeps a copy of them.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from pycron.cluster.members import Heartbeat, Member, Pulse
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core.events import Event, RanBefore
from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.scheduler import ClusterInfo, Rank
from pycron.model.task import Task

# Long enough for a node to notice a dead connection, and to find the new server.
_LONGEST_WAIT = 5.0
# A node with no state waits this long, in case nodes that have state are just about to answer.
_NEWCOMERS_WAIT = 0.6
_STILL_THERE = 3.0  # seconds after its last heartbeat for which a node counts as present


class Memory(Protocol):
    """What this node's journal knows, and its core does not hold."""

    def has_reached(self, rank: Rank) -> bool:
        """Return whether the journal has stored every commit up to this rank.

        Also return True if the journal is missing or unreadable, since waiting would not help.
        """

    def waiting_tasks(self) -> Iterable[Task]:
        """Yield the journal's copy of the tasks that wait in the cluster's queue."""

    def spent(self, tasks: Sequence[Task]) -> list[Task]:
        """Return those of these tasks that have already been started or killed."""


class JournalMemory:
    """The `Memory` in a node's journal. An unreadable journal counts as empty."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def _open(self) -> Journal:
        return Journal.open(self._folder, is_live=True)

    def has_reached(self, rank: Rank) -> bool:
        with contextlib.suppress(PycronError), self._open() as journal:
            return journal.cluster().rank >= rank or not journal.exists
        return True  # it cannot be read, so waiting would not help

    def waiting_tasks(self) -> Iterable[Task]:
        with contextlib.suppress(PycronError), self._open() as journal:
            yield from journal.shared_tasks()

    def spent(self, tasks: Sequence[Task]) -> list[Task]:
        with contextlib.suppress(PycronError), self._open() as journal:
            return [task for task in tasks if journal.is_spent(task.name)]
        return []


class Restoration:
    """Decides whether this node is the one to restore an unsettled Redis, and if so does it."""

    def __init__(
        self,
        token: str,
        replica: Replica,
        store: Store,
        memory: Memory,
        known: ClusterInfo,
    ) -> None:
        self._token = token
        self._replica = replica
        self._store = store
        self._memory = memory
        # The names of the nodes that a restoration waits for, with how many there are of each.
        self._expected = _names_of_the_live((node.seen_at, node.name) for node in known.nodes)
        # The tokens of the nodes that were listed and not stopping when Redis was last seen to be
        # settled, at `_last_settled_at`. If lost writes bring back another node, it had left.
        listed = [*known.nodes, *known.dead_nodes]
        self._staying = {node.token for node in listed if node.state != "stopping"}
        self._last_settled_at = max((node.seen_at for node in listed), default=0)

    def hear(self, pulse: Pulse) -> None:
        """Act on each pulse. If Redis is unsettled and this node is the one to restore it, do so.

        While all is well, only remember the nodes, so that a restoration knows whom to wait for.
        """
        if pulse.unsettled_at:
            if self._should_restore(pulse):
                self._restore(pulse)
            return
        self._expected = _names_of_the_live(_beats(pulse.nodes.values()))
        self._staying = {token for token, beat in pulse.nodes.items() if not beat.member.is_leaving}
        self._last_settled_at = pulse.time

    def prevent_repeats(self) -> list[Event]:
        """Keep finished work from running again, after Redis was restored without this node's copy.

        Remove from Redis's queue the tasks that this node saw started or killed. Return a
        `RanBefore` event for each run that this node saw end, but that Redis has as still open.
        """
        self._drop_spent_tasks()
        self._replica.may_know_more = False
        return [RanBefore(run) for run in self._replica.ended_here]

    def _drop_spent_tasks(self) -> None:
        """Remove from Redis's queue the tasks that the journal shows as started or killed."""
        queue = self._store.queue
        for page in queue.pages():
            queue.discard(self._memory.spent(page))

    def _should_restore(self, pulse: Pulse) -> bool:
        """Return whether this node has the latest state, and has waited long enough to restore it.

        The node waits, up to a limit, for two things. Every expected node must have answered. Its
        own journal must also have caught up, since the waiting tasks are put back from the journal.
        """
        if _best_informed(_present(pulse)) != self._token:
            return False
        rank = self._replica.head.rank
        waited = pulse.time - pulse.unsettled_at
        knows_nothing = not any(rank)
        if knows_nothing and waited < _NEWCOMERS_WAIT:
            return False
        is_ready = not self._absent(pulse) and self._memory.has_reached(rank)
        return is_ready or waited >= _LONGEST_WAIT

    def _absent(self, pulse: Pulse) -> Counter[str]:
        """Return the names of the expected nodes that have not answered, with how many of each.

        Nodes are matched by name. A node that was stopped and started has a new token, but its
        journal still has its copy of the state, so it counts as having answered.
        """
        expected = self._expected
        if not expected:  # this node is new, and goes by the older heartbeats that Redis still has
            earlier = [beat for beat in pulse.nodes.values() if beat.at < pulse.unsettled_at]
            expected = _names_of_the_live(_beats(earlier))
        return expected - Counter(member.name for member in _present(pulse).values())

    def _restore(self, pulse: Pulse) -> None:
        """Put back the waiting tasks, and then the later of this node's state and Redis's."""
        replica = self._replica
        own_rank = replica.head.rank
        has_lost = replica.adopt_unless_ahead()
        if has_lost:  # the lost commits may have taken tasks out of the queue
            self._drop_spent_tasks()
        # Submitting a task is not a commit, so Redis may have lost tasks even if it has every
        # commit. Put them back from the journal, but only if the journal is up to date. A stale
        # journal would list tasks that have run since.
        was_redis_ahead = replica.head.rank != own_rank
        if not was_redis_ahead and self._memory.has_reached(own_rank):
            self._store.queue.put_back(self._memory.waiting_tasks(), pulse.time, pulse.unsettled_at)
        self._remove_departed_nodes(pulse)
        replica.restore(pulse, has_lost=has_lost, absent=sorted(self._absent(pulse)))

    def _remove_departed_nodes(self, pulse: Pulse) -> None:
        """Delete the heartbeats of nodes that had left cleanly before Redis went back in time.

        Old data brings such heartbeats back, and those nodes would then be reported as dead.
        """
        present = _present(pulse)
        for token, heartbeat in pulse.nodes.items():
            is_from_before = heartbeat.at <= self._last_settled_at
            had_left = is_from_before and token not in self._staying
            if had_left and token not in present:
                self._store.beat(token, member=None)  # this deletes its heartbeat


def _present(pulse: Pulse) -> dict[str, Member]:
    """Return the nodes, by token, that have beaten lately and since Redis became unsettled."""
    since = max(pulse.unsettled_at, pulse.time - _STILL_THERE)
    return {token: beat.member for token, beat in pulse.nodes.items() if beat.at >= since}


def _best_informed(nodes: Mapping[str, Member]) -> str | None:
    """Return the token of the node with the latest copy of the state. All nodes pick the same.

    Between equal ranks, the node that has read further in the log wins: it may know of more tasks.
    """
    return max(
        nodes, key=lambda token: (nodes[token].rank, nodes[token].read_through, token), default=None
    )


def _beats(nodes: Iterable[Heartbeat]) -> Iterable[tuple[float, str]]:
    """Return the time of each node's last heartbeat, with its name."""
    return ((beat, member.name) for beat, member in nodes)


def _names_of_the_live(beats: Iterable[tuple[float, str]]) -> Counter[str]:
    """Count by name the nodes that were alive at the latest of these (time, name) heartbeats."""
    beats = list(beats)
    latest = max((beat for beat, _name in beats), default=0)
    return Counter(name for beat, name in beats if beat >= latest - _STILL_THERE)
