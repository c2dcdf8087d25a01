"""A node's part in the cluster: its heartbeat, its crontab, and the events that it must commit.

A node has a token that identifies it, and a replica: its own copy of the shared state, on which it
decides. A heartbeat (a beat) renews its lease, and brings back a pulse with news of the others. A
node whose lease has run out is evicted: its runs are declared interrupted.

Crontabs are compared by their digests. The newest is put in force, and only nodes that have it
claim slots, the times at which jobs are due. A task is a one-off command, which any node may take
from the shared queue. An order is a user's command, such as `kill`; a ticket says whom to answer.
Redis is unsettled when it may have lost writes, and takes no commit until a node restores it.
"""

import itertools
import json
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pycron.clock import NEVER, Now, read_time_asleep, scaled
from pycron.cluster.connection import LogEntry
from pycron.cluster.deaths import DeathWatch
from pycron.cluster.displacement import displacement
from pycron.cluster.members import LEASE, MAX_SKEW, Member, Members, Pulse
from pycron.cluster.records import FORMAT, Verdict, encode_notes
from pycron.cluster.replica import Replica
from pycron.cluster.restoration import Memory, Restoration
from pycron.cluster.store import Store
from pycron.control import protocol
from pycron.core import actions, events
from pycron.core.actions import Decision
from pycron.core.clock_watch import ClockWatch
from pycron.core.core import View
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.core.tasks import Feeder
from pycron.errors import PycronError
from pycron.model.concern import Fault
from pycron.model.history import Note, Topic
from pycron.model.job import Job, listing_of
from pycron.model.orders import Kill, Order
from pycron.model.reason import Why
from pycron.model.requests import Refusal, Request
from pycron.model.run import RUNNING
from pycron.model.scheduler import ClusterInfo
from pycron.model.state import Records
from pycron.model.task import Task, TaskQueue, is_batch_name

