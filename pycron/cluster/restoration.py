"""When Redis may have gone back in time: the nodes say how much they know, and one puts it back.

From the moment that a script meets a new server or an empty state, Redis is *unsettled* and takes
no commit. Every node holds the whole state as of some commit, so the one with the latest has all
that any of them has, and needs no merging.

A node's replica is its copy of the state, and its rank says how recent that is. A token identifies
a node. A pulse is Redis's answer to a heartbeat, with every node's last one. A task is a one-off
command: waiting ones are not in the state, so each node's journal keeps a copy of them.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from pycron.cluster.members import Member, Pulse
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core.events import Event, RanBefore
from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.scheduler import ClusterInfo, Rank
from pycron.model.task import Task

# Long enough for a node to notice a dead connection, and to find the new server.
_LONGEST_WAIT = 5.0
# A node that knows nothing may have got there just before those that do.
_NEWCOMERS_WAIT = 0.6
_STILL_THERE = 3.0  # seconds after its last heartbeat for which a node counts as present


class Memory(Protocol):
    """What this node's journal knows, and its core does not hold."""

    def has_reached(self, rank: Rank) -> bool:
        """Return whether the journal has stored all up to this rank, or waiting would not help."""

    def waiting_tasks(self) -> Iterable[Task]:
        """Yield the journal's copy of the tasks that wait in the cluster's queue."""

    def spent(self, tasks: Sequence[Task]) -> list[Task]:
        """Return those of these tasks that have already been started or killed."""


class JournalMemory:
    """The `Memory` in a node's journal. One that cannot be read remembers nothing."""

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
        # The nodes that had not said goodbye, when Redis was last heard to be whole.
        listed = [*known.nodes, *known.dead_nodes]
        self._staying = {node.token for node in listed if node.state != "stopping"}
        self._heard_at = max((node.seen_at for node in listed), default=0)

    def hear(self, pulse: Pulse) -> None:
        """Note who is there while Redis is whole, and restore it on this node's turn."""
        if not pulse.unsettled_at:
            self._expected = _names_of_the_live(_beats(pulse.nodes.values()))
            self._staying = {key for key, (_, each) in pulse.nodes.items() if not each.is_leaving}
            self._heard_at = pulse.time
        elif self._is_my_turn(pulse):
            self._restore(pulse)

    def prevent_repeats(self) -> list[Event]:
        """Keep work that this node saw done from running again, after a restoration without it.

        Drop such tasks from the queue, and return events that tell the core of such runs.
        """
        self._drop_spent_tasks()
        self._replica.knows_more = False
        return [RanBefore(run) for run in self._replica.ended_here]

    def _drop_spent_tasks(self) -> None:
        """Remove from Redis's queue the tasks that the journal shows as started or killed."""
        queue = self._store.queue
        for page in queue.pages():
            queue.discard(self._memory.spent(page))

    def _is_my_turn(self, pulse: Pulse) -> bool:
        """Return whether this node knows the most, and has waited long enough for the others."""
        present = _present(pulse)
        if not present:
            return False
        # Submitting a task is no commit, so of equal ranks one may have seen more tasks.
        *_, best_informed = max(
            (member.rank, member.read_through, token) for token, member in present.items()
        )
        if best_informed != self._token:
            return False
        waited = pulse.time - pulse.unsettled_at
        knows_nothing = not any(self._replica.head.rank)
        if knows_nothing and waited < _NEWCOMERS_WAIT:
            return False
        is_ready = not self._absent(pulse) and self._memory.has_reached(self._replica.head.rank)
        return is_ready or waited >= _LONGEST_WAIT

    def _absent(self, pulse: Pulse) -> Counter[str]:
        """Return the names of the expected nodes that have not answered, with how many of each.

        Names are compared and not tokens, since a node that has restarted still knows all it did.
        """
        earlier = [(at, member) for at, member in pulse.nodes.values() if at < pulse.unsettled_at]
        # A node that has never seen the cluster whole goes by the heartbeats that Redis still has.
        expected = self._expected or _names_of_the_live(_beats(earlier))
        return expected - Counter(member.name for member in _present(pulse).values())

    def _restore(self, pulse: Pulse) -> None:
        """Put back the waiting tasks, and then the later of this node's state and Redis's."""
        replica = self._replica
        own_rank = replica.head.rank
        has_lost = replica.adopt_unless_ahead()
        if has_lost:
            self._drop_spent_tasks()
        # Even with every commit there, a task that was submitted since may be missing.
        # The journal's copy of the queue is used only if it is as recent as the state.
        if replica.head.rank == own_rank and self._memory.has_reached(own_rank):
            self._store.queue.put_back(self._memory.waiting_tasks(), pulse.time, pulse.unsettled_at)
        self._remove_departed_nodes(pulse)
        replica.restore(pulse, has_lost=has_lost, absent=sorted(self._absent(pulse)))

    def _remove_departed_nodes(self, pulse: Pulse) -> None:
        """Remove again the heartbeats of nodes that had left, or they would look dead."""
        present = _present(pulse)
        for token, (beat, _) in pulse.nodes.items():
            # It was last heard before Redis was last whole, and by then it was not staying.
            had_left = beat <= self._heard_at and token not in self._staying
            if had_left and token not in present:
                self._store.beat(token)  # with no report, this gives up its lease


def _present(pulse: Pulse) -> dict[str, Member]:
    """Return the nodes, by token, that have beaten lately and since Redis became unsettled."""
    since = max(pulse.unsettled_at, pulse.time - _STILL_THERE)
    nodes = pulse.nodes.items()
    return {token: each for token, (beat, each) in nodes if beat >= since}


def _beats(nodes: Iterable[tuple[float, Member]]) -> Iterable[tuple[float, str]]:
    """Return the time of each node's last heartbeat, with its name."""
    return ((beat, member.name) for beat, member in nodes)


def _names_of_the_live(beats: Iterable[tuple[float, str]]) -> Counter[str]:
    """Count the names of the nodes whose last heartbeat is close to the latest of all."""
    beats = list(beats)
    latest = max(beats, default=(0, ""))[0]
    return Counter(name for beat, name in beats if beat >= latest - _STILL_THERE)
