"""Three nodes on a Redis that is killed, restored, filled and failed over at random."""

import contextlib
import itertools
import json
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks import verdict
from benchmarks.ledger import Finding
from benchmarks.measure import STAMP, header, row, scratch
from benchmarks.servers import Servers
from benchmarks.verdict import LONG_SECONDS, RESUME_SECONDS, UNSEEN, Task, Wrong
from tests.harness import EVERY_SECOND, entry, until

TASKS_A_SECOND = 45
SETTLE_SECONDS = 20  # for leases, delayed tasks and catching up
SHOWN = 3  # findings of each kind

WRITE = "echo $PYCRON_JOB $PYCRON_SCHEDULED_AT $PYCRON_ATTEMPT >> ledger"
LONG = (
    'run="$PYCRON_JOB $PYCRON_NODE $(date +%s.%N)"; echo $run >> long; '
    f"sleep {LONG_SECONDS} && echo $run $(date +%s.%N) >> long"
)
KINDS = {
    "plain": (183, WRITE, ""),
    "catching-up": (10, WRITE, "catch-up=all"),
    "retrying": (10, f"{WRITE}; test $PYCRON_ATTEMPT = 2", "retries=1 retry-delay=1s"),
    "long": (6, f"{WRITE}; {LONG}", "overlap=skip"),
    "clock": (1, f"{WRITE}; {STAMP}", ""),
}
JOBS = {f"{kind}{number}": job for kind, (count, *job) in KINDS.items() for number in range(count)}