_BEAT_SECONDS = scaled(1)
_BEATS_PER_RENEWAL = 60  # of the keys' lifetimes
_REQUEST_LIFETIME = 10  # seconds, after which its sender has given up
_YIELD_SECONDS = 0.05  # to the node whose turn a slot is
_UNSETTLED_SECONDS = 0.05
_MOST_NOTES_HELD = 200
# The events of its own that a node tells the others of, each with the topic that it has there.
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
        """Go on from `known`, the journal's record. `renew_marks` keeps older releases out."""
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
        self._clock: ClockWatch | None = None
        self.pending: list[Event] = []
        self._has_worked = False  # it has made a decision in this cluster
        self._has_stood_by = False  # it has waited for an older release's nodes to go
        self._is_restarted = False
        self._is_leaving = False
        # Heartbeats, and what they bring back.
        self.members = Members()
        self.beat_at = 0.0  # the monotonic time of the next one
        self.renewed_at = 0.0  # just before the last heartbeat that was confirmed
        self._beats = 0
        self._redis_time = 0.0
        self._first_beat_at = NEVER  # by Redis's clock
        self._evictions: list[Event] = []
        self._deaths = DeathWatch(store, known)
        self._unshared_notes: deque[Note] = deque(maxlen=_MOST_NOTES_HELD)
        # This node's crontab.
        self._jobs: Mapping[str, Job] = {}
        self._crontab = 0  # its digest
        self._crontab_since = 0.0  # when the cluster first saw it, or 0 until Redis has been asked
        self._loaded_at = 0
        self._is_loaded = False  # whether a commit has given the core these jobs
        self._started_empty = False
        self._stopping_through = 0  # the last second that the last scheduler spent stopping
        self._claimed_through = 0  # the last second for which this node has claimed slots
        self.displacement: Fault | None = None  # set while an unrelated crontab is in force
        # The cluster's tasks.
        self._queue: TaskQueue = store.queue
        self._feeder = Feeder(self._node.max_tasks, shared=True)  # says when to read the queue
        # Orders that come through Redis. Their tickets are negative, unlike the local socket's.
        self._remote_tickets: dict[int, str] = {}
        self._tickets = itertools.count(-1, -1)
        self._replies: list[tuple[str, NamedTuple]] = []

    def beat_soon(self) -> None:
        """Make the next step a heartbeat."""
        self.beat_at = 0.0

    def take(self, event: Event, now: Now) -> None:
        """Keep an event of this node's for the next decision."""
        if isinstance(event, events.Load):
            self._take_jobs(event, now)
            return
        if isinstance(event, events.Drain):
            self._is_leaving = True
            self.beat_soon()
        elif isinstance(event, events.Survived):
            self.replica.note_surviving_run(event.run)
        elif isinstance(event, events.Reclaim) and event.ended:
            # Only the ending is kept. The replica claims the run back, if that proves necessary.
            self.replica.note_ended_run(event)
            event = event.ended
        self.pending.append(event)

    def share_note(self, note: Note) -> None:
        """Pass one of this node's events on with the next heartbeat, if others should have it."""
        topic = _SHARED_TOPICS.get(note.topic)
        if topic:
            text = f"node {self._node.name}: {note.text}"
            self._unshared_notes.append(note._replace(text=text, topic=topic))

    def _send_notes(self) -> None:
        if self._unshared_notes:
            body = encode_notes(self._unshared_notes)
            self._unshared_notes.clear()  # first, so that a refusal cannot stop every heartbeat
            self._store.append("notes", self._node.name, body)

    def _take_jobs(self, load: events.Load, now: Now) -> None:
        """Make these jobs this node's crontab. The core gets them at the next decision."""
        digests = sorted(job.digest() for job in load.jobs.values())
        crontab = zlib.crc32(repr(digests).encode()) or 1  # 0 stands for no crontab
        if crontab != self._crontab:
            self._crontab = crontab
            self._crontab_since = 0.0
            self.beat_soon()
        self._jobs = load.jobs
        self._loaded_at = int(now.wall)
        self._is_loaded = False
        self._started_empty = (load.after_downtime or load.after_restart) and not load.jobs
        self._is_restarted |= load.after_restart
        self._stopping_through = load.stopping_through

    def stand_by(self, now: Now, *, are_others_up: bool) -> list[Order[Any]]:
        """Note that this node may not join until an older release's nodes have gone.

        Remove and return the pending orders, since their senders cannot wait.
        """
        if are_others_up:  # so the cluster is not down, and their crontab is in force until now
            self._has_stood_by = True
            self._loaded_at = int(now.wall)
        orders = [event for event in self.pending if isinstance(event, Order)]
        # An outage has cost no slot that was this node's to claim.
        self.pending = [
            event for event in self.pending if not isinstance(event, Order | events.Outage)
        ]
        if self._is_leaving:
            self._emit(Decision(actions=[actions.Drained()]))
        return orders

    def step(self, now: Now) -> float | None:
        """Send a heartbeat if one is due, or else try once to commit the pending events.

        Return the seconds to wait before the next step, or None if all is decided.
        """
        self._clock = self._clock or ClockWatch(now, read_time_asleep)
        clock_jumps = self._clock.check(now)
        if clock_jumps:
            self.pending += clock_jumps
            self.beat_soon()  # its clock may now be too far out for it to fill slots
        if not self.replica.is_in_step:
            self.replica.resync()
            self.beat_soon()
        if now.monotonic >= self.beat_at or self._is_unsettled:
            self._beat(now)
            return _UNSETTLED_SECONDS if self._is_unsettled else 0
        if self.replica.knows_more:  # Redis may have been restored without this node's commits
            self.pending[:0] = self._restoration.prevent_repeats()
        in_force = self.replica.head.crontab
        verdict = self._decide(now)
        self._is_unsettled = verdict is Verdict.UNSETTLED
        if verdict is not Verdict.DONE and self.replica.head.crontab != in_force:
            self.beat_soon()  # a newer crontab may have joined: look before taking over again
        while self._replies:
            ticket, body = self._replies.pop()
            self._store.reply(ticket, protocol.encode_reply(body))
        return _PAUSE_AFTER[verdict]

    def deadline(self) -> float:
        """Return the wall time at which this node next has work.

        For a slot that would be offered to another node, it waits a moment, so that few collide.
        """
        core = self._scheduler.core
        due = self._scheduler.deadline()
        tokens = [peer.token for peer in core.view.peers]
        slot = core.index.due.earliest()
        if tokens and self._scheduler.waits_for_a_slot():
            first_in_turn = core.next_in_turn(tokens, core.state.next_id, slot)
            if first_in_turn != self._node.token:
                due = slot + _YIELD_SECONDS
        return min(due, self._next_task_read())

    def absorb(self, entries: list[LogEntry]) -> None:
        """Take in what other nodes have written to the log."""
        in_force = self.replica.head.crontab
        self.replica.absorb(entries)
        if self.replica.head.crontab != in_force:
            self.beat_soon()

    def fault(self) -> str | None:
        """Return a reason if this node should fail `health`."""
        skew = self.members.skews.get(self._node.token, 0)
        if abs(skew) > MAX_SKEW and self._node.token not in self.members.working:
            return f"this node's clock is {skew:+.0f}s from Redis's"
        if self._would_drop_every_job() and self.members.newest_crontab == self._crontab:
            return (
                "no live node has the cluster's jobs: restore this node's crontab, "
                "or run `pycron reload` to drop them"
            )
        return None

    def _would_drop_every_job(self) -> bool:
        """Return whether this node started with no jobs, in a cluster that has some.

        That may be a missing volume, so only a reload empties a cluster.
        """
        job_states = self._scheduler.state.job_states.values()
        return self._started_empty and any(each.is_loaded for each in job_states)

    def leave(self) -> None:
        """Give up the lease, and tell the others."""
        self._store.beat(self._node.token)  # with no report, this gives up the lease
        self._send_notes()
        self._store.append("news", self._node.token)

    def _decide(self, now: Now) -> Verdict:
        """Try to commit the pending events, with any new jobs, shared tasks and evictions."""
        may_claim = self._may_claim_slots()
        peers = self.members.peers() or (self._node,)  # to the core, no peers means no cluster
        self._scheduler.see(View(peers, claims=may_claim))
        head: dict[str, Any] = {}  # the fields of the shared state's head to change
        takes_over = may_claim and self.replica.head.crontab != self._crontab
        if takes_over:
            self._store.publish_jobs(map(listing_of, self._jobs.values()))
            head["crontab"] = self._crontab
        loads = [self._load_event(now)] if takes_over or not self._is_loaded else []
        self.pending = list(map(self._with_batch_dropped, self.pending))
        # Kept as they are now, since more may arrive before a doubtful commit is confirmed.
        batch = self.pending[:]
        offered: dict[str, Task] = {}  # the tasks that the next two lines fetch from the queue
        own_events = [self._with_task(event, offered) for event in batch]
        offers = self._read_due_tasks(now, offered)
        # Only the crontab in force knows what follows from an interrupted run.
        evictions = self._evictions if may_claim else []
        self._evictions = []
        claimed_through = int(now.wall) if may_claim else 0
        verdict = self.replica.decide(
            [*loads, *own_events, *offers, *evictions],
            now,
            head=head,
            offered=offered,
            on_commit=partial(self._on_committed, batch, loads, claimed_through),
        )
        if offers and verdict is not Verdict.DONE:
            self._feeder.poke()  # so that the queue is read again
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

        New schedules begin after the second `floor`. That is where the old crontab left off, so
        that no second runs under both. If no node has claimed lately, it is the time of the load.
        """
        reached = [member.claimed_through for member in self.members.everyone]
        handover = max(self._claimed_through, *reached)
        is_handover_recent = now.wall - handover < 2 * LEASE
        floor = handover if is_handover_recent else self._loaded_at
        is_alone = self.members.alive.keys() <= {self._node.token}
        is_fresh_start = not (self._has_worked or self._has_stood_by or self._is_restarted)
        return events.Load(
            self._jobs,
            after_downtime=is_alone and is_fresh_start,
            floor=max(floor, self.replica.head.through),
            after_upgrade=self._has_stood_by and not self._has_worked,
            after_restart=self._is_restarted and not self._has_worked,
            stopping_through=self._stopping_through,
        )

    def _on_committed(self, batch: list[Event], loads: list[events.Load], claimed: int) -> None:
        """Forget the events that were committed, and tell the loop which endings Redis now has."""
        done = set(map(id, batch))  # by identity, since an equal event may have come meanwhile
        self.pending = [event for event in self.pending if id(event) not in done]
        ended = [event.run for event in batch if isinstance(event, events.Ended)]
        if ended:
            self._emit(Decision(actions=[actions.Confirmed(ended)]))
        self._is_loaded |= any(load.jobs is self._jobs for load in loads)
        self._claimed_through = max(self._claimed_through, claimed)
        self._has_worked = True

    def _beat(self, now: Now) -> None:
        """Renew the lease, and learn who else is there."""
        token = self._node.token
        renews_keys = self._beats % _BEATS_PER_RENEWAL == 0
        has_new_crontab = not self._crontab_since
        must_wake_others = not self._beats or has_new_crontab or self._is_leaving
        member = self.introduce(now)
        # The owners are noted first: any of them that is alive has renewed before this answer.
        owners = self._run_owners()
        pulse = self._store.beat(token, member, renews_keys)
        self.renewed_at = now.monotonic
        self._first_beat_at = min(self._first_beat_at, pulse.time)
        if renews_keys or pulse.unsettled_at:
            self._renew_marks()
        self._restoration.hear(pulse)
        self._is_unsettled = bool(pulse.unsettled_at)
        self._update_members(pulse, owners)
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
        """Return the names, by token, of the nodes that have a run going or pinned to them."""
        runs = self._scheduler.state.runs.values()
        return {run.owner: run.node for run in runs if run.state is RUNNING or run.pin}

    def _check_displacement(self) -> None:
        """See whether an unrelated crontab has stopped this node's jobs, and log it once."""
        state = self._scheduler.state
        in_force = self.replica.head.crontab
        fault = displacement(self._node.token, self._jobs, self.members, state, in_force)
        if fault and not self.displacement:
            self._emit(Decision(actions=[actions.Announce(fault.text)]))
        self.displacement = fault

    def introduce(self, now: Now) -> Member:
        """Return what this node says about itself in a heartbeat."""
        if not self._crontab_since:
            # A restart keeps its crontab's age; going back to an old file by a reload renews it.
            in_use = {member.crontab for member in self.members.working.values()}
            is_revival = self._has_worked and self._crontab not in in_use
            self._crontab_since = self._store.first_seen(self._crontab, renew=is_revival)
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

    def _update_members(self, pulse: Pulse, owners: Mapping[str | None, str | None]) -> None:
        """Update the members, and plan to evict those of the runs' owners that have gone."""
        if self._epoch != self.replica.head.epoch:  # the state has been restored
            self._epoch = self.replica.head.epoch
            self.members.renew_all(pulse.time)
            self._feeder.poke()
        self.members.update(pulse)
        self._redis_time = pulse.time
        if pulse.next_task <= pulse.time:
            self._feeder.poke()
        # Nobody is evicted until every node has had a whole lease in which to renew its own.
        self._evictions = [
            events.Evict(owner, Why.NODE_SILENT(node=name) if name else Why.NODE_GONE())
            for owner, name in owners.items()
            if owner and owner not in self.members.alive and self.members.is_steady
        ]

    def _reconcile(self) -> None:
        """Catch up with a state that has moved on: by the log, or else afresh."""
        before = self.replica.head
        self.replica.catch_up()
        if self.replica.head.version == before.version:  # the log did not have the change
            self.replica.resync()
        if self.replica.head.crontab != before.crontab:
            self.beat_soon()

    def _next_task_read(self) -> float:
        """Return when to read the shared queue of tasks."""
        takes_tasks = self._node.accepts_tasks and not self._is_leaving
        return self._feeder.deadline() if takes_tasks else NEVER

    def _read_due_tasks(self, now: Now, offered: dict[str, Task]) -> list[Event]:
        """Return an event that offers the core the due tasks, and add them to `offered`.

        They are read just before deciding, so that the commit fails if another node takes one.
        """
        if self._next_task_read() > now.wall:
            return []
        # Tasks fall due by Redis's clock, as each heartbeat tells it, not by the fastest node's.
        peek = self._queue.peek(self._feeder.window, self._redis_time)._replace(next_due=None)
        offered.update((task.name, task) for task in peek.tasks)
        # The read is over already. Telling the feeder of it clears its deadline.
        self._feeder.begin_read()
        self._feeder.end_read()
        return [self._feeder.offer(peek)]

    def _with_batch_dropped(self, event: Event) -> Event:
        """If this is an order to kill a batch of tasks, remove those that wait in the queue.

        Return the event, with any removed tasks added to its count.
        """
        if not (isinstance(event, Kill) and is_batch_name(event.target)):
            return event
        # If the name is that of one task, it is not dropped but cancelled, which leaves a record.
        name = str(event.target)
        count = 0 if self._queue.find(name) else self._queue.remove(name)
        return event.replace(dropped=event.dropped + count) if count else event

    def _with_task(self, event: Event, offered: dict[str, Task]) -> Event:
        """If this is an order to kill a waiting task, attach the task and add it to `offered`."""
        if not isinstance(event, Kill):
            return event
        # A number is a run's id, and `task` is set if the task waits in this machine's own queue.
        if isinstance(event.target, int) or event.task:
            return event
        task = self._queue.find(event.target)
        if task:
            offered[task.name] = task
            return event.replace(shared_task=task)
        return event

    def _pass_to_loop(self, decision: Decision) -> None:
        """Pass a decision on to the scheduler's loop, less the actions that concern Redis."""
        for_loop = []
        for action in decision.actions:
            if isinstance(action, actions.Reply) and action.ticket < 0:  # to a remote order
                self._replies.append((self._remote_tickets.pop(action.ticket), action.body))
            elif isinstance(action, actions.WantTasks) and action.shared:
                self._feeder.poke()
            elif isinstance(action, actions.Admitted) and action.shared:
                pass  # the commit has already taken these tasks out of the queue
            else:
                for_loop.append(action)
        self._emit(decision._replace(actions=for_loop))

    def _on_message(self, entry: LogEntry) -> None:
        """Handle a log entry that is no commit: news of a node or a task, or a user's request."""
        if entry.kind == "news":
            self.beat_soon()
            return
        message = json.loads(entry.body)
        if (
            entry.kind == "request"
            and message["to"] == self._node.token
            and self._is_awaited(entry)
        ):
            try:
                self._take_order(message["ticket"], protocol.decode_request(message["request"]))
            except PycronError as error:
                self._replies.append((message["ticket"], Refusal.of(error)))

    def _is_awaited(self, request: LogEntry) -> bool:
        """Return whether the sender of a request is still waiting for this process to answer."""
        sent_at = (request.id[0] + 1) / 1000  # rounded up, since the id has whole milliseconds
        is_fresh = self._redis_time - sent_at < _REQUEST_LIFETIME
        # A restart keeps the token, and replays what the last scheduler may have carried out.
        is_replayed = not self.replica.is_in_step
        may_be_done = is_replayed and sent_at < self._first_beat_at
        return is_fresh and not may_be_done

    def _take_order(self, remote_ticket: str, request: Request[Any]) -> None:
        """Queue an order that came through Redis, under a local ticket that leads back to it."""
        if not isinstance(request, Order):
            raise PycronError(f"{request.command} works only on the scheduler's own machine")
        ticket = next(self._tickets)
        self._remote_tickets[ticket] = remote_ticket
        self.pending.append(request.replace(ticket=ticket))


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
