"""Several real schedulers on one real Redis."""

import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from itertools import pairwise

import pytest
from redis import Redis

from pycron.cluster.connection import Connection
from pycron.cluster.members import LEASE
from pycron.cluster.mirror import Mirror
from pycron.cluster.records import FORMAT
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.control.protocol import encode_request
from pycron.journal.reader import Journal
from pycron.model.orders import Trigger
from tests.harness import (
    EVERY_SECOND,
    SHORT_WAITS,
    Link,
    clean_up_after_faketime,
    entry,
    free_port,
    is_gone,
    is_unbroken,
    need_program,
    tick,
    until,
)


def test_each_slot_runs_once_and_every_node_sees_it(cluster, redis):
    text = (
        tick()
        + entry("boot", "@reboot", "echo hello from $PYCRON_NODE")
        + entry("loop", "@delay 2s", "true")
    )
    a, b, c = (cluster.add(name, text) for name in "abc")
    until(lambda: {line[1] for line in cluster.written()} == set("abc"), 40)
    assert is_unbroken(cluster.slots())
    for reader, flags in ((a, ()), (c, ()), (cluster.shared, cluster.flags)):
        assert [run["stdout"] for run in reader.runs("boot", None, *flags)] == [
            f"hello from {n}\n" for n in "abc"
        ]
    starts = [
        datetime.fromisoformat(run["started_at"]).timestamp() for run in b.runs("loop", "succeeded")
    ]
    assert all(later - earlier >= 2 for earlier, later in pairwise(starts))
    cluster.shared.run("pause", "tick", *cluster.flags)
    until(lambda: b.job("tick")["state"] == "paused")
    assert "paused" in until(lambda: not (why := c.json("why", "tick"))["ran"] and why)["reason"]
    with closing(Redis.from_url(redis.url)) as client:
        assert all(client.ttl(key) != -1 for key in client.scan_iter())
        assert b"echo" not in b"".join(client.dump(key) or b"" for key in client.scan_iter())


def test_nodes_two_seconds_apart_run_a_slot_once(cluster, request):
    faketime = need_program("faketime")
    cluster.add("a", tick())
    ahead = cluster.add("b", tick(), prefix=[faketime, "--exclude-monotonic", "-m", "-f", "+2s"])
    request.addfinalizer(lambda: clean_up_after_faketime(ahead.scheduler.pid))
    cluster.more(6)
    assert is_unbroken(cluster.slots()[:-3])
    assert len(set(cluster.slots())) == len(cluster.slots())
    assert 1.5 < ahead.json("nodes")[1]["clock_skew"] < 2.5


def test_all_nodes_shards_tags_and_tasks(cluster):
    text = (
        entry("all", "@manual", "echo $PYCRON_NODE", "nodes=all")
        + entry("split", "@manual", "echo $PYCRON_SHARD/$PYCRON_SHARDS", "shards=4")
        + entry("gpu", "@manual", "echo $PYCRON_NODE", "tags=gpu")
    )
    a = cluster.add("a", text)
    a.run("trigger", "gpu")
    assert "tags gpu" in a.json("why", "gpu")["reason"]
    assert (
        "--accept-tasks"
        in cluster.shared.run("submit", *cluster.flags, "--", "printenv", "PYCRON_NODE").stderr
    )
    cluster.add("b", text, "--tags", "gpu,big", "--accept-tasks")
    assert [run["stdout"] for run in a.wait_for(None, "succeeded", 2)] == ["b\n", "b\n"]
    assert sorted(a.run("trigger", "all", "--wait").stdout.split()) == ["a", "b"]
    parts = cluster.shared.run("trigger", "split", "--wait", *cluster.flags).stdout.split()
    assert sorted(parts) == ["0/4", "1/4", "2/4", "3/4"]
    assert {run["node"] for run in a.wait_for("split", "succeeded", 4)} == {"a", "b"}
    cluster.shared.write("batch", "".join(f"echo {n} >> out\n" for n in range(300)))
    cluster.shared.run("submit", "--batch", "batch", "--wait", *cluster.flags)
    assert sorted(map(int, cluster.shared.lines("out"))) == list(range(300))
    name = cluster.shared.json("submit", "--batch", "batch", "--in", "1h", *cluster.flags)["name"]
    assert a.json("kill", name)["dropped"] == 300


@pytest.mark.parametrize(("owner", "read"), [(Replica, "catch_up"), (Store, "beat")])
def test_a_reader_sees_a_task_that_is_taken_between_its_reads(
    cluster, redis, monkeypatch, owner, read
):
    node = cluster.add("a", entry("idle", "@manual", "true"), "--accept-tasks")
    node.scheduler.send_signal(signal.SIGSTOP)
    cluster.shared.run("submit", *cluster.flags, "--", "true")
    original = getattr(owner, read)

    def read_and_let_it_be_taken(self):
        answer = original(self)
        node.scheduler.send_signal(signal.SIGCONT)
        node.wait_for(None, "succeeded")
        return answer

    monkeypatch.setattr(owner, read, read_and_let_it_be_taken)
    mirror = Mirror(redis.url, "shop", str(cluster.shared.folder))
    mirror.sync()
    with Journal.open(mirror.folder, is_live=True) as journal:
        assert journal.cluster().waiting_tasks or journal.last_id()


