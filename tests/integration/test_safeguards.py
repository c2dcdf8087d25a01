"""Promises that matter only when something goes wrong, so that no other test would miss them."""

import signal
import subprocess
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.harness import (
    EVERY_SECOND,
    clean_up_after_faketime,
    entry,
    is_gone,
    is_unbroken,
    need_program,
    tick,
    until,
)

# A node is taken for dead after a lease, and later on a busy machine.
UNTIL_DEAD = 60
SIGN = "echo $PYCRON_NODE $$ >> $OUT/$PYCRON_JOB"
SIGN_AND_HOLD = f"{SIGN}; until [ -e $OUT/go ]; do sleep 0.1; done"


class Clock:
    """A wall clock for the nodes that are added through it, and for nothing else."""

    def __init__(self, cluster):
        self._cluster, self._pids = cluster, []
        self._file = cluster.shared.folder / "clock"
        self.set(0)

    def set(self, ahead):
        self._cluster.shared.write("clock.new", f"{round(ahead):+}\n").rename(self._file)

    def add_node(self, name, text):
        ask = [need_program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
        prefix = [
            "env",
            f"LD_PRELOAD={subprocess.check_output(ask, text=True).strip()}",
            f"FAKETIME_TIMESTAMP_FILE={self._file}",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ]
        node = self._cluster.add(name, text, prefix=prefix)
        self._pids.append(node.scheduler.pid)
        return node

    def close(self):
        for pid in self._pids:
            clean_up_after_faketime(pid)


@pytest.fixture
def clock(cluster):
    with closing(Clock(cluster)) as clock:
        yield clock


def begin(cluster, node, job):
    """Triggers a job that signs, and gives the node and the process that it ran as."""
    before = len(cluster.written(job))
    node.run("trigger", job)
    [[name, pid]] = until(lambda: cluster.written(job)[before:])
    return name, int(pid)


def states(node, job):
    return sorted(run["state"] for run in node.runs(job))


def test_a_start_is_on_record_before_the_job_can_do_anything(box):
    # The shell's own commands only, so that the scheduler dies the moment that the job exists.
    command = "echo $PYCRON_SCHEDULED_AT >> ran; read pid < victim && kill -9 $pid"
    box.write("crontab", entry("fatal", EVERY_SECOND, command, "catch-up=all"))
    for _ in range(3):
        scheduler = box.start()
        box.write("victim", f"{scheduler.pid}\n")
        until(lambda scheduler=scheduler: is_gone(scheduler.pid))
        (box.folder / "victim").unlink()
        assert scheduler.wait() == -signal.SIGKILL
    box.start()
    caught_up = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 1))
    until(lambda: max(box.lines("ran"), default="") >= caught_up)
    assert box.stop() == 0
    # A start waits only 100 ms for the journal, which a busy machine may overrun once.
    assert len(box.lines("ran")) - len(set(box.lines("ran"))) <= 1, box.read("ran")


@pytest.mark.short_waits
def test_a_node_that_accepts_no_tasks_does_not_run_a_tasks_hook(cluster):
    def hook(name):
        return f"notify-command=echo {name} >> {cluster.shared.folder}/alerts"

    text = entry("job", "@manual", SIGN_AND_HOLD, f"'{hook('job')}'")
    worker = cluster.add("worker", text, "--accept-tasks")
    # A success, since an earlier failure might hold back the alert that matters.
    worker.run("submit", "-o", hook("task-on-worker"), "-o", "notify-on=success", "--", "true")
    until(lambda: cluster.written("alerts"))
    begin(cluster, worker, "job")
    command = "echo begun >> $OUT/task; exec sleep 300"
    task = worker.json("submit", "-o", hook("task"), "--", "sh", "-c", command)["name"]
    until(lambda: cluster.written("task"))
    bystander = cluster.add("bystander", text)

    worker.close()
    bystander.wait_for(task, "interrupted", timeout=UNTIL_DEAD)
    until(lambda: "job" in cluster.shared.lines("alerts"))  # it does run its own crontab's hooks
    assert bystander.stop() == 0  # which waits for any hook that is under way
    assert cluster.shared.lines("alerts") == ["task-on-worker", "job"]


