"""What must hold, judged by what the processes did and by what the store accepted."""

import itertools
from collections import Counter, defaultdict

from pycron.cluster.members import MAX_SKEW
from pycron.schedule.triggers import After, Delay, Reboot
from tests.simulation.cluster import shapes
from tests.simulation.cluster.crontabs import by_first_names
from tests.simulation.world import NOON

# A node that nothing has troubled for this long has heard all that there is to hear.
SETTLED_SECONDS = 5


class BrokenPromiseError(AssertionError):
    def __init__(self, promise, evidence, job):
        super().__init__(f"{promise}: {evidence}")
        self.promise, self.job = promise, job


class Promises:
    def __init__(self, world):
        self._world, self._timeline = world, world.timeline
        self.slots = {}  # by id, as last committed
        self.records, self.open = {}, {}  # by id, as last committed
        self.processes = {}  # by run, living or not
        self.tasks, self.kills, self.triggers = {}, set(), Counter()  # what people asked for
        self.latest_clock = 0.0  # the furthest that any deciding node's clock has read
        self._in_force = None, {}  # a crontab's digest, and its jobs
        self._first = {}  # by run, its first attempt as first committed, and that one's job
        self._by_slot = defaultdict(list)  # the ids of its runs
        self._takers = {}  # the outlook of the node that last took each run
        self._attempts = {}  # processes, by what may happen only once
        self._slots = defaultdict(dict)  # the record of each part, by job and time
        self._manual = Counter()  # triggered runs, by job and part
        self._to_follow = []  # the successes that have yet to get their followers
        self._is_parked = {}  # by job, whether its slots wait for the crontab in force
        self._overtaken = set()
        self._corrected = set()  # runs whose real ending came after their slot had moved on

    def _broken(self, promise, evidence, job=None):
        raise BrokenPromiseError(promise, evidence, job)

    # When a process starts.

    def started(self, process):
        record = process.record
        if twin := self._attempts.get(key := self._identity(record)):
            self._broken("nothing starts twice", f"{twin}, then {process}", record.job)
        self._attempts[key] = self.processes[record.id] = process
        taker = self._takers.get(record.id)
        if not taker or taker.node is not process.node:
            self._broken("a start is committed first", process, record.job)
        if record.cause == "task":
            if self._timeline.now < self.tasks[record.job].due:
                self._broken("nothing is early", process, record.job)
        elif process.job != taker.jobs.get(record.job):
            self._broken("a node runs only what its own files define", process, record.job)
        self._check_place(process)
        self._check_turn(process)

    def _check_turn(self, process):
        record, schedule = process.record, process.job.schedule
        if record.cause == "after" and isinstance(schedule, After):
            ran = (each for each in self.processes.values() if each.exit_code == 0)
            done = {each.record.job for each in ran if each.record.slot == record.slot}
            if not done.issuperset(map(str.lower, schedule.jobs)):
                self._broken("a follower waits for all that it follows", process, record.job)

    def _identity(self, record):
        """What makes two starts the same. A trigger cannot be told by its time."""
        first, _ = self._first.get(record.id, (record, None))
        occasions = {"clock": record.slot, "task": None, "reboot": None}
        if record.slot == int(record.slot):
            occasions["after"] = record.slot
        occasion = occasions.get(record.cause, record.slot_id)
        return record.job, record.cause, occasion, first.shard, first.pin, record.attempt

    def _check_place(self, process):
        record, limits = process.record, process.node.machine.limits
        is_able = limits["tags"].issuperset(process.job.options.tags)
        is_able &= limits["accepts_tasks"] or record.cause != "task"
        if not is_able or record.pin not in (None, process.node.token):
            self._broken("a run starts only where it may", process, record.job)

    # When the store accepts a commit.

    def committed(self, body, outlook):
        crontab, records, slots = shapes.read_commit(body)
        outlook = outlook._replace(jobs=by_first_names(outlook.jobs))
        for renaming in shapes.renamings_in(body):
            self.slots = {key: renaming.slot(slot) for key, slot in self.slots.items()}
        if crontab != self._in_force[0]:
            self._in_force = crontab, outlook.jobs
            self._timeline.tell(f"{outlook.node.token} puts its crontab in force")
        self.latest_clock = max(self.latest_clock, outlook.wall)
        changes = [(self.records.get(record.id), record) for record in records]
        for before, record in changes:
            self._file(before, record, outlook)
        for before, record in changes:
            if before and not (before.is_open or record.is_open) and record.state != before.state:
                self._note_late_ending(record, changes)
        for before, record in changes:
            added = record.count - (before.count if before else 0)
            if added and record.attempt == 1:
                self._fill(record, added, outlook)
            if record.state == "running" and (not before or before.state == "queued"):
                self._take(record, outlook)
            if record.state == "succeeded":
                self._check_success(record)
        self.slots.update((slot.id, slot) for slot in slots)
        for slot_id in {record.slot_id for record in records} | {slot.id for slot in slots}:
            self._check_outcome(slot_id)
        self._check_followers(records, outlook, shapes.unfollowed_after(body))

    def _note_late_ending(self, record, changes):
        first = self._first[record.id][0].id
        called_off = {new.id for _, new in changes if new.state == "skipped"}
        runs = [run for run in self._runs_of(record.slot_id) if run.id not in called_off]
        retries = [run for run in runs if run.attempt > record.attempt]
        retries = [run for run in retries if not (run.pin and run.state == "missed")]
        is_retried = any(self._first[run.id][0].id == first for run in retries)
        if is_retried or record.id in self._overtaken:
            self._corrected.add(record.id)

    def stopped(self, stop):
        if stop.reason.why.code == "taken_over":
            self._overtaken.add(stop.run)

    def _file(self, before, record, outlook):
        if not before or (before.state, before.count) != (record.state, record.count):
            self._timeline.tell(f"{outlook.node.token} commits {record} {record.state}", record.job)
        if before and (before.job, before.slot) != (record.job, record.slot):
            self._broken("an id names one run", f"{before}, then {record}", record.job)
        if not before:
            self._first[record.id] = self._first_attempt_of(record, outlook)
            self._by_slot[record.slot_id].append(record.id)
        self.records[record.id] = self.open[record.id] = record
        if not record.is_open:
            del self.open[record.id]

    def _runs_of(self, slot_id):
        return [self.records[run] for run in self._by_slot[slot_id]]

    def _first_attempt_of(self, record, outlook):
        for other in self._runs_of(record.slot_id) if record.attempt > 1 else ():
            if (other.shard, other.pin) == (record.shard, record.pin):
                return self._first[other.id]
        return record, outlook.jobs.get(record.job)

    def _check_outcome(self, slot_id):
        """A slot is open just while a run of it is, and succeeds just if every part did."""
        slot, runs = self.slots[slot_id], self._runs_of(slot_id)
        if (slot.outcome is None) != any(run.is_open for run in runs):
            self._broken("a slot ends with its last run", f"{slot}: {runs}", slot.job)
        if slot.outcome and (slot.outcome == "succeeded") != bool(self._completed_slot(runs[0])):
            self._broken("a slot succeeds with all its parts", f"{slot}: {runs}", slot.job)

    def _fill(self, record, added, outlook):
        job = outlook.jobs.get(record.job)
        if record.cause == "manual":
            self._manual[record.job, record.shard, record.pin] += 1
            if self._manual[record.job, record.shard, record.pin] > self.triggers[record.job]:
                self._broken("a trigger runs at most once", record, record.job)
        elif record.cause == "clock" and not isinstance(job.schedule, After | Reboot):
            self._check_claim(record, outlook)
            if not isinstance(job.schedule, Delay):
                self._cover(record, added, job)

    def _check_claim(self, record, outlook):
        claim = f"{record}, by {outlook.node.token} at {outlook.wall - NOON:.3f} on its clock"
        if record.last_slot > outlook.wall + 0.1:  # its start waits out the rest
            self._broken("nothing is early", claim, record.job)
        if _meaning(outlook.jobs[record.job]) != _meaning(self._in_force[1].get(record.job)):
            self._broken("only the crontab in force fills slots", claim, record.job)
        since = outlook.true_time - SETTLED_SECONDS
        machines = self._world.machines
        has_better = any(m.is_well_since(since) and abs(m.skew) < MAX_SKEW for m in machines)
        if has_better and abs(outlook.wall - outlook.true_time) > MAX_SKEW + 1:
            self._broken("a clock that is far out fills no slots", claim, record.job)

    def _cover(self, record, added, job):
        times = job.schedule.times_after(int(record.slot) - 1)
        slots = list(itertools.takewhile(lambda slot: slot <= record.last_slot, times))
        part = record.pin or record.shard
        for slot in slots[-added:] if added > 1 else [record.last_slot]:
            parts = self._slots[record.job, slot]
            if parts and (part is None or part in parts or None in parts):
                evidence = f"{next(iter(parts.values()))}, then {record}"
                self._broken("a slot is filled once", evidence, record.job)
            parts[part] = record

    def _take(self, record, outlook):
        """A slot runs as it was defined when it was filled, or as the crontab in force says."""
        self._takers[record.id] = outlook
        _, as_filled = self._first[record.id]
        meant = _meaning(as_filled), _meaning(self._in_force[1].get(record.job))
        if record.cause != "task" and _meaning(outlook.jobs.get(record.job)) not in meant:
            evidence = f"{outlook.node.token} takes {record}"
            self._broken("an outdated node leaves a changed job alone", evidence, record.job)

    def _check_success(self, record):
        process = self.processes.get(record.id)
        if not process or process.exit_code != 0:
            self._broken("a success is a process that exited with 0", record, record.job)

    def _check_followers(self, records, outlook, unfollowed):
        """Check that a success is followed at once, or as soon as the crontab in force can."""
        self._is_parked.update(unfollowed)
        for record in records:
            if self._counts_as_success(record) and self._completed_slot(record):
                self._to_follow.append(record)
        due = [each for each in self._to_follow if not self._is_parked.get(each.job)]
        self._to_follow = [each for each in self._to_follow if each not in due]
        for success, job in itertools.product(due, outlook.jobs.values()):
            follows = job.trigger.lower() == f"@after {success.job}"
            if follows and not self._is_followed(success, job.name.lower()):
                self._broken("a success is followed", f"{job.name} after {success}", success.job)

    def _is_followed(self, success, follower):
        if not self._world.crontabs.in_every_version(follower):
            return True  # it may be younger than that slot
        own = [each for each in self.records.values() if each.job == follower]
        for_this_slot = [each for each in own if each.slot <= success.slot <= each.last_slot]
        # A slot that was held up is settled by a later one, and a late success starts no old work.
        is_settled = any(each.state == "succeeded" and each.slot > success.slot for each in own)
        return any(is_settled or not each.is_stopped for each in for_this_slot)

    def _counts_as_success(self, record):
        return record.state == "succeeded" and record.id not in self._corrected

    def _completed_slot(self, record):
        """Its slot's id, if each part of that slot has succeeded."""
        runs = self._runs_of(record.slot_id)
        parts = {self._first[run.id][0].id for run in runs}
        done = {self._first[run.id][0].id for run in runs if self._counts_as_success(run)}
        return record.slot_id if parts == done else None

    # After every step.

    def check_processes(self):
        held = {}
        for machine in self._world.machines:
            processes = [each for each in machine.processes.values() if not self._in_gap(each)]
            self._check_room(machine, processes)
            for process in processes:
                for promise, claim in _claims(process):
                    if (other := held.setdefault(claim, process)) is not process:
                        self._broken(promise, f"{other} and {process}", process.record.job)

    def _in_gap(self, process):
        """The manual's gap: the process of a node that was taken for dead, until it is back."""
        node, record = process.node, process.record
        if record.id in self.open:
            return False
        if node.is_alive and not (node.has_lapsed or node.token != record.owner):
            self._broken("a node is given up only after a lease", process, record.job)
        is_back = node.machine.is_well_since(self._timeline.now - SETTLED_SECONDS)
        if is_back and not process.stop:
            is_its_own = node.is_alive and node.token == record.owner
            who = "a node that is back" if is_its_own else "a restarted node"
            self._broken(f"{who} keeps or stops its runs", process, record.job)
        return True

    def _check_room(self, machine, processes):
        own = [process for process in processes if process.node is machine.node]
        tasks = sum(process.record.cause == "task" for process in own)
        if len(own) > machine.limits["max_parallel"] or tasks > machine.limits["max_tasks"]:
            self._broken("max-parallel and max-tasks hold", ", ".join(map(str, own)))

    # At the end.

    def check_slots(self, window):
        """A slot is owed if every version of the crontab has it."""
        crontabs = self._world.crontabs
        for name in filter(crontabs.in_every_version, crontabs.names):
            forms = [by_first_names(jobs)[name] for jobs in crontabs.versions]
            shards = set(range(forms[0].options.shards))
            for slot in window:
                is_owed = all(job.schedule.next_after(slot - 1) == slot for job in forms)
                parts = self._slots[name, slot].keys()
                if is_owed and (not parts or (parts & shards and parts != shards)):
                    self._broken("no slot is lost", f"{name} at {slot - NOON}", name)

    def check_steps(self, window):
        """Each slot that a pipeline's head had has a run or a reason at every step."""
        crontabs = self._world.crontabs
        for name in filter(
            crontabs.in_every_version, {"east", "west", "meets"} & {*crontabs.names}
        ):
            spans = [(r.slot, r.last_slot) for r in self.records.values() if r.job == name]
            for slot in (slot for slot in window if slot % 4 == 0):
                if not any(first <= slot <= last for first, last in spans):
                    self._broken("no step is lost", f"{name} at {slot - NOON}", name)

    def check_drained(self, records):
        for record in records:
            if record.id in self.open:
                self._broken("every run ends", f"{record} is still {record.state}", record.job)

    def check_tasks(self):
        firsts = Counter(record.job for record in self.records.values() if record.attempt == 1)
        for name in self.tasks:
            is_dropped = "." in name and name.partition(".")[0] in self.kills
            if firsts[name] > 1 or not (firsts[name] or is_dropped):
                self._broken("a task has one first attempt", f"{name} has {firsts[name]}", name)

    def check_alive(self, since):
        """The cluster works again: every job that needs only time to pass has started."""
        started = {p.record.job for p in self.processes.values() if p.record.slot >= since}
        for job in self._world.crontabs.versions[-1].values():
            if job.name.lower() not in started and not isinstance(job.schedule, After | Reboot):
                self._broken("every job runs again", job.name, job.name)

    def check_agreement(self):
        stored = shapes.state_in_store(self._world.store)
        for machine in self._world.machines:
            for promise, ours, theirs in (
                ("all nodes agree", shapes.state_in_core(machine.node.core), stored),
                ("all journals agree", machine.journal.records(), self.records),
                ("all journals agree", machine.journal.slots, self.slots),
            )[: 1 if self._world.faults.has_lost_writes else None]:  # with Redis's log goes history
                for key in [*ours, *theirs]:
                    if ours.get(key) != theirs.get(key):
                        evidence = f"{machine.name} has {ours.get(key)!r}, not {theirs.get(key)!r}"
                        self._broken(promise, evidence)


def _meaning(job):
    return job and (job.trigger.lower(), job.command)


def _claims(process):
    """What this process must have to itself, each with the promise that says so."""
    record, options = process.record, process.job.options
    if options.lock:
        yield "a lock has one holder", options.lock
    if options.overlap != "allow" or record.is_catch_up:
        machine = record.pin and process.node.machine.name
        yield "runs do not overlap", (record.job, record.shard, machine)
