"""A cluster of an earlier release opens whole, and its nodes can be replaced one by one."""

import json
import re
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest
from redis import Redis

from pycron.cluster.connection import Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.layouts import OldCluster, Upgrade
from pycron.cluster.members import LEASE, Member
from pycron.cluster.mirror import Mirror
from pycron.cluster.records import FORMAT, encode_task
from pycron.cluster.store import Store
from pycron.core.core import Node
from pycron.model.scheduler import ClusterInfo
from pycron.model.task import Task, task_spec
from tests.harness import EVERY_SECOND, PYCRON, SHORT_WAITS, Link, entry, is_gone, tick, until
from tests.releases import (
    COMMITS,
    as_released,
    ended,
    stored,
    timeless,
    unpack,
    with_todays_description,
    without_additions,
)

PREFIXES = {"0.1.0": "pycron:{shop}:", "0.2.0": "pycron:{shop}:v2:"}
TODAY = f"pycron:{{shop}}:v{FORMAT}:"
UNTIL_GO = "until [ -e $OUT/go ]; do sleep 0.1; done"
ROLLING = (
    tick("overlap=allow")
    + entry("held", EVERY_SECOND, "echo >> $OUT/held")
    + entry("long", "@manual", f"echo long >> $OUT/ran; {UNTIL_GO}; echo done", "retries=1 lock=db")
    + entry("next", "@after long", "echo next $PYCRON_NODE >> $OUT/ran")
    + entry("render", "@manual", "echo render $PYCRON_NODE >> $OUT/ran", "tags=gpu shards=2")
    + entry("joined", "@after render", "echo joined $PYCRON_NODE >> $OUT/ran")
    + entry(
        "flaky",
        "@manual",
        f"echo flaky $PYCRON_NODE >> $OUT/ran; {UNTIL_GO}; test $PYCRON_ATTEMPT = 2",
        "retries=1 retry-delay=0",
    )
)


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """The commands that run the released code itself, by version."""
    return {version: unpack(version, tmp_path_factory.mktemp("released")) for version in COMMITS}


@pytest.fixture(params=COMMITS)
def version(request):
    return request.param


@pytest.fixture
def released(releases, version):
    return releases[version]


@pytest.fixture
def client(redis):
    with closing(Redis.from_url(redis.url, decode_responses=True)) as client:
        yield client


def load(client, box, version):
    """Fill Redis with the keys of a released cluster whose nodes have all stopped."""
    for key, held in json.loads(stored("redis.json", box, version)).items():
        if held["type"] == "stream":
            for position, fields in held["value"].items():
                client.xadd(key, fields, position)
        elif held["type"] == "hash":
            client.hset(key, mapping=held["value"])
        elif held["type"] == "zset":
            client.zadd(key, held["value"])
        else:
            client.set(key, held["value"])
        client.expire(key, held["ttl"])
    return json.loads(stored("redis-expected.json", box, version))


def assert_history_is_kept(runs, history):
    """Commands are left out, since a node knows them and Redis does not."""
    now = {run["id"]: run for run in as_released(runs)}
    for run in as_released(ended(history)):
        assert now.get(run["id"]) == run


def task(word):
    return "--", "sh", "-c", f"echo {word} $PYCRON_NODE >> $OUT/ran"


def waiting_tasks(printed):
    return len(re.findall(r"task-\w+ +queued", printed))


def states(nodes):
    return {node["name"]: node["state"] for node in nodes}


def writers(cluster):
    return [node for _, node in cluster.written()]


def make_overdue(node, version):
    """Age a stopped node's journal, as a long wait would."""
    table = "standings" if version == "0.1.0" else "job_states"
    with closing(sqlite3.connect(node.state / "journal.db")) as db, db:
        db.execute(f"UPDATE {table} SET due = due - 600")


def wait_for_tick(cluster, node, timeout=20):
    before = len(cluster.written())
    until(lambda: node in writers(cluster)[before:], timeout)


