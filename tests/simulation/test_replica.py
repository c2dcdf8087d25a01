from pycron.clock import Now
from pycron.cluster.connection import Connection
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core import actions, events
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.model.reason import Why
from pycron.model.run import SUCCEEDED
from tests.simulation.world import NOON, World, job, load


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


def test_a_run_whose_id_another_node_has_used_is_stopped():
    world = World(job("a", "@reboot", "99"))
    [slot], [run] = world.slots_of("a"), world.of("a")
    world.wait(100)
    world.send(events.Reclaim(run.become(SUCCEEDED), slot))
    assert world.seen[actions.Stop] == [(run.id, "interrupted", Why.TAKEN_OVER())]
