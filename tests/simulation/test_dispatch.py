"""May it start? Which runs start on this node, and what the others are said to wait for."""

import pytest

from pycron.cluster.members import Heartbeat, Member, Members, Pulse
from pycron.core import actions, events
from pycron.core.core import Node, View
from pycron.model import orders
from pycron.model.job import definition_of
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from tests.simulation.scenes import TEN, join, submit
from tests.simulation.world import World, job

THERE = Node("boot-there", "there")
SHARDED = job("a", "@manual", "99", "shards=2")  # so that each of two nodes is offered a run


def waits(world):
    return [waiting.run.waited for waiting in world.seen[actions.Waiting]]


def test_a_run_records_where_it_ran_and_the_job_as_it_was_at_its_start():
    world = World(job("a", TEN, "15", "overlap=queue"))
    world.wait(20)
    old = definition_of(world.jobs["a"]).digest
    world.reload(job("a", TEN, "1", "overlap=queue"))
    world.wait(9)
    new = definition_of(world.jobs["a"]).digest
    assert [(run.node, run.definition) for run in world.of("a")] == [("here", old), ("here", new)]


def test_a_task_has_no_stored_definition():
    world = World("")
    submit(world, "task")
    assert [(run.state, run.definition) for run in world.of("task")] == [("running", None)]


def test_a_start_says_how_many_runs_it_overlaps():
    world = World(job("a", TEN, "25"))
    world.wait(40)
    assert [start.overlapping for start in world.seen[actions.Start]] == [0, 1, 2, 2]


def test_a_run_says_once_which_run_it_waits_behind():
    world = World(job("a", TEN, "15", "overlap=queue"))
    world.wait(29)
    assert waits(world) == [Why.BEHIND(run=1)]


def test_a_queued_run_is_held_by_a_pause_and_starts_on_resuming():
    world = World(job("a", "@reboot", "0 1 0", "retries=1"))
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(60)
    world.ask(orders.Pause, "a", None)
    assert (waits(world), world.starts("a")) == ([Why.UNTIL_RESUMED()], [0.5, 60.5])


def test_tasks_wait_for_their_own_places():
    world = World("", max_tasks=2)
    submit(world, "x", "y", "z")
    assert waits(world) == [Why.MAX_TASKS(limit=2)]


def test_a_free_lock_is_not_blamed_for_a_wait():
    world = World(job("a", "@reboot", options="lock=db"), max_parallel=0)
    assert waits(world) == [Why.MAX_PARALLEL(limit=0)]


def test_no_limit_is_blamed_for_a_run_that_a_stopping_scheduler_leaves():
    world = World(job("a", "@reboot", "5") + job("b", "@after a"))
    world.send(events.Drain())
    world.wait(9)
    assert (world.states("b"), waits(world)) == (["queued"], [])


def test_a_task_waits_for_a_node_that_accepts_tasks():
    world = join(World("", accepts_tasks=False))
    submit(world, "x")
    join(world, THERE)
    submit(world, "y")
    assert (world.starts("x"), world.starts("y"), waits(world)) == ([], [], [Why.NO_TASK_NODE()])


def test_a_run_waits_for_a_node_with_all_its_tags():
    world = join(World(job("a", TEN, options="tags=gpu,ssd"), tags=frozenset(["gpu"])), THERE)
    world.wait(15)
    assert (world.starts("a"), waits(world)) == ([], [Why.NO_TAGGED_NODE(tags="gpu,ssd")])


@pytest.mark.parametrize(("room_there", "reasons"), [(0, [Why.NODES_FULL()]), (1, [])])
def test_a_cluster_is_full_only_when_every_node_is(room_there, reasons):
    world = World(job("filler", "@reboot", "99") + job("a", TEN), max_parallel=1)
    join(world, THERE._replace(max_parallel=room_there)).wait(15)
    assert waits(world) == reasons


def test_a_run_that_another_node_leaves_lying_is_taken_after_a_moment():
    world = join(World(SHARDED), THERE)
    for _ in range(2):
        world.ask(orders.Trigger, "a")
        world.wait(1)
    assert world.starts("a") == [0.5, 0.75, 1.5, 1.75]
    assert {run.owner for run in world.of("a")} == {"boot1"}


def test_a_later_offer_neither_holds_up_an_earlier_one_nor_is_cut_short():
    world = join(World(SHARDED), THERE)
    world.ask(orders.Trigger, "a")
    world.wait(0.125)
    world.ask(orders.Trigger, "a")
    world.wait(1)
    assert world.starts("a") == [0.5, 0.625, 0.75, 1]


def test_an_offer_does_not_wait_for_a_clock_that_has_gone_back():
    world = join(World(SHARDED), THERE)
    world.ask(orders.Trigger, "a")
    world.step_clock(-1)
    assert world.states("a") == ["running"] * 2


def test_a_retry_is_offered_to_nobody_and_starts_on_time():
    world = join(World(job("a", "@manual", "0 1 0", "retries=1")))
    world.ask(orders.Trigger, "a")
    world.wait(1)
    assert world.of("a")[1].owner is None
    join(world, THERE).wait(20)
    assert world.starts("a") == [0.5, 10.5]


@pytest.mark.parametrize(
    ("command", "claims", "state"),
    [("99", False, "running"), ("98", False, "queued"), ("98", True, "running")],
)
def test_a_node_with_an_old_crontab_runs_only_jobs_that_are_unchanged(command, claims, state):
    world = join(World(job("a", TEN, "99", "lock=db") + job("holder", "@reboot", "15", "lock=db")))
    world.wait(10)
    join(world, claims=claims).reload(job("a", TEN, command, "lock=db"))
    world.wait(9)
    assert world.states("a") == [state]


def test_a_node_leaves_the_runs_of_a_job_that_it_lacks_to_the_others():
    world = join(World(job("a", "@manual", "0 1", "retries=1")))
    world.ask(orders.Trigger, "a")
    world.wait(1)
    join(world, THERE, claims=False).reload("")
    world.wait(60)
    assert world.states("a") == ["failed", "queued"]


def test_no_run_is_offered_to_a_node_with_an_older_crontab():
    world, members = World(SHARDED), Members()
    newer = Member("here", 9, 1, [], False, 2, 2, 1, "UTC", 1, 0, False)
    older = newer._replace(name="there", crontab=1, crontab_since=1)
    beats = {world.scheduler.core.node.token: Heartbeat(1, newer), THERE.token: Heartbeat(1, older)}
    members.update(Pulse(1, beats, version=""))
    world.scheduler.see(View(members.peers()))
    world.ask(orders.Trigger, "a")
    assert world.states("a") == ["running", "running"]
