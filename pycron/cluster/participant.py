"""A node's part in the cluster: its lease, its crontab's turn, and the events it must commit."""

import itertools
import json
import time
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pycron.clock import NEVER, Now
from pycron.cluster import records
from pycron.cluster.members import LEASE, Member, Members
from pycron.cluster.replica import Replica
from pycron.cluster.store import Entry, Pulse, Store
from pycron.control import protocol
from pycron.core import actions, events, tasks
from pycron.core.actions import Decision
from pycron.core.desk import View
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.errors import PycronError
from pycron.model.job import Job, is_batch_name, listing_of
from pycron.model.run import RUNNING

BEAT_SECONDS = 1.0
_REQUEST_LIFETIME = 10
_STAND_BY_SECONDS = 0.05


class Participant:
    """Not thread-safe: one thread calls it all. Any call may raise `RedisAwayError`."""

    def __init__(
        self,
        core: Scheduler,
        store: Store,
        cursor: tuple[int, int],
        timezone: str,
        emit: Callable[[Decision], None],
    ) -> None:
        self._core, self._store, self._timezone, self._emit = core, store, timezone, emit
        self._node = core.desk.node
        self.replica = Replica(core, store, cursor, self._route, self._on_message)
        self.members = Members()
        self.pending: list[Event] = []
        self.beat_at = 0.0
        self.is_leaving = False
        self._jobs: Mapping[str, Job] = {}
        self._crontab, self._crontab_since = 0, 0.0
        self._loaded_at = self._claimed_through = 0
        self._is_loaded = self._has_worked = self._wants_tasks = False
        self._beats = 0
        self._redis_time = 0.0
        self._evictions: list[Event] = []
        self._remote_tickets: dict[int, str] = {}
        self._tickets = itertools.count(-1, -1)
        self._replies: list[tuple[str, protocol.Message]] = []

    def take(self, event: Event, now: Now) -> None:
        if isinstance(event, events.Load):
            digests = sorted(job.digest() for job in event.jobs.values())
            crontab = zlib.crc32(repr(digests).encode()) or 1
            if crontab != self._crontab:
                self._crontab, self._crontab_since, self.beat_at = crontab, 0.0, 0.0
            self._jobs, self._loaded_at, self._is_loaded = event.jobs, int(now.wall), False
            return
        if isinstance(event, events.Drain):
            self.is_leaving, self.beat_at = True, 0.0
        self.pending.append(event)

    def step(self, now: Now) -> bool:
        """One try at deciding. False means that there is more to do at once."""
        replica = self.replica
        if not replica.is_in_step:
            replica.resync()
            self.beat_at = 0.0
        if now.monotonic >= self.beat_at:
            self._beat(now)
            return False
        in_force = replica.head.crontab
        is_newest = self._node.token in self.members.working
        is_newest = is_newest and self.members.newest_crontab == self._crontab
        takes_over = is_newest and in_force != self._crontab
        self._core.see(View(self.members.peers() or (self._node,), claims=is_newest))
        if takes_over:
            self._store.publish_jobs(map(listing_of, self._jobs.values()))
        loads = [self._load_event(now)] if takes_over or not self._is_loaded else []
        self.pending = list(map(self._with_batch_dropped, self.pending))
        # Kept as they were now, since more may arrive before a doubtful commit is confirmed.
        inbox: dict[str, str] = {}
        batch, offers = self.pending[:], self._shared_tasks(inbox)
        # Only the crontab in force knows what follows from an interrupted run.
        evictions, self._evictions = self._evictions if is_newest else [], []
        outcome = replica.decide(
            [*loads, *(self._with_task(event, inbox) for event in batch), *offers, *evictions],
            now,
            crontab=self._crontab if takes_over else None,
            inbox=inbox,
            on_commit=partial(self._committed, batch, loads, int(now.wall) * is_newest),
        )
        if outcome != "done" and replica.head.crontab != in_force:
            self.beat_at = 0.0  # a newer crontab may have joined: look before taking over again
        self._wants_tasks |= outcome != "done" and bool(offers)
        if outcome == "wait":
            time.sleep(0.002)
        while self._replies:
            self._store.reply(*self._replies.pop())
        return outcome == "done" and not self._wants_tasks

    def deadline(self) -> float:
        """The node that would be offered a slot's first run goes first, so that few collide."""
        desk, due = self._core.desk, self._core.deadline()
        tokens = [peer.token for peer in desk.view.peers]
        is_slot = tokens and due == desk.board.slots.earliest() < NEVER
        if is_slot and desk.next_in_turn(tokens, due) != self._node.token:
            return due + _STAND_BY_SECONDS
        return due

    def absorb(self, entries: list[Entry]) -> None:
        in_force = self.replica.head.crontab
        self.replica.absorb(entries)
        if self.replica.head.crontab != in_force:
            self.beat_at = 0.0

    def leave(self) -> None:
        self._store.beat(self._node.token, "")
        self._store.append("news", self._node.token)

    def _committed(self, batch: list[Event], loads: list[events.Load], claimed: int) -> None:
        done = set(map(id, batch))
        self.pending = [event for event in self.pending if id(event) not in done]
        self._is_loaded |= any(load.jobs is self._jobs for load in loads)
        self._claimed_through = max(self._claimed_through, claimed)
        self._has_worked = True

    def _load_event(self, now: Now) -> events.Load:
        """New schedules begin where the old crontab left off, so no second runs both forms."""
        reached = [member.claimed_through for member in self.members.everyone]
        handover = max(self._claimed_through, *reached)
        floor = handover if now.wall - handover < 2 * LEASE else self._loaded_at
        is_first = not self._has_worked and self.members.alive.keys() <= {self._node.token}
        return events.Load(self._jobs, is_first, max(floor, self.replica.head.through))

    def _beat(self, now: Now) -> None:
        is_news = not self._crontab_since or self.is_leaving
        if not self._crontab_since:
            # A restart keeps its crontab's age; going back to an old file by a reload renews it.
            in_use = {member.crontab for member in self.members.working.values()}
            is_revival = self._has_worked and self._crontab not in in_use
            self._crontab_since = self._store.first_seen(self._crontab, renew=is_revival)
        node, refresh = self._node, self._beats % 60 == 0
        member = Member(
            *(node.name, node.max_parallel, node.max_tasks, sorted(node.tags), node.accepts_tasks),
            *(self._crontab, self._crontab_since, len(self._jobs), self._timezone),
            *(now.wall, self._claimed_through, self.is_leaving),
        )
        # The owners are noted first: any of them that is alive has renewed before this answer.
        runs = self._core.board.runs.values()
        owners = {run.owner: run.node for run in runs if run.state == RUNNING or run.pinned}
        pulse = self._store.beat(node.token, json.dumps({"member": member}), refresh)
        self.members.update(pulse)
        self.beat_at, self._beats = now.monotonic + BEAT_SECONDS, self._beats + 1
        self._redis_time = pulse.time
        self._wants_tasks = pulse.ready_tasks > 0
        self._evictions = [
            events.Evict(owner, f"node {name} stopped answering" if name else "its node went away")
            for owner, name in owners.items()
            if owner and owner not in self.members.alive and self.members.is_steady
        ]
        if refresh:
            self._store.renew_jobs()
        if is_news:
            self._store.append("news", node.token)
        if pulse.version != self.replica.head.version:
            self._reconcile()
        self._emit(
            Decision(facts={"cluster": cluster_facts(self.members, self.replica.cursor, pulse)})
        )

    def _reconcile(self) -> None:
        before = self.replica.head
        self.replica.catch_up()
        if self.replica.head.version == before.version:
            self.replica.resync()
        if self.replica.head.crontab != before.crontab:
            self.beat_at = 0.0

    def _with_batch_dropped(self, event: Event) -> Event:
        if not (isinstance(event, events.Kill) and is_batch_name(event.target)):
            return event
        count = self._store.drop_batch(str(event.target))
        return event._replace(dropped=event.dropped + count) if count else event

    def _with_task(self, event: Event, inbox: dict[str, str]) -> Event:
        """A task that is to be cancelled may still be in the shared inbox."""
        if not isinstance(event, events.Kill) or event.task or isinstance(event.target, int):
            return event
        if member := self._store.find_task(event.target):
            inbox[event.target] = member
            return event._replace(task=records.decode_task(member))
        return event

    def _shared_tasks(self, inbox: dict[str, str]) -> list[Event]:
        """Read just before deciding, so that the commit's check covers them too."""
        if not (self._wants_tasks and self._node.accepts_tasks) or self.is_leaving:
            self._wants_tasks = False
            return []
        self._wants_tasks, limit = False, tasks.window(self._node.max_tasks)
        found, more = [], set()
        for lane in self._store.lanes(limit):
            for member in lane:
                found.append(task := records.decode_task(member))
                inbox[task.name] = member
            if len(lane) == limit:
                more.add(found[-1].lock)
        return [events.Admit(found, frozenset(more), shared=True)]

    def _route(self, decision: Decision) -> None:
        """Some actions concern Redis, and are not for the scheduler's loop."""
        kept = []
        for action in decision.actions:
            if isinstance(action, actions.Reply) and action.ticket < 0:
                self._replies.append((self._remote_tickets.pop(action.ticket), action.body))
            elif isinstance(action, actions.WantTasks | actions.Admitted) and action.shared:
                self._wants_tasks |= isinstance(action, actions.WantTasks)
            else:
                kept.append(action)
        self._emit(decision._replace(actions=kept))

    def _on_message(self, entry: Entry) -> None:
        if entry.kind == "news":
            self.beat_at = 0.0
            return
        message = json.loads(entry.body)
        is_fresh = self._redis_time - entry.id[0] / 1000 < _REQUEST_LIFETIME
        if entry.kind == "request" and message["to"] == self._node.token and is_fresh:
            try:
                request = protocol.decode_request(json.dumps(message["request"]).encode())
                self.pending.append(protocol.to_event(ticket := next(self._tickets), request))
                self._remote_tickets[ticket] = message["ticket"]
            except PycronError as error:
                self._replies.append((message["ticket"], protocol.refusal(error)))


def cluster_facts(members: Members, cursor: tuple[int, int], pulse: Pulse) -> dict[str, object]:
    """What `pycron nodes` shows, and where the journal has got to in the shared log."""
    newest = members.newest_crontab
    nodes = [
        {
            "name": member.name,
            "token": token,
            "tags": member.tags,
            "jobs": member.jobs,
            "crontab": f"{member.crontab:08x}",
            "current": member.crontab == newest,
            "accepts_tasks": member.accepts_tasks,
            "timezone": member.timezone,
            "clock_skew": round(members.skews[token], 1),
            "seen_at": members.beats[token],
            "state": members.state_of(token),
        }
        for token, member in members.alive.items()
    ]
    return {
        "nodes": nodes,
        "cursor": cursor,
        "waiting_tasks": pulse.ready_tasks + pulse.delayed_tasks,
    }


def cursor_in(facts: Mapping[str, Any]) -> tuple[int, int]:
    milliseconds, sequence = facts.get("cluster", {}).get("cursor", (0, 0))
    return milliseconds, sequence
