"""Reading the keys that older releases keep in Redis, and presenting them as today's records.

A layout is one release's format for those keys, and has a number. When a node imports an old
layout's state, it overwrites the old keys with a mark, which keeps old nodes from using them. A
survey is one reading of the old keys' summary. A heartbeat is a node's report that it is alive.
"""

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from pycron.cluster import records
from pycron.cluster.connection import (
    LOG_START,
    PAGE,
    Connection,
    LogEntry,
    Position,
    as_dict,
    parse_position,
)
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.layouts import scripts
from pycron.cluster.members import LEASE, Heartbeat, Member, Members, Pulse
from pycron.cluster.records import Change, Head
from pycron.cluster.store import Store
from pycron.errors import PycronError
from pycron.model.job import Listing
from pycron.model.scheduler import NodeInfo
from pycron.model.state import Records
from pycron.model.task import Task


class Layout(Protocol):
    """A module that reads one old layout.

    Every layout has had the keys of `scripts.OLD_KEYS` and `jobs`, with the same Redis types, a
    `version` in its state, and heartbeats that begin with their time.
    """

    PREFIX: str  # of its keys, after the cluster's name

    def read_state(self, fields: Mapping[str, str]) -> Change:
        """Return the state, with no version if there is none."""

    def read_member(self, report: str) -> Member | None:
        """Return the node that a heartbeat describes, or None if it is no real node."""

    def read_task(self, text: str) -> Task:
        """Return the task that a member of the old queue stands for."""

    def read_history(self, entry: LogEntry) -> LogEntry | None:
        """Return the entry as it would be written today, if it is part of the history."""

    def read_jobs(self, text: str) -> Sequence[Listing]:
        """Return the list of jobs that the old nodes published for readers."""


LAYOUTS: Mapping[int, Layout] = {
    number: importlib.import_module(f"{__package__}.v{number}")
    for number in range(1, records.FORMAT)
}


class Stage(StrEnum):
    """How far a cluster has got towards today's layout."""

    OLD = "old"  # also an empty Redis, which an old node might yet join
    MOVING = "moving"  # the state is imported, and the history and the tasks are on their way
    DONE = "done"


class _StoredLayout(NamedTuple):
    """Holds what Redis has in one old layout, before it is converted."""

    number: int
    fields: Mapping[str, str]  # of its state hash
    log_end: Position


class AlreadyImportedError(PycronError):
    """Says that another node imported the old keys while they were being read."""

    def __init__(self) -> None:
        super().__init__("the cluster was upgraded just now", "try again")


