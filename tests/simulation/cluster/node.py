"""One `pycron run --redis`: the real core, replica and participant, with the daemon pretended.

The worker is `RedisBackend`'s thread as a greenlet. It is suspended on the way to the store and on
the way back, so anything can happen between two calls of one decision.
"""

from collections import deque
from functools import partial
from typing import NamedTuple

from greenlet import getcurrent, greenlet

from pycron.clock import Now
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.members import LEASE
from pycron.cluster.participant import Participant
from pycron.core import actions, events
from pycron.model import orders
from tests.simulation.cluster import shapes

RECONNECT_SECONDS, TIMEOUT_SECONDS = 0.25, 2.5
GRACE_SECONDS, LAST_WORDS_SECONDS = 5, 3


class Node:
    def __init__(self, world, machine, token):
        self._world, self._timeline = world, world.timeline
        self.machine, self.token = machine, token
        self.is_alive, self.is_stopping = True, False
        self.frozen_until = 0.0
        self.core = shapes.new_core(token, machine.name, **machine.limits)
        known = machine.journal.restore(self.core)
        self._participant = Participant(
            self.core, Link(world, self, world.store), known, machine.journal, "UTC", self._emit
        )
        self._chores, self._decisions = deque(), deque()
        self._worker = greenlet(self._work)
        self.outlook = self._jobs = self._nap = None
        self._is_away = self._is_drained = self._is_closing = False
        self._heard = (0, 0)
        self._unreaped = set()
        self._renewed_at, self._had_lapsed = self._timeline.now, False

    def later(self, seconds, action, *arguments):
        """Everything that the node does goes through here, and so can be frozen or never happen."""
        self._timeline.after(seconds, self._do, action, arguments)

    def _do(self, action, arguments):
        if not self.is_alive:
            return
        if (frozen_for := self.frozen_until - self._timeline.now) > 0:
            self.later(frozen_for + self._world.faults.latency(), action, *arguments)
        else:
            action(*arguments)

    def die(self):
        if self.is_alive:
            self.is_alive = False
            self._timeline.after(0, self.release)  # not from inside the worker
            self._timeline.after(self._world.faults.downtime(), self.machine.boot)

    def release(self):
        self._worker.throw()

    def renew_lease(self):
        self._had_lapsed, self._renewed_at = self.has_lapsed, self._timeline.now

    @property
    def has_lapsed(self):
        """Whether the others have ever had the right to take it for dead."""
        return self._had_lapsed or self._timeline.now - self._renewed_at > LEASE - 0.01

    @property
    def is_idle(self):
        return self._nap is not None and not (self._chores or self._decisions)

    # The daemon's loop.

    def begin(self, previous_token):
        machine = self.machine
        survivors, recovery = machine.journal.recover(
            previous_token, machine.jobs, machine.processes
        )
        for run_id, job in survivors.items():
            process = machine.processes[run_id]
            process.node, process.job, process.stop = self, job, None
            self._unreaped.add(run_id)
        self.send(events.Load(machine.jobs, after_downtime=True), *recovery, events.Boot())
        self.later(0, self._worker.switch)

    def reload(self):
        self.send(events.Load(self.machine.jobs))

    def send(self, *batch):
        self._add_chore(self._take, batch)

    def reap(self, process):
        run_id, wall = process.record.id, self.machine.wall
        self._unreaped.discard(run_id)
        self.send(shapes.ended(run_id, process.job, wall, process.exit_code, process.stop))

    def stop(self):
        if not self.is_stopping:
            self.is_stopping = True
            self.send(events.Drain())
            self._wind_down(self._timeline.now)

    def _wind_down(self, since):
        waited = self._timeline.now - since
        if waited > GRACE_SECONDS:
            for run_id in sorted(self._unreaped):
                self.machine.terminate(shapes.shutdown(run_id))
        is_drained = self._is_drained or self._is_away or waited > LAST_WORDS_SECONDS
        if self._unreaped or not is_drained:
            self.later(0.2, self._wind_down, since)
        else:
            self._add_chore(setattr, self, "_is_closing", True)
            self.later(LAST_WORDS_SECONDS, self.die)

    def _emit(self, decision):
        self._decisions.append(decision)
        if len(self._decisions) == 1:
            self.later(self._world.faults.latency(), self._carry_out)

    def _carry_out(self):
        while self._decisions:
            decision = self._decisions.popleft()
            self.machine.journal.write(decision)
            for action in decision.actions:
                if isinstance(action, actions.Start) and not self._is_closing:
                    self._start(shapes.record_of(action.run), action.job)
                elif isinstance(action, actions.Stop):
                    self._world.promises.stopped(action)
                    self.machine.terminate(action)
                elif isinstance(action, actions.Drained):
                    self._is_drained = True

    def _start(self, record, job):
        if self._world.faults.strikes("no room to spawn"):
            self.send(shapes.refused(record.id))
            return
        self.machine.spawn(record, job)
        self._unreaped.add(record.id)
        self.send(events.Spawned(record.id, 1, self.machine.wall))

    # The backend's listener.

    def hear(self):
        replica = self._participant.replica
        is_cut_off = self._timeline.now < self.machine.cut_off_until
        if self._is_away or is_cut_off or not replica.is_in_step:
            self._heard = (0, 0)
        elif entries := self._world.store.read(after := max(self._heard, replica.cursor)):
            self._heard = entries[-1].id
            self._add_chore(self._absorb, after, entries)

    def _absorb(self, after, entries):
        if after <= self._participant.replica.cursor:
            self._participant.absorb(entries)

    # The backend's worker.

    def sleep(self, seconds):
        self.later(seconds, self._worker.switch)
        getcurrent().parent.switch()

    def _add_chore(self, chore, *arguments):
        self._chores.append(partial(chore, *arguments))
        if self._nap:
            self.later(0, self._wake, self._nap)

    def _wake(self, nap):
        if nap is self._nap:
            self._nap = None
            self._worker.switch()

    def _work(self):
        while True:
            try:
                while self._chores:
                    self._chores.popleft()()
                pause = self._talk()
            except RedisAwayError:
                if not self._is_away:
                    self._participant.pending.insert(0, events.Outage())
                self._is_away, pause = True, RECONNECT_SECONDS
            self._nap = object()
            # Never quite no time, or a node that spins would stop the clock.
            self.later(0.0001 if self._chores else max(pause, 0.0001), self._wake, self._nap)
            getcurrent().parent.switch()

    def _read_clock(self):
        return Now(self.machine.wall, self._timeline.now)

    def _take(self, batch):
        for event in batch:
            if isinstance(event, events.Load):
                self._jobs = event.jobs
            if not (self._is_away and isinstance(event, orders.Order)):
                self._participant.take(event, self._read_clock())

    def _talk(self):
        """Returns how long there is nothing to do."""
        participant = self._participant
        if self._is_away:
            participant.beat_at = 0.0
            participant.replica.catch_up()
        while (pause := self._step()) is not None:
            if pause or self._chores:
                return pause
        if self._is_closing and not participant.pending:
            participant.leave()
            self._timeline.tell(f"{self.token} leaves")
            self._carry_out()
            self.die()
        now = self._read_clock()
        return min(participant.deadline() - now.wall, participant.beat_at - now.monotonic)

    def _step(self):
        now, participant = self._read_clock(), self._participant
        self.outlook = Outlook(self, self._jobs, now.wall, now.monotonic)
        pause = participant.step(now)
        self._is_away &= any(isinstance(event, events.Outage) for event in participant.pending)
        return pause


