"""Who is in the cluster, whose lease has run out, and whose crontab is in force."""

from typing import NamedTuple

from pycron.cluster.store import Pulse
from pycron.core.desk import Node

LEASE = 10.0
MAX_SKEW = 30.0
_LONGEST_NORMAL_SILENCE = 3.0


class Member(NamedTuple):
    """What a node says about itself with each heartbeat."""

    name: str
    max_parallel: int
    max_tasks: int
    tags: list[str]
    accepts_tasks: bool
    crontab: int
    crontab_since: float
    jobs: int
    timezone: str
    wall: float
    claimed_through: int
    is_leaving: bool


class Members:
    def __init__(self) -> None:
        self.alive: dict[str, Member] = {}
        self.skews: dict[str, float] = {}
        self.beats: dict[str, float] = {}
        self.everyone: list[Member] = []
        self._heard_at: float | None = None
        self._horizon = self._steady_from = 0.0
        self.is_steady = False

    def update(self, pulse: Pulse) -> None:
        if self._heard_at is None:
            self._horizon, self._steady_from = pulse.time - LEASE, pulse.time + LEASE
        elif abs(pulse.time - self._heard_at) > _LONGEST_NORMAL_SILENCE:
            self.doubt(pulse.time)
        self._heard_at = pulse.time
        self.is_steady = pulse.time >= self._steady_from
        if self.is_steady:
            self._horizon = pulse.time - LEASE
        size = len(Member._fields)
        members = {
            token: Member(*report["member"][:size]) for token, (_, report) in pulse.nodes.items()
        }
        self.beats = {token: beat for token, (beat, _) in pulse.nodes.items()}
        self.alive = {
            token: members[token] for token in sorted(members) if self.beats[token] >= self._horizon
        }
        self.skews = {
            token: member.wall - self.beats[token] for token, member in self.alive.items()
        }
        self.everyone = list(members.values())

    def doubt(self, now: float) -> None:
        """The silence may have been Redis's, so every node gets a whole lease to renew."""
        self._steady_from = now + LEASE

    @property
    def working(self) -> dict[str, Member]:
        """A node whose clock is far out stands aside; if all are, Redis's clock is the odd one."""
        staying = {token: member for token, member in self.alive.items() if not member.is_leaving}
        punctual = {token: m for token, m in staying.items() if abs(self.skews[token]) <= MAX_SKEW}
        return punctual or staying

    @property
    def newest_crontab(self) -> int | None:
        versions = ((member.crontab_since, member.crontab) for member in self.working.values())
        return max(versions, default=(0, None))[1]

    def state_of(self, token: str) -> str:
        if token in self.working:
            return "up"
        return "stopping" if self.alive[token].is_leaving else "aside"

    def peers(self) -> tuple[Node, ...]:
        return tuple(
            Node(token, m.name, m.max_parallel, m.max_tasks, frozenset(m.tags), m.accepts_tasks)
            for token, m in self.working.items()
        )
