"""What users ask of a running scheduler, and what they are told."""

import pytest

from pycron.model import orders
from pycron.model.requests import Refusal
from pycron.model.run import FOREVER
from tests.simulation.scenes import TEN, submit
from tests.simulation.world import World, job

BATCH = "task-0123456789"


def test_a_trigger_names_the_runs_that_it_made():
    world = World(job("first", "@reboot") + job("a", "@manual", options="shards=2"))
    assert world.ask(orders.Trigger, "a") == orders.Triggered("a", [2, 3])


def test_a_refused_trigger_says_why_and_what_to_do():
    world = World(job("a", "@reboot", "99", "overlap=skip"))
    reply = world.ask(orders.Trigger, "a")
    assert reply.error == "a was not started: run 1 was still running (overlap=skip)"
    assert reply.hint == "wait for it, or end it with `pycron kill`"


@pytest.mark.parametrize("order", [(orders.Trigger, "bakup"), (orders.Pause, "bakup", FOREVER)])
def test_a_mistyped_name_gets_a_suggestion(order):
    assert World(job("backup", TEN)).ask(*order) == Refusal(
        "no loaded job is named 'bakup'", "did you mean backup?", not_found=True
    )


@pytest.mark.parametrize(("name", "count", "starts"), [("a", 1, [10]), (None, 2, [])])
def test_a_pause_is_for_one_job_or_for_all(name, count, starts):
    world = World(job("a", TEN) + job("b", TEN))
    assert world.ask(orders.Pause, name, FOREVER) == orders.Paused(count)
    world.wait(15)
    assert (world.starts("a"), world.starts("b")) == ([], starts)


@pytest.mark.parametrize(("target", "runs"), [("a", [1, 2]), (2, [2])])
def test_a_kill_is_for_a_job_or_for_one_run(target, runs):
    world = World(job("a", "@manual", "99", "shards=2"))
    world.ask(orders.Trigger, "a")
    assert world.ask(orders.Kill, target) == orders.Killed("a", runs, dropped=0)
    world.wait(1)
    assert [run.id for run in world.of("a") if run.state == "killed"] == runs


def test_killing_a_batch_spares_other_tasks():
    world = World("")
    submit(world, f"{BATCH}.1", f"{BATCH}.2", "task-abcdefabcd.1")
    assert world.ask(orders.Kill, BATCH).runs == [1, 2]


def test_a_batch_that_was_all_still_in_its_queue_counts_as_killed():
    assert World("").ask(orders.Kill, BATCH, None, 5) == orders.Killed(BATCH, [], dropped=5)


@pytest.mark.parametrize(("target", "what"), [("a", "a has no run that is"), (7, "run 7 is not")])
def test_a_kill_that_finds_nothing_says_where_to_look(target, what):
    reply = World(job("a", TEN)).ask(orders.Kill, target)
    assert reply.error == f"{what} running or waiting"
    assert reply.hint == "`pycron ps` lists those that are"