def test_overlap_kill_and_one_alert_hold_across_a_restart(cluster, hook):
    text = entry("long", EVERY_SECOND, "echo $$ >> $OUT/pids; exec sleep 99", "overlap=skip")
    text += entry("bad", EVERY_SECOND, "false", f"notify=json://{hook.address}")
    cluster.add("a", text)
    pid = int(until(lambda: cluster.shared.read("pids")))
    b = cluster.add("b", text)
    b.stop()
    b.start(None, *cluster.flags, "--node", "b")
    assert "still running" in b.wait_for("long", "skipped")[0]["reason"]
    until(lambda: hook.alerts and {run["node"] for run in b.runs("bad")} == {"a", "b"})
    assert (len(cluster.shared.lines("pids")), len(hook.alerts)) == (1, 1)
    b.run("kill", "long")
    until(lambda: is_gone(pid))


@pytest.mark.short_waits
def test_a_frozen_nodes_run_is_retried_elsewhere_and_stopped_when_it_thaws(cluster):
    command = "echo $$ $PYCRON_NODE >> $OUT/$PYCRON_JOB; until [ -e $OUT/go ]; do sleep 0.2; done"
    text = entry("again", "@manual", command, "retries=1 retry-delay=0") + entry(
        "once", "@manual", command
    )
    a = cluster.add("a", text)
    a.run("trigger", "again")
    a.run("trigger", "once")
    b = cluster.add("b", text)
    a.scheduler.send_signal(signal.SIGSTOP)
    assert "node a" in b.wait_for("once", "interrupted")[0]["reason"]
    first, second = until(lambda: cluster.written("again")[1:] and cluster.written("again"))
    assert (first[1], second[1]) == ("a", "b")
    a.scheduler.send_signal(signal.SIGCONT)
    until(lambda: is_gone(int(first[0])))
    cluster.shared.write("go", "")
    b.wait_for("once", "succeeded")  # nobody else owned it, so it was left to finish
    b.wait_for("again", "succeeded")
    assert [run["state"] for run in b.runs("again")] == ["interrupted", "succeeded"]


@pytest.mark.short_waits
def test_an_outage_kills_nothing_and_is_on_the_record(cluster, redis):
    text = tick() + entry(
        "long", "@reboot", "until [ -e $OUT/go ]; do sleep 0.2; done", "retries=1"
    )
    a, b = (cluster.add(name, text) for name in "ab")
    cluster.more(1)
    redis.stop()
    assert "Redis" in until(
        lambda: (done := a.run("health", expect=None)).returncode and done.stdout
    )
    stopped = datetime.now()
    until(lambda: (datetime.now() - stopped).total_seconds() >= LEASE * SHORT_WAITS + 1)
    assert "Redis" in a.json("why", "tick")["reason"]
    redis.start()
    cluster.more(2)
    a.run("health")
    [missed] = b.wait_for("tick", "missed")
    slots = cluster.slots()
    assert "Redis" in missed["reason"]
    assert (
        len(set(slots)) + missed["count"]
        == slots[-1] - slots[0] + 1
        == len(slots) + missed["count"]
    )
    cluster.shared.write("go", "")
    assert len(b.wait_for("long", "succeeded", 2)) == len(b.runs("long")) == 2


def test_a_lost_reply_to_a_claim_neither_doubles_nor_drops_the_slot(cluster, redis):
    with closing(Link(redis.port)) as link:
        cluster.add("a", tick(), url=link.url)
        for lost in (1, 2, 3):
            link.lose_reply_to = b'\\"running\\"'
            until(lambda lost=lost: link.replies_lost == lost)
            cluster.more(2)
        assert is_unbroken(cluster.slots())


def test_redis_losing_everything_repeats_no_slot_and_keeps_pauses(cluster, redis):
    text = tick("catch-up=all") + entry("held", EVERY_SECOND, "true")
    a, _ = (cluster.add(name, text) for name in "ab")
    a.run("pause", "held")
    cluster.more(2)
    with closing(Redis.from_url(redis.url)) as client:
        client.flushall()
    cluster.more(4)
    assert max(Counter(cluster.slots()).values()) == 1
    assert a.job("held")["state"] == "paused"


def test_a_rolling_deploy_never_fires_both_forms(cluster):
    old = cluster.add("a", tick(name="before", word="old"))
    cluster.more(1)
    new = cluster.add("b", tick(name="after", word="new"))
    cluster.more(2)
    assert [(node["name"], node["current"]) for node in old.json("nodes")] == [
        ("a", False),
        ("b", True),
    ]
    new.stop()
    cluster.more(2)
    old.write("crontab", tick(name="edited", word="edited"))
    old.run("reload")
    cluster.more(2)
    assert list(dict.fromkeys(line[2] for line in cluster.written())) == ["old", "new", "edited"]
    assert [line[2] for line in cluster.written()][-4:].count("new") < 2
    assert is_unbroken(cluster.slots())


