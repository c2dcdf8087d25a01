"""Who is in the cluster, whose lease has run out, and whose crontab is in force."""

from collections.abc import Mapping, Sequence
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
    crontab: int
    crontab_since: float
    jobs: int
    timezone: str
    wall: float
    claimed_through: int
    is_leaving: bool
    rank: Rank = (0, 0)  # of its copy of the state
    read_through: tuple[int, int] = (0, 0)  # in the log


class Pulse(NamedTuple):
    """What a heartbeat brings back."""

    time: float  # by Redis's clock, which is the only one that leases use
    nodes: Mapping[str, tuple[float, Member]]  # each with the time of its last beat
    version: str
    waiting_tasks: int = 0
    next_task: float = NEVER  # when the first of them is due
    unsettled_at: float = 0  # since when Redis has waited to be restored


class Members:
    """The nodes as of the last heartbeat, sorted by their leases and their clocks."""

    def __init__(self) -> None:
        self.alive: dict[str, Member] = {}
        self.working: dict[str, Member] = {}  # neither stopping nor standing aside
        self.skews: dict[str, float] = {}
        self.beats: dict[str, float] = {}
        self.everyone: list[Member] = []
        self._heard_at: float | None = None
        self._horizon = 0.0  # a node that has not beaten since is dead
        self._steady_from = 0.0
        self.is_steady = False  # whether every node has had a whole lease to renew its own

    def update(self, pulse: Pulse) -> None:
        if self._heard_at is None:
            self._horizon = pulse.time - LEASE
        # A silence or a loss may have been Redis's, so every node gets a whole lease to renew.
        if pulse.unsettled_at or not self._heard_at or self._was_silent(pulse):
            self._steady_from = pulse.time + LEASE
        self._heard_at = pulse.time
        self.is_steady = pulse.time >= self._steady_from
        if self.is_steady:
            self._horizon = pulse.time - LEASE
        nodes = sorted(pulse.nodes.items())
        self.everyone = [member for _, (_, member) in nodes]
        self.beats = {token: beat for token, (beat, _) in nodes}
        self.alive = {token: member for token, (beat, member) in nodes if beat >= self._horizon}
        self.skews = {token: each.wall - self.beats[token] for token, each in self.alive.items()}
        # A node whose clock is far out stands aside; if all are, Redis's clock is the odd one.
        willing = {token: m for token, m in self.alive.items() if not m.is_leaving}
        punctual = {token: m for token, m in willing.items() if abs(self.skews[token]) <= MAX_SKEW}
        self.working = punctual or willing

    def _was_silent(self, pulse: Pulse) -> bool:
        return abs(pulse.time - (self._heard_at or 0)) > LONGEST_NORMAL_SILENCE

    def has_expired(self, beat: float) -> bool:
        """Say whether a node that last beat at this time counts as dead."""
        return beat < self._horizon

    def renew_all(self, now: float) -> None:
        """Give every node a whole lease from now."""
        self._steady_from = now + LEASE
        self.is_steady = False

    @property
    def newest_crontab(self) -> int | None:
        """Return the digest of the crontab that should be in force.

        One with no jobs comes last: it is more often a missing volume than a decision.
        """
        members = [each for each in self.working.values() if each.jobs] or self.working.values()
        versions = ((member.crontab_since, member.crontab) for member in members)
        return max(versions, default=(0, None))[1]

    def peers(self) -> tuple[Node, ...]:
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
        since = self._horizon - _DEAD_SHOWN_FOR
        everyone = zip(self.beats, self.everyone, strict=True)
        return [
            NodeInfo(
                name=member.name,
                token=token,
                tags=member.tags,
                jobs=member.jobs,
                crontab=f"{member.crontab:08x}",
                current=newest in (member.crontab, None),
                accepts_tasks=member.accepts_tasks,
                timezone=member.timezone,
                clock_skew=round(member.wall - self.beats[token], 1),
                seen_at=self.beats[token],
                state=self._state_of(token, member),
            )
            for token, member in everyone
            if (token not in self.alive) == dead and self.beats[token] > since
        ]

    def _state_of(self, token: str, member: Member) -> str:
        if token not in self.alive:
            return "dead"
        if token in self.working:
            return "up"
        return "stopping" if member.is_leaving else "aside"
