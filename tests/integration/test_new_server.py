"""What a real Redis may do under the nodes: change its clock, or move a task during a scan."""

from contextlib import closing
from unittest.mock import MagicMock, Mock

import pytest
from redis import Redis

from pycron.cluster.connection import Connection
from pycron.cluster.members import Heartbeat, Member, Pulse
from pycron.cluster.records import FORMAT, Head
from pycron.cluster.restoration import Restoration
from pycron.cluster.store import Store
from pycron.model import named
from pycron.model.scheduler import ClusterInfo
from pycron.model.task import Task

STATE, NODES = f"pycron:{{shop}}:v{FORMAT}:state", f"pycron:{{shop}}:v{FORMAT}:nodes"
MEMBER = Member("a", 1, 1, [], False, 1, 0.0, 1, "UTC", 0.0, 0, False)


@pytest.fixture
def server(redis):
    with closing(Redis.from_url(redis.url)) as client:
        yield client


@pytest.fixture
def connection(redis):
    with closing(Connection(redis.url, "shop")) as connection:
        yield connection


def test_beats_by_a_faster_clock_are_no_answer_to_the_new_server(server, connection):
    ahead = server.time()[0] + 600
    server.hset(STATE, "server", "former")
    server.hset(NODES, "live", f"{ahead} {named.dumps(MEMBER)}")
    server.hset(NODES, "dead", f"{ahead - 100} {named.dumps(MEMBER)}")
    pulse = Store(connection).beat("first", MEMBER)
    beats = {token: beat for token, (beat, _) in pulse.nodes.items()}
    assert pulse.unsettled_at - 1 < beats["live"] < pulse.unsettled_at <= beats["first"]
    assert beats["live"] - beats["dead"] == pytest.approx(100, abs=0.01)


def test_a_clock_that_is_set_back_does_not_prolong_the_wait(server, connection):
    store = Store(connection)
    server.hset(STATE, "unsettled", f"{store.beat('a', MEMBER).time + 3600:.3f}")
    pulse = store.beat("a", MEMBER)
    assert 0 < pulse.unsettled_at <= pulse.nodes["a"][0]


@pytest.mark.parametrize("action", ["pages", "find", "remove", "discard"])
def test_a_task_that_falls_due_between_two_commands_is_not_missed(connection, action):
    task = Task(name="task-a", spec="{}", due=100.0, priority=0, lock="")
    other, call = Store(connection).queue, connection.call
    other.add([task], 0)

    def call_and_promote(*command):
        reply = call(*command)
        if command[0] in ("ZSCAN", "ZREM"):
            other.peek(1, 200)
        return reply

    connection.call = call_and_promote
    queue = Store(connection).queue
    if action == "pages":
        assert {each.name for page in queue.pages() for each in page} == {task.name}
    elif action == "find":
        assert queue.find(task.name)
    else:
        queue.remove(task.name) if action == "remove" else queue.discard([task])
        assert queue.count() == 0


@pytest.mark.parametrize(("informed", "stale"), ["ab", "ba"])
def test_of_equal_ranks_the_node_that_has_read_further_restores(informed, stale):
    """Submitting a task is no commit, so only the place in the log says who has seen it."""
    places = {informed: (9, 0), stale: (5, 0)}
    nodes = {
        token: Heartbeat(100.0, MEMBER._replace(name=token, rank=(1, 1), read_through=place))
        for token, place in places.items()
    }
    for token in nodes:
        replica = Mock(head=Head(epoch=1, serial=1))
        restoration = Restoration(token, replica, MagicMock(), MagicMock(), ClusterInfo())
        restoration.hear(Pulse(101.0, nodes, "", unsettled_at=100.0))
        assert replica.restore.called == (token == informed)
