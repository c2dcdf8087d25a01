"""The core's entrance: what each event leads to, and when the core asks to be woken."""

import pytest

from pycron.clock import NEVER
from pycron.core import actions, events
from pycron.core.core import Node, View
from pycron.core.scheduler import Scheduler
from pycron.model import orders
from pycron.model.job import definition_of
from pycron.model.options import DEFAULTS
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from pycron.model.task import Task, task_spec
from tests.simulation.world import NOON, World, job, load

EVERY_SECOND = "* * * * * *"


def join(world, *others, claims=True):
    world.scheduler.see(View((world.scheduler.core.node, *others), claims))


def test_a_draining_scheduler_starts_nothing_but_still_stops_runs():
    world = World(job("a", "@reboot", "99") + job("b", EVERY_SECOND))
    world.send(events.Drain())
    assert world.seen[actions.Drained] == [actions.Drained()]
    assert world.scheduler.deadline() == NEVER
    assert world.ask(orders.Trigger, "b").error == "the scheduler is stopping"
    world.ask(orders.Kill, "a")
    world.wait(5)
    assert world.seen[actions.Stop] == [(1, "killed", Why.KILLED())]
    assert (world.states("a"), world.states("b")) == (["killed"], [])


def test_a_refusal_goes_to_whoever_asked_with_its_hint():
    world = World(job("backup", "@manual"))
    world.send(orders.Trigger("bakup", ticket=7), orders.Kill("backup", ticket=8))
    unknown, idle = world.seen[actions.Reply]
    assert (unknown.ticket, unknown.body.not_found) == (7, True)
    assert (idle.ticket, idle.body.not_found) == (8, False)
    assert "backup" in unknown.body.hint


def test_a_run_records_its_process_and_when_that_really_began():
    world = World(job("a", "@reboot", "99"))
    world.send(events.Spawned(1, pid=4242, at=NOON + 0.75))
    assert (world.runs[1].pid, world.runs[1].started_at) == (4242, NOON + 0.75)


@pytest.mark.parametrize(
    "change", [{"owner": "another"}, {"state": "queued", "not_before": FOREVER}]
)
def test_a_run_that_no_longer_runs_here_is_deaf_to_its_old_process(change):
    world = World(job("a", "@reboot", "1"))
    world.scheduler.state.put_run(run := world.runs[1]._replace(**change))
    world.send(events.Spawned(1, 4242, NOON), events.Spawned(2, 4343, NOON))
    world.wait(2)
    assert world.of("a") == [run]


def test_only_its_own_node_stops_a_run():
    world = World(job("a", "@reboot", "99"))
    world.scheduler.state.put_run(world.runs[1]._replace(owner="another"))
    world.ask(orders.Kill, "a")
    assert world.runs[1].stop_requested
    assert not world.seen[actions.Stop]


@pytest.mark.parametrize(
    ("seconds", "words"), [(120, "2m ahead"), (-120, "2m back"), (1, "1s ahead")]
)
def test_a_step_of_the_clock_is_announced(seconds, words):
    world = World("")
    world.step_clock(seconds)
    assert [each.text for each in world.seen[actions.Announce]] == [f"the clock jumped {words}"]


@pytest.mark.parametrize(
    ("event", "why"),
    [(events.Outage(), Why.REDIS_AWAY), (events.ClockStep(1), Why.CLOCK_JUMPED)],
    ids=["outage", "step"],
)
def test_a_cause_explains_only_the_gap_that_it_comes_with(event, why):
    world = World(job("a", EVERY_SECOND))
    for batch in ([event], []):
        world.wall += 60
        world.decide(batch)
    assert [slot.reason.why for slot in world.slots_of("a") if slot.outcome == "missed"] == [
        why,
        Why.STALLED,
    ]


def test_a_reload_leaves_this_second_to_the_old_jobs():
    world = World(job("old", EVERY_SECOND))
    world.wall += 0.5
    world.reload(job("new", EVERY_SECOND))
    world.wait(1)
    assert (world.starts("old"), world.starts("new")) == ([1], [2])


def test_in_a_cluster_new_jobs_take_over_from_the_second_that_was_last_claimed():
    world = World(job("old", EVERY_SECOND))
    join(world)
    world.wall += 0.5
    world.send(events.Load(load(job("new", EVERY_SECOND)), floor=int(NOON)))
    assert (world.starts("old"), world.starts("new")) == ([], [1])


def test_a_node_whose_crontab_is_not_in_force_claims_nothing_and_moves_no_mark():
    world = World(job("a", EVERY_SECOND))
    join(world, claims=False)
    before = dict(world.job_states)
    assert world.scheduler.deadline() == NEVER
    world.reload(job("a", EVERY_SECOND) + job("b", EVERY_SECOND))
    world.step_clock(-86400)
    assert world.job_states == before


def test_a_run_starts_once_this_node_may_run_it():
    world = World(job("a", "@manual", options="tags=gpu"))
    join(world)
    world.ask(orders.Trigger, "a")
    assert world.states("a") == ["queued"]
    world.scheduler.see(View())
    world.send()
    assert world.states("a") == ["running"]


def test_runs_are_dealt_evenly_among_the_nodes_with_the_tags():
    world = World(job("a", "@manual", options="tags=gpu shards=6"))
    join(world, *(Node(name, name, tags=frozenset(["gpu"])) for name in "xyz"))
    world.ask(orders.Trigger, "a")
    assert sorted(run.owner for run in world.of("a")) == list("xxyyzz")


def test_a_steady_rhythm_favours_no_node():
    world = World(job("a", EVERY_SECOND, options="tags=gpu shards=2 jitter=1h"))
    join(world, *(Node(name, name, tags=frozenset(["gpu"])) for name in "xy"))
    world.wait(20)
    assert {run.owner for run in world.of("a") if run.shard == 0} == {"x", "y"}


def test_each_run_names_its_job_as_it_then_was():
    world = World("")
    join(world)
    for command in "12":
        world.reload(job("a", "@manual", command, "overlap=allow"))
        [run] = world.ask(orders.Trigger, "a").runs
        assert world.runs[run].definition == definition_of(world.jobs["a"]).digest
        assert world.slots[run].digest == world.jobs["a"].digest()


def test_a_disabled_job_follows_nothing():
    followers = job("b", "@after a") + job("c", "@after a", options="enabled=false")
    world = World(job("a", "@reboot") + followers)
    world.wait(1)
    assert (world.starts("b"), world.starts("c")) == ([0.5], [])


def test_tasks_take_the_schedulers_defaults():
    scheduler = Scheduler(Node("boot", "here"), DEFAULTS._replace(timeout=5))
    admit = events.Admit([Task("x", task_spec("true"), NOON)], frozenset())
    _, start = scheduler.handle([admit], World("").now)
    assert start.job.options.timeout == 5


def test_a_run_offered_to_a_node_that_does_not_take_it_is_soon_taken_here():
    world = World(job("a", "@manual", options="shards=2"))
    join(world, Node("idle", "idle"))
    world.ask(orders.Trigger, "a")
    world.wait(1)
    assert world.starts("a") == [0.5, 0.75]


def test_a_run_stopped_before_it_has_a_process_ends_as_the_stop_says():
    world = World(job("a", "@reboot", "99"))
    world.ask(orders.Kill, "a")
    [stop] = world.seen[actions.Stop]
    world.send(stop.as_ending(world.jobs["a"], at=NOON + 1))
    [run] = world.of("a")
    assert (run.state, run.reason, run.ended_at) == ("killed", Why.KILLED(), NOON + 1)
