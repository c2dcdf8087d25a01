"""May it join the queue? A slot's runs, who is offered them, and what overlap makes of them."""

import pytest

from pycron.core import events
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from tests.simulation.scenes import TEN, join, passed, slots
from tests.simulation.world import NOON, World, job

THERE = Node("boot-there", "there")


def test_a_slot_and_its_runs_say_what_caused_them():
    world = World(job("a", "@manual", options="shards=2") + job("b", "@reboot"))
    world.ask(orders.Trigger, "a")
    assert [slot.cause for slot in world.slots.values()] == ["reboot", "manual"]
    assert [run.cause for run in world.runs.values()] == ["reboot", "manual", "manual"]


def test_a_job_without_shards_has_no_shard_number():
    world = World(job("a", TEN))
    world.wait(10)
    assert [run.shard for run in world.of("a")] == [None]


def test_jitter_spreads_jobs_apart_and_adds_to_the_initial_delay():
    options = "jitter=10s initial-delay=1m"
    world = World("".join(job(f"j{n}", "@reboot", options=options) for n in range(20)))
    assert {run.waited.why for run in world.runs.values()} == {Why.START_DELAY}
    world.wait(99)
    starts = {world.starts(f"j{n}")[0] for n in range(20)}
    assert len(starts) == 20
    assert 60.5 <= min(starts) <= max(starts) < 70.5
    assert {run.waited for run in world.runs.values()} == {None}


def test_a_trigger_has_no_jitter():
    world = World(job("a", "@manual", options="jitter=1h"))
    world.ask(orders.Trigger, "a")
    assert world.starts("a") == [0.5]


@pytest.mark.parametrize(("takes", "state"), [("3", "succeeded"), ("99", "skipped")])
def test_overlap_is_judged_when_a_start_delay_ends(takes, state):
    text = job("a", "@reboot", takes, "overlap=skip initial-delay=5s")
    world = World(text)
    world.ask(orders.Trigger, "a")
    world.wait(9)
    assert world.states("a")[0] == state


def test_a_delayed_slot_is_not_refused_for_a_run_that_ends_first():
    world = World(job("a", "1 12 * * *", "2", "overlap=skip jitter=1h"))
    world.wait(59)
    world.ask(orders.Trigger, "a")
    world.wait(3600)
    assert world.states("a") == ["succeeded"] * 2


@pytest.mark.parametrize(
    ("policy", "limit", "reason"),
    [
        ("skip", 1, Why.STILL_RUNNING(run=1)),
        ("skip", 0, Why.STILL_WAITING(run=1)),
        ("queue", 0, Why.ALREADY_QUEUED(run=1)),
    ],
)
def test_a_refused_slot_names_the_run_in_its_way(policy, limit, reason):
    world = World(job("a", TEN, "99", f"overlap={policy}"), max_parallel=limit)
    world.wait(30)
    assert passed(world, "a") == [("skipped", 20, 30, 2, reason)]


def test_a_refused_shard_is_skipped_alone():
    world = World(
        job("a", TEN, options="shards=2 overlap=skip"), behave=lambda run, _: (run.shard * 99, 0)
    )
    world.wait(20)
    fates = [(run.state, run.reason) for run in world.of("a")[2:]]
    assert fates == [("succeeded", None), ("skipped", Why.STILL_RUNNING(run=2))]


@pytest.mark.parametrize(("limit", "state"), [(1, "killed"), (0, "skipped")])
def test_a_replaced_run_names_its_successor(limit, state):
    world = World(job("a", TEN, "99", "overlap=replace"), max_parallel=limit)
    world.wait(21)
    assert (world.runs[1].state, world.runs[1].reason) == (state, Why.REPLACED(run=2))


def test_a_retry_does_not_replace_a_later_slot():
    world = World(job("a", TEN, "8 1", "overlap=replace retries=1 retry-delay=3s"))
    world.wait(22)
    assert world.runs[2].reason == Why.LATER_SLOT(run=3)


def test_a_first_attempt_replaces_even_a_later_slot():
    world = World(job("a", "@reboot", "99", "overlap=replace initial-delay=5s"))
    world.wait(1)
    world.ask(orders.Trigger, "a")
    world.wait(9)
    assert world.states("a") == ["running", "killed"]


def test_a_retry_replaces_a_run_that_is_no_later_than_itself():
    text = job("a", "@reboot", options="overlap=replace retries=1 initial-delay=5s retry-delay=9s")
    world = World(text, behave=lambda run, _: (0, 1) if run.id == 2 else (99, 0))
    world.ask(orders.Trigger, "a")
    world.wait(10)
    assert world.states("a") == ["killed", "failed", "running"]


