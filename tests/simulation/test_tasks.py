"""One-off tasks: how many are taken from their queue, and when it is read."""

import pytest

from pycron.clock import NEVER
from pycron.core import actions, events, tasks
from pycron.core.tasks import Feeder
from pycron.model import orders
from pycron.model.run import TASKS, Cause
from pycron.model.slot import Slot
from pycron.model.task import Peek, Task, task_spec
from tests.simulation.world import NOON, World, job

BATCH = "task-0123456789"


def task(name, command="1", priority=0, lock="", **options):
    return Task(name, task_spec(f"takes {command}", options=options), NOON, priority, lock)


def many(count, **fields):
    return [task(f"{BATCH}.{line}", **fields) for line in range(count)]


def offer(world, *offered, more=(), shared=False):
    """Returns the names of those that are taken."""
    before = set(world.slots)
    world.send(events.Admit(offered, frozenset(more), shared))
    return [slot.job for slot in world.slots.values() if slot.id not in before]


def wanted(world):
    world.seen[actions.WantTasks].clear()
    world.send()
    return [want.shared for want in world.seen[actions.WantTasks]]


def test_a_task_offered_twice_gets_one_slot():
    world, once = World(""), task("x")
    offer(world, once)
    offer(world, once, shared=True)
    assert world.slots_of("x") == [Slot(1, "x", NOON, Cause.TASK, once.spec)]
    assert [each.shared for each in world.seen[actions.Admitted]] == [False, False, True]


@pytest.mark.parametrize(("max_tasks", "lock"), [(1, ""), (1, "db"), (40, "db")])
def test_a_full_window_lets_in_only_a_higher_priority_or_another_lock(max_tasks, lock):
    world = World("", max_tasks=max_tasks, max_parallel=0)
    offer(world, task("lowest", priority=1, lock=lock))
    offer(world, *many(Feeder(max_tasks, shared=False).window - 2, priority=2, lock=lock))
    assert offer(world, task("last", priority=2, lock=lock)) == ["last"]
    equal, higher = task("equal", priority=1, lock=lock), task("higher", priority=2, lock=lock)
    assert offer(world, equal, higher, task("other", lock="net")) == ["higher", "other"]


def test_only_the_waiting_tasks_of_its_lock_set_the_priority_to_beat():
    world = World(job("a", "@manual", options="lock=db"))
    offer(world, task("running", lock="db"), task("elsewhere"))
    world.ask(orders.Trigger, "a")
    offer(world, *many(128, priority=5, lock="db"))
    assert offer(world, task("x", priority=5, lock="db"), task("y")) == ["y"]


@pytest.mark.parametrize("shared", [False, True])
def test_more_is_asked_of_the_same_queue_once_half_the_window_has_started(shared):
    world = World("")
    offer(world, *many(65, lock="db"), more=["db"], shared=shared)
    assert wanted(world) == []
    world.wait(1)
    assert wanted(world) == [shared]
    offer(world, shared=shared)
    assert wanted(world) == []


def test_a_task_that_was_turned_away_is_asked_for_again():
    world = World("", max_parallel=0)
    offer(world, *many(128, lock="db"))
    assert offer(world, task("x", lock="db")) == []
    assert wanted(world) == []
    world.ask(orders.Kill, BATCH)
    assert wanted(world) == [False]


def test_retries_take_up_the_window_only_past_their_own_limit(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_RETRYING", 2)
    world, failing = World("", max_tasks=3), {"command": "0 1", "retries": 1, "retry-delay": "1h"}
    offer(world, *many(65, **failing), more=[""])
    world.wait(1)
    assert wanted(world) == [False]
    offer(world, task("x", **failing), more=[""])
    world.wait(1)
    assert wanted(world) == []


def test_a_task_killed_in_its_queue_is_on_record_and_a_late_read_does_not_revive_it():
    world = World("")
    world.ask(orders.Kill, "x", task("x").spec)
    assert offer(world, task("x"), task("y")) == ["y"]
    assert (world.states("x"), world.starts("x")) == (["killed"], [])


def test_a_late_read_does_not_revive_a_killed_batch():
    world = World("")
    world.ask(orders.Kill, BATCH, None, 3)
    assert offer(world, *many(3), task("y")) == ["y"]


def test_kills_are_not_remembered_for_ever():
    world = World("")
    world.send(*(orders.Kill(f"task-{number:010}", dropped=1) for number in range(200)))
    assert offer(world, task("task-0000000000.1"), task("task-0000000199.1")) == [
        "task-0000000000.1"
    ]


def test_a_kill_that_finds_nothing_does_not_bar_the_task():
    world = World("")
    assert world.ask(orders.Kill, "x").error
    assert offer(world, task("x")) == ["x"]


def test_the_totals_of_tasks_are_kept_under_one_name():
    world = World("")
    offer(world, task("x"), task("y"))
    world.wait(3)
    assert {name: each.succeeded for name, each in world.job_states.items()} == {TASKS: 2}


def test_tasks_of_one_lock_take_turns_even_when_one_in_line_is_killed():
    world = World("", max_tasks=9)
    offer(world, *(task(name, lock="db") for name in "wxyz"))
    world.ask(orders.Kill, "x")
    world.wait(5)
    assert [world.starts(name) for name in "wxyz"] == [[0.5], [], [1.5], [2.5]]


def test_places_that_come_free_together_are_all_filled():
    world = World("", max_tasks=2)
    offer(world, *map(task, "uvwxyz"))
    world.wait(5)
    assert [world.starts(name)[0] for name in "uvwxyz"] == [0.5, 0.5, 1.5, 1.5, 2.5, 2.5]


@pytest.mark.parametrize("accepts_tasks", [False, True])
def test_a_node_that_takes_no_tasks_reaches_nothing_that_one_names(accepts_tasks):
    world, url = World("", max_parallel=0, accepts_tasks=accepts_tasks), "http://localhost/"
    offer(world, task("x", notify=url, ping=url, **{"notify-command": "tell"}))
    world.ask(orders.Kill, "x")
    [(_, named)] = world.seen[actions.Report]
    hooks = named.options.notify, named.options.ping, named.options.notify_command
    assert hooks == (((url,), (url,), "tell") if accepts_tasks else ((), (), None))
    assert named.name == "x"


@pytest.fixture
def feeder():
    return Feeder(max_tasks=1, shared=True)


def test_a_queue_is_read_only_once_it_has_changed_or_more_is_wanted(feeder):
    assert feeder.deadline() == NEVER
    feeder.want_more()
    assert feeder.deadline() <= 0


def test_a_change_during_a_read_is_read_when_that_one_is_over(feeder):
    feeder.begin_read()
    feeder.poke()
    feeder.offer(Peek([], next_due=NOON))
    assert feeder.deadline() == NEVER
    feeder.end_read()
    assert feeder.deadline() <= 0


@pytest.mark.parametrize(("next_due", "next_read"), [(None, NEVER), (NOON, NOON)])
def test_after_a_read_the_next_waits_for_the_first_delayed_task(feeder, next_due, next_read):
    peek = Peek([task("x")], frozenset(["db"]), next_due)
    feeder.poke()
    feeder.begin_read()
    feeder.want_more()
    assert feeder.offer(peek) == events.Admit(peek.tasks, peek.more, shared=True)
    feeder.end_read()
    assert feeder.deadline() == next_read


def test_a_read_brings_enough_to_keep_every_place_busy_until_the_next():
    world = World("", max_tasks=50)
    offer(world, *many(Feeder(50, shared=False).window), more=[""])
    while not wanted(world):
        world.wait(1)
    assert [run.state for run in world.scheduler.state.runs.values()].count("queued") == 50
