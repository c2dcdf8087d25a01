from pycron.core.core import Node, View
from pycron.model import orders
from tests.simulation.world import NOON, World, job


def test_a_node_that_stands_aside_lifts_no_pause_and_starts_no_retry():
    world = World(job("a", "@reboot", "0 1 0", "retries=1") + job("b", "@manual"))
    world.ask(orders.Pause, "b", NOON + 5)
    world.wait(1)
    other = Node("other", "there")
    world.scheduler.see(View((other,), claims=False))
    world.wait(60)
    assert (world.states("a"), world.job_states["b"].paused_until) == (
        ["failed", "queued"],
        NOON + 5,
    )
    world.scheduler.see(View((other, world.scheduler.core.node)))
    world.wait(1)
    assert (world.states("a"), world.job_states["b"].paused_until) == (
        ["failed", "succeeded"],
        None,
    )
