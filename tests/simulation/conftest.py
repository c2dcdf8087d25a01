import itertools

import pytest

from pycron.cluster.connection import Connection
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from tests.harness import RedisServer
from tests.simulation.world import World

cluster_names = (f"test{number}" for number in itertools.count())


class RedisWorld(World):
    """Every decision goes through Redis, and the records are those that another node reads back.

    That other node commits just before each one, so each is lost, undone and made again.
    """

    def __init__(self, url, *arguments, **keywords):
        self._store = Store(Connection(url, next(cluster_names)))
        self._replica, self._decisions = None, []
        rival = Scheduler(Node("rival", "there", max_parallel=0))
        rival.handle = lambda events, now: []
        self._rival = Replica(
            rival, self._store, (0, 0), lambda decision: self.store(decision.records)
        )
        super().__init__(*arguments, **keywords)

    def decide(self, batch):
        if self._replica is None:
            self._replica = Replica(self.scheduler, self._store, (0, 0), self._decisions.append)
            self._replica.resync()
            self._rival.resync()
        assert self._rival.decide([], self.now, head={"crontab": 1}) == "done"
        while self._replica.decide(batch, self.now) != "done":
            pass
        self._rival.catch_up()
        actions = [action for decision in self._decisions for action in decision.actions]
        self._decisions.clear()
        return actions


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture(params=["local", "redis"])
def make_world(request):
    if request.param == "local":
        return World
    url = request.getfixturevalue("shared_redis").url
    return lambda *arguments, **keywords: RedisWorld(url, *arguments, **keywords)