def assert_each_slot_is_accounted_for(cluster, node):
    """Each second was written once, or else has a record of why not."""
    slots = cluster.slots()
    assert len(slots) == len(set(slots))
    for run in node.runs("tick"):
        if run["state"] != "succeeded":
            first = int(datetime.fromisoformat(run["scheduled_at"]).timestamp())
            slots += range(first, first + run["count"])
    assert set(slots) >= set(range(slots[0], cluster.slots()[-1]))


def test_a_released_cluster_is_read_whole_and_then_imported(
    box, make_box, cluster, client, version
):
    expected = load(client, box, version)
    reader, flags = make_box(), cluster.flags
    runs = reader.runs(None, None, *flags)
    assert (as_released(runs) if version == "0.1.0" else without_additions(runs)) == expected[
        "logs"
    ]
    jobs = reader.json("ls", *flags)
    assert timeless(jobs) == timeless(map(with_todays_description, expected["ls"]))
    assert waiting_tasks(reader.run("ps", *flags).stdout) == 2
    assert not client.keys(TODAY + "*")

    box.start(
        stored("cluster-crontab.txt", box, version), *flags, "--accept-tasks", "--tags", "gpu"
    )
    until(lambda: "render" in box.lines("ran.txt"))
    assert box.log.count("has imported their state") == 1
    for each, each_flags in ((box, ()), (reader, flags), (make_box(), flags)):
        assert_history_is_kept(each.runs(None, None, *each_flags), expected["logs"])
        jobs = {job["name"]: job for job in each.json("ls", *each_flags)}
        assert "paused" in jobs["tick"]["states"]
        assert "paused" in jobs["nightly"]["states"]
        assert "retrying" in jobs["patient"]["states"]
    assert {each["job"] for each in box.json("status", expect=None)["concerns"]} >= {
        "broken",
        "split",
    }

    ran = ["render", "queued task"]
    if version == "0.2.0":
        assert box.lines("ran.txt") == ["render"]
        box.run("resume", "--all")
        ran += ["index 7", "publish 3"]
        ran += [f"load {year}-01-01T00:00:00+00:00" for year in (2023, 2024, 2025)]
        ran += [f"prices {year}-01-01T00:00:00+00:00" for year in (2024, 2025)]
    until(lambda: len(box.lines("ran.txt")) >= len(ran))
    assert sorted(box.lines("ran.txt")) == sorted(ran)
    until(lambda: waiting_tasks(box.run("ps").stdout) == 1)
    assert len(box.runs("seldom")) == 1
    assert all(client.ttl(key) > 0 for key in client.keys("*"))