def test_passwords_acl_users_tls_and_the_eviction_warning(box, make_redis):
    certificate, key, port = box.folder / "cert.pem", box.folder / "key.pem", free_port()
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [need_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    make_redis(
        *(
            "--tls-port",
            port,
            "--tls-cert-file",
            certificate,
            "--tls-key-file",
            key,
            "--tls-auth-clients",
            "no",
        ),
        *("--requirepass", "other", "--user", "app", "on", ">s3cret", "~pycron:*", "+@all"),
        *("--maxmemory-policy", "allkeys-lru"),
    )
    url = f"rediss://app:s3cret@127.0.0.1:{port}?ssl_ca_certs={certificate}"
    box.env |= {"PYCRON_REDIS": url, "PYCRON_CLUSTER": "shop"}
    box.write("crontab", entry("a", "@reboot", "env"))
    wrong = box.run("run", "crontab", "--redis", url.replace("s3cret", "s3cret2"), expect=1).stderr
    assert "refused" in wrong
    box.start()
    [run] = box.wait_for("a", "succeeded")
    until(lambda: "allkeys-lru" in box.log)
    assert "s3cret" not in run["stdout"] + box.log + wrong


def test_a_slot_claimed_as_term_arrives_is_not_lost(cluster, redis):
    node = cluster.add("a", tick())
    cluster.more(1)
    redis.process.send_signal(signal.SIGSTOP)
    frozen_in = int(time.time())
    until(lambda: time.time() > frozen_in + 1.1)
    node.scheduler.terminate()
    until(lambda: "stopping on" in node.log)
    redis.process.send_signal(signal.SIGCONT)
    assert node.scheduler.wait(10) == 0
    assert {run["state"] for run in node.runs()} <= {"succeeded", "queued"}
    assert len(node.runs(None, "succeeded")) == len(cluster.written())


def test_a_task_that_the_cluster_took_is_not_offered_again_after_a_crash(cluster):
    cluster.add("b", tick(), "--accept-tasks")
    node = cluster.add("a", tick())
    node.stop()
    node.run("submit", "--", "sh", "-c", "echo once >> $OUT/task")
    shutil.copytree(node.state, node.folder / "before")
    for _ in range(2):
        node.start(None, *cluster.flags, "--node", "a")
        until(lambda: cluster.written("task"))
        cluster.more(3)
        node.stop()
        shutil.rmtree(node.state)
        shutil.copytree(node.folder / "before", node.state)
    assert cluster.written("task") == [["once"]]


@pytest.mark.short_waits
def test_with_every_node_dead_no_answer_takes_a_run_for_alive(cluster):
    node = cluster.add("a", tick() + entry("long", "@reboot", "sleep 60"))
    node.adopt(until(lambda: next((r["pid"] for r in node.queue() if r["job"] == "long"), 0)))
    node.stop(signal.SIGKILL)
    outside, flags = cluster.shared, cluster.flags
    until(lambda: "No node is running" in outside.run("ps", *flags).stderr, 30)
    assert "its node went away" in outside.json("why", "long", *flags)["reason"]
    assert outside.json("why", "tick", *flags)["reason"].startswith("no node of cluster")


def test_redis_forgets_removed_jobs(cluster, redis):
    node = cluster.add("a", tick(name="old"))
    cluster.more(1)
    node.write("crontab", tick(name="new"))
    node.wait_for("new", "succeeded")
    with Redis(port=redis.port) as client:
        names = client.hkeys(f"pycron:{{shop}}:v{FORMAT}:state")
    assert b"job:new" in names
    assert not [name for name in names if name.endswith(b":old")]


def test_an_order_is_answered_while_the_first_node_sets_the_cluster_up(box, redis):
    box.start(entry("a", "@manual", "true"), "--redis", redis.url, "--cluster", "shop", wait=False)
    with closing(Connection(redis.url, "shop")) as connection:
        [node] = until(lambda: redis.call("HKEYS", f"pycron:{{shop}}:v{FORMAT}:nodes"), every=0.005)
        assert Store(connection).ask(node.decode(), encode_request(Trigger("a")), timeout=10)
    box.wait_for("a", "succeeded")


def test_a_restarted_node_does_not_carry_out_an_order_again(cluster, redis):
    node = cluster.add("a", entry("a", "@manual", "echo ran >> $OUT/ran"))
    [token] = redis.call("HKEYS", f"pycron:{{shop}}:v{FORMAT}:nodes")
    with closing(Connection(redis.url, "shop")) as connection:
        for _ in range(3):
            assert Store(connection).ask(token.decode(), encode_request(Trigger("a")), timeout=10)
            node.run("restart")
            # This returns once the node has rejoined. Until then it ignores orders through Redis.
            node.run("trigger", "a", "--wait")
    assert len(node.runs("a")) == 6


def test_health_beside_a_stopped_node_says_that_it_answers_for_the_cluster(cluster):
    a, b = (cluster.add(name, tick()) for name in "ab")
    a.stop()
    assert "this machine's node is not running" in a.json("health", *cluster.flags)["warnings"][0]
    assert b.json("health", *cluster.flags)["warnings"] == []
    assert cluster.shared.json("health", *cluster.flags)["warnings"] == []
