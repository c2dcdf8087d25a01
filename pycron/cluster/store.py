"""One cluster's keys in Redis, and the commands that are sent to them.

The state is a hash that changes only by commits, each of which is also added to the log, a stream
that the nodes follow. An author or token identifies a node. Redis is unsettled when it may have
lost writes, and takes no commit until a node restores the state. `scripts` has the atomic steps.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pycron.cluster import records, scripts
from pycron.cluster.connection import (
    LIFETIME,
    Connection,
    LogEntry,
    Position,
    as_dict,
    parse_position,
)
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.members import Member, Pulse
from pycron.cluster.queue import RedisQueue
from pycron.cluster.room import Room
from pycron.model import named
from pycron.model.job import Listing


class Store:
    """Turns the protocol's steps into commands and scripts, and their replies into records."""

    def __init__(self, connection: Connection) -> None:
        self.cluster = connection.cluster
        self._connection = connection
        self._call = connection.call
        self._keys = [self._key(name) for name in scripts.KEYS]
        self._log = self._key("log")
        self.room = Room(self._run, self._call, self._key("state"))  # caps the log's size
        self.queue = RedisQueue(
            self._run, self._call, self._key("inbox"), self._key("later"), self.room
        )

    def _key(self, name: str) -> str:
        return self._connection.key(f"v{records.FORMAT}:{name}")

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._connection.run(script, self._keys, *arguments)

    def commit(self, author: str, body: str, wants_turn: bool) -> records.Verdict:
        """Apply an encoded change if the state is still the one that it builds on.

        If the state has moved on and `wants_turn` is set, other nodes are kept from committing for
        a moment, so that this node's next try can succeed.
        """
        limit = self.room.log_limit
        return records.Verdict(self._run(scripts.COMMIT, author, body, limit, int(wants_turn)))

    def restore(self, author: str, body: str, unsettled_at: float, news: str) -> Position | None:
        """Replace the state of an unsettled Redis with `body`, and return the log's new end.

        `news` is a warning to add to the log, and may be empty. Nothing is done, and None is
        returned, if Redis has been restored or become unsettled again since `unsettled_at`.
        """
        position = self._run(scripts.RESTORE, author, body, f"{unsettled_at:.3f}", news)
        return parse_position(position) if position else None

    def unsettle(self, version: str) -> None:
        """Mark Redis as having lost writes, if its state is still at this version."""
        self._run(scripts.UNSETTLE, version)

    def give_up_turn(self, author: str) -> None:
        """Let other nodes commit again, if this one had been given the next turn."""
        self._run(scripts.GIVE_UP_TURN, author)

    def append(self, kind: str, author: str, body: str = "") -> None:
        """Add an entry to the log that is no commit, such as news or a request."""
        self._run(scripts.APPEND, kind, author, body, self.room.log_limit)

    def beat(self, token: str = "", member: Member | None = None, refresh: bool = False) -> Pulse:
        """Renew a node's lease, and return the time and every node's last heartbeat.

        A node counts as alive for a lease after each heartbeat, in which `member` describes it.
        With no `member`, its heartbeat is deleted, as when it leaves. With no `token` either,
        nothing is written. `refresh` also keeps the cluster's keys from expiring.
        """
        report = named.dumps(member) if member else ""
        now, heartbeats, version, due_tasks, delayed_tasks, first_due, unsettled_at = self._run(
            scripts.BEAT, token, report, int(refresh)
        )
        return Pulse(
            time=float(now),
            nodes=records.decode_heartbeats(as_dict(heartbeats)),
            version=version,
            waiting_tasks=due_tasks + delayed_tasks,
            next_task=0 if due_tasks else float(first_due or "inf"),  # 0 means at once
            unsettled_at=float(unsettled_at or 0),
        )

    def put_back_heartbeat(self, token: str, beat: float, member: Member) -> None:
        """Store a node's last heartbeat again, unless it has sent another."""
        self._call("HSETNX", self._key("nodes"), token, f"{beat:.3f} {named.dumps(member)}")

    def snapshot(self, *, is_node: bool = False) -> tuple[records.Change, Position]:
        """Return the whole state, and the log's end. A node's call also checks for lost writes."""
        fields, newest = self._run(scripts.SNAPSHOT, int(is_node))
        return records.decode_state(as_dict(fields)), parse_position(newest)

    def read(self, after: Position, wait: float = 0) -> list[LogEntry]:
        """Return a page of the log's entries after a position, waiting `wait` seconds for one."""
        return self._connection.read(self._log, after, wait)

    def first_seen(self, crontab: int, *, renew: bool) -> float:
        """Return when the crontab with this digest joined the cluster, by Redis's clock.

        The present time is stored first if the crontab is new to the cluster, or if `renew` is set.
        The nodes compare these times, since the cluster runs the newest crontab.
        """
        key = self._key(f"seen:{crontab}")
        seconds, microseconds = self._call("TIME")
        stamp = f"{seconds}.{int(microseconds):06}"
        only_if_missing = () if renew else ("NX",)
        self._call("SET", key, stamp, "EX", LIFETIME, *only_if_missing)
        return float(self._call("GET", key) or stamp)

    def publish_jobs(self, listings: Iterable[Listing]) -> None:
        """Store the list of jobs, for readers that have no crontab."""
        self._call("SET", self._key("jobs"), records.encode_jobs(listings), "EX", LIFETIME)

    def renew_jobs(self) -> None:
        """Keep the list of jobs from expiring."""
        self._call("EXPIRE", self._key("jobs"), LIFETIME)

    def jobs(self) -> Sequence[Listing]:
        text = self._call("GET", self._key("jobs"))
        return records.decode_jobs(text) if text else []

    def eviction_policy(self) -> str | None:
        """Return Redis's `maxmemory-policy`, or None if it does not say."""
        with contextlib.suppress(RedisAwayError):  # a hosted Redis or an ACL may hide it
            found = re.search(r"maxmemory_policy:(\S+)", self._call("INFO", "memory"))
            return found[1] if found else None
        return None

    def ask(self, node: str, request: str, timeout: int) -> str | None:
        """Send an encoded request to a node, and return its reply, or None if it times out."""
        ticket = os.urandom(8).hex()
        self.append("request", "", json.dumps({"to": node, "ticket": ticket, "request": request}))
        for _ in range(timeout):  # a second at a time, to stay within the socket's own timeout
            reply = self._call("BLPOP", self._key(f"reply:{ticket}"), 1)
            if reply:
                return str(reply[1])
        return None

    def reply(self, ticket: str, body: str) -> None:
        """Leave an encoded reply for whoever is waiting in `ask` with this ticket."""
        self._connection.run(scripts.REPLY, [self._key(f"reply:{ticket}")], body)