@pytest.mark.slow
def test_a_cluster_is_upgraded_node_by_node(cluster, released, version):
    first = cluster.add("first", ROLLING, python=released)
    # Its run of `flaky` must outlast all the checks that are made while it stops.
    last = cluster.add("last", ROLLING, "--grace", "forever", python=released)
    first.run("pause", "held")
    first.run("trigger", "render")
    first.run("submit", *cluster.flags, *task("before"))
    cluster.more(1)
    held = cluster.shared.read("held")

    first.stop()
    make_overdue(first, version)
    first.python = PYCRON
    first.start(None, *cluster.flags, "--node", "first", "--tags", "gpu")
    new = cluster.add("new", ROLLING, "--accept-tasks")
    waiting = "waiting for 1 node of an older pycron to stop: last"
    assert waiting in new.log
    for command in ("health", "status", "nodes"):
        done = new.run(command)
        assert waiting in " ".join((done.stdout + done.stderr).split())
    expected = {"first": "waiting", "new": "waiting", "last": "old"}
    until(lambda: states(new.nodes()) == expected)
    outsider = cluster.shared
    assert states(outsider.json("nodes", *cluster.flags)) == expected
    outsider.run("health", *cluster.flags)
    until(lambda: states(first.nodes()) == expected)
    first.run("health")

    assert "older pycron" in first.run("resume", "held", expect=1).stderr
    assert "older pycron" in outsider.run("resume", "held", *cluster.flags, expect=1).stderr
    assert "is saved" in first.run("submit", *task("local")).stderr
    assert "is saved" in outsider.run("submit", *cluster.flags, *task("remote")).stderr
    last.run("trigger", "flaky")
    until(lambda: cluster.written("ran"))
    assert cluster.shared.lines("ran") == ["flaky last"]
    assert set(writers(cluster)[-2:]) == {"last"}

    last.scheduler.send_signal(signal.SIGTERM)
    until(lambda: states(new.nodes())["last"] == "stopping")
    until(lambda: time.time() > cluster.slots()[-1] + 2)
    assert "new" not in writers(cluster)
    new.run("health")
    cluster.shared.write("go", "")
    last.scheduler.wait(15)
    wait_for_tick(cluster, "new", timeout=LEASE / 2)

    until(lambda: len(cluster.written("ran")) >= 8)
    assert Counter(job for job, _ in cluster.written("ran")) == Counter(
        ["flaky", "flaky", "render", "render", "joined", "before", "local", "remote"]
    )
    assert [run["node"] for run in first.wait_for("flaky", "failed")] == ["last"]
    assert cluster.shared.read("held") == held
    assert_each_slot_is_accounted_for(cluster, new)
    recorded = [run["node"] for run in new.runs("tick", "succeeded")]
    assert recorded.count("last") == writers(cluster).count("last")
    assert not {"down", "stalled"} & {run["reason_code"] for run in new.runs("tick")}
    assert (first.log + new.log).count("has imported their state") == 1
    assert "lost writes" not in first.log + new.log
    assert "older pycron" not in new.run("health").stdout
    new.run("resume", "held")
    until(lambda: cluster.shared.read("held") != held)


@pytest.mark.slow
@pytest.mark.short_waits
def test_an_old_node_that_was_cut_off_runs_nothing_when_it_is_back(
    cluster, redis, client, released, version
):
    with closing(Link(redis.port)) as link:
        old = cluster.add("old", ROLLING, "--accept-tasks", url=link.url, python=released)
        old.run("trigger", "flaky")
        until(lambda: cluster.written("ran") and cluster.written())
        new = cluster.add("new", ROLLING, "--accept-tasks")
        link.cut()
        cut_at = time.monotonic()
        wait_for_tick(cluster, "new", timeout=30)
        assert time.monotonic() - cut_at > LEASE * SHORT_WAITS - 2
        ticks = writers(cluster).count("old")
        link.is_cut = False
        until(lambda: "WRONGTYPE" in old.run("health", expect=1).stdout)
        assert "WRONGTYPE" in old.run("submit", *cluster.flags, *task("late"), expect=1).stderr
        until(lambda: len(cluster.written("ran")) == 2, 30)
        cluster.shared.write("go", "")
        new.wait_for("flaky", "succeeded")
    assert cluster.shared.lines("ran") == ["flaky old", "flaky new"]
    assert writers(cluster).count("old") == ticks
    assert client.type(PREFIXES[version] + "log") == "string"  # or 0.1.0 would fill it for ever
    assert_each_slot_is_accounted_for(cluster, new)


@pytest.mark.short_waits
def test_a_killed_node_that_is_upgraded_in_place_keeps_its_live_run(cluster, released):
    node = cluster.add("a", ROLLING, python=released)
    node.run("trigger", "long")
    [pid] = until(
        lambda: [run["pid"] for run in node.json("ps") if run["job"] == "long" and run["pid"]]
    )
    node.adopt(pid)
    cluster.more(1)
    node.stop(signal.SIGKILL)
    node.python = PYCRON
    node.start(None, *cluster.flags, "--node", "a")
    until(lambda: "has imported their state" in node.log)
    assert "older pycron to stop: a" in node.log
    cluster.more(2)
    assert cluster.shared.lines("ran") == ["long"]
    assert not is_gone(pid)
    assert_each_slot_is_accounted_for(cluster, node)


