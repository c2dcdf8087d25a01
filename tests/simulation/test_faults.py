"""The scheduler's own faults are concerns too, alone and in a cluster."""

from pycron.clock import Now
from pycron.cluster.outage import OutageWatch
from pycron.core import actions, events
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.concern import Fault
from pycron.model.run import FOREVER
from tests.simulation.scenes import join
from tests.simulation.world import NOON, World

BROKEN = events.Faults({"file a": Fault("a:1: no such minute")})
AWAY = events.Faults({"journal": Fault("the disk is full", delay=60)})
FINE = events.Faults({})


def test_a_fault_alerts_reminds_and_recovers(make_world):
    world = make_world("")
    world.send(BROKEN)
    assert [(each.job, each.words) for each in world.concerns] == [(None, "a:1: no such minute")]
    world.wait(3601)
    world.send(FINE)
    assert (world.concerns, world.alerts) == ([], ["scheduler", "scheduler", "recovery"])
    assert [note.topic for note in world.notes] == ["concern", "cleared"]


def test_a_fault_that_passes_within_its_patience_is_no_concern():
    world = World("")
    for _ in range(3):
        world.send(AWAY)
        world.wait(59)
        world.send(FINE)
    assert world.alerts == []
    world.send(AWAY)
    world.wait(61)
    assert world.alerts == ["scheduler"]


def test_a_restart_keeps_a_fault_that_lasts_and_clears_one_that_is_mended():
    world = World("")
    world.send(AWAY)
    world.wait(61)
    world.restart()
    world.send(AWAY)
    world.wait(99)
    assert (len(world.concerns), world.alerts) == (1, ["scheduler"])
    world.restart()
    world.send(FINE)
    assert world.alerts == ["scheduler", "recovery"]


def test_only_an_ack_quiets_a_fault():
    world = World("")
    world.send(BROKEN)
    world.ask(orders.Pause, None, FOREVER)
    assert world.loud == [(None, "scheduler")]
    assert world.ask(orders.Ack, None, FOREVER) == orders.Acked(None, ["scheduler"])
    world.wait(86400)
    assert (world.loud, world.alerts) == ([], ["scheduler"])


def test_nodes_share_one_concern_until_the_last_of_them_is_mended():
    world = World("")
    world.send(BROKEN)
    world.restart()  # as another node, which sees what the first has stored
    join(world, Node("boot1", "first")).send(events.Faults({"file a": Fault("other words")}))
    [concern] = world.concerns
    assert (concern.witnesses, concern.words) == (("boot1", "boot2"), "a:1: no such minute")
    world.send(FINE)
    world.wait(600)
    assert (world.concerns[0].witnesses, world.alerts) == (("boot1",), ["scheduler"])


def test_the_fault_of_a_node_that_has_gone_waits_a_minute_for_it():
    world = World("")
    world.send(BROKEN)
    world.restart()
    join(world).send(FINE)
    world.wait(59)
    assert world.alerts == ["scheduler"]
    world.wait(2)
    assert world.alerts == ["scheduler", "recovery"]


def test_redis_being_away_for_a_minute_is_a_concern_that_needs_no_redis():
    def alerts(watch, outage, second):
        decision = watch.review(outage, Now(NOON + second, second))
        decided = decision.actions if decision else []
        return [action.event for action in decided if isinstance(action, actions.Alert)]

    watch = OutageWatch(Node("one", "here"), ())
    assert alerts(watch, "refused", 0) + alerts(watch, "refused", 59) == []
    assert alerts(watch, "refused", 60) == ["scheduler"]
    restarted = OutageWatch(Node("two", "here"), watch.concerns)
    assert alerts(restarted, "refused", 70) == []
    assert alerts(restarted, None, 80) == ["recovery"]