@pytest.mark.parametrize("policy", ["skip", "queue", "replace"])
def test_catch_ups_take_turns_whatever_the_overlap(policy):
    world = World(job("a", TEN, "1", f"catch-up=all overlap={policy}"))
    world.restart(after=31)
    world.wait(5)
    assert (world.starts("a"), world.states("a")) == ([31.5, 32.5, 33.5], ["succeeded"] * 3)


def test_catch_ups_do_not_count_towards_the_limit_on_live_runs():
    world = World(job("a", "* * * * * *", "9999", "catch-up=all"))
    world.restart(after=5)
    world.wait(101)
    assert passed(world, "a") == [("skipped", 106, 106, 1, Why.TOO_MANY_RUNS(limit=100))]


def test_a_run_that_the_machine_refused_is_not_judged_for_overlap_again():
    world = World(job("a", TEN, "99", "overlap=queue"))
    world.wait(20)
    world.send(events.Refused(1, Why.SHORTAGE(error="no memory")), orders.Pause("a", FOREVER))
    world.wait(1)
    assert [(run.state, run.started_at) for run in world.of("a")] == [("queued", None)] * 2


def test_a_retry_that_is_cancelled_holds_up_no_other():
    world = World("".join(job(name, "@reboot", "0 1 0", "retries=1") for name in "ab"))
    world.wait(1)
    world.ask(orders.Kill, "a")
    world.wait(20)
    assert world.starts("b") == [0.5, 10.5]


def test_a_reboot_run_that_never_started_does_not_outlive_its_boot():
    world = World(job("a", "@reboot", options="initial-delay=5s"))
    world.restart()
    world.wait(9)
    assert world.states("a") == ["missed", "succeeded"]


@pytest.mark.parametrize(("in_cluster", "state"), [(False, "skipped"), (True, "running")])
def test_in_a_cluster_a_reboot_run_overlaps_only_its_own_nodes(in_cluster, state):
    world = World("")
    if in_cluster:
        join(world, THERE)
    world.reload(job("a", "@reboot", "99", "overlap=skip"))
    world.send(events.Boot())
    world.ask(orders.Trigger, "a")
    world.wait(1)
    assert world.states("a") == ["running", state]


def test_nodes_all_gives_each_able_node_a_run_that_no_other_takes():
    gpu = frozenset(["gpu"])
    world = World(job("a", TEN, options="nodes=all tags=gpu"), tags=gpu)
    join(world, Node("plain", "plain"), THERE._replace(tags=gpu)).wait(15)
    runs = [(run.owner, run.state) for run in world.of("a")]
    assert runs == [("boot1", "succeeded"), (THERE.token, "queued")]


def test_alone_nodes_all_and_tags_mean_nothing():
    world = World(job("a", TEN, "15", "nodes=all tags=gpu catch-up=all"))
    world.wait(20)
    assert [(run.cause, run.state) for run in world.of("a")] == [("schedule", "running")] * 2


def test_shards_are_dealt_out_evenly():
    world = join(World(job("a", TEN, options="shards=4 catch-up=all"), max_parallel=0), THERE)
    world.wait(10)
    assert sorted(run.owner for run in world.of("a")) == [THERE.token] * 2 + ["boot1"] * 2
    assert {run.cause for run in world.of("a")} == {"schedule"}


def test_two_jobs_in_step_do_not_each_stick_to_one_node():
    world = join(World(job("a", TEN) + job("b", TEN)), THERE)
    world.wait(400)
    offered_here = sum(start % 10 == 0 for start in world.starts("a"))
    assert 10 < offered_here < 30


@pytest.mark.parametrize(("catch_up", "kept"), [("none", 1), ("all", 100)])
def test_only_so_many_slots_wait_for_a_node_with_the_tags(catch_up, kept):
    world = join(World(job("a", "* * * * * *", options=f"tags=gpu,ssd catch-up={catch_up}")))
    world.wait(102)
    reason = Why.STILL_UNTAGGED(run=1, tags="gpu,ssd")
    assert len(slots(world, "a")) == kept
    assert passed(world, "a") == [("skipped", kept + 1, 102, 102 - kept, reason)]


def test_a_trigger_that_waits_for_tags_is_still_a_trigger():
    world = join(World(job("a", "@manual", options="tags=gpu catch-up=all")))
    world.ask(orders.Trigger, "a")
    assert [(run.cause, run.scheduled_at) for run in world.of("a")] == [("manual", NOON + 0.5)]