def test_slots_that_are_missed_before_the_import_are_put_down_to_the_upgrade(
    cluster, client, releases
):
    old = cluster.add("old", tick(), python=releases["0.2.0"])
    cluster.more(1)
    old.stop()
    state = PREFIXES["0.2.0"] + "state"
    ticking = json.loads(client.hget(state, "job:tick"))
    aged = {name: ticking[name] - 30 for name in ("since", "mark", "due")}
    client.hset(state, "job:tick", json.dumps(ticking | aged))
    beat_as_old_node(client, "0.2.0")
    new = cluster.add("new", tick())
    client.delete(PREFIXES["0.2.0"] + "nodes")
    assert {run["reason_code"] for run in new.wait_for("tick", "missed")} == {"upgrading"}


def start_late(cluster, make_box, released):
    """Start an old node, and wait until it has met the mark."""
    old = make_box()
    old.python = released
    old.env["OUT"] = str(cluster.shared.folder)
    old.start(
        tick() + entry("boot", "@reboot", "echo >> $OUT/ran"), *cluster.flags, "--node", "old"
    )
    until(lambda: "WRONGTYPE" in old.log or cluster.written("ran"))
    cluster.more(2)
    assert set(writers(cluster)) == {"new"}
    assert not cluster.written("ran")
    old.run("health", expect=1)


def test_an_old_node_that_joins_late_runs_nothing(cluster, make_box, released):
    cluster.add("new", tick())
    start_late(cluster, make_box, released)


def test_the_marks_are_put_back_when_redis_loses_them(cluster, make_box, client, releases):
    new = cluster.add("new", tick())
    cluster.more(1)
    client.flushall()
    until(lambda: "lost writes" in new.log)
    start_late(cluster, make_box, releases["0.2.0"])


def test_an_empty_restart_of_redis_does_not_end_the_wait(cluster, make_redis, released):
    server = make_redis()
    with closing(Link(server.port)) as link:
        old = cluster.add("old", ROLLING, url=link.url, python=released)
        old.run("pause", "held")
        new = cluster.add("new", ROLLING, url=server.url)
        link.cut()  # so that the new node is the first to find Redis empty
        server.stop()
        until(lambda: "is unreachable" in new.log)
        server.start()
        until(lambda: "Redis is back" in new.log)
        new.run("health")
        link.is_cut = False
        held = cluster.shared.read("held")
        cluster.more(3)
        assert "new" not in writers(cluster)
        old.stop()
    wait_for_tick(cluster, "new", timeout=LEASE / 2)
    assert cluster.shared.read("held") == held
    assert len(cluster.slots()) == len(set(cluster.slots()))


def test_an_old_journal_fills_an_empty_redis(cluster, client, released):
    node = cluster.add("a", ROLLING, python=released)
    node.run("pause", "held")
    cluster.more(1)
    node.stop()
    held = cluster.shared.read("held")
    client.flushall()
    node.python = PYCRON
    node.start(None, *cluster.flags, "--node", "a")
    cluster.more(2)
    assert cluster.shared.read("held") == held
    assert "older pycron" not in node.log
    assert_each_slot_is_accounted_for(cluster, node)


def test_a_journal_that_knows_more_than_the_old_keys_wins(cluster, client, redis, releases):
    node = cluster.add("a", ROLLING, python=releases["0.2.0"])
    cluster.more(1)
    with closing(Redis.from_url(redis.url)) as raw:
        snapshot = {key: raw.dump(key) for key in raw.keys("*")}
        node.run("pause", "held")
        cluster.more(2)
        node.stop()
        raw.flushall()
        for key in snapshot.keys() - {b"pycron:{shop}:v2:nodes"}:
            raw.restore(key, 0, snapshot[key])
    held = cluster.shared.read("held")
    node.python = PYCRON
    node.start(None, *cluster.flags, "--node", "a")
    cluster.more(2)
    assert "lost writes" in node.log
    assert cluster.shared.read("held") == held
    assert len(cluster.slots()) == len(set(cluster.slots()))


