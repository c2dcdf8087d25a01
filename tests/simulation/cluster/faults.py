"""What goes wrong and what people do, all drawn from the seed."""

from pycron.control import protocol
from pycron.model import orders
from pycron.model.task import Task, task_spec

LONGEST_FAULT = 30
# Chances for each call to the store, or each start. They find the windows of a millisecond.
MISHAPS = {
    "lost request": 0.004,
    "lost reply": 0.008,
    "late request": 0.004,
    "freeze in a call": 0.002,
    "crash in a call": 0.001,
    "no room to spawn": 0.03,
}
# The weights of the methods below, one of which is called every few seconds.
WEIGHTS = {
    "crash": 3,
    "crash_all": 0.5,
    "stop": 2,
    "freeze": 4,
    "cut_off": 4,
    "outage": 1,
    "nudge_clock": 2,
    "throw_clock": 2,
    "deploy": 4,
    "roll_back": 1,
    "pause": 2,
    "trigger": 3,
    "kill": 2,
    "submit": 4,
}
PEOPLE = ("pause", "trigger", "kill", "submit")


class Faults:
    """Each seed has only some kinds of fault: with all at once, most would hide each other."""

    def __init__(self, world):
        self._world, self._timeline, self._random = world, world.timeline, world.random
        self._mishaps, self._weights = self._some_of(MISHAPS), self._some_of(WEIGHTS)
        self._lengths = self._random.choice([[0.05, 1, 1, 6], [0.05, 1, 6, 40]])
        self._pace = self._random.choice([1, 2, 4])
        if self._random.random() < 0.3:
            # A takeover needs long runs, one silent node and peace elsewhere: too rare by chance.
            self._mishaps, self._weights = {}, {"freeze": 1, "cut_off": 1}
            self._lengths, self._pace = [1, 40, 40], 10
        elif self._random.random() < 0.25:
            # Redis is put back exactly only if the node that knows most is there to do it.
            self._mishaps = {}
            self._weights = {name: WEIGHTS[name] for name in PEOPLE} | {"save": 2, "go_back": 4}
        self._saves = []
        self._slowness = self._random.choice([0.001, 0.005, 0.02])
        self._is_stormy = self.has_moved_a_clock = self.has_lost_writes = False

    def _some_of(self, table):
        names = self._random.sample(list(table), self._random.randint(1, len(table)))
        return {name: table[name] for name in names}

    def begin(self):
        self._is_stormy = True
        self._strike()

    def heal(self):
        self._is_stormy = False
        self._timeline.tell("everything heals")
        for machine in self._world.machines:
            machine.set_clock(0.0)
            machine.deploy(self._world.crontabs.versions[-1])

    def _strike(self):
        if self._is_stormy:
            [name] = self._random.choices(list(self._weights), list(self._weights.values()))
            machines = [machine for machine in self._world.machines if machine.is_up]
            if machines:
                getattr(self, name)(self._random.choice(machines))
            self._timeline.after(self._random.expovariate(1 / self._pace), self._strike)

    def latency(self):
        return self._random.expovariate(1 / self._slowness)

    def strikes(self, mishap):
        return self._is_stormy and self._random.random() < self._mishaps.get(mishap, 0)

    def fate_of_a_process(self):
        """How long it takes, and its exit code. Some outlast a lease."""
        longest = self._random.choice(self._lengths) if self._is_stormy else 0.1
        fails = self._is_stormy and self._random.random() < 0.25
        return self._random.uniform(0, longest), int(fails)

    def mishap_of_a_call(self, node, method):
        if self._timeline.now < node.machine.cut_off_until:
            node.machine.trouble(3)
            return "lost request"
        if self.strikes("freeze in a call"):
            self._timeline.after(2 * self.latency(), self.freeze, node.machine)
        if self.strikes("crash in a call"):
            self._timeline.after(2 * self.latency(), self.crash, node.machine)
        for mishap in ("lost request", "lost reply", "late request"):
            if self.strikes(mishap):
                self._timeline.tell(f"{node.token}'s {method}: {mishap}")
                node.machine.trouble(5)
                return mishap
        return None

    def downtime(self):
        return self._a_while() if self._is_stormy else 0.5

    def _a_while(self):
        """Shorter than a lease, about as long, or longer."""
        return self._random.uniform(*self._random.choice([(0, 4), (8, 13), (13, LONGEST_FAULT)]))

    # Machines and the network.

    def crash(self, machine):
        if self._random.random() < 0.5:
            self._timeline.tell(f"{machine.node.token} crashes, and its processes live on")
            machine.node.die()
        else:
            self._timeline.tell(f"{machine.node.token} loses power")
            machine.lose_power()

    def crash_all(self, _):
        for machine in self._world.machines:
            self.crash(machine)

    def stop(self, machine):
        self._timeline.tell(f"{machine.node.token} is told to stop")
        machine.node.later(0, machine.node.stop)

    def freeze(self, machine):
        seconds = self._a_while()
        self._timeline.tell(f"{machine.node.token} freezes for {seconds:.1f}s")
        machine.node.frozen_until = self._timeline.now + seconds
        machine.trouble(seconds)

    def cut_off(self, machine, seconds=None):
        seconds = seconds or self._a_while()
        self._timeline.tell(f"{machine.name} is cut off for {seconds:.1f}s")
        machine.cut_off_until = self._timeline.now + seconds
        machine.trouble(seconds)

    def save(self, _):
        self._saves.append(self._world.store.save())

    def go_back(self, _):
        """To any snapshot, or to nothing. A task that no node has seen yet would be lost."""
        world, now = self._world, self._timeline.now
        if any(each.kind == "tasks" and each.id[0] > (now - 1) * 1000 for each in world.store.log):
            return
        saved = self._random.sample(self._saves, self._random.randint(0, bool(self._saves)))
        self._timeline.tell(f"Redis restarts {'from a snapshot' if saved else 'empty'}")
        world.store.go_back(*saved)
        world.entries_seen, self.has_lost_writes = len(world.store.log), True
        for machine in world.machines:
            machine.trouble(3)

    def outage(self, _):
        seconds = self._a_while()
        for machine in self._world.machines:
            self.cut_off(machine, seconds)

    def nudge_clock(self, machine):
        self._set_clock(machine, self._random.uniform(-4, 4))

    def throw_clock(self, machine):
        self._set_clock(machine, self._random.choice([-100, -70, -40, 40, 70]))
        self._timeline.after(self._a_while(), self._set_clock, machine, 0)

    def _set_clock(self, machine, skew):
        if self._is_stormy:
            self._timeline.tell(f"{machine.name}'s clock is set to {skew:+.1f}s")
            machine.set_clock(skew)
            self.has_moved_a_clock = True

    # People.

    def deploy(self, _):
        jobs, change = self._world.crontabs.edit()
        self._timeline.tell(f"version {len(self._world.crontabs.versions) - 1} has {change}")
        self._roll_out(jobs)

    def roll_back(self, _):
        self._roll_out(self._random.choice(self._world.crontabs.versions))

    def _roll_out(self, jobs):
        span, restarts = self._random.choice([0.01, 3, 15]), self._random.random() < 0.3
        for machine in self._world.machines:
            delay = self._random.uniform(0, span)
            self._timeline.after(delay, self._install, machine, jobs, restarts)

    def _install(self, machine, jobs, restarts):
        if not self._is_stormy:
            return
        version = [each is jobs for each in self._world.crontabs.versions].index(True)
        self._timeline.tell(f"{machine.name} gets version {version}")
        if restarts and machine.is_up:
            machine.jobs = jobs
            self.stop(machine)
        else:
            machine.deploy(jobs)

    def pause(self, machine):
        job = self._random.choice([None, *self._world.crontabs.names])
        until = self._random.choice([None, self._timeline.now + self._a_while()])
        self._ask(machine, orders.Pause(_as_known_to(machine, job), until))

    def trigger(self, machine):
        job = self._random.choice(self._world.crontabs.names)
        self._world.promises.triggers[job] += 1
        self._ask(machine, orders.Trigger(_as_known_to(machine, job)))

    def kill(self, machine):
        promises = self._world.promises
        batches = [name.partition(".")[0] for name in promises.tasks]
        targets = [self._world.crontabs.names, promises.open, promises.tasks, batches]
        target = self._random.choice(list(self._random.choice([each for each in targets if each])))
        promises.kills.add(target)
        self._ask(machine, orders.Kill(target))

    def _ask(self, machine, request):
        node = machine.node
        self._timeline.tell(f"{node.token} is asked {request}")
        if self._random.random() < 0.5:
            node.later(0, node.send, request)
        else:
            self._world.store.ask(node.token, protocol.encode_request(request), timeout=0)

    def submit(self, _):
        random, stem = self._random, f"task-{self._timeline.steps:010x}"
        names = random.choice([[stem], [f"{stem}.{line}" for line in range(1, 5)]])
        lock, due = random.choice(["", "", "db"]), self._timeline.now + random.choice([0, 0, 8])
        options = {"retries": random.choice([0, 1]), "retry-delay": "1s"}
        spec = task_spec("work", options=options | ({"lock": lock} if lock else {}))
        tasks = [Task(name, spec, due, random.randint(0, 1), lock) for name in names]
        self._timeline.tell(f"{stem} is submitted, with {len(tasks)} tasks")
        self._world.store.queue.add(tasks, self._timeline.now)
        self._world.store.append("news", "")
        self._world.promises.tasks.update((task.name, task) for task in tasks)


def _as_known_to(machine, name):
    return name.upper() if name and name.upper() in machine.jobs else name
