"""A real Redis that is small, full or read-only, and a node that has lost its crontab."""

import shutil
import time
from contextlib import closing

import pytest
from redis import Redis

from pycron.cluster import room
from pycron.cluster.connection import Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.room import NoRoomError
from pycron.cluster.store import Store
from pycron.model.job import Listing
from pycron.model.task import Task
from tests.harness import EVERY_SECOND, entry, free_port, is_unbroken, tick, until

MB = 1 << 20
START = (0, 0)


@pytest.fixture
def server(redis):
    with closing(Redis.from_url(redis.url)) as client:
        client.config_set("appendonly", "no")
        client.config_set("maxmemory", 25 * MB)
        yield client


@pytest.fixture
def connect(redis, server):
    """Each store is as a new node's, so it measures Redis when first asked to."""
    with closing(Connection(redis.url, "shop")) as connection:
        yield lambda: Store(connection)


def used(server):
    return server.info("memory")["used_memory"]


def bodies(store, kind):
    found, position = [], START
    while page := store.read(position):
        found += [each.body for each in page if each.kind == kind]
        position = page[-1].id
    return found


def test_a_flood_of_output_pushes_out_no_recent_commit(connect, server):
    store = connect()
    store.room.fit_log()
    for number in range(150):
        store.append("change", "b", str(number))
        store.room.share_output("b", f"{number:>200000}")
    assert used(server) < 12 * MB
    assert bodies(store, "change") == [str(number) for number in range(150)]
    assert len(bodies(store, "output")) > 10


def test_output_takes_the_place_of_what_is_older_than_a_lease(connect, monkeypatch):
    monkeypatch.setattr(room, "LEASE", 0)
    store = connect()
    store.room.fit_log()
    for number in range(150):
        store.room.share_output("b", f"{number:>200000}")
    assert int(bodies(store, "output")[-1]) == 149


def test_the_log_keeps_its_newest_entries_within_a_quarter_of_maxmemory(connect):
    store = connect()
    store.room.fit_log()
    for number in range(150):
        store.append("change", "b", f"{number:>100000}")
    kept = list(map(int, bodies(store, "change")))
    assert kept == list(range(150 - len(kept), 150))
    assert 5 * MB < len(kept) * 100_000 <= 25 * MB / 4


@pytest.mark.parametrize("hides_figures", [False, True])
def test_a_redis_that_history_has_filled_heals(connect, server, monkeypatch, hides_figures):
    store = connect()
    for _ in range(100):
        store.append("change", "b", "x" * 100_000)
    server.config_set("maxmemory", 8 * MB)
    if hides_figures:
        monkeypatch.setattr(room, "parse_info", lambda text: {})
    with pytest.raises(RedisAwayError, match="Redis is full"):
        store.append("news", "a")
    store.room.fit_log()
    for _ in range(100):
        store.room.share_output("a", "x" * 100_000)
    store.append("news", "a", "healed")
    assert bodies(store, "news") == ["healed"]


def test_the_log_shrinks_as_another_tenant_grows(connect, server):
    for number in range(100):
        store = connect()
        store.room.fit_log()
        store.room.share_output("a", "x" * 200_000)
        server.set(f"tenant:{number}", "x" * 190_000)
    assert used(server) < 25 * MB
    assert len(bodies(store, "output")) < 10


def test_a_cache_that_is_always_full_still_takes_tasks(connect, server):
    server.config_set("maxmemory-policy", "allkeys-lru")
    for number in range(200):
        server.set(f"tenant:{number}", "x" * 190_000)
    store = connect()
    store.queue.add([Task("task-1", "x" * 10_000, 0)], time.time())
    assert store.queue.count() == 1


def test_tasks_that_would_fill_redis_are_refused_whole(connect, server):
    store, count = connect(), 0
    with pytest.raises(NoRoomError, match=r"too full.*nothing was added"):
        for count in range(0, 5000, 50):
            batch = [Task(f"task-{count}.{n}", "x" * 10_000, 0) for n in range(50)]
            store.queue.add(batch, time.time())
    assert store.queue.count() == count > 500
    assert used(server) < 23 * MB
    store.room.fit_log()
    for _ in range(100):
        store.room.share_output("a", "x" * 100_000)
    store.append("news", "a", "commits go on")
    assert (store.queue.count(), bodies(store, "news")) == (count, ["commits go on"])


