"""One seed's story: a cluster starts, lives through a storm of faults, heals and is judged."""

from random import Random
from unittest.mock import patch

from pycron.cluster.members import LEASE
from tests.simulation.cluster.crontabs import Crontabs
from tests.simulation.cluster.faults import LONGEST_FAULT, Faults
from tests.simulation.cluster.machine import Machine
from tests.simulation.cluster.memory import MemoryStore
from tests.simulation.cluster.promises import Promises
from tests.simulation.cluster.rule import Rule
from tests.simulation.cluster.timeline import Timeline
from tests.simulation.world import NOON

STORM = range(int(NOON) + 3, int(NOON) + 93)  # and the slots that must all be accounted for
LONGEST_RECOVERY = 120


class Simulation:
    def __init__(self, seed):
        self.random, self.timeline = Random(seed), Timeline()
        self.store = MemoryStore(lambda: self.timeline.now)
        self.caller = None  # the outlook of the node whose call reached the store last
        self.crontabs = Crontabs(self.random)
        self.faults = Faults(self)
        self.promises, self.rule = Promises(self), Rule(self)
        self.machines = [self._machine(name) for name in "abcd"[: self.random.randint(2, 4)]]
        self.entries_seen = 0

    def _machine(self, name):
        """The first can run anything, so that every run has somewhere to go in the end."""
        has_gpu, accepts_tasks = (name == "a" or self.random.random() < 0.5 for _ in range(2))
        return Machine(
            self,
            name,
            self.crontabs.versions[0],
            max_parallel=self.random.choice([2, 5, 100]),
            max_tasks=self.random.choice([1, 3]),
            tags=frozenset(["gpu"] if has_gpu else []),
            accepts_tasks=accepts_tasks,
        )

    def run(self):
        with patch("pycron.cluster.replica.time_based_id", return_value=1):  # it reads the clock
            try:
                self._storm()
                self._recover()
            finally:
                for machine in self.machines:
                    machine.node.release()

    def _storm(self):
        for machine in self.machines:
            machine.boot()
        self._run_until(STORM.start)
        self.faults.begin()
        self._run_until(STORM.stop)
        self.faults.heal()

    def _recover(self):
        timeline, promises = self.timeline, self.promises
        self._wait_for(
            lambda: all(m.is_well_since(timeline.now - 2 * LEASE) for m in self.machines)
        )
        self._run_until(max(STORM.stop + LONGEST_FAULT, promises.latest_clock) + 1)
        leftovers = list(promises.open.values())
        self._wait_for(lambda: not any(each.id in promises.open for each in leftovers))
        promises.check_drained(leftovers)
        promises.check_slots(STORM)
        self._run_until((since := timeline.now) + 12)
        promises.check_alive(since)
        promises.check_steps(STORM)
        promises.check_tasks()
        self._wait_for(self._is_quiet)
        promises.check_agreement()

    def _run_until(self, time):
        while self.timeline.now < time:
            self._step()

    def _wait_for(self, condition):
        """If it never holds, the promises that are checked next will say why."""
        deadline = self.timeline.now + LONGEST_RECOVERY
        while self.timeline.now < deadline and not condition():
            self._step()

    def _is_quiet(self):
        has_been_heard = self.timeline.now > self.store.log[-1].id[0] / 1000 + 0.3
        return has_been_heard and all(machine.node.is_idle for machine in self.machines)

    def _step(self):
        self.timeline.step()
        if entries := self.store.log[self.entries_seen :]:
            self.entries_seen += len(entries)
            for entry in entries:
                if entry.kind == "change":
                    self.promises.committed(entry.body, self.caller)
                    self.rule.committed(entry.body, self.caller)
            for machine in self.machines:
                machine.node.later(self.faults.latency(), machine.node.hear)
        self.promises.check_processes()