class Trial:
    """The seed decides the faults, their order and their lengths."""

    def __init__(self, shared, nodes, servers, seed):
        self.shared, self.nodes, self.servers = shared, nodes, servers
        self.pick = random.Random(seed)
        self.cluster = "--redis", servers.url, "--cluster", "bench"
        self.accepted, self.done = {}, Counter()
        self.events, self.losses, self.stops, self.problems = [], [], [], []
        self.new_masters, self.freed = [], []

    def run(self, seconds):
        text = "".join(
            entry(name, EVERY_SECOND, command, f"cwd={self.shared.folder} {options}")
            for name, (command, options) in JOBS.items()
        )
        for name, node in self.nodes.items():
            node.write("crontab", text)
            self.start(name)
        until(lambda: self.shared.lines("stamps"))
        opening = int(time.time()) + 2
        self.window = range(opening, opening + seconds)
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(self.keep_submitting)
            try:
                self.inflict()
            except Exception as error:  # what happened until then is still worth judging
                self.problems.append(Wrong(time.time(), "the faults stopped", f"{error!r:.300}"))
            submitting.result()
        time.sleep(max(0, self.window.stop - time.time()) + SETTLE_SECONDS)

    def start(self, name):
        flags = "--node", name, "--accept-tasks", "--max-tasks", 8, "--keep", 10**6
        self.nodes[name].start(None, *self.cluster, *flags)

    def note(self, what):
        self.events.append((time.time(), what))
        return self.events[-1][0]

    def keep_submitting(self):
        """Refused tasks are made up for with new ones, so that the total is known beforehand."""
        delays = itertools.cycle([0, 0, 8])
        while (now := time.time()) < self.window.stop:
            owed = int((now - self.window.start + 3) * TASKS_A_SECOND) - len(self.accepted)
            if owed > 0:
                try:
                    self.submit(min(owed, 500), next(delays))
                except (subprocess.TimeoutExpired, AssertionError) as error:
                    self.problems.append(Wrong(now, "submit hung or crashed", repr(error)[-300:]))
            time.sleep(2)

    def submit(self, count, delay):
        began = time.time()
        tokens = [f"{began:.3f}/{line}" for line in range(1, count + 1)]
        batch = "".join(f"echo {token} >> tasks\n" for token in tokens)
        flags = *self.cluster, "--json", "--batch", "-", *["--in", f"{delay}s"] * bool(delay)
        done = self.shared.run("submit", *flags, input=batch, expect=None)
        if done.returncode == 0:
            name, now = json.loads(done.stdout)["name"], time.time()
            for line, token in enumerate(tokens, 1):
                self.accepted[token] = Task(f"{name}.{line}", began, now, delay)

    def inflict(self):
        """Each round has every fault once."""
        faults = [self.old_snapshot, self.empty_restart, self.failover, self.full, self.restart]
        time.sleep(max(0, self.window.start - time.time()))
        while True:
            for fault in self.pick.sample(faults, len(faults)):
                # Half of the blows are aimed at the moments in which slots are claimed.
                phase = self.pick.uniform(0, self.pick.choice([0.08, 1]))
                time.sleep(self.pick.randint(0, 3) + (phase - time.time()) % 1)
                if time.time() > self.window.stop - 3:
                    return
                fault()
                self.done[fault.__name__] += 1
                self.servers.settle()
                self.wait_for_a_start()

    def wait_for_a_start(self):
        """Otherwise the next fault would be counted in the time that this one cost."""
        since = max(self.new_masters + self.freed, default=0)
        with contextlib.suppress(AssertionError):
            until(lambda: float(self.shared.lines("stamps")[-1]) > since, RESUME_SECONDS + 1)

    @contextlib.contextmanager
    def node_away(self, chance=1):
        name, number = self.pick.choice(list(self.nodes)), self.pick.choice(["SIGTERM", "SIGKILL"])
        if self.pick.random() >= chance:
            yield
            return
        since = self.note(f"{name} gets {number}")
        self.nodes[name].stop(signal.Signals[number])
        yield
        self.start(name)
        self.stops.append((name, since, self.note(f"{name} is back")))

    def restart(self):
        with self.node_away():
            time.sleep(self.pick.uniform(0, 2))

    def kill_master(self):
        self.servers.kill()
        self.losses.append(self.note("master killed"))

    def restart_master(self, snapshot, what):
        self.kill_master()
        with self.node_away(chance=0.25):
            time.sleep(self.pick.uniform(0.5, 1))
            self.servers.restart(snapshot)
            self.new_masters.append(self.note(what))

    def old_snapshot(self):
        snapshot = self.servers.snapshot()
        self.note("snapshot saved")
        time.sleep(self.pick.randint(2, 6))
        self.restart_master(snapshot, "master back from the snapshot")

    def empty_restart(self):
        self.restart_master(None, "master back empty")

    def failover(self):
        self.servers.hold_replica_back()
        self.note("replica falls behind")
        time.sleep(self.pick.randint(1, 3))
        self.kill_master()
        with self.node_away(chance=0.25):
            self.servers.promote()
            self.new_masters.append(self.note("replica promoted"))
        self.servers.start(self.servers.replica)

    def full(self):
        self.note("a tenant fills Redis")
        self.servers.fill(self.pick.randint(2, 6))
        self.freed.append(self.note("the tenant leaves"))

    def judge(self):
        """Prints the tables, and gives what is wrong."""
        # Journals are read while the nodes live: a stop would give every stuck run a reason.
        records = [record for node in self.nodes.values() for record in node.runs()]
        lines, due = self.shared.lines, list(itertools.product(JOBS, self.window))
        slots, wrong = verdict.slots(due, lines("ledger"), records)
        tasks, wrong_tasks = verdict.tasks(self.accepted, lines("tasks"), records, self.losses)
        retrying = [slot for slot in due if slot[0].startswith("retrying")]
        wrong += wrong_tasks + verdict.lost_retries(retrying, lines("ledger"), records)
        runs = verdict.long_runs(lines("long"))
        wrong += verdict.disturbed(runs, self.window, self.stops)
        waits = verdict.resumptions(self.new_masters, lines("stamps"))
        wrong += verdict.slow(waits | verdict.resumptions(self.freed, lines("stamps")))
        print(", ".join(f"{n} × {name.replace('_', ' ')}" for name, n in self.done.items()) + "\n")
        shown = Finding.RAN, Finding.EXPLAINED, Finding.TWICE, Finding.UNEXPLAINED
        header("", "Due", *(titles := [*(each.value for each in shown), UNSEEN]))
        for kind, counts in (("Slots", slots), ("Tasks", tasks)):
            row(kind, counts.total(), *(counts[title] for title in titles))
        killed = sum(each.kind == "healthy run killed" for each in wrong)
        print(f"\nHealthy runs killed: {killed} of {len(runs)} long ones.")
        print(f"Longest from a new master to a start: {max(waits.values(), default=0):.1f} s.")
        return sorted(wrong + self.problems + list(self.left_undone(runs)))

    def left_undone(self, runs):
        end = self.window.stop
        if not (runs and self.accepted):
            yield Wrong(end, "nothing to judge", "no long run started, or no task was accepted")
        for name, node in self.nodes.items():
            if node.scheduler.poll() is not None:
                yield Wrong(end, "node died", name)

    def report(self, wrong):
        def line(at, text):
            return f"{at - self.window.start:.1f} s: {text}"

        for kind, count in Counter(each.kind for each in wrong).items():
            print(f"\n{count:,} × {kind}")
            by_second = {int(each.at): each for each in wrong[::-1] if each.kind == kind}
            for each in sorted(by_second.values())[:SHOWN]:
                near = [line(*event) for event in self.events if -5 < event[0] - each.at < 10]
                print(f"- {line(each.at, each.what)} (near {'; '.join(near) or 'no fault'})")
        timeline = sorted(self.events + [(at, f"{kind}: {what}") for at, kind, what in wrong])
        self.shared.write("findings", "".join(f"{at:.3f} {line(at, it)}\n" for at, it in timeline))


def keep(boxes):
    kept = tempfile.mkdtemp(prefix="pycron-failed-")
    for box in boxes.values():
        box.close()
    for name, box in boxes.items():
        shutil.copytree(box.folder, f"{kept}/{name}", ignore=shutil.ignore_patterns("*.sock"))
    return kept


def redis(options):
    """Three nodes, while Redis is killed, restored, filled and failed over"""
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(scratch())
        nodes = {f"node{number}": stack.enter_context(scratch()) for number in (1, 2, 3)}
        servers = stack.enter_context(contextlib.closing(Servers(shared, not options.no_sentinel)))
        trial, wrong = Trial(shared, nodes, servers, options.seed), True
        try:
            trial.run(options.seconds or round(240 * options.scale))
            if wrong := trial.judge():
                trial.report(wrong)
        finally:
            if wrong:
                print(f"\nSeed {options.seed} failed. See {keep(nodes | {'shared': shared})}")
    if wrong:
        raise SystemExit(1)


WORKLOADS = [redis]
