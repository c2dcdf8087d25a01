"""`pycron restart` at random moments, under jobs that write down all that they do."""

import contextlib
import json
import math
import random
import re
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from benchmarks.chaos import SHOWN, keep
from benchmarks.ledger import judge_slots, judge_tasks, second
from benchmarks.measure import header, row, scratch, sleep_until, sleep_until_phase, window
from tests.harness import Hook, RedisServer, entry, need_namespaces, until

RESTARTS = 200
SETTLE_SECONDS = 15  # for the last long run, retry, follower and message
TIMEOUT_SECONDS = 2
ALONE, AS_INIT, AS_NODE = SETTINGS = "Alone", "As process 1", "As one of two nodes"
HALVES = "Zq7wKx2m", "Vb9rTn4p"
IDLE = entry("idle", "@manual", "true")

# Every run is this script. It notes its start and its exit status, and keeps a copy of its output.
WORK = r"""
kind=$1 id=$PYCRON_RUN_ID
set -- /proc/$$/fd/*
echo $id $PYCRON_JOB $PYCRON_SCHEDULED_AT $PYCRON_ATTEMPT $(date +%s.%N) $# >> ledger
out() { echo "$1" >> wrote/$id.stdout; echo "$1"; }
err() { echo "$1" >> wrote/$id.stderr; echo "$1" >&2; }
end() { echo $1 >> wrote/$id.status; exit $1; }
out "<$id/0>"
case $kind in
chatty)
    for step in $(seq 15); do
        for line in 1 2 3 4 5 6 7 8; do out "<$id/$step.$line>"; done
        err "<$id/$step>"
        sleep 0.1
        printf %s "${API_TOKEN%????????}"
        sleep 0.3
        echo "${API_TOKEN#????????}"
        echo '***' >> wrote/$id.stdout
    done
    end $((id % 100));;
slow)
    trap 'out "<$id/1>"; sleep 0.3; end 9' TERM
    sleep 60 & wait
    end 1;;
retrying) sleep 0.3; end $((2 - PYCRON_ATTEMPT));;
first) sleep 0.7; echo SLOT=$PYCRON_SCHEDULED_AT >> $PYCRON_OUTPUT;;
following)
    sleep 0.3
    [ "$PYCRON_IN_SLOT" = $PYCRON_SCHEDULED_AT ] || end 1
    [ -z "$PYCRON_OUTPUT" ] || echo SLOT=$PYCRON_IN_SLOT >> $PYCRON_OUTPUT;;
leaving) sleep 1 & ;;
telling) sleep 0.5; end $((id % 2 * 3));;
task) sleep 0.4;;
esac
end 0
"""


class Job(NamedTuple):
    kind: str
    period: int
    options: str = ""
    after: str | None = None


JOBS = {
    "tick1": Job("plain", 1),
    "tick2": Job("plain", 1, "catch-up=all"),
    "anywhere": Job("plain", 1),  # in a cluster, the only one that either node may run
    "chatty": Job("chatty", 4),
    "slow": Job("slow", 3, f"timeout={TIMEOUT_SECONDS}s"),
    "retrying": Job("retrying", 3, "retries=1 retry-delay=1s"),
    "first": Job("first", 3),
    "middle": Job("following", 3, after="first"),
    "last": Job("following", 3, after="middle"),
    "leaving": Job("leaving", 4),
    "pinged": Job("telling", 5, "ping=http://{address}/ping"),
    "hooked": Job("plain", 3, "notify-on=success notify-command='sleep 0.1; cat >> hooks'"),
}


class Start(NamedTuple):
    """A line of the ledger."""

    run: int
    job: str
    slot: str
    attempt: int
    at: float
    descriptors: int

    @classmethod
    def read(cls, line):
        run, job, slot, attempt, at, descriptors = line.split()
        return cls(int(run), job, slot, int(attempt), float(at), int(descriptors))


