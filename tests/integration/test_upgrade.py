"""A cluster of an earlier release opens whole, and its nodes can be replaced one by one."""

import json
from contextlib import closing

import pytest
from redis import Redis

from tests.harness import (
    until,
)
from tests.releases import as_released, ended, stored, timeless, unpack

UNTIL_GO = "until [ -e $OUT/go ]; do sleep 0.1; done"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The command that runs the code of 0.1.0 itself."""
    return unpack("0.1.0", tmp_path_factory.mktemp("released"))


@pytest.fixture
def left_behind(box, redis):
    """The keys of a released cluster whose nodes have all stopped."""
    with closing(Redis.from_url(redis.url)) as client:
        for key, held in json.loads(stored("redis.json", box)).items():
            if held["type"] == "stream":
                for position, fields in held["value"].items():
                    client.xadd(key, fields, position)
            else:
                put = {"string": client.set, "zset": client.zadd}.get(held["type"])
                put(key, held["value"]) if put else client.hset(key, mapping=held["value"])
    box.expected = json.loads(stored("redis-expected.json", box))
    return ("--redis", redis.url, "--cluster", "shop")


@pytest.mark.skip(reason="the import is being rewritten")
def test_a_released_cluster_is_read_whole_and_then_taken_over(box, make_box, left_behind):
    history = box.expected["logs"]
    assert as_released(box.runs(None, None, *left_behind)) == history
    assert timeless(box.json("ls", *left_behind)) == timeless(box.expected["ls"])
    text = stored("cluster-crontab.txt", box)
    box.start(text, *left_behind, "--accept-tasks", "--tags", "gpu")
    until(lambda: len(box.lines("ran.txt")) == 2)
    assert sorted(box.lines("ran.txt")) == ["queued task", "render"]
    for reader, flags in ((box, ()), (make_box(), left_behind)):
        now = {run["id"]: run for run in as_released(reader.runs(None, None, *flags))}
        assert [now[run["id"]] for run in ended(history)] == ended(history)
        states = {job["name"]: job["state"] for job in reader.json("ls", *flags)}
        assert (states["tick"], states["patient"]) == ("paused", "retrying")
    until(lambda: "1 more task waiting" in box.run("ps").stdout)  # counted with each heartbeat
    assert len(box.runs("seldom")) == 1
