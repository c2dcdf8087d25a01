"""The scheduler's link to the cluster. Two threads talk to Redis, so the loop never does."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pycron.clock import NEVER, Now, read_clocks
from pycron.cluster import records
from pycron.cluster.connection import Connection, LogEntry, Position
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.layouts import ORDERS_HINT, Upgrade
from pycron.cluster.members import LEASE, LONGEST_NORMAL_SILENCE, Member
from pycron.cluster.outage import OutageWatch
from pycron.cluster.participant import Participant
from pycron.cluster.restoration import JournalMemory
from pycron.cluster.store import Store
from pycron.core import events
from pycron.core.actions import Announce, Decision, Reply
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.core.state import State
from pycron.journal.restart import Recovered
from pycron.model.concern import Fault
from pycron.model.history import Note, Topic
from pycron.model.orders import Ack, Order
from pycron.model.output import Chunk, Trim
from pycron.model.requests import Refusal
from pycron.model.run import QUEUED
from pycron.model.scheduler import ClusterInfo
from pycron.model.settings import Settings
from pycron.model.task import Task
from pycron.runtime.worker import Worker, start_thread
from pycron.schedule.zones import default_zone

_RECONNECT_SECONDS = 0.25
_LONGEST_UNSTORED = 60.0  # of heartbeats, for a reader who cannot ask the scheduler
_MAX_UNSHARED_OUTPUT = 16 << 20
T = TypeVar("T")


class RedisBackend:
    """The `Backend` of a node. It owns the threads, and the node's view of an outage."""

    def __init__(
        self,
        scheduler: Scheduler,
        recovered: Recovered,
        settings: Settings,
        wake: Callable[[], None],
    ) -> None:
        self._token = scheduler.core.node.token
        self._wake = wake
        connection = Connection(settings.redis or "", settings.cluster or "")
        self._store = Store(connection)
        self._decisions: deque[Decision] = deque()
        self._worker = Worker("redis", self._work)
        self._output: deque[str] = deque()
        self._output_size = 0
        self._outage: str | None = None
        self._has_told_of_refusal = False
        self._has_checked_server = False
        self._closed = threading.Event()
        self._thawed = threading.Event()
        self._is_closing = False
        self._began_at = time.monotonic()
        self.fault: str | None = None
        is_restart = recovered.scheduler.token == self._token
        if not is_restart:  # which has runs to look after, whatever Redis says
            self._refuse_bad_setup(connection)

        was_here = recovered.scheduler.cluster == settings.cluster
        known = self._info = recovered.cluster if was_here else ClusterInfo()
        self._stored_gist: ClusterInfo | None = None
        self._store_by = 0.0
        self._outage_watch = OutageWatch(scheduler.core.node, known.concerns)
        scheduler.state.absorb(recovered.records)
        scheduler.state.next_id = recovered.next_id
        zone = default_zone(settings.tz).name
        memory = JournalMemory(settings.state_dir)
        self._upgrade = Upgrade(connection, scheduler.core.node, known, self._introduce, self._emit)
        self._node = Participant(
            scheduler, self._store, known, memory, zone, self._emit, self._upgrade.renew_marks
        )
        # Tasks that this scheduler had queued before it joined come along.
        if not was_here and (tasks := _queued_tasks(scheduler.state)):
            self._node.pending.append(events.Admit(tasks, frozenset(), shared=True))
        self._has_begun = False

    def _refuse_bad_setup(self, connection: Connection) -> None:
        """Raise an error for what will not get better, unlike a Redis that is only away."""
        try:
            connection.check_rights()
        except RedisAwayError as error:
            if error.is_refusal:
                raise

    @property
    def lease_end(self) -> float:
        return (self._node.renewed_at or self._began_at) + LEASE

    @property
    def displacement(self) -> Fault | None:
        return self._node.displacement

    def last_beats(self) -> dict[str, float]:
        return {node.token: node.seen_at for node in self._info.nodes}

    def exchange(self, batch: list[Event]) -> list[Decision]:
        if batch:
            self._worker.submit(partial(self._try, partial(self._take, batch)))
        if not self._has_begun:  # only now, with the jobs in hand
            self._worker.start()
            start_thread("redis log", self._listen)
            self._has_begun = True
        return [self._decisions.popleft() for _ in range(len(self._decisions))]

    def deadline(self, now: Now) -> float:
        return 0 if self._decisions else NEVER

    def share(self, output: Sequence[Chunk | Trim]) -> None:
        if output:
            self._worker.submit(partial(self._hold_output, output))

    def share_note(self, note: Note) -> None:
        self._worker.submit(partial(self._node.share_note, note))

    def restate(self) -> None:
        self._worker.submit(partial(setattr, self, "_stored_gist", None))
        self._worker.submit(partial(setattr, self._node.replica, "is_in_step", False))

    def freeze(self, timeout: float) -> bool:
        frozen = threading.Event()
        thawed = self._thawed = threading.Event()

        def stand_still() -> None:
            has_talked = self._upgrade.is_done and self._try(self._talk) is not None
            if has_talked and not (self._node.pending or self._output or self._outage):
                frozen.set()
                thawed.wait()

        self._worker.submit(stand_still)
        return frozen.wait(timeout)

    def thaw(self) -> None:
        self._thawed.set()

    def close(self, deadline: float) -> list[Decision]:
        self._worker.submit(partial(setattr, self, "_is_closing", True))
        self._closed.wait(max(0, deadline - time.monotonic()))
        return self.exchange([])

    def _emit(self, decision: Decision) -> None:
        """Queue a decision for the loop, with the rank that the journal has once it is stored.

        A heartbeat that brings no news does not wake the loop: readers ask for `last_beats`.
        """
        if decision.cluster or decision.rank:
            info = decision.cluster or self._info
            self._info = info._replace(
                concerns=self._outage_watch.concerns, rank=decision.rank or info.rank
            )
            decision = decision._replace(cluster=self._info)
            is_only_a_beat = decision == Decision(cluster=self._info)
            gist = _gist(self._info)
            if is_only_a_beat and gist == self._stored_gist and time.monotonic() < self._store_by:
                return
            self._stored_gist = gist
            self._store_by = time.monotonic() + _LONGEST_UNSTORED
        self._decisions.append(decision)
        self._wake()

    def _emit_concerns(self, decision: Decision | None) -> None:
        if decision:
            self._emit(decision._replace(cluster=self._info))

    def _take(self, batch: list[Event]) -> None:
        """Hand events to the participant. In an outage, answer orders at once instead."""
        for event in batch:
            is_apart = self._outage or self._upgrade.waiting
            if is_apart and isinstance(event, Ack) and event.job is None:
                self._emit_concerns(self._outage_watch.decide(event, read_clocks()))
            elif self._outage and isinstance(event, Order):
                self._emit(Decision(actions=[Reply(event.ticket, Refusal(self._outage))]))
            else:
                self._node.take(event, read_clocks())

    def _hold_output(self, output: Sequence[Chunk | Trim]) -> None:
        if self._output_size < _MAX_UNSHARED_OUTPUT:  # past it, other nodes see a gap
            self._output.append(records.encode_output(output))
            self._output_size += len(self._output[-1])

    def _work(self) -> float:
        """Do what is due with Redis, and return how long there is then nothing to do."""
        pause = self._try(self._talk if self._upgrade.is_done else self._await_upgrade)
        trouble = self._outage or self._upgrade.fault
        if trouble or self._outage_watch.is_watching:
            self._emit_concerns(self._outage_watch.review(trouble, read_clocks()))
        return _RECONNECT_SECONDS if pause is None else pause

    def _try(self, step: Callable[[], T]) -> T | None:
        """Take a step that involves Redis. If it fails, that is an outage."""
        try:
            return step()
        except RedisAwayError as error:
            self._went_away(error.message, is_refusal=error.is_refusal)
        except Exception as error:  # the node must not go on as if it were in step
            self._went_away(f"Redis holds data that this node cannot read: {error!r}")
        return None

    def _await_upgrade(self) -> float:
        """Take a step towards joining, and return how long there is then nothing to do."""
        pause = self._upgrade.step()
        if waiting := self._upgrade.waiting:
            refusal = Refusal(waiting, ORDERS_HINT)
            orders = self._node.stand_by(read_clocks(), are_others_up=self._upgrade.sees_old_nodes)
            for order in orders:
                self._emit(Decision(actions=[Reply(order.ticket, refusal)]))
            self._came_back()
            if self._is_closing:
                self._upgrade.leave()
                self._finish()
        self.fault = self._outage or self._upgrade.fault
        return pause

    def _introduce(self) -> Member:
        return self._node.introduce(read_clocks())

    def _finish(self) -> None:
        self._worker.stop()
        self._closed.set()

    def _talk(self) -> float:
        """Share output and commit events. Return how long there is then nothing to do."""
        node = self._node
        token = self._token
        self._store.room.fit_log()
        if self._outage:
            node.beat_at = 0.0
            node.replica.catch_up()
        while self._output:  # before the ends of their runs, which tell readers that all is there
            self._store.room.share_output(token, self._output[0])
            self._output_size -= len(self._output.popleft())
        while (pause := node.step(read_clocks())) is not None:
            self._came_back()
            if pause or self._worker.has_tasks:
                return pause
        self._came_back()
        if self._is_closing and not node.pending:
            node.leave()
            self._finish()
        self.fault = node.fault()
        return min(node.deadline() - time.time(), node.beat_at - time.monotonic())

    def _went_away(self, message: str, *, is_refusal: bool = False) -> None:
        """Note that no slot can be claimed. A refusal is news even in the middle of an outage."""
        if not self._outage or (is_refusal and not self._has_told_of_refusal):
            end = "that is put right" if is_refusal else "it is back"
            news = Announce(f"{message}; no slot is claimed until {end}", topic=Topic.REDIS_AWAY)
            self._emit(Decision(actions=[news]))
            self._has_told_of_refusal = is_refusal
        if not self._outage:
            self._node.pending.insert(0, events.Outage())
        self._upgrade.interrupt()
        self._outage = self.fault = message

    def _came_back(self) -> None:
        """Note that Redis has answered. An outage is over once the core has heard of it."""
        if self._outage and not any(isinstance(e, events.Outage) for e in self._node.pending):
            self._outage = None
            self._emit(Decision(actions=[Announce("Redis is back", "info", Topic.REDIS_BACK)]))
        if not self._has_checked_server:
            self._has_checked_server = True
            self._warn_of_eviction()

    def _warn_of_eviction(self) -> None:
        policy = self._store.eviction_policy()
        if policy not in (None, "noeviction"):
            risk = f"Redis's maxmemory-policy is {policy}, which can drop claims; use noeviction"
            self._emit(Decision(actions=[Announce(risk)]))

    def _listen(self) -> None:
        """Wake the worker the moment that another node writes."""
        position, epoch = (0, 0), 0.0
        while not self._closed.is_set():
            replica = self._node.replica
            try:
                # A new server's clock may be slower, and so its entries' ids lower.
                if self._outage or not replica.is_in_step or epoch != replica.head.epoch:
                    position, epoch = (0, 0), replica.head.epoch
                    self._closed.wait(0.05)
                    continue
                after = max(position, replica.cursor)
                if entries := self._store.read(after, wait=1):
                    position = entries[-1].id
                    self._worker.submit(partial(self._try, partial(self._absorb, after, entries)))
            except RedisAwayError:
                self._closed.wait(_RECONNECT_SECONDS)  # the worker finds out too, and says so

    def _absorb(self, after: Position, entries: list[LogEntry]) -> None:
        if after <= self._node.replica.cursor:
            self._node.absorb(entries)


def _gist(info: ClusterInfo) -> ClusterInfo:
    """Return the summary without the times of punctual heartbeats, which are no news."""
    latest = max((node.seen_at for node in info.nodes), default=0)
    nodes = [
        node._replace(seen_at=0) if latest - node.seen_at <= LONGEST_NORMAL_SILENCE else node
        for node in info.nodes
    ]
    return info._replace(nodes=nodes)


def _queued_tasks(state: State) -> list[Task]:
    return [
        Task(
            name=run.job,
            spec=spec,
            due=run.scheduled_at,
            priority=run.priority,
            lock=run.lock or "",
        )
        for run in state.runs.values()
        if run.state is QUEUED and (spec := state.slots[run.slot].task)
    ]
