"""The pause of everything is a switch of its own."""

import pytest

from pycron.core import actions, events
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from pycron.model.task import Task, task_spec
from tests.simulation.scenes import TEN, passed, stall, submit
from tests.simulation.world import NOON, World, job

TWO = job("a", TEN) + job("b", TEN)


def awaited(name, command="takes 1", **options):
    return Task(name, task_spec(command, options=options, awaited=True), NOON)


def test_a_jobs_own_pause_outlasts_the_switch(make_world):
    world = make_world(TWO)
    world.ask(orders.Pause, "a", FOREVER)
    world.ask(orders.Pause, None, NOON + 15)
    world.wait(25)
    assert (world.starts("a"), world.starts("b")) == ([], [20])
    assert passed(world, "b") == [("skipped", 10, 10, 1, Why.ALL_PAUSED())]


def test_the_switch_outlasts_a_jobs_own_pause(make_world):
    world = make_world(TWO)
    world.ask(orders.Pause, None, FOREVER)
    world.ask(orders.Pause, "a", NOON + 5)
    world.wait(25)
    assert world.starts("a") == []


def test_resuming_all_lifts_the_switch_first_and_then_every_pause(make_world):
    world = make_world(TWO)
    world.ask(orders.Pause, "a", FOREVER)
    world.ask(orders.Pause, None, FOREVER)
    assert world.ask(orders.Pause, None, None) == orders.Paused(1, still_paused=("a",))
    world.wait(15)
    assert world.ask(orders.Pause, None, None) == orders.Paused(2)
    world.wait(10)
    assert (world.starts("a"), world.starts("b")) == ([20], [10, 20])


def test_later_jobs_and_tasks_wait_for_the_switch(make_world):
    world = make_world("")
    submit(world, "retried", command="takes 1 1 0", retries=1, retry_delay="1s")
    world.ask(orders.Pause, None, NOON + 15)
    world.reload(job("new", TEN) + job("delay", "@delay 1h"))
    submit(world, "task")
    world.wait(14)
    assert not world.seen[actions.WantTasks]
    assert world.of("retried")[1].waited == Why.UNTIL_ALL_RESUMED()
    world.wait(10)
    assert world.seen[actions.WantTasks]
    assert [world.starts(name) for name in ("new", "delay", "task")] == [[20], [15], []]
    assert world.starts("retried") == [0.5, 15]


def test_what_a_person_asks_for_runs_with_its_retries(make_world):
    world = make_world(TWO)
    world.ask(orders.Pause, None, FOREVER)
    world.ask(orders.Trigger, "a")
    world.ask(orders.Pause, "b", None)
    task = awaited("task", "takes 1 1 0", retries=1, retry_delay="1s")
    world.send(events.Admit([task], frozenset()))
    world.wait(15)
    assert [world.starts(name) for name in ("a", "b", "task")] == [[0.5], [10], [0.5, 2.5]]


def test_held_tasks_do_not_crowd_out_an_awaited_batch():
    world = World("")
    submit(world, *map(str, range(200)))
    world.ask(orders.Pause, None, FOREVER)
    world.send(events.Admit([awaited("task")], frozenset([""])))
    assert world.seen[actions.WantTasks]
    world.wait(10)
    assert world.starts("task") == [9.5]


def test_held_tasks_are_not_read_again_and_again():
    world = World("")
    world.ask(orders.Pause, None, FOREVER)
    world.send(events.Admit([Task("held", task_spec("takes 1"), NOON)], frozenset([""])))
    assert not world.seen[actions.WantTasks]


@pytest.mark.parametrize("lifted_between", [False, True])
def test_a_resumed_job_is_held_by_the_next_pause_of_everything(make_world, lifted_between):
    world = make_world(TWO)
    world.ask(orders.Pause, None, FOREVER)
    world.ask(orders.Pause, "a", None)
    if lifted_between:
        world.ask(orders.Pause, None, None)
    world.ask(orders.Pause, None, FOREVER)
    world.wait(15)
    assert world.starts("a") == []


def test_the_switch_and_its_exemptions_outlive_a_restart_and_a_clock_step():
    world = World(TWO + job("boot", "@reboot"))
    world.ask(orders.Pause, None, FOREVER)
    world.ask(orders.Pause, "b", None)
    world.restart()
    world.step_clock(5)
    world.wait(10)
    assert [world.starts(name) for name in ("a", "b", "boot")] == [[], [10], [0.5]]


@pytest.mark.parametrize("gap", [World.restart, stall])
@pytest.mark.parametrize(("name", "why"), [(None, Why.ALL_PAUSED), ("a", Why.PAUSED)])
def test_slots_of_a_gap_that_a_pause_covered_are_not_caught_up(gap, name, why):
    world = World(job("a", TEN, options="catch-up=all"))
    world.ask(orders.Pause, name, NOON + 35)
    gap(world, 45)
    assert passed(world, "a") == [("skipped", 10, 30, 3, why())]
    assert [run.scheduled_at - NOON for run in world.runs.values()] == [40]


def test_a_resume_that_ends_a_stall_does_not_catch_up_either():
    world = World(job("a", TEN, options="catch-up=all"))
    world.ask(orders.Pause, None, FOREVER)
    stall(world, 35, orders.Pause(None, None))
    assert (world.outcomes("a"), world.starts("a")) == (["skipped"], [])


def test_a_schedule_changed_while_down_and_paused_misses_nothing():
    world = World(job("a", TEN))
    world.ask(orders.Pause, None, FOREVER)
    world.jobs = World(job("a", "*/5 * * * * *")).jobs
    world.restart(35)
    assert world.outcomes("a") == ["skipped"]


def test_a_pause_that_ran_out_during_downtime_does_not_skip_a_reboot_job():
    world = World(job("a", "@reboot"))
    world.wait(1)
    world.ask(orders.Pause, "a", NOON + 5)
    world.restart(10)
    assert world.starts("a") == [0.5, 11.5]
