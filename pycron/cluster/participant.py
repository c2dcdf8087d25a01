"""A node's part in the cluster: its heartbeat, its crontab, and the events that it must commit.

A node has a token that identifies it, and a replica: its own copy of the shared state, on which it
decides. A heartbeat (a beat) renews its lease, and brings back a pulse with news of the others. A
node whose lease has run out is evicted: its runs are declared interrupted.

Crontabs are compared by their digests. The newest is put in force, and only nodes that have it
claim slots, the times at which jobs are due. A task is a one-off command, which any node may take
from the shared queue. An order is a user's command, such as `kill`; a ticket says whom to answer.
Redis is unsettled when it may have lost writes, and takes no commit until a node restores it.

The core is the part of a scheduler that decides, and the loop carries out the decisions that are
emitted here. The journal is this machine's store of history, and a note is an event logged in it.
"""

import zlib
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pycron.clock import NEVER, Now, read_time_asleep, scaled
from pycron.cluster.connection import LogEntry
from pycron.cluster.deaths import DeathWatch
from pycron.cluster.displacement import displacement
from pycron.cluster.members import LEASE, MAX_SKEW, Member, Members, Pulse
from pycron.cluster.records import FORMAT, Verdict, encode_notes
from pycron.cluster.remote_orders import RemoteOrders
from pycron.cluster.replica import Replica
from pycron.cluster.restoration import Memory, Restoration
from pycron.cluster.store import Store
from pycron.cluster.task_intake import TaskIntake
from pycron.core import actions, events
from pycron.core.actions import Decision
from pycron.core.clock_watch import ClockWatch
from pycron.core.core import View
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.model.concern import Fault
from pycron.model.history import Note, Topic
from pycron.model.job import Job, listing_of
from pycron.model.orders import Order
from pycron.model.reason import Why
from pycron.model.run import RUNNING
from pycron.model.scheduler import ClusterInfo
from pycron.model.state import Records
from pycron.model.task import Task

_BEAT_SECONDS = scaled(1)
_BEATS_PER_RENEWAL = 60  # of the keys' lifetimes
_YIELD_SECONDS = 0.05  # to the node whose turn a slot is
_UNSETTLED_SECONDS = 0.05
_MOST_NOTES_HELD = 200
# The topics of the notes that a node shares, each with the topic that it has on other nodes.
_SHARED_TOPICS: dict[Topic | None, Topic] = {
    Topic.STARTED: Topic.NODE,
    Topic.RESTARTED: Topic.NODE,
    Topic.STOPPING: Topic.NODE,
    Topic.RELOADED: Topic.RELOADED,
    Topic.REFUSED: Topic.REFUSED,
}
# The seconds to wait after each answer to a commit. None means that nothing is left to do.
_PAUSE_AFTER = {Verdict.DONE: None, Verdict.BEHIND: 0, Verdict.WAIT: 0.002, Verdict.UNSETTLED: 0}