class Outlook(NamedTuple):
    """What a node had before it when it decided, which may be long before its commit lands."""

    node: Node
    jobs: dict
    wall: float
    true_time: float


class Link:
    """The store as one node reaches it: slowly, and not always."""

    def __init__(self, world, node, target):
        self._world, self._node, self._target = world, node, target

    def __getattr__(self, method):
        if method == "queue":
            return Link(self._world, self._node, self._target.queue)
        return partial(self._call, method)

    def _call(self, method, *arguments, **keywords):
        world, node = self._world, self._node
        deliver = partial(self._deliver, node.outlook, method, arguments, keywords)
        mishap = world.faults.mishap_of_a_call(node, method)
        node.sleep(world.faults.latency())
        if mishap == "late request":
            world.timeline.after(world.random.uniform(0, 5), deliver)
        elif mishap != "lost request":
            reply = deliver()
        if mishap:
            node.sleep(world.random.choice([0.001, 0.001, TIMEOUT_SECONDS]))
            raise RedisAwayError(OSError(mishap))
        node.sleep(world.faults.latency())
        return reply

    def _deliver(self, outlook, method, arguments, keywords):
        if method == "beat":
            self._node.renew_lease()
        self._world.caller = outlook
        return getattr(self._target, method)(*arguments, **keywords)
