"""Redis loses writes, and the nodes put back what they know before anything starts."""

import subprocess
from collections import Counter

import pytest

from pycron.cluster.records import FORMAT
from tests.harness import EVERY_SECOND, entry, need_program, until

LONG = "echo $PYCRON_JOB >> $OUT/began; until [ -e $OUT/go ]; do sleep 0.1; done"
TICK = "echo $PYCRON_SCHEDULED_AT >> $OUT/ticks"


class Cluster:
    def __init__(self, make_box, redis):
        self.redis, self.nodes = redis, [make_box() for _ in range(3)]
        self.out = self.nodes[0]
        self.flags = "--redis", redis.url, "--cluster", "c"

    def start(self, text, nodes=None):
        for node in nodes or self.nodes:
            node.env["OUT"] = str(self.out.folder)
            name = f"n{self.nodes.index(node)}"
            node.start(text, *self.flags, "--node", name, "--accept-tasks", "--max-tasks", 1)

    def ask_redis(self, *command):
        cli = [need_program("redis-cli"), "-p", str(self.redis.port), *command]
        subprocess.run(cli, check=True, stdout=subprocess.DEVNULL)

    def crash_redis(self):
        self.redis.process.kill()
        self.redis.process.wait()

    def submit(self, commands):
        self.out.run("submit", "--batch", "-", *self.flags, input="\n".join(commands))

    def wait_for_ticks(self, more=2):
        count = len(self.out.lines("ticks")) + more
        until(lambda: len(self.out.lines("ticks")) >= count)

    def twice(self, name):
        return [line for line, count in Counter(self.out.lines(name)).items() if count > 1]


@pytest.fixture
def cluster(make_box, make_redis):
    return Cluster(make_box, make_redis())


@pytest.mark.parametrize("nodes_restart", [False, True])
@pytest.mark.slow
def test_nothing_repeats_after_a_restart_from_a_snapshot(cluster, nodes_restart):
    text, out = entry("tick", EVERY_SECOND, TICK, "catch-up=all"), cluster.out
    cluster.start(text + entry("idle", "@yearly", "true"))
    gate = "until [ -e $OUT/go ]; do sleep 0.1; done"
    cluster.submit(f"{gate}; echo {number} >> $OUT/tasks" for number in range(400))
    cluster.wait_for_ticks()
    cluster.ask_redis("save")
    out.write("go", "")
    until(lambda: len(out.lines("tasks")) == 400)
    out.run("pause", "idle")
    cluster.wait_for_ticks()
    for node in cluster.nodes if nodes_restart else ():
        node.stop()
    cluster.crash_redis()
    cluster.redis.start()
    if nodes_restart:
        cluster.start(None)
    cluster.wait_for_ticks(8)
    assert cluster.twice("ticks") == cluster.twice("tasks") == []
    assert cluster.nodes[1].job("idle")["state"] == "paused"
    assert "Redis had lost writes" in cluster.nodes[2].run("events").stdout


def test_an_empty_restart_kills_no_run_and_loses_no_task(cluster):
    jobs = [entry(f"long{n}", EVERY_SECOND, LONG, "overlap=skip retries=1") for n in range(6)]
    cluster.start("".join(jobs) + entry("tick", EVERY_SECOND, TICK))
    out, gate = cluster.out, "until [ -e $OUT/go ]; do sleep 0.1; done"
    cluster.submit(f"{gate}; echo {number} >> $OUT/tasks" for number in range(600))
    until(lambda: len(out.lines("began")) == 6)
    cluster.wait_for_ticks()
    cluster.crash_redis()
    cluster.redis.start()
    cluster.wait_for_ticks(4)
    assert len(out.lines("began")) == 6
    assert len(out.runs(None, "running")) >= 9
    out.write("go", "")
    until(lambda: len(out.lines("tasks")) >= 600)
    assert cluster.twice("tasks") == out.runs(None, "interrupted") == []
    assert len(out.json("ls", *cluster.flags)) == 7


def test_slots_that_an_absent_node_may_have_run_are_unknown(cluster):
    text, (first, second, _) = entry("tick", EVERY_SECOND, TICK, "catch-up=all"), cluster.nodes
    cluster.start(text, [first])
    cluster.wait_for_ticks()
    cluster.ask_redis("save")
    cluster.wait_for_ticks(3)
    first.scheduler.kill()
    cluster.crash_redis()
    cluster.redis.start()
    cluster.start(text, [second])
    [unknown] = second.wait_for("tick", "missed")
    assert unknown["reason_code"] == "lost_by_redis"
    cluster.wait_for_ticks()
    assert cluster.twice("ticks") == []


def test_a_node_that_missed_tasks_being_run_does_not_put_them_back(cluster):
    text, (first, second, _), out = entry("tick", EVERY_SECOND, TICK), cluster.nodes, cluster.out
    cluster.start(text, [first, second])
    out.run("pause", "--all")
    cluster.submit(f"echo {number} >> $OUT/tasks" for number in range(20))
    until(lambda: "20" in second.run("ps").stdout)
    second.stop()
    out.run("resume", "--all")
    until(lambda: len(out.runs(None, "succeeded")) > 22)
    first.stop()
    cluster.ask_redis("del", f"pycron:{{c}}:v{FORMAT}:log")
    cluster.start(text, [second])
    cluster.wait_for_ticks()
    cluster.crash_redis()
    cluster.redis.start()
    cluster.wait_for_ticks(3)
    assert len(out.lines("tasks")) == 20


def test_a_node_that_returns_late_brings_the_pause_that_only_it_saw(cluster):
    text, (first, second, _) = entry("tick", EVERY_SECOND, TICK), cluster.nodes
    cluster.start(text, [first, second])
    second.stop()
    cluster.ask_redis("save")
    first.run("pause", "tick")
    first.stop()
    cluster.crash_redis()
    cluster.redis.start()
    cluster.start(text, [second])
    cluster.wait_for_ticks()
    cluster.start(text, [first])
    until(lambda: second.job("tick")["state"] == "paused")


def test_a_failure_that_is_reported_after_a_restart_is_retried(cluster):
    command = f"{LONG}; exit 1"
    text, out = entry("a", "@manual", command, "retries=1 retry-delay=0s"), cluster.out
    cluster.start(text, [out])
    out.run("trigger", "a")
    until(lambda: out.lines("began"))
    cluster.crash_redis()
    out.write("go", "")
    out.stop()
    cluster.redis.start()
    cluster.start(text, [out])
    until(lambda: len(out.lines("began")) == 2)


@pytest.mark.parametrize("others_restart", [False, True])
def test_a_node_that_had_stopped_does_not_come_back_as_dead(cluster, others_restart):
    text, (*others, leaver) = entry("tick", EVERY_SECOND, TICK), cluster.nodes
    cluster.start(text)
    until(lambda: len(cluster.out.nodes()) == 3)
    cluster.ask_redis("save")
    leaver.stop()
    until(lambda: all(len(node.nodes()) == 2 for node in others))
    for node in others if others_restart else ():
        node.stop()
    cluster.crash_redis()
    cluster.redis.start()
    if others_restart:
        cluster.start(None, others)
    cluster.wait_for_ticks(3)
    listed = cluster.out.json("nodes", "--all", *cluster.flags)
    assert [(node["name"], node["state"]) for node in listed] == [("n0", "up"), ("n1", "up")]