def test_a_cluster_does_not_fill_a_slot_again_when_a_clock_goes_back(cluster, clock):
    text = tick() + entry("time", "@manual", "date +\\%s >> $OUT/time")
    node = clock.add_node("a", text)
    cluster.more(3)
    first = cluster.slots()[0]
    # Ahead first: a step back of under a minute repeats nothing even without a cluster.
    clock.set(600)
    until(lambda: cluster.slots()[-1] > first + 600)

    def time_on_the_node():
        node.run("trigger", "time", "--wait")
        return int(cluster.written("time")[-1][0])

    clock.set(first - 1 - time.time())
    assert time_on_the_node() < first + 600
    until(lambda: time_on_the_node() > first + 2)
    clock.set(1200)
    until(lambda: cluster.slots()[-1] > first + 1200)
    assert [slot for slot, runs in Counter(cluster.slots()).items() if runs > 1] == []


def test_a_node_whose_clock_is_far_from_rediss_stands_aside(cluster, clock):
    punctual = cluster.add("punctual", tick())
    clock.set(600)
    early = clock.add_node("early", tick())
    cluster.more(4)
    slots = cluster.slots()
    assert slots[-1] <= time.time()
    assert is_unbroken(slots[:-1])
    nodes = {node["name"]: node["state"] for node in punctual.json("nodes")}
    assert nodes == {"punctual": "up", "early": "aside"}
    assert "clock" in early.run("health", expect=1).stdout
    punctual.run("health")


@pytest.mark.short_waits
def test_a_node_that_comes_back_gives_up_runs_whose_lock_or_turn_has_gone_to_another(cluster):
    options = {"locked": "lock=db", "rival": "lock=db", "alone": "overlap=skip", "free": ""}
    text = "".join(entry(job, "@manual", SIGN_AND_HOLD, options[job]) for job in options)
    a = cluster.add("a", text)
    old = {job: begin(cluster, a, job)[1] for job in ("locked", "alone", "free")}
    b = cluster.add("b", text)
    a.scheduler.send_signal(signal.SIGSTOP)
    b.wait_for(None, "interrupted", 3, timeout=UNTIL_DEAD)
    new = [begin(cluster, b, job)[1] for job in ("rival", "alone")]

    a.scheduler.send_signal(signal.SIGCONT)
    until(lambda: is_gone(old["locked"]))
    until(lambda: is_gone(old["alone"]))
    b.wait_for("free", "running")
    assert not any(map(is_gone, [old["free"], *new]))
    cluster.shared.write("go", "")
    b.wait_for(None, "succeeded", 3)
    assert {job: states(b, job) for job in options} == {
        "locked": ["interrupted"],
        "rival": ["succeeded"],
        "alone": ["interrupted", "succeeded"],
        "free": ["succeeded"],
    }


def test_a_node_does_not_start_a_run_of_a_definition_that_it_does_not_have(cluster):
    def crontab(version):
        edited = entry("edited", "@manual", f"echo {version} >> $OUT/edited")
        return entry("unchanged", "@manual", SIGN) + edited

    cluster.add("old", crontab("old"))
    text = crontab("new") + entry("added", "@manual", SIGN_AND_HOLD)
    new = cluster.add("new", text, "--max-parallel", 1)
    assert begin(cluster, new, "added")[0] == "new"

    # Only the old node has room. By taking the later run, it shows that it has passed these over.
    new.run("trigger", "edited")
    new.run("trigger", "added")
    assert begin(cluster, new, "unchanged")[0] == "old"
    new.wait_for("unchanged", "succeeded")
    cluster.shared.write("go", "")
    new.wait_for(None, "succeeded", 4)
    assert cluster.written("edited") == [["new"]]
    assert [node for node, _ in cluster.written("added")] == ["new", "new"]


@pytest.mark.short_waits
def test_a_run_that_was_meant_for_one_node_ends_when_that_node_dies(cluster):
    text = entry("holder", "@manual", SIGN_AND_HOLD, "lock=db")
    text += entry("everywhere", "@manual", SIGN, "nodes=all lock=db")
    survivor = cluster.add("survivor", text)
    begin(cluster, survivor, "holder")
    doomed = cluster.add("doomed", text)
    until(lambda: len(survivor.nodes()) == 2)
    survivor.run("trigger", "everywhere")
    survivor.wait_for("everywhere", "queued", 2)

    doomed.close()  # with nothing running on it, so that only the waiting run names it
    survivor.wait_for("everywhere", "missed", timeout=UNTIL_DEAD)
    cluster.shared.write("go", "")
    survivor.wait_for("everywhere", "succeeded")
    assert states(survivor, "everywhere") == ["missed", "succeeded"]
    assert [node for node, _ in cluster.written("everywhere")] == ["survivor"]