class Trial:
    """One setting. The first of `nodes` is restarted, and every run writes in its folder."""

    def __init__(self, setting, nodes, hook, cluster):
        self.setting, self.nodes, self.hook, self.cluster = setting, nodes, hook, cluster
        self.box = nodes["one"]
        self.accepted, self.wrong = {}, []
        self.restarts = self.handed_over = 0

    def crontab(self):
        text = f"API_TOKEN={''.join(HALVES)}\n{IDLE}"
        for name, job in JOBS.items():
            trigger = f"@after {job.after}" if job.after else f"*/{job.period} * * * * *"
            options = f"cwd={self.box.folder} {job.options.format(address=self.hook.address)}"
            if self.cluster and name != "anywhere":
                options += " tags=one"
            text += entry(name, trigger, f"exec sh work {job.kind} # {name}", options)
        return text

    def start(self):
        self.box.write("work", WORK)
        (self.box.folder / "wrote").mkdir()
        prefix = ["unshare", "-pf", "--mount-proc"] if self.setting == AS_INIT else []
        for name, node in self.nodes.items():
            flags = ["--node", name, "--keep", 10**6, "--keep-failures", 10**6]
            if self.cluster:
                flags += [*self.cluster, "--tags", name, "--accept-tasks"]
            node.start(IDLE, *flags, prefix=prefix)
        top = psutil.Process(self.box.scheduler.pid)
        self.scheduler = top.children()[0] if prefix else top

    def load(self, text):
        for node in self.nodes.values():
            node.write("crontab", text)
            node.run("reload")

    def descriptors_at_rest(self):
        """Count them once no child is left, not even a dead one."""
        until(lambda: not self.scheduler.children(), timeout=30)
        counts = []
        for _ in range(10):  # one may be open, or closed, only for a moment
            time.sleep(0.3)
            counts.append(self.scheduler.num_fds())
        return statistics.median_low(counts)

    def run(self, count, seconds, seed):
        self.start()
        self.descriptors_before = self.descriptors_at_rest()
        self.load(self.crontab())
        opening = window(0, after=2).start
        sleep_until(opening)
        is_over = threading.Event()
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(self.keep_submitting, is_over)
            try:
                self.keep_restarting(
                    count, opening + seconds, random.Random(f"{seed} {self.setting}")
                )
            finally:
                is_over.set()
            submitting.result()
        self.window = range(opening, int(time.time()) + 2)
        sleep_until(self.window.stop + SETTLE_SECONDS)
        self.load(IDLE)
        self.descriptors_after = self.descriptors_at_rest()

    def keep_restarting(self, count, deadline, pick):
        for _ in range(count):
            if time.time() > deadline:
                return
            # The rehearsal's length varies, which spreads the `exec` over the second too.
            sleep_until_phase(0.5, pick.uniform(0, 0.5))
            done = self.box.run("restart", "--json", expect=None)
            if done.returncode:
                self.wrong.append(("restart refused", done.stderr.strip()))
            else:
                self.restarts += 1
                self.handed_over += json.loads(done.stdout)["runs"]

    def keep_submitting(self, is_over):
        batch = f"cd {self.box.folder} && exec sh work task\n" * 3
        while not is_over.wait(3):
            done = self.box.run("submit", "--json", "--batch", "-", input=batch, expect=None)
            if done.returncode:
                self.wrong.append(("task refused", done.stderr.strip()))
            else:
                stem = json.loads(done.stdout)["name"]
                self.accepted |= {f"{stem}.{line}": time.time() for line in (1, 2, 3)}

    def judge(self):
        """Add to `wrong`, and return the figures by their titles."""
        starts = [Start.read(line) for line in self.box.lines("ledger")]
        records = [
            record
            for name, node in self.nodes.items()
            for record in node.runs()
            if record["node"] == name
        ]
        due = [
            (name, at) for name, job in JOBS.items() for at in self.window if not at % job.period
        ]
        judged = [
            start for start in starts if start.job not in JOBS or second(start.slot) in self.window
        ]
        self.wrong += self.wrong_starts(due, starts, records)
        self.wrong += self.wrong_records(judged, records)
        self.wrong += self.wrong_logs(judged)
        self.wrong += self.wrong_messages(judged)
        self.wrong += self.leaks(starts)
        on_a_schedule = {name for name, job in JOBS.items() if not job.after}
        firsts = [each for each in judged if each.job in on_a_schedule and each.attempt == 1]
        jobs = Counter(start.job for start in judged)
        return {
            "Restarts": self.restarts,
            "Seconds": len(self.window),
            "Live runs handed over": self.handed_over,
            "Slots": len(due),
            "Tasks": len(self.accepted),
            "Runs": len(judged),
            "Bytes of output": sum(len("".join(self.printed(start))) for start in judged),
            "Pings and hooks": 2 * jobs["pinged"] + jobs["hooked"],
            "Lost, repeated or wrong": len(self.wrong),
            "Latest start (ms)": max(each.at - second(each.slot) for each in firsts) * 1000,
            "Descriptors before": self.descriptors_before,
            "Descriptors after": self.descriptors_after,
        }

    def printed(self, start):
        return [self.box.read(f"wrote/{start.run}.{stream}") for stream in ("stdout", "stderr")]

    def status(self, start):
        text = self.box.read(f"wrote/{start.run}.status")
        return int(text) if text else None

    def wrong_starts(self, due, starts, records):
        """Every slot and task must start once. No recorded reason excuses one that did not."""
        lines = [f"{each.job} {each.slot} {each.attempt}" for each in starts if each.job in JOBS]
        for slot, finding in judge_slots(due, lines, records, 0, outages=[]).items():
            if finding.is_wrong:
                yield f"slot: {finding.value}", slot
        tasks = [start.job for start in starts if start.job not in JOBS]
        for task, finding in judge_tasks(self.accepted, tasks, [], 0).items():
            if finding.is_wrong:
                yield f"task: {finding.value}", task
        retried = {(each.job, second(each.slot)) for each in starts if each.attempt > 1}
        owed = {slot for slot in due if slot[0] == "retrying"}
        for slot in (retried & set(due)) ^ owed:
            yield "retry lost or not owed", slot

    def wrong_records(self, starts, records):
        by_id, started = {record["id"]: record for record in records}, {each.run for each in starts}
        for record in records:
            is_due = record["job"] in JOBS and second(record["scheduled_at"]) in self.window
            if is_due and record["id"] not in started:
                yield "recorded, but did not run", record
        for start in starts:
            if record := by_id.get(start.run):
                yield from self.wrong_record(start, record)
            else:
                yield "not in the journal", start

    def wrong_record(self, start, record):
        status = self.status(start)
        state = "timed_out" if start.job == "slow" else "failed" if status else "succeeded"
        if (record["state"], record["exit_code"]) != (state, status):
            yield "wrong ending", (start, status, record["state"], record["exit_code"])
        if [record["stdout"], record["stderr"]] != self.printed(start):
            yield "wrong output", start
        if start.job in JOBS and JOBS[start.job].after and status:
            yield "value lost", start

    def wrong_logs(self, starts):
        log = "".join(node.log for node in self.nodes.values())
        numbered = re.compile(r"<\d+/[\d.]+>")
        logged = Counter(numbered.findall(log))
        for start in starts:
            for line in numbered.findall("".join(self.printed(start))):
                if logged[line] != 1:
                    yield f"line logged {logged[line]} times", line
        for line in log.splitlines():
            if any(half in line for half in HALVES):
                yield "secret in the log", line
            if "Traceback" in line:
                yield "error in pycron", line

    def wrong_messages(self, starts):
        hooks = Counter(json.loads(line)["run"] for line in self.box.lines("hooks"))
        paths = Counter(path for path, _, _ in self.hook.requests)
        for start in starts:
            if start.job == "hooked" and hooks[start.run] != 1:
                yield f"hook called {hooks[start.run]} times", start
            if start.job == "pinged":
                line = f"<{start.run}/0>".encode()
                ends = [path for path, body, _ in self.hook.requests if line in body]
                query = ends[0].partition("?")[2] if ends else ""
                is_right = ends == [f"/ping/{self.status(start)}?{query}"]
                if not is_right or paths[f"/ping/start?{query}"] != 1:
                    yield "wrong pings", (start, ends)

    def leaks(self, starts):
        if self.descriptors_after > self.descriptors_before:
            yield "descriptors leaked", self.descriptors_after - self.descriptors_before
        for start in starts:
            if start.descriptors > starts[0].descriptors:
                yield "a run inherited descriptors", start

    def report(self):
        for kind, count in Counter(kind for kind, _ in self.wrong).items():
            print(f"\n{self.setting}: {count:,} × {kind}")
            for what in [what for each, what in self.wrong if each == kind][:SHOWN]:
                print(f"- {what!s:.400}")


