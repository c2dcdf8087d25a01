"""A machine, and the pretend processes on it. Both outlive the node that runs there."""

from dataclasses import dataclass

from pycron.model.job import Job
from tests.simulation.cluster import shapes
from tests.simulation.cluster.node import Node


@dataclass(eq=False)
class Process:
    record: shapes.Record
    job: Job
    node: Node  # that watches it
    stop: tuple | None = None
    exit_code: int | None = None

    def __str__(self):
        return f"{self.record} on {self.node.token}"


class Machine:
    def __init__(self, world, name, jobs, **limits):
        self._world, self._timeline, self._random = world, world.timeline, world.random
        self.name, self.jobs, self.limits = name, jobs, limits
        self.journal = shapes.Journal()
        self.processes = {}  # by run
        self.skew = self.cut_off_until = self.troubled_until = 0.0
        self.node = None
        self._boots = 0

    @property
    def wall(self):
        return self._timeline.now + self.skew

    @property
    def is_up(self):
        return self.node is not None and self.node.is_alive

    def is_well_since(self, time):
        return self.is_up and not self.node.is_stopping and self.troubled_until < time

    def trouble(self, seconds=0):
        self.troubled_until = max(self.troubled_until, self._timeline.now + seconds)

    def set_clock(self, skew):
        self.skew = skew
        self.trouble()

    def boot(self):
        self._boots += 1
        self.trouble()
        previous = self.node and self.node.token
        self.node = Node(self._world, self, f"{self.name}{self._boots}")
        self._timeline.tell(f"{self.node.token} boots")
        self.node.begin(previous)

    def deploy(self, jobs):
        self.jobs = jobs
        if self.is_up:
            self.node.later(0, self.node.reload)

    def lose_power(self):
        self.node.die()
        for process in list(self.processes.values()):
            self._exit(process, -9)

    def spawn(self, record, job):
        process = Process(record, job, self.node)
        self._timeline.tell(f"{process} starts", record.job)
        self._world.promises.started(process)
        self.processes[record.id] = process
        seconds, exit_code = self._world.faults.fate_of_a_process()
        self._timeline.after(seconds, self._exit, process, exit_code)

    def terminate(self, stop):
        process = self.processes.get(stop.run)
        if process and process.node is self.node and not process.stop:
            process.stop = stop
            self._timeline.after(self._random.choice([0.01, 0.01, 2]), self._exit, process, -15)

    def _exit(self, process, exit_code):
        if process.exit_code is None:
            process.exit_code = exit_code
            del self.processes[process.record.id]
            self._timeline.tell(f"{process} exits with {exit_code}", process.record.job)
            process.node.later(0, process.node.reap, process)
