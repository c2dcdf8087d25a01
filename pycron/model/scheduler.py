"""What a scheduler says about itself and about its cluster, for readers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pycron.model.concern import Concern

# How recent a cluster's state is: when it was last restored, and its commits since then.
Rank = tuple[float, int]


class StopInfo(NamedTuple):
    """A stop that has begun. From then on, the scheduler starts nothing."""

    since: float
    cause: str  # a signal, or who asked
    grace_ends: float  # when the runs that are left are told to end


class SchedulerInfo(NamedTuple):
    """Describes the running scheduler, or else the last one.

    For a reader outside a cluster, only `cluster` and `timezone` are set.
    """

    pid: int | None = None
    token: str | None = None  # the `owner` of its runs
    node: str | None = None
    version: str | None = None
    timezone: str | None = None
    files: Sequence[str] = ()
    reading: Mapping[str, Any] = {}  # the settings that it reads its files with
    errors: Sequence[str] = ()  # in those files
    cluster: str | None = None
    started_at: float | None = None
    stopping: StopInfo | None = None  # kept once it has stopped
    stopped_at: float | None = None


class NodeInfo(NamedTuple):
    """One scheduler of a cluster, as the others see it."""

    name: str = ""
    token: str = ""
    tags: Sequence[str] = ()
    jobs: int = 0
    crontab: str = ""  # a digest
    current: bool = True  # whether that crontab is the one in force
    accepts_tasks: bool = False
    timezone: str = "UTC"
    clock_skew: float = 0.0
    seen_at: float = 0.0  # by Redis's clock
    state: str = "up"  # or stopping, aside or dead; in an upgrade, old or waiting


class ClusterInfo(NamedTuple):
    """A cluster's nodes and progress, as they were last heard of."""

    nodes: Sequence[NodeInfo] = ()
    cursor: tuple[int, int] = (0, 0)  # where the journal has got to in the shared log
    waiting_tasks: int = 0
    rank: Rank = (0, 0)  # of the state that the journal holds
    concerns: Sequence[Concern] = ()  # this node's own, about Redis
    dead_nodes: Sequence[NodeInfo] = ()
    layout: int = 0  # the version of the layout of the keys in Redis, or 0 if it was not recorded
    waiting: str | None = None  # why this node has not joined: which old nodes are still there
    displaced: str | None = None  # why none of this node's own jobs runs