class Participant:
    """Keeps a node's lease, and holds its events until its replica has committed them.

    One thread calls it all. Any call may raise `RedisAwayError`.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        known: ClusterInfo,
        memory: Memory,
        timezone: str,
        emit: Callable[[Decision], None],
        renew_marks: Callable[[], None] = lambda: None,
    ) -> None:
        """Start from `known`, which is the journal's last summary of the cluster.

        `memory` gives what else the journal knows, in case Redis must be restored from this node.
        `renew_marks` rewrites the keys in Redis that keep out nodes of older releases.
        """
        self._scheduler = scheduler
        self._node = scheduler.core.node
        self._store = store
        self._timezone = timezone
        self._emit = emit
        self._renew_marks = renew_marks
        self.replica = Replica(
            scheduler, store, known.cursor, self._pass_to_loop, self._on_message, known.rank
        )
        self._restoration = Restoration(self._node.token, self.replica, store, memory, known)
        self._epoch = known.rank[0]  # changes whenever the shared state is restored
        self._is_unsettled = False
        self._clock: ClockWatch | None = None  # made at the first step
        self.pending: list[Event] = []  # this node's events that are not yet committed
        self._has_worked = False  # this node has made a decision in this cluster
        self._has_stood_by = False  # this node has waited for an older release's nodes to go
        self._is_restarted = False  # this scheduler took over from another in a restart
        self._is_leaving = False
        # Heartbeats, and what they bring back.
        self.members = Members()
        self.beat_at = 0.0  # the monotonic time of the next heartbeat
        self.renewed_at = 0.0  # just before the last heartbeat that was confirmed
        self._beats = 0
        self._redis_time = 0.0  # Redis's clock at the last heartbeat
        self._evictions: list[Event] = []  # of the dead nodes that still have runs
        self._deaths = DeathWatch(store, known)
        self._unshared_notes: deque[Note] = deque(maxlen=_MOST_NOTES_HELD)
        # This node's crontab.
        self._jobs: Mapping[str, Job] = {}
        self._crontab = 0  # its digest
        self._crontab_since = 0.0  # when the cluster first saw it, or 0 until Redis has been asked
        self._loaded_at = 0
        self._is_loaded = False  # whether a commit has given the core these jobs
        self._started_empty = False  # there were no jobs at the start, and no reload has come
        self._stopping_through = 0  # the last second of the previous scheduler's shutdown
        self._claimed_through = 0  # the last second for which this node has claimed slots
        self.displacement: Fault | None = None  # set while an unrelated crontab is in force
        self._tasks = TaskIntake(store.queue, self._node.max_tasks)
        self._remote_orders = RemoteOrders(store, self._node.token)

    def beat_soon(self) -> None:
        """Make the next step a heartbeat."""
        self.beat_at = 0.0

    def take(self, event: Event, now: Now) -> None:
        """Queue one of this node's events for the next decision. Some also take effect at once."""
        if isinstance(event, events.Load):
            self._take_jobs(event, now)
            return
        if isinstance(event, events.Drain):  # the scheduler is stopping, as the others must hear
            self._is_leaving = True
            self.beat_soon()
        elif isinstance(event, events.Survived):  # a run of the last scheduler is still going
            self.replica.own_runs.note_surviving_run(event.run)
        elif isinstance(event, events.Reclaim) and event.ended:
            # A run of the last scheduler has ended. Only the ending is queued, since the replica
            # claims the run back by itself if other nodes have declared it interrupted.
            self.replica.own_runs.note_ended_run(event)
            event = event.ended
        self.pending.append(event)

    def share_note(self, note: Note) -> None:
        """Queue a note, such as of a reload, for the other nodes' journals, if its topic is shared.

        It is sent with the next heartbeat.
        """
        topic = _SHARED_TOPICS.get(note.topic)
        if topic:
            text = f"node {self._node.name}: {note.text}"
            self._unshared_notes.append(note._replace(text=text, topic=topic))

    def _send_notes(self) -> None:
        """Add the queued notes to Redis's log, from which the other nodes' journals get them."""
        if self._unshared_notes:
            body = encode_notes(self._unshared_notes)
            self._unshared_notes.clear()  # first, so that a refusal cannot stop every heartbeat
            self._store.append("notes", self._node.name, body)

    def _take_jobs(self, load: events.Load, now: Now) -> None:
        """Make these jobs this node's crontab, and announce the crontab soon if it has changed.

        The `Load` is not queued. `_load_event` makes a new one at the next decision, since only
        then is it known up to which second the cluster has claimed slots.
        """
        digests = sorted(job.digest() for job in load.jobs.values())
        crontab = zlib.crc32(repr(digests).encode()) or 1  # 0 stands for no crontab
        if crontab != self._crontab:
            self._crontab = crontab
            self._crontab_since = 0.0
            self.beat_soon()
        self._jobs = load.jobs
        self._loaded_at = int(now.wall)
        self._is_loaded = False
        is_start = load.after_downtime or load.after_restart  # and not a reload
        self._started_empty = is_start and not load.jobs
        self._is_restarted |= load.after_restart
        self._stopping_through = load.stopping_through

    def stand_by(self, now: Now, *, are_others_up: bool) -> list[Order[Any]]:
        """Note that this node may not join until an older release's nodes have gone.

        Remove and return the pending orders, for the caller to refuse: their senders cannot wait.
        """
        if are_others_up:
            # The old nodes run the jobs meanwhile, so this is no downtime to be made up for later.
            self._has_stood_by = True
            self._loaded_at = int(now.wall)
        orders = [event for event in self.pending if isinstance(event, Order)]
        # Outages are dropped too: a node that may not join has lost no slots because of them.
        self.pending = [
            event for event in self.pending if not isinstance(event, Order | events.Outage)
        ]
        if self._is_leaving:  # this node has started no run, so the loop may stop at once
            self._emit(Decision(actions=[actions.Drained()]))
        return orders

    def step(self, now: Now) -> float | None:
        """Send a heartbeat if one is due, or else try once to commit the pending events.

        Return the seconds to wait before the next step, or None if all is decided.
        """
        self._note_clock_jumps(now)
        if not self.replica.is_in_step:  # the log alone cannot bring this copy up to date
            self.replica.resync()
            self.beat_soon()
        # An unsettled Redis takes no commit, and heartbeats are how the nodes agree to restore it.
        if now.monotonic >= self.beat_at or self._is_unsettled:
            self._beat(now)
            return _UNSETTLED_SECONDS if self._is_unsettled else 0
        if self.replica.may_know_more:  # Redis may have been restored without this node's commits
            self.pending = [*self._restoration.prevent_repeats(), *self.pending]
        crontab_before = self.replica.head.crontab
        verdict = self._decide(now)
        self._is_unsettled = verdict is Verdict.UNSETTLED
        has_another_taken_over = (
            verdict is not Verdict.DONE and self.replica.head.crontab != crontab_before
        )
        if has_another_taken_over:
            self.beat_soon()  # to learn whether that node's crontab is newer than ours
        self._remote_orders.send_replies()
        return _PAUSE_AFTER[verdict]

    def _note_clock_jumps(self, now: Now) -> None:
        """Queue an event for any jump of this machine's clock since the last step."""
        self._clock = self._clock or ClockWatch(now, read_time_asleep)
        clock_jumps = self._clock.check(now)
        if clock_jumps:
            self.pending += clock_jumps
            self.beat_soon()  # its clock may now be too far from Redis's for it to claim slots

    def deadline(self) -> float:
        """Return the wall time at which this node next has work.

        If all nodes woke for a slot at the same time, all but one would lose the race to commit it.
        So they take turns to go first, and the others wake a moment late.
        """
        core = self._scheduler.core
        due = self._scheduler.deadline()
        tokens = [peer.token for peer in core.view.peers]
        next_slot_at = core.index.due.earliest()
        if tokens and self._scheduler.waits_for_a_slot():
            first_in_turn = core.next_in_turn(tokens, run_id=core.state.next_id, at=next_slot_at)
            if first_in_turn != self._node.token:
                due = next_slot_at + _YIELD_SECONDS
        return min(due, self._next_task_read())

    def absorb(self, entries: list[LogEntry]) -> None:
        """Apply what other nodes have written to Redis's log.

        If that puts another crontab in force, a heartbeat follows, to learn whether it is newer.
        """
        crontab_before = self.replica.head.crontab
        self.replica.absorb(entries)
        if self.replica.head.crontab != crontab_before:
            self.beat_soon()

    def fault(self) -> str | None:
        """Return a reason to fail `pycron health` if this node's clock or crontab keeps it idle."""
        skew = self.members.skews.get(self._node.token, 0)
        # If every node is that far from Redis's clock, all of them go on working.
        is_working = self._node.token in self.members.working
        if abs(skew) > MAX_SKEW and not is_working:
            return f"this node's clock is {skew:+.0f}s from Redis's"
        has_newest_crontab = self.members.newest_crontab == self._crontab
        if self._would_drop_every_job() and has_newest_crontab:
            return (
                "no live node has the cluster's jobs: restore this node's crontab, "
                "or run `pycron reload` to drop them"
            )
        return None

    def _would_drop_every_job(self) -> bool:
        """Return whether this node started with no jobs, in a cluster that has some.

        The crontab may just be on a volume that was not mounted. So a crontab that is empty at the
        start is not put in force. To drop all of a cluster's jobs, the user must reload.
        """
        job_states = self._scheduler.state.job_states.values()
        return self._started_empty and any(each.is_loaded for each in job_states)

    def leave(self) -> None:
        """Take this node out of the cluster: give up its lease, and tell the other nodes."""
        # A beat that describes no member ends the lease, instead of renewing it.
        self._store.beat(self._node.token, member=None)
        self._send_notes()
        # News makes the others beat at once, and so find that this node has gone.
        self._store.append("news", self._node.token)

    def _decide(self, now: Now) -> Verdict:
        """Gather all that the core must hear of, and try once to commit what it decides.

        That is, in order: this node's jobs if they are new, its pending events, the due tasks from
        the shared queue, and the evictions of dead nodes.
        """
        may_claim = self._may_claim_slots()
        peers = self.members.peers() or (self._node,)  # to the core, no peers means no cluster
        self._scheduler.see(View(peers, claims=may_claim))

        head_changes: dict[str, Any] = {}
        puts_crontab_in_force = may_claim and self.replica.head.crontab != self._crontab
        if puts_crontab_in_force:
            self._store.publish_jobs(map(listing_of, self._jobs.values()))
            head_changes["crontab"] = self._crontab
        loads = [self._load_event(now)] if puts_crontab_in_force or not self._is_loaded else []

        self.pending = list(map(self._tasks.drop_killed_batch, self.pending))
        # A copy, since more may be pending by the time that the commit is confirmed.
        batch = self.pending[:]
        offered: dict[str, Task] = {}  # the calls below add the tasks that they fetch
        own_events = [self._tasks.attach_killed_task(event, offered) for event in batch]
        is_read_due = self._next_task_read() <= now.wall
        offers = [self._tasks.read_due(self._redis_time, offered)] if is_read_due else []

        # A job's options say what follows an interrupted run, such as a retry. So only a node with
        # the crontab in force may evict.
        evictions = self._evictions if may_claim else []
        self._evictions = []  # each heartbeat plans them afresh
        claimed_through = int(now.wall) if may_claim else 0
        verdict = self.replica.decide(
            [*loads, *own_events, *offers, *evictions],
            now,
            head=head_changes,
            offered=offered,
            on_commit=partial(self._on_committed, batch, loads, claimed_through),
        )
        if offers and verdict is not Verdict.DONE:
            self._tasks.feeder.poke()  # so that the queue is read again
        return verdict

    def _may_claim_slots(self) -> bool:
        """Return whether this node is working, and its crontab is the one to run."""
        return (
            self._node.token in self.members.working
            and self.members.newest_crontab == self._crontab
            and not self._would_drop_every_job()
        )

    def _load_event(self, now: Now) -> events.Load:
        """Return the event that loads this node's jobs into the core.

        The event's flags say why slots may have passed unclaimed: downtime, an upgrade or a
        restart. The core records that as the reason for those slots.
        """
        is_first_load = not self._has_worked
        is_alone = self.members.alive.keys() <= {self._node.token}
        is_cold_start = is_first_load and not self._has_stood_by and not self._is_restarted
        return events.Load(
            self._jobs,
            after_downtime=is_alone and is_cold_start,
            floor=self._handover_second(now),
            after_upgrade=is_first_load and self._has_stood_by,
            after_restart=is_first_load and self._is_restarted,
            stopping_through=self._stopping_through,
        )

    def _handover_second(self, now: Now) -> int:
        """Return the second after which this node's new schedules begin.

        If some node has claimed slots lately, the new schedules begin where it left off, so that no
        second runs under both crontabs. Otherwise they begin when the jobs were loaded. Either way,
        they never begin before the last claim that the shared state records.
        """
        by_each_node = [member.claimed_through for member in self.members.everyone]
        last_claimed = max(self._claimed_through, *by_each_node)
        is_recent = now.wall - last_claimed < 2 * LEASE
        handover = last_claimed if is_recent else self._loaded_at
        return max(handover, self.replica.head.through)

    def _on_committed(
        self, batch: list[Event], loads: list[events.Load], claimed_through: int
    ) -> None:
        """Take a committed batch off the pending events, and note how far this node has got.

        The loop is told which runs' endings are now safe in Redis.
        """
        done = set(map(id, batch))  # by identity, since an equal event may have come meanwhile
        self.pending = [event for event in self.pending if id(event) not in done]
        ended = [event.run for event in batch if isinstance(event, events.Ended)]
        if ended:
            self._emit(Decision(actions=[actions.Confirmed(ended)]))
        if any(load.jobs is self._jobs for load in loads):  # unless a reload has come meanwhile
            self._is_loaded = True
        self._claimed_through = max(self._claimed_through, claimed_through)
        self._has_worked = True

    def _beat(self, now: Now) -> None:
        """Send a heartbeat to renew this node's lease, and act on the pulse that comes back.

        If Redis is unsettled, this node helps to restore it, and the rest waits for a later beat.
        """
        token = self._node.token
        renews_keys = self._beats % _BEATS_PER_RENEWAL == 0  # the keys expire unless renewed
        is_joining = self._beats == 0
        has_new_crontab = not self._crontab_since
        must_wake_others = is_joining or has_new_crontab or self._is_leaving
        member = self.introduce(now)
        # List the owners first. Any of them that is alive is then sure to be in the pulse, so an
        # owner that has only just joined cannot be taken for dead.
        owners = self._run_owners()

        pulse = self._store.beat(token, member, refresh=renews_keys)
        self.renewed_at = now.monotonic
        self._remote_orders.note_beat(pulse.time)
        if renews_keys or pulse.unsettled_at:
            self._renew_marks()
        self._restoration.hear(pulse)
        self._is_unsettled = bool(pulse.unsettled_at)
        self._update_members(pulse)
        self._plan_evictions(owners)
        self._deaths.put_back_lost(pulse, self.members)
        if self._is_unsettled:
            return

        self.beat_at = now.monotonic + _BEAT_SECONDS
        self._beats += 1
        if renews_keys:
            self._store.renew_jobs()
        if must_wake_others:
            self._store.append("news", token)
        if pulse.version != self.replica.head.version:
            self._reconcile()
        self._report_cluster(pulse)

    def _report_cluster(self, pulse: Pulse) -> None:
        """Record the deaths that a heartbeat has shown, and give the journal a new summary."""
        deaths = self._deaths.new_deaths(self.members)
        if deaths:
            self._emit(Decision(records=Records(notes=deaths)))
            self._unshared_notes += deaths  # for the readers that are not nodes
        self._send_notes()
        self._check_displacement()
        displaced = self.displacement.text if self.displacement else None
        info = describe(self.members, pulse, self.replica)._replace(displaced=displaced)
        self._emit(Decision(cluster=info))

    def _run_owners(self) -> dict[str | None, str | None]:
        """Return the names, by token, of the nodes that have a run going or reserved for them."""
        runs = self._scheduler.state.runs.values()
        return {run.owner: run.node for run in runs if run.state is RUNNING or run.pin}

    def _check_displacement(self) -> None:
        """Set `displacement` if the crontab in force has none of this node's jobs, and log it once.

        That usually means that two unrelated crontabs were given the same cluster's name.
        """
        state = self._scheduler.state
        in_force = self.replica.head.crontab
        fault = displacement(self._node.token, self._jobs, self.members, state, in_force)
        if fault and not self.displacement:
            self._emit(Decision(actions=[actions.Announce(fault.text)]))
        self.displacement = fault

    def introduce(self, now: Now) -> Member:
        """Return what this node says about itself in a heartbeat."""
        if not self._crontab_since:
            self._crontab_since = self._register_crontab()
        node = self._node
        return Member(
            name=node.name,
            max_parallel=node.max_parallel,
            max_tasks=node.max_tasks,
            tags=sorted(node.tags),
            accepts_tasks=node.accepts_tasks,
            crontab=self._crontab,
            crontab_since=self._crontab_since,
            jobs=len(self._jobs),
            timezone=self._timezone,
            wall=now.wall,
            claimed_through=self._claimed_through,
            is_leaving=self._is_leaving,
            rank=self.replica.head.rank,
            read_through=self.replica.cursor,
        )

    def _register_crontab(self) -> float:
        """Tell Redis of this node's crontab, and return the time that decides which is the newest.

        A crontab that the cluster has seen before keeps the time when it was first seen. Otherwise
        a node with an old crontab could undo a deploy just by starting again. The exception is a
        reload to a crontab that no working node has: that is deliberate, so it is dated now.
        """
        in_use = {member.crontab for member in self.members.working.values()}
        is_reload = self._has_worked
        counts_as_new = is_reload and self._crontab not in in_use
        return self._store.first_seen(self._crontab, renew=counts_as_new)

    def _update_members(self, pulse: Pulse) -> None:
        """Take in a pulse's news: who is alive, Redis's time, and whether tasks may be due."""
        was_state_restored = self._epoch != self.replica.head.epoch
        if was_state_restored:  # heartbeats may have been lost, and tasks put back
            self._epoch = self.replica.head.epoch
            self.members.renew_all(pulse.time)
            self._tasks.feeder.poke()
        self.members.update(pulse)
        self._redis_time = pulse.time
        if pulse.next_task <= pulse.time:
            self._tasks.feeder.poke()

    def _plan_evictions(self, owners: Mapping[str | None, str | None]) -> None:
        """Plan an eviction for each dead node among `owners`, which maps tokens to nodes' names.

        The next decision carries them out, which ends those nodes' runs.
        """
        self._evictions = []
        if not self.members.is_steady:  # Redis was away lately, so a silent node may be alive
            return
        for token, name in owners.items():
            if token and token not in self.members.alive:
                reason = Why.NODE_SILENT(node=name) if name else Why.NODE_GONE()
                self._evictions.append(events.Evict(token, reason))

    def _reconcile(self) -> None:
        """Catch up, after a heartbeat has shown that Redis's state is not this copy's version."""
        before = self.replica.head
        self.replica.catch_up()
        if self.replica.head.version == before.version:  # the log did not have the change
            self.replica.resync()
        if self.replica.head.crontab != before.crontab:
            self.beat_soon()  # to learn whether the crontab now in force is the newest

    def _next_task_read(self) -> float:
        """Return when to read the shared queue of tasks."""
        takes_tasks = self._node.accepts_tasks and not self._is_leaving
        return self._tasks.feeder.deadline() if takes_tasks else NEVER

    def _pass_to_loop(self, decision: Decision) -> None:
        """Handle a decision's actions that concern Redis, and emit the rest of it for the loop."""
        for_loop = []
        for action in decision.actions:
            if isinstance(action, actions.Reply) and action.ticket < 0:  # it came through Redis
                self._remote_orders.queue_reply(action)
            elif isinstance(action, actions.WantTasks) and action.shared:
                self._tasks.feeder.poke()  # so that the shared queue is read again
            elif isinstance(action, actions.Admitted) and action.shared:
                pass  # the commit has already taken these tasks out of the queue
            else:
                for_loop.append(action)
        self._emit(decision._replace(actions=for_loop))

    def _on_message(self, entry: LogEntry) -> None:
        """Handle news or a user's request from Redis's log.

        News says only that a node or the queue has changed, and a heartbeat finds out how.
        """
        if entry.kind == "news":
            self.beat_soon()
            return
        is_replayed = not self.replica.is_in_step  # the replica is rereading old entries
        order = self._remote_orders.receive(entry, self._redis_time, is_replayed=is_replayed)
        if order is not None:
            self.pending.append(order)


def describe(members: Members, pulse: Pulse, replica: Replica) -> ClusterInfo:
    """Sum up the cluster for the journal."""
    return ClusterInfo(
        nodes=members.described(),
        dead_nodes=members.described(dead=True),
        cursor=replica.cursor,
        waiting_tasks=pulse.waiting_tasks,
        rank=replica.head.rank,
        layout=FORMAT,
    )
