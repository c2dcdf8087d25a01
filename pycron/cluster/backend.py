"""The scheduler's link to the cluster. Two threads talk to Redis, so the loop never does.

The loop hands in events and takes out decisions. The worker thread has the `Participant` decide on
the events and commit the result. The listener thread waits for other nodes' entries in Redis's log.

A node is one scheduler in the cluster, and its token identifies it. Its heartbeats renew its lease,
without which others take it for dead. It claims a slot (a time at which a job is due) by committing
it. An order is a user's command, such as `kill`. A rank says how recent a copy of the state is. A
concern is a lasting problem that `pycron status` shows. The journal is this machine's store of
history, and also keeps a summary of the cluster, a `ClusterInfo`, for commands to show.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pycron.clock import NEVER, Now, read_clocks
from pycron.cluster import records
from pycron.cluster.connection import LOG_START, Connection, LogEntry, Position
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
_STORE_HEARTBEATS_EVERY = 60.0  # seconds; for a reader who cannot ask the scheduler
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
        """Set up from what was `recovered` from the journal. `exchange` starts the threads.

        `wake` rouses the loop from another thread, when there are decisions for it.
        """
        self._token = scheduler.core.node.token
        self._wake = wake
        connection = Connection(settings.redis or "", settings.cluster or "")
        self._store = Store(connection)
        self._decisions: deque[Decision] = deque()
        self._worker = Worker("redis", self._work)
        self._output: deque[str] = deque()  # encoded, and waiting to be shared
        self._output_size = 0
        self._outage: str | None = None  # why Redis cannot be used, while it cannot
        self._has_told_of_refusal = False  # whether this outage has been logged as a refusal
        self._has_checked_server = False  # whether Redis's eviction policy has been read
        self._closed = threading.Event()
        self._thawed = threading.Event()  # the worker waits for this while frozen for a restart
        self._is_closing = False
        self._began_at = time.monotonic()
        self.fault: str | None = None  # why this node fails `pycron health`
        is_restart = recovered.scheduler.token == self._token
        if not is_restart:  # a restart has runs to look after, so it must not fail here
            self._refuse_bad_setup(connection)

        was_member = recovered.scheduler.cluster == settings.cluster
        known = recovered.cluster if was_member else ClusterInfo()
        self._info = known  # the latest summary of the cluster
        self._stored_info: ClusterInfo | None = None  # the last summary sent to the journal
        self._store_by = 0.0  # when to send the journal a summary again, even with no news
        self._outage_watch = OutageWatch(scheduler.core.node, known.concerns)
        scheduler.state.absorb(recovered.records)
        scheduler.state.next_id = recovered.next_id
        zone = default_zone(settings.tz).name
        memory = JournalMemory(settings.state_dir)
        self._upgrade = Upgrade(connection, scheduler.core.node, known, self._introduce, self._emit)
        self._participant = Participant(
            scheduler, self._store, known, memory, zone, self._emit, self._upgrade.renew_marks
        )
        # A scheduler that is new to the cluster brings along the tasks that it had queued.
        tasks = [] if was_member else _queued_tasks(scheduler.state)
        if tasks:
            self._participant.pending.append(events.Admit(tasks, frozenset(), shared=True))
        self._has_begun = False  # whether the threads have been started

    def _refuse_bad_setup(self, connection: Connection) -> None:
        """Raise an error if Redis refuses us, but not if it is unreachable, which may pass."""
        try:
            connection.check_rights()
        except RedisAwayError as error:
            if error.is_refusal:
                raise

    @property
    def lease_end(self) -> float:
        """Return the monotonic time from which other nodes may take this one for dead."""
        return (self._participant.renewed_at or self._began_at) + LEASE

    @property
    def displacement(self) -> Fault | None:
        """Return a fault while another node's crontab keeps all of this one's jobs from running."""
        return self._participant.displacement

    def last_beats(self) -> dict[str, float]:
        """Return the time of each live node's last heartbeat, by its token."""
        return {node.token: node.seen_at for node in self._info.nodes}

    def exchange(self, batch: list[Event]) -> list[Decision]:
        """Hand these events to the worker, and return what it has decided so far. Never block.

        The first call starts the threads, since a node cannot join until it has been given jobs.
        """
        if batch:
            self._submit_guarded(partial(self._take_events, batch))
        if not self._has_begun:
            self._worker.start()
            start_thread("redis log", self._listen)
            self._has_begun = True
        return [self._decisions.popleft() for _ in range(len(self._decisions))]

    def deadline(self, now: Now) -> float:
        """Ask the loop for an `exchange` at once if decisions are waiting."""
        return 0 if self._decisions else NEVER

    def share(self, output: Sequence[Chunk | Trim]) -> None:
        """Queue jobs' output to be sent to the other nodes."""
        if output:
            self._worker.submit(partial(self._queue_output, output))

    def share_note(self, note: Note) -> None:
        self._worker.submit(partial(self._participant.share_note, note))

    def restate(self) -> None:
        """Have the whole state read from Redis and emitted again, to fill a new, empty journal."""

        def forget_what_was_stored() -> None:
            self._stored_info = None  # so that the next summary counts as news
            self._participant.replica.is_in_step = False  # so that it reads a whole snapshot

        self._worker.submit(forget_what_was_stored)

    def freeze(self, timeout: float) -> bool:
        """Commit all that is pending, and then hold the worker still until `thaw`.

        A restart needs this, so that nothing more is decided while it hands its runs over. Return
        False if that was not done within the timeout, as when Redis is away.
        """
        frozen = threading.Event()
        thawed = self._thawed = threading.Event()

        def sync_and_wait() -> None:
            # `_guarded` returns None if Redis could not be used.
            has_synced = self._upgrade.is_done and self._guarded(self._sync) is not None
            has_work_left = self._participant.pending or self._output or self._outage
            if has_synced and not has_work_left:
                frozen.set()
                thawed.wait()

        self._worker.submit(sync_and_wait)
        return frozen.wait(timeout)

    def thaw(self) -> None:
        self._thawed.set()

    def close(self, deadline: float) -> list[Decision]:
        """Leave the cluster by this monotonic time if possible, and return the last decisions."""

        def begin_closing() -> None:
            self._is_closing = True

        self._worker.submit(begin_closing)  # in turn, so that earlier events are taken first
        self._closed.wait(max(0, deadline - time.monotonic()))
        return self.exchange([])

    def _emit(self, decision: Decision) -> None:
        """Queue a decision for the loop, and wake the loop.

        If the decision has a new rank or summary, it is given the whole, up-to-date summary, for
        the journal. A decision that holds nothing but an unchanged summary is dropped, unless the
        summary was last stored a while ago. So an idle node does not write to its journal at every
        heartbeat.
        """
        if decision.cluster or decision.rank:
            info = decision.cluster or self._info
            self._info = info._replace(
                concerns=self._outage_watch.concerns, rank=decision.rank or info.rank
            )
            decision = decision._replace(cluster=self._info)
            has_only_summary = decision == Decision(cluster=self._info)
            without_times = _without_beat_times(self._info)
            is_summary_unchanged = without_times == self._stored_info
            was_stored_lately = time.monotonic() < self._store_by
            if has_only_summary and is_summary_unchanged and was_stored_lately:
                return
            self._stored_info = without_times
            self._store_by = time.monotonic() + _STORE_HEARTBEATS_EVERY
        self._decisions.append(decision)
        self._wake()

    def _emit_concerns(self, decision: Decision | None) -> None:
        """Queue the outage watch's decision, if any, with the summary that stores its concerns."""
        if decision:
            self._emit(decision._replace(cluster=self._info))  # `_emit` adds them to the summary

    def _take_events(self, batch: list[Event]) -> None:
        """Queue events with the participant, but refuse users' orders during an outage.

        An order's sender is waiting for a reply, so the order cannot be held until Redis is back.
        The exception is an `ack` that names no job, which quiets the scheduler's own concerns. That
        needs no Redis, since the concern about being cut off from the cluster is kept on this node.
        """
        for event in batch:
            is_cut_off = self._outage or self._upgrade.waiting
            quiets_own_concerns = isinstance(event, Ack) and event.job is None
            if is_cut_off and quiets_own_concerns:
                self._emit_concerns(self._outage_watch.decide(event, read_clocks()))
            elif self._outage and isinstance(event, Order):
                self._emit(Decision(actions=[Reply(event.ticket, Refusal(self._outage))]))
            else:
                self._participant.take(event, read_clocks())

    def _queue_output(self, output: Sequence[Chunk | Trim]) -> None:
        """Keep output to be shared, unless too much is waiting already."""
        if self._output_size < _MAX_UNSHARED_OUTPUT:  # beyond that, other nodes see a gap
            self._output.append(records.encode_output(output))
            self._output_size += len(self._output[-1])

    def _work(self) -> float:
        """Take one turn of the worker's loop, and return the seconds until the next is due.

        That is the node's usual work with Redis or, until it may join, a step of the upgrade. Then
        the concern that this node cannot work is raised or cleared.
        """
        step = self._sync if self._upgrade.is_done else self._await_upgrade
        pause = self._guarded(step)  # None if Redis could not be used
        trouble = self._outage or self._upgrade.fault
        if trouble or self._outage_watch.is_watching:
            self._emit_concerns(self._outage_watch.review(trouble, read_clocks()))
        return _RECONNECT_SECONDS if pause is None else pause

    def _submit_guarded(self, step: Callable[[], None]) -> None:
        """Have the worker call `step`, and treat any error from it as an outage."""
        self._worker.submit(partial(self._guarded, step))

    def _guarded(self, step: Callable[[], T]) -> T | None:
        """Call `step` and return its result. If it raises, note an outage and return None."""
        try:
            return step()
        except RedisAwayError as error:
            self._note_outage(error.message, is_refusal=error.is_refusal)
        except Exception as error:  # the node must not go on as if its copy were up to date
            self._note_outage(f"Redis holds data that this node cannot read: {error!r}")
        return None

    def _await_upgrade(self) -> float:
        """Take a step towards joining a cluster that an older release may still be running.

        While this node must wait, it refuses orders. Return the seconds until the next step.
        """
        pause = self._upgrade.step()
        why_waiting = self._upgrade.waiting
        if why_waiting:
            refusal = Refusal(why_waiting, ORDERS_HINT)
            are_others_up = self._upgrade.sees_old_nodes
            orders = self._participant.stand_by(read_clocks(), are_others_up=are_others_up)
            for order in orders:
                self._emit(Decision(actions=[Reply(order.ticket, refusal)]))
            self._note_redis_answered()
            if self._is_closing:
                self._upgrade.leave()
                self._finish()
        self.fault = self._outage or self._upgrade.fault
        return pause

    def _introduce(self) -> Member:
        return self._participant.introduce(read_clocks())

    def _finish(self) -> None:
        self._worker.stop()
        self._closed.set()

    def _sync(self) -> float:
        """Send Redis all that is due: jobs' output, a heartbeat and the pending events.

        Leave the cluster afterwards if closing. Return the seconds until there is more to do.
        """
        participant = self._participant
        self._store.room.fit_log()  # first, since trimming the log may make room in a full Redis
        if self._outage:  # try whether Redis is back, and read what was missed
            participant.beat_soon()
            participant.replica.catch_up()
        # Output goes first, since the end of a run tells readers that all its output is there.
        self._send_output()
        pause = self._decide_pending()
        if pause is not None:
            return pause
        if self._is_closing and not participant.pending:
            participant.leave()
            self._finish()
        self.fault = participant.fault()
        until_work = participant.deadline() - time.time()
        until_beat = participant.beat_at - time.monotonic()
        return min(until_work, until_beat)

    def _send_output(self) -> None:
        """Add the waiting output to Redis's log. A piece whose sending raises stays queued."""
        while self._output:
            self._store.room.share_output(self._token, self._output[0])
            self._output_size -= len(self._output.popleft())

    def _decide_pending(self) -> float | None:
        """Step the participant until all is decided, and then return None.

        Stop early, and return the seconds to wait, if the participant asks for a pause. Also stop
        if the worker has new events or log entries, since those should be taken in before another
        try.
        """
        while True:
            pause = self._participant.step(read_clocks())
            self._note_redis_answered()
            if pause is None or pause > 0 or self._worker.has_tasks:
                return pause

    def _note_outage(self, message: str, *, is_refusal: bool = False) -> None:
        """Note that Redis cannot be used. Log that when it begins, and if it becomes a refusal.

        A refusal, such as of a password, is worth a second message since waiting will not end it.
        """
        is_new_outage = not self._outage
        is_first_refusal = is_refusal and not self._has_told_of_refusal
        if is_new_outage or is_first_refusal:
            end = "that is put right" if is_refusal else "it is back"
            news = Announce(f"{message}; no slot is claimed until {end}", topic=Topic.REDIS_AWAY)
            self._emit(Decision(actions=[news]))
            self._has_told_of_refusal = is_refusal
        if is_new_outage:  # the core is told why the slots that pass meanwhile are overdue
            self._participant.pending.insert(0, events.Outage())
        self._upgrade.interrupt()
        self._outage = message
        self.fault = message

    def _note_redis_answered(self) -> None:
        """End any outage, now that Redis has answered. At the first answer, check Redis's settings.

        An answer alone does not show that Redis takes commits again. So the outage ends only once
        the `Outage` event that was queued at its start is no longer pending.
        """
        if self._outage and not self._is_outage_pending():
            self._outage = None
            self._emit(Decision(actions=[Announce("Redis is back", "info", Topic.REDIS_BACK)]))
        if not self._has_checked_server:
            self._has_checked_server = True
            self._warn_of_eviction()

    def _is_outage_pending(self) -> bool:
        return any(isinstance(event, events.Outage) for event in self._participant.pending)

    def _warn_of_eviction(self) -> None:
        """Log a warning if Redis is set to drop keys when it is full."""
        policy = self._store.eviction_policy()
        if policy not in (None, "noeviction"):
            risk = f"Redis's maxmemory-policy is {policy}, which can drop claims; use noeviction"
            self._emit(Decision(actions=[Announce(risk)]))

    def _listen(self) -> None:
        """Wait for new entries in Redis's log and pass them to the worker, until closed.

        This thread keeps its own position in the log, since it reads ahead of what the worker has
        applied. It pauses during an outage, and while the worker reloads the whole state from
        Redis. It then starts again from the worker's position.
        """
        position = LOG_START
        epoch = 0.0  # changes whenever the shared state is restored
        while not self._closed.is_set():
            replica = self._participant.replica
            was_restored = epoch != replica.head.epoch
            if self._outage or not replica.is_in_step or was_restored:
                # Forget the position: a new server's clock may be slower, and so its ids lower.
                position = LOG_START
                epoch = replica.head.epoch
                self._closed.wait(0.05)
                continue
            after = max(position, replica.cursor)
            try:
                entries = self._store.read(after, wait=1)
            except RedisAwayError:
                self._closed.wait(_RECONNECT_SECONDS)  # the worker finds out too, and says so
                continue
            if entries:
                position = entries[-1].id
                self._submit_guarded(partial(self._absorb_entries, after, entries))

    def _absorb_entries(self, after: Position, entries: list[LogEntry]) -> None:
        """Apply the log entries that follow `after`, unless that would skip some before them."""
        if after <= self._participant.replica.cursor:
            self._participant.absorb(entries)


def _without_beat_times(info: ClusterInfo) -> ClusterInfo:
    """Return the summary with `seen_at` blanked for each node whose heartbeat is on time.

    Two summaries are then equal unless something else has changed, or a node has fallen behind.
    """
    latest = max((node.seen_at for node in info.nodes), default=0)
    nodes = [
        node._replace(seen_at=0) if latest - node.seen_at <= LONGEST_NORMAL_SILENCE else node
        for node in info.nodes
    ]
    return info._replace(nodes=nodes)


def _queued_tasks(state: State) -> list[Task]:
    """Turn the queued runs of one-off tasks back into tasks, to bring along into a cluster."""
    tasks = []
    for run in state.runs.values():
        if run.state is not QUEUED:
            continue
        spec = state.slots[run.slot].task  # the task's definition, or None for a job's run
        if spec:
            task = Task(
                name=run.job,
                spec=spec,
                due=run.scheduled_at,
                priority=run.priority,
                lock=run.lock or "",
            )
            tasks.append(task)
    return tasks
