"""Runs whose scheduler died, fell silent, was upgraded, or could not start them."""

import pytest

from pycron.core import actions, events
from pycron.core.core import View
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FAILED, FOREVER, MISSED, RUNNING, SUCCEEDED, Run
from pycron.model.slot import Slot
from pycron.model.state import JobState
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


def old_run(run_id, name="a", at=NOON, **fields):
    """As a node of the first release has it: each run is a slot of its own."""
    return Run(run_id, run_id, name, at, state=RUNNING, owner="old", **fields)


def inherit(world, *runs, job_states=(), pauses=None, next_id=0):
    pairs = [(Slot(run.id, run.job, run.scheduled_at), run) for run in runs]
    world.send(events.Inherit(pairs, job_states, pauses or {}, next_id))


def end(world, run, state, **fields):
    world.send(events.InheritedRunEnded(run.become(state, ended_at=world.wall, **fields)))


def test_inheritance_moves_no_mark_back_and_uses_no_id_again():
    world = World(job("a", "@manual") + job("b", "@manual") + job("c", "@manual"))
    marks = {"a": NOON - 1, "b": NOON, "c": NOON + 1}
    theirs = [JobState(name, mark=mark, succeeded=7) for name, mark in marks.items()]
    inherit(world, job_states=theirs, pauses={"c": FOREVER}, next_id=500)
    assert [world.job_states[name].succeeded for name in "abc"] == [0, 7, 7]
    assert [world.job_states[name].paused_until for name in "abc"] == [None, None, FOREVER]
    assert world.ask(orders.Trigger, "a").runs == [500]


def test_inherited_shards_of_one_time_share_a_slot_and_its_outcome():
    world = World(job("a", "@manual") + job("b", "@after a"))
    first, second, later = old_run(11, shard=0), old_run(12, shard=1), old_run(13, at=NOON + 1)
    inherit(world, first, second, later)
    assert [run.slot for run in world.of("a")] == [11, 11, 13]
    end(world, second, SUCCEEDED)
    assert world.outcomes("a") == [None, None]
    end(world, first, SUCCEEDED)
    assert world.outcomes("a") == ["succeeded", None]
    assert reported(world) == [(12, "a"), (11, "a")]
    assert world.starts("b")


def test_a_retry_on_an_old_node_settles_the_slot_that_waits_for_it():
    world = World(job("a", "@manual", options="retries=3") + job("b", "@manual"))
    busy, other, failing = old_run(1, at=NOON - 9), old_run(2, "b"), old_run(3)
    inherit(world, busy, other, failing)
    end(world, other, FAILED, retry_at=NOON + 9)
    end(world, failing, FAILED, retry_at=NOON + 9)
    end(world, old_run(4), SUCCEEDED)
    assert world.outcomes("a") == [None, None]
    end(world, old_run(5, attempt=2), SUCCEEDED)
    assert (world.outcomes("a"), world.outcomes("b")) == ([None, "succeeded"], [None])


@pytest.mark.parametrize("attempt", [1, 2])
def test_an_old_run_that_no_slot_waits_for_is_only_history(attempt):
    world = World(job("a", "@manual"))
    end(world, old_run(4, attempt=attempt), FAILED)
    assert (world.states("a"), reported(world)) == (["failed"], [])
