from pycron.clock import Now
from pycron.cluster.connection import Connection
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core import events
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from tests.simulation.world import NOON, job, load


def test_a_node_that_ends_up_with_nothing_to_commit_does_not_keep_its_turn(redis):
    store, jobs = Store(Connection(redis.url, "turns")), load(job("a", "* * * * * *"))
    quick, slow = (
        Replica(Scheduler(Node(name, name)), store, (0, 0), lambda decision: None)
        for name in ("quick", "slow")
    )
    for replica in (quick, slow):
        replica.resync()
        assert replica.decide([events.Load(jobs)], Now(NOON, 0)) == "done"
    for second in range(1, 5):
        now = Now(NOON + second, second)
        assert (quick.decide([], now), slow.decide([], now)) == ("done", "behind")
    assert slow.decide([], now) == "done"
    assert quick.decide([], Now(NOON + 5, 5)) == "done"