def test_a_cluster_that_was_upgraded_once_before_keeps_both_histories(
    box, make_box, cluster, client, releases
):
    history = load(client, box, "0.1.0")["logs"]
    box.python = releases["0.2.0"]
    box.start(stored("cluster-crontab.txt", box), *cluster.flags)
    until(lambda: box.run("resume", "nightly", expect=None).returncode == 0)
    box.run("trigger", "hello", "--wait")
    box.stop()
    box.python = releases["0.1.0"]
    box.run("submit", *cluster.flags, "--", "sh", "-c", "echo late task >> ran.txt")

    new = make_box()
    new.start(stored("cluster-crontab.txt", box), *cluster.flags, "--accept-tasks", "--tags", "gpu")
    until(lambda: len(box.lines("ran.txt") + new.lines("ran.txt")) >= 3)
    assert sorted(box.lines("ran.txt")) == ["late task", "queued task"]
    assert new.lines("ran.txt") == ["render"]
    assert_history_is_kept(new.runs(), history)
    assert [run["stdout"] for run in new.runs("hello")] == ["out\n", "out\n"]
    assert [new.job(name)["state"] == "paused" for name in ("tick", "nightly")] == [True, False]
    assert "older pycron" not in new.log


def test_a_reader_that_looked_before_the_upgrade_sees_true_history_after_it(cluster, released):
    old, reader = cluster.add("old", ROLLING, python=released), cluster.shared
    old.run("trigger", "long")
    assert reader.runs("long", "running", *cluster.flags)
    reader.write("go", "")
    old.wait_for("next", "succeeded")
    old.stop()
    cluster.add("new", ROLLING)
    runs = reader.runs("long", None, *cluster.flags)
    assert [(run["state"], run["stdout"]) for run in runs] == [("succeeded", "done\n")]


def test_a_reader_reports_no_gap_when_an_old_node_commits_while_it_reads(
    cluster, redis, releases, monkeypatch
):
    old, reader = cluster.add("old", ROLLING, python=releases["0.2.0"]), cluster.shared
    survey = OldCluster.__init__

    def survey_and_fall_behind(self, connection):
        survey(self, connection)
        cluster.more(2)

    cluster.more(1)
    monkeypatch.setattr(OldCluster, "__init__", survey_and_fall_behind)
    mirror = Mirror(redis.url, "shop", str(reader.folder))
    mirror.sync()
    old.stop()
    with closing(sqlite3.connect(f"{mirror.folder}/journal.db")) as db:
        assert "no longer has" not in "".join(db.iterdump())


def beat_as_old_node(client, version):
    """Renew the lease of an old node that does no work."""
    member = Member("idle", 1, 1, [], False, 1, 1, 1, "UTC", time.time(), 0, False)
    report = {"member": member[:12]} if version == "0.1.0" else member._asdict()
    client.hset(PREFIXES[version] + "nodes", "token", f"{time.time():.3f} {json.dumps(report)}")


def test_a_waiting_node_fails_health_when_the_old_ones_leave_a_job_overdue(
    box, cluster, client, version
):
    load(client, box, version)
    beat_as_old_node(client, version)
    box.start(tick(), *cluster.flags)
    until(lambda: box.run("health", expect=None).returncode)
    said = " ".join(box.run("health", expect=1).stdout.split())
    assert "tick is overdue by" in said
    assert "to stop: idle" in said
    cluster.shared.run("health", *cluster.flags, expect=1)
    began = time.monotonic()
    assert box.stop() == 0
    assert time.monotonic() - began < 2
    assert not client.keys(TODAY + "waiting")


class Importer(Connection):
    """A node's upgrade, on a connection that can run something after each command."""

    def __init__(self, url):
        super().__init__(url, "shop")
        self.after = lambda command: None
        self.said = []
        member = Member("new", 1, 1, [], False, 1, 1, 1, "UTC", 0, 0, False)
        node = Node(token="new", name="new")
        self.upgrade = Upgrade(self, node, ClusterInfo(), lambda: member, self.said.append)

    def call(self, *command):
        reply = super().call(*command)
        self.after(command)
        return reply

    def finish(self):
        while not self.upgrade.is_done:
            assert self.upgrade.step() == 0


