"""Runs whose scheduler died, fell silent, or could not start them."""

import pytest

from pycron.core import actions, events
from pycron.core.core import View
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import MISSED
from pycron.model.slot import Slot
from tests.simulation.world import NOON, World, job

SHORTAGE, SILENT = Why.SHORTAGE(error="no descriptors"), Why.NODE_SILENT(node="here")


def running(options="", command="99", others=""):
    """Run 1 of `a` has just started, in a cluster of one node."""
    world = World(job("a", "@manual", command, options) + others)
    world.scheduler.see(View(peers=(world.scheduler.core.node,)))
    world.ask(orders.Trigger, "a")
    return world


def evict(world):
    world.send(events.Evict("boot1", SILENT))


def reclaim(world, run_id=1):
    run = world.runs[run_id]
    world.send(events.Reclaim(run, world.slots[run.slot]))


def reported(world):
    return [(each.entry.run.id, each.job.name) for each in world.seen[actions.Report]]


def test_a_refused_run_is_on_no_node_until_it_is_tried_again_shortly():
    world = running()
    world.send(events.Refused(1, SHORTAGE))
    assert (world.runs[1].state, world.runs[1].node) == ("queued", None)
    world.wait(1)
    assert world.starts("a") == [0.5, 0.75]


def test_a_run_that_is_killed_and_then_refused_never_started():
    world = running()
    world.send(orders.Kill("a"), events.Refused(1, SHORTAGE))
    [run] = world.of("a")
    assert (run.state, run.reason, run.started_at) == ("killed", Why.KILLED(), None)


def test_a_survivor_is_adopted_and_still_counts_for_overlap():
    world = running("overlap=skip")
    world.scheduler.state.put_run(world.runs[1]._replace(owner="dead"))
    world.send(events.Survived(1, 4242), events.Survived(7, 4343), events.Evict("dead", Why.DIED()))
    [run] = world.of("a")
    assert (run.state, run.owner, run.pid) == ("running", "boot1", 4242)
    assert run.reason == Why.SURVIVING(pid=4242, marker="dead-1")
    assert "run 1 was still running" in world.ask(orders.Trigger, "a").error


def test_eviction_interrupts_only_the_runs_of_that_scheduler():
    world = running("nodes=all")
    world.send(events.Evict("another", SILENT))
    assert world.states("a") == ["running"]
    evict(world)
    assert [(run.state, run.reason) for run in world.of("a")] == [("interrupted", SILENT)]


def test_a_run_that_was_being_stopped_is_evicted_as_killed_and_not_retried():
    world = running("retries=1")
    world.send(orders.Kill("a"), events.Evict("boot1", SILENT))
    assert [(run.state, run.reason) for run in world.of("a")] == [("killed", Why.KILLED())]


def test_a_retry_that_only_the_evicted_node_could_run_is_missed():
    world = running("nodes=all retries=1")
    evict(world)
    assert [(run.state, run.reason) for run in world.of("a")] == [
        ("interrupted", SILENT),
        ("missed", SILENT),
    ]


@pytest.mark.parametrize("options", ["", "retries=1", "nodes=all", "nodes=all retries=1"])
def test_a_reclaimed_run_is_as_if_it_had_never_been_given_up(options):
    world = running(options)
    run, slot = world.runs[1], world.slots[1]
    evict(world)
    reclaim(world)
    assert (world.runs[1], world.slots[1]) == (run, slot)
    assert (world.job_states["a"].streak, world.job_states["a"].interrupted) == (0, 0)
    world.wait(200)
    assert (world.outcomes("a"), world.starts("a")) == (["succeeded"], [0.5])


def test_the_retry_of_a_reclaimed_run_is_not_needed():
    world = running("retries=1")
    evict(world)
    reclaim(world)
    assert (world.runs[2].state, world.runs[2].reason) == ("skipped", Why.NOT_NEEDED(run=1))
    assert reported(world) == [(1, "a"), (2, "a")]


@pytest.mark.parametrize("is_killed", [False, True])
def test_reclaiming_a_run_leaves_earlier_failures_standing(is_killed):
    world = running()
    evict(world)
    world.ask(orders.Trigger, "a")
    evict(world)
    world.send(orders.Trigger("a"))
    world.send(*[orders.Kill("a")] * is_killed, events.Evict("boot1", SILENT))
    reclaim(world, 3)
    assert world.states("a") == ["interrupted", "interrupted", "running"]
    assert (world.job_states["a"].streak, world.job_states["a"].interrupted) == (2, 2)


def test_a_slot_is_a_failure_until_its_last_interrupted_shard_is_reclaimed():
    world = running("shards=2")
    evict(world)
    reclaim(world, 1)
    assert world.job_states["a"].streak == 1
    world.send(events.Reclaim(world.runs[2], Slot(1, "a", NOON)))
    assert (world.job_states["a"].streak, world.slots[1].scheduled_at) == (0, NOON + 0.5)


def test_a_reclaimed_slot_that_had_another_shard_failed_stays_a_failure():
    world = running("shards=2")
    evict(world)
    slot = world.slots[1]
    world.scheduler.state.put_slot(slot._replace(outcome=None))
    world.send(events.Reclaim(world.runs[1], Slot(1, "a", NOON)))
    world.wait(100)
    assert world.outcomes("a") == ["interrupted"]


def test_reclaiming_one_nodes_run_leaves_what_another_node_missed():
    world = running("nodes=all retries=1")
    evict(world)
    world.send(events.Reclaim(world.runs[1], world.slots[1].with_shortfall(MISSED)))
    world.wait(100)
    assert world.outcomes("a") == ["missed"]


@pytest.mark.parametrize(
    ("options", "wait", "trigger"),
    [
        pytest.param("retries=1 retry-delay=1s overlap=allow", 2, None, id="its retry has begun"),
        pytest.param("lock=db", 0, "b", id="its lock has gone"),
        pytest.param("overlap=skip", 0, "a", id="its turn has gone"),
    ],
)
def test_a_run_that_has_been_overtaken_is_stopped(options, wait, trigger):
    world = running(options, others=job("b", "@manual", "99", "lock=db"))
    evict(world)
    world.wait(wait)
    if trigger:
        world.ask(orders.Trigger, trigger)
    reclaim(world)
    assert world.seen[actions.Stop] == [(1, "interrupted", Why.TAKEN_OVER())]
    assert world.runs[1].state == "interrupted"


def test_a_later_slot_that_may_overlap_does_not_overtake_a_run():
    world = running("overlap=allow")
    evict(world)
    world.ask(orders.Trigger, "a")
    reclaim(world)
    assert world.states("a") == ["running", "running"]