def test_slots_go_on_while_jobs_print_more_than_redis_holds(cluster, server):
    server.config_set("maxmemory", 12 * MB)
    loud = "head -c 900000 /dev/zero | tr '\\0' x"
    text = tick() + "".join(entry(f"loud{n}", EVERY_SECOND, loud) for n in range(3))
    nodes = {name: cluster.add(name, text) for name in "ab"}
    cluster.more(5)
    assert is_unbroken(cluster.slots())
    assert "errorstat_OOM" not in server.info("errorstats")
    for name, node in nodes.items():
        own = [run for run in node.runs(None, "succeeded") if run["node"] == name]
        assert {len(run["stdout"]) for run in own if run["job"] != "tick"} == {900_000}
        assert "no longer has" not in node.log
    seen = cluster.shared.runs("loud0", "succeeded", *cluster.flags)
    assert any("bytes of output not kept" in run["stdout"] for run in seen)


def test_a_node_that_falls_behind_the_log_says_so_and_goes_on(cluster, server, connect):
    server.config_set("maxmemory", 4 * MB)
    behind, other = cluster.add("behind", tick()), cluster.add("other", tick())
    cluster.more(1)
    behind.stop()
    cluster.more(2)
    store = connect()
    store.room.fit_log()
    for _ in range(20):
        store.append("news", "", "x" * 100_000)
    behind.start(None, *cluster.flags, "--node", "behind")
    until(lambda: "some runs may be missing" in behind.run("events").stdout)
    other.stop()
    cluster.more(2)
    assert is_unbroken(cluster.slots())
    assert "no longer has" not in other.log


def test_a_full_or_read_only_redis_is_named_and_slots_resume(cluster, server):
    node = cluster.add("a", tick())
    server.set("tenant", "x" * 4 * MB)
    server.config_set("maxmemory", 4 * MB)
    until(lambda: "Redis is full" in node.log)
    assert "too full" in cluster.shared.run("submit", *cluster.flags, "--", "true", expect=1).stderr
    server.delete("tenant")
    cluster.more(1)
    server.replicaof("127.0.0.1", free_port())
    until(lambda: "read-only" in node.log)
    server.replicaof("NO", "ONE")
    cluster.more(1)
    assert "is unreachable" not in node.log


def test_a_node_without_its_crontab_folder_takes_no_jobs_away(cluster, make_box):
    cluster.add("a", tick())
    b = make_box()
    b.env["OUT"] = str(cluster.shared.folder)
    flags = (*cluster.flags, "--node", "b")
    b.write("jobs/crontab", tick())
    b.start(None, *flags, file="jobs")
    shutil.rmtree(b.folder / "jobs")
    b.run("reload", expect=None)
    cluster.more(2)
    b.stop()
    assert b.start(None, *flags, file="jobs", wait=False).wait(15) != 0
    (b.folder / "jobs").mkdir()
    b.start(None, *flags, file="jobs")
    until(lambda: [each["current"] for each in b.json("nodes") if not each["jobs"]] == [False])
    cluster.more(3)
    assert is_unbroken(cluster.slots())


def test_only_a_reload_lets_a_node_that_started_empty_drop_the_jobs(cluster):
    a, empty = cluster.add("a", tick()), cluster.add("b", "")
    cluster.more(1)
    a.stop()
    until(lambda: "no live node has" in empty.run("health", expect=None).stdout)
    assert cluster.shared.json("ls", *cluster.flags)[0]["name"] == "tick"
    empty.run("reload")
    until(lambda: cluster.shared.json("ls", *cluster.flags) == [])
    until(lambda: "no live node has" not in empty.run("health", expect=None).stdout)


def test_a_calendar_that_many_jobs_share_takes_room_once(connect, server):
    plain = Listing("", "@daily", "UTC", "pycron", "", "crontab", 1, "{}")
    calendars = ["[]", f'["{"x" * 50_000}"]']
    jobs = [plain._replace(name=str(n), left_out=calendars[n % 2]) for n in range(400)]
    store, before = connect(), used(server)
    assert store.jobs() == []
    store.publish_jobs(jobs)
    assert store.jobs() == jobs and used(server) - before < MB