def contents(client):
    """Today's keys, without the names of the server that they are on."""
    return {
        "state": client.hgetall(TODAY + "state") | {"server": None},
        "log": client.xrange(TODAY + "log"),
        "inbox": client.zrange(TODAY + "inbox", 0, -1, withscores=True),
        "later": client.zrange(TODAY + "later", 0, -1, withscores=True),
    }


@pytest.mark.parametrize("trouble", ["death", "rival"])
def test_the_import_is_the_same_whatever_happens_after_any_command(
    box, redis, client, version, trouble
):
    def imported(trouble_at):
        """Return what an import leaves, and how many commands it took to come to the trouble."""
        client.flushall()
        load(client, box, version)
        commands = []

        def after(command):
            commands.append(command)
            if len(commands) == trouble_at and trouble == "death":
                raise RedisAwayError(OSError("the reply was lost"))
            if len(commands) == trouble_at:
                second.finish()

        with closing(Importer(redis.url)) as first, closing(Importer(redis.url)) as second:
            first.after = after
            try:
                first.finish()
            except RedisAwayError as error:
                assert "the reply was lost" in error.message
            second.finish()
        assert len(first.said + second.said) <= 1
        return contents(client), len(commands)

    undisturbed, count = imported(trouble_at=None)
    assert all(undisturbed.values())
    assert not client.exists(PREFIXES[version] + "inbox", PREFIXES[version] + "later")
    for trouble_at in range(1, count + 1):
        assert imported(trouble_at)[0] == undisturbed, trouble_at


def test_an_old_node_that_beats_at_the_last_moment_is_waited_for(
    box, redis, client, version, monkeypatch
):
    load(client, box, version)
    snapshot = OldCluster.snapshot

    def snapshot_and_beat(self):
        found = snapshot(self)
        beat_as_old_node(client, version)
        return found

    monkeypatch.setattr(OldCluster, "snapshot", snapshot_and_beat)
    with closing(Importer(redis.url)) as importer:
        importer.upgrade.step()
        importer.upgrade.step()
        assert importer.upgrade.waiting.endswith(": idle")
    assert client.type(PREFIXES[version] + "state") == "hash"


@pytest.mark.parametrize("has_restarted", [False, True])
def test_a_restart_of_redis_since_the_old_nodes_left_is_not_forgotten(
    box, redis, client, has_restarted
):
    load(client, box, "0.2.0")
    if not has_restarted:
        client.hset(PREFIXES["0.2.0"] + "state", "server", client.info()["master_replid"])
    with closing(Importer(redis.url)) as importer:
        importer.finish()
        state, _ = Store(importer).snapshot(is_node=True)
    assert state.is_settled != has_restarted


def test_a_wait_of_over_an_hour_is_a_fault(redis, client, monkeypatch):
    beat_as_old_node(client, "0.2.0")
    with closing(Importer(redis.url)) as importer:
        importer.upgrade.step()
        assert importer.upgrade.fault is None
        later = time.monotonic() + 3601
        monkeypatch.setattr(time, "monotonic", lambda: later)
        importer.upgrade.step()
        assert "idle for over an hour" in importer.upgrade.fault


def test_the_import_needs_no_room_in_redis(box, redis, client):
    load(client, box, "0.2.0")
    tasks = (Task(f"task-0123456789.{line}", task_spec("true"), 1) for line in range(10_000))
    client.zadd(PREFIXES["0.2.0"] + "inbox", dict.fromkeys(map(encode_task, tasks), 0))
    client.config_set("maxmemory", client.info("memory")["used_memory"] // 2)
    with closing(Importer(redis.url)) as importer:
        importer.finish()
    assert client.zcard(TODAY + "inbox") == 10_001
