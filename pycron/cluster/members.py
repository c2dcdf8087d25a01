"""Who is in the cluster, whose lease has run out, and whose crontab is in force.

Each node has a token that identifies it, and renews its lease with a heartbeat (a beat). One whose
lease has run out is dead. One whose clock is far from Redis's stands aside, and takes no work.
Crontabs are compared by their digests, and the newest that a working node has is the one to run.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from pycron.clock import NEVER, scaled
from pycron.core.core import Node
from pycron.model.scheduler import NodeInfo, Rank
from pycron.units import DAY

LEASE = scaled(10)
MAX_SKEW = 30.0
_DEAD_SHOWN_FOR = DAY
LONGEST_NORMAL_SILENCE = scaled(3)


class Member(NamedTuple):
    """What a node says about itself with each heartbeat."""

    name: str
    max_parallel: int
    max_tasks: int
    tags: Sequence[str]
    accepts_tasks: bool
    crontab: int  # its digest
    crontab_since: float  # when the cluster first saw that digest
    jobs: int
    timezone: str
    wall: float  # the node's own clock
    claimed_through: int  # the last second for which it has claimed the jobs that were due
    is_leaving: bool
    rank: Rank = (0, 0)  # how recent its copy of the state is
    read_through: tuple[int, int] = (0, 0)  # how far it has read Redis's log


class Heartbeat(NamedTuple):
    """When a node was last heard from, by Redis's clock, and what it said."""

    at: float
    member: Member


class Pulse(NamedTuple):
    """What a heartbeat brings back."""

    time: float  # by Redis's clock, which is the only one that leases use
    nodes: Mapping[str, Heartbeat]  # by token
    version: str  # of the shared state
    waiting_tasks: int = 0
    next_task: float = NEVER  # when the first of them is due
    unsettled_at: float = 0  # when Redis was found to have possibly lost writes, or 0


class Members:
    """The nodes as of the last heartbeat, sorted by their leases and their clocks."""

    def __init__(self) -> None:
        self.alive: dict[str, Member] = {}
        self.working: dict[str, Member] = {}  # neither stopping nor standing aside
        self.skews: dict[str, float] = {}  # how far each live node's clock is ahead of Redis's
        self.heartbeats: dict[str, Heartbeat] = {}  # the last of each node, dead or alive
        self._heard_at: float | None = None  # the time of the last pulse
        self._dead_before = 0.0  # a node that has not beaten since is dead
        # After Redis has been away, no more nodes count as dead until all have had a whole lease
        # in which to send a heartbeat. These say when that wait ends, and whether it has ended.
        self._steady_from = 0.0
        self.is_steady = False

    @property
    def everyone(self) -> list[Member]:
        return [heartbeat.member for heartbeat in self.heartbeats.values()]

    def update(self, pulse: Pulse) -> None:
        """Sort the nodes into alive and working, by what a heartbeat has brought back."""
        self._expire_leases(pulse)
        self.heartbeats = dict(sorted(pulse.nodes.items()))
        self.alive = {}
        self.skews = {}
        for token, (beat, member) in self.heartbeats.items():
            if not self.has_expired(beat):
                self.alive[token] = member
                self.skews[token] = member.wall - beat
        staying = {token: each for token, each in self.alive.items() if not each.is_leaving}
        with_good_clock = {
            token: each for token, each in staying.items() if abs(self.skews[token]) <= MAX_SKEW
        }
        # If every node's clock is far from Redis's, then Redis's is wrong, and all nodes work.
        self.working = with_good_clock or staying

    def _expire_leases(self, pulse: Pulse) -> None:
        """Advance the cutoff `_dead_before`. A node whose last heartbeat is older than it is dead.

        If Redis was away or lost data, a missing heartbeat may not be the node's fault. So the
        cutoff then stands still until every node has had a whole lease in which to send a
        heartbeat.
        """
        if self._heard_at is None:  # this is the first pulse
            self._dead_before = pulse.time - LEASE
        was_redis_away = (
            not self._heard_at or abs(pulse.time - self._heard_at) > LONGEST_NORMAL_SILENCE
        )
        if was_redis_away or pulse.unsettled_at:
            self._steady_from = pulse.time + LEASE
        self._heard_at = pulse.time
        self.is_steady = pulse.time >= self._steady_from
        if self.is_steady:
            self._dead_before = pulse.time - LEASE

    def has_expired(self, beat: float) -> bool:
        """Say whether a node that last beat at this time counts as dead."""
        return beat < self._dead_before

    def renew_all(self, now: float) -> None:
        """Give every node a whole lease from now."""
        self._steady_from = now + LEASE
        self.is_steady = False

    @property
    def newest_crontab(self) -> int | None:
        """Return the digest of the newest crontab that a working node has, if any is working.

        An empty crontab wins only if all are empty, since it often means that a volume was not
        mounted. Ties go by the digest, so that all nodes agree.
        """
        with_jobs = [each for each in self.working.values() if each.jobs]
        candidates = with_jobs or list(self.working.values())
        if not candidates:
            return None
        return max(candidates, key=attrgetter("crontab_since", "crontab")).crontab

    def peers(self) -> tuple[Node, ...]:
        """Return the working nodes, in the form in which the core shares out work among them."""
        newest = self.newest_crontab
        return tuple(
            Node(
                token=token,
                name=member.name,
                max_parallel=member.max_parallel,
                max_tasks=member.max_tasks,
                tags=frozenset(member.tags),
                accepts_tasks=member.accepts_tasks,
                is_current=member.crontab == newest,
            )
            for token, member in self.working.items()
        )

    def described(self, dead: bool = False) -> list[NodeInfo]:
        """Describe the live nodes, or else the dead ones, as `pycron nodes` shows them."""
        newest = self.newest_crontab
        oldest_shown = self._dead_before - _DEAD_SHOWN_FOR
        wanted = self.heartbeats.keys() - self.alive.keys() if dead else self.alive.keys()
        return [
            NodeInfo(
                name=member.name,
                token=token,
                tags=member.tags,
                jobs=member.jobs,
                crontab=f"{member.crontab:08x}",
                current=newest is None or newest == member.crontab,
                accepts_tasks=member.accepts_tasks,
                timezone=member.timezone,
                clock_skew=round(member.wall - beat, 1),
                seen_at=beat,
                state=self._state_of(token, member),
            )
            for token, (beat, member) in self.heartbeats.items()
            if token in wanted and beat > oldest_shown
        ]

    def _state_of(self, token: str, member: Member) -> str:
        """Return a node's state for `pycron nodes`. It is "aside" if its clock is too far out."""
        if token not in self.alive:
            return "dead"
        if token in self.working:
            return "up"
        return "stopping" if member.is_leaving else "aside"