def try_setting(setting, options):
    """Return its figures, and whether it passed."""
    with contextlib.ExitStack() as stack:
        names = ("one", "two") if setting == AS_NODE else ("one",)
        nodes = {name: stack.enter_context(scratch()) for name in names}
        hook, cluster = stack.enter_context(Hook()), ()
        stack.callback(hook.shutdown)
        if setting == AS_NODE:
            server = RedisServer(nodes["one"].folder / "redis")
            stack.callback(server.stop)
            cluster = "--redis", server.url, "--cluster", "bench"
        trial, has_passed = Trial(setting, nodes, hook, cluster), False
        try:
            count = max(1, round(RESTARTS * options.scale))
            trial.run(count, options.seconds or math.inf, options.seed)
            figures = trial.judge()
            has_passed = not trial.wrong
        finally:
            if not has_passed:
                trial.report()
                print(f"\n{setting}: seed {options.seed} failed. See {keep(nodes)}")
    return figures, has_passed


def restarts(options):
    """`pycron restart` at random moments, in three settings side by side"""
    need_namespaces()
    with ThreadPoolExecutor(len(SETTINGS)) as pool:
        results = pool.map(lambda setting: try_setting(setting, options), SETTINGS)
        columns, passes = zip(*results, strict=True)
    header("", *SETTINGS)
    for title in columns[0]:
        row(title, *(column[title] for column in columns))
    if not all(passes):
        raise SystemExit(1)


WORKLOADS = [restarts]