class OldCluster(Store):
    """Surveys the old keys once, when it is made, and reads them as today's `Store` would.

    So a command that reads the cluster works before the upgrade too. Its reads raise
    `AlreadyImportedError` if a node has marked the keys since the survey.
    """

    def __init__(self, connection: Connection) -> None:
        """Read, in one script, how far the upgrade has got and what each old layout still holds."""
        super().__init__(connection)
        # The scripts expect today's keys first, and then those of each old layout.
        self._all_keys = [self._key(name) for name in scripts.KEYS]
        for number in LAYOUTS:
            self._all_keys += [self._old_key(number, name) for name in scripts.OLD_KEYS]
        stage, now, server, fingerprint, layouts, waiting_heartbeats = self.run(scripts.SURVEY)
        self.stage = Stage(stage)
        self.time = float(now)  # by Redis's clock
        self.server: str = server  # an id that a restart or a failover changes
        self.fingerprint: str = fingerprint  # changes whenever an old node writes
        self.layouts: list[int] = []  # the old layouts not yet fully imported, oldest first
        self._nodes: dict[str, Heartbeat] = {}  # the old nodes' last heartbeats, by token
        self._has_history = False
        self._task_count = 0
        for number, heartbeats, log_end, task_count in layouts:
            self.layouts.append(number)
            self._note_nodes(LAYOUTS[number], as_dict(heartbeats))
            self._has_history |= parse_position(log_end) != LOG_START
            self._task_count += task_count
        self._waiting_heartbeats = as_dict(waiting_heartbeats)  # of new nodes that wait to join

    def _note_nodes(self, layout: Layout, heartbeats: Mapping[str, str]) -> None:
        """Remember the old nodes, from heartbeats of the form "TIME REPORT" by token."""
        for token, heartbeat in heartbeats.items():
            beat, report = heartbeat.split(" ", 1)
            member = layout.read_member(report)
            # Ignore a heartbeat dated far in the future, as after Redis's clock was set back. Its
            # node is dead, or it would have sent another, yet it would hold up the upgrade.
            is_in_future = float(beat) >= self.time + LEASE
            if member and not is_in_future:
                self._nodes[token] = Heartbeat(float(beat), member)

    def run(self, script: str, *arguments: Any) -> Any:
        """Run one of this package's scripts."""
        return self._connection.run(script, self._all_keys, *arguments)

    def _old_key(self, number: int, name: str) -> str:
        return self._connection.key(LAYOUTS[number].PREFIX + name)

    @property
    def is_in_force(self) -> bool:
        """Return whether the old keys hold a cluster that has yet to be imported."""
        is_in_use = bool(self._nodes or self._task_count or self._has_history)
        return is_in_use and self.stage is Stage.OLD

    def old_nodes(self, *, dead: bool = False) -> list[NodeInfo]:
        """Return the live nodes of older releases, or else the dead ones."""
        return self._describe_nodes(self._nodes, "old", dead)

    def waiting_nodes(self) -> list[NodeInfo]:
        """Return the new nodes that are waiting for the old ones to go."""
        return self._describe_nodes(
            records.decode_heartbeats(self._waiting_heartbeats), "waiting", dead=False
        )

    def _describe_nodes(
        self, nodes: Mapping[str, Heartbeat], state: str, dead: bool
    ) -> list[NodeInfo]:
        """Describe the live or the dead nodes for `pycron nodes`, with `state` in place of "up"."""
        members = Members()
        members.update(Pulse(self.time, nodes, version=""))
        described = members.described(dead)
        return [node._replace(state=state) if node.state == "up" else node for node in described]

    def beat(self, token: str = "", member: Member | None = None, refresh: bool = False) -> Pulse:
        """Return the old nodes' heartbeats as of the survey.

        Unlike `Store.beat` it sends no heartbeat, and so ignores its arguments.
        """
        waiting_tasks = self._task_count + self.queue.count()
        return Pulse(self.time, self._nodes, version="", waiting_tasks=waiting_tasks)

    def snapshot(self, *, is_node: bool = False) -> tuple[Change, Position]:
        """Return the state of the latest layout that has one, and the end of the merged logs.

        `is_node` is taken only to match `Store`, and changes nothing.
        """
        stored = self._read_layouts()
        log_end = max((each.log_end for each in stored), default=LOG_START)
        for each in reversed(stored):
            state = LAYOUTS[each.number].read_state(each.fields)
            is_empty = not state.head.version
            if is_empty:
                continue
            # If Redis has restarted or failed over since, it may have lost some of the writes.
            is_on_new_server = each.fields.get("server", self.server) != self.server
            if is_on_new_server:
                state = state._replace(is_settled=False)
            return state, log_end
        return Change(parent="", head=Head(), records=Records()), log_end

    def _read_layouts(self) -> list[_StoredLayout]:
        """Read each old layout's state and its log's end in one step, oldest layout first."""
        with _detecting_import():
            replies = self.run(scripts.SNAPSHOT, *self.layouts)
        return [
            _StoredLayout(number, as_dict(state_hash), parse_position(log_end))
            for number, (state_hash, log_end) in zip(self.layouts, replies, strict=True)
        ]

    def read(self, after: Position, wait: float = 0) -> list[LogEntry]:
        """Return a page of all the old logs, merged. It ignores `wait`, and returns at once.

        An entry that is of no use as history is returned with only its id, so that the caller can
        still move past it.
        """
        entries: dict[Position, LogEntry] = {}
        for number in self.layouts:
            with _detecting_import():
                page = self._connection.read(self._old_key(number, "log"), after)
            for entry in page:
                blank = LogEntry(entry.id, kind="", author="", body="")
                entries[entry.id] = LAYOUTS[number].read_history(entry) or blank
        return sorted(entries.values())[:PAGE]

    def jobs(self) -> Sequence[Listing]:
        """Return the list of jobs from the latest layout that has one."""
        for number in reversed(self.layouts):
            text = self._call("GET", self._old_key(number, "jobs"))
            if text:
                return LAYOUTS[number].read_jobs(text)
        return []

    def first_tasks(self, limit: int) -> list[Task]:
        """Return up to `limit` waiting tasks: those in the old queues, and then today's."""
        old = [task for number in self.layouts for task in self.tasks(number, limit).values()]
        return [*old, *self.queue.first(limit)][:limit]

    def tasks(self, number: int, limit: int) -> dict[str, Task]:
        """Return up to `limit` waiting tasks of one old layout, with the due ones first.

        Each is keyed by its stored text, which an import needs in order to delete it.
        """
        due = self._call("ZRANGE", self._old_key(number, "inbox"), 0, limit - 1)
        not_yet_due = self._call("ZRANGE", self._old_key(number, "later"), 0, limit - 1)
        return {text: LAYOUTS[number].read_task(text) for text in (due + not_yet_due)[:limit]}


@contextlib.contextmanager
def _detecting_import() -> Iterator[None]:
    """Turn Redis's WRONGTYPE error into `AlreadyImportedError`.

    An import replaces the old hashes and streams with a mark, which is a string. Reading such a key
    as a hash or a stream then fails with WRONGTYPE.
    """
    try:
        yield
    except RedisAwayError as error:
        if "WRONGTYPE" in error.message:
            raise AlreadyImportedError from None
        raise
