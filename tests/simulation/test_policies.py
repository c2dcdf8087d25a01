"""Overlap, retries, the queue and alerts. Each runs on the local back end and on Redis."""

import pytest

from pycron.core import actions, events, tasks
from pycron.core.core import View
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from pycron.model.task import Task, task_spec
from tests.simulation.world import NOON, job

TEN = "*/10 * * * * *"


@pytest.mark.parametrize(
    ("policy", "starts", "states"),
    [
        ("allow", [10, 20, 30, 40], "succeeded running running running"),
        ("skip", [10, 40], "succeeded skipped running"),
        ("queue", [10, 35], "succeeded running skipped queued"),
        ("replace", [10, 20, 30, 40], "killed killed killed running"),
    ],
)
def test_overlap(make_world, policy, starts, states):
    world = make_world(job("a", TEN, "25", f"overlap={policy}"))
    world.wait(41)
    assert (world.starts("a"), world.states("a")) == (starts, states.split())


def test_allow_stops_at_a_hundred(make_world):
    world = make_world(job("a", "* * * * * *", "9999"))
    world.wait(110)
    assert world.states("a") == ["running"] * 100 + ["skipped"]
    assert world.slots_of("a")[-1].size == 10


def test_retries_back_off_up_to_the_cap(make_world):
    world = make_world(job("a", "@reboot", "0 1", "retries=4 retry-max-delay=50s"))
    world.wait(999)
    assert world.starts("a") == [0.5, 10.5, 30.5, 70.5, 120.5]
    assert [run.retry_at is None for run in world.of("a")] == [False] * 4 + [True]


def test_success_codes_and_timeouts(make_world):
    world = make_world(
        job("a", "@reboot", "0 3", "success-codes=0,3 retries=1")
        + job("b", "@reboot", "99", "timeout=1 retries=1")
    )
    world.wait(30)
    assert (world.states("a"), world.states("b")) == (["succeeded"], ["timed_out"] * 2)


def test_a_retry_obeys_overlap_and_its_loss_is_an_alert(make_world):
    options = "retries=1 retry-delay=5 overlap=skip notify=json://h"
    world = make_world(job("a", TEN, "8 1", options))
    world.wait(24)
    assert world.states("a") == ["failed", "skipped", "running"]
    assert world.alerts == ["failure"]


def test_removing_a_job_cancels_its_retry(make_world):
    world = make_world(job("a", TEN, "0 1", "retries=1"))
    world.wait(11)
    world.reload("")
    assert world.of("a")[1].reason == Why.REMOVED()


def test_priority_then_age_and_a_lock_holds_up_nobody(make_world):
    world = make_world(
        job("holder", "1 0 12 * * *", "20", "lock=db")
        + job("filler", "1 0 12 * * *", "5")
        + job("old", "2 0 12 * * *", "1")
        + job("young", "3 0 12 * * *", "1")
        + job("urgent", "4 0 12 * * *", "1", "priority=5")
        + job("locked", "2 0 12 * * *", "1", "lock=db priority=9"),
        max_parallel=2,
    )
    world.wait(30)
    assert [world.starts(name) for name in ("urgent", "old", "young", "locked")] == [
        [6],
        [7],
        [8],
        [21],
    ]
    assert str(world.of("locked")[0].waited) == "waiting for lock db, held by holder"
    assert world.of("old")[0].waited == Why.MAX_PARALLEL(limit=2)


def test_after_follows_only_success_of_every_shard(make_world):
    codes = iter([0, 1, 0, 0])
    world = make_world(
        job("a", TEN, "1", "shards=2") + job("b", "@after a"),
        behave=lambda run, job: (1, next(codes) if run.job == "a" else 0),
    )
    world.wait(25)
    assert [run.shard for run in world.of("a")] == [0, 1, 0, 1]
    assert world.starts("b") == [21]


def test_pause_skips_slots_holds_retries_and_expires(make_world):
    world = make_world(job("a", TEN, "0 1 0", "retries=1 retry-delay=5"))
    world.wait(11)
    world.ask(orders.Pause, "a", NOON + 37)
    world.wait(30)
    assert world.starts("a") == [10, 37, 40]
    assert [(slot.size, slot.reason) for slot in world.slots_of("a") if slot.reason] == [
        (2, Why.PAUSED())
    ]


def test_trigger_and_kill(make_world):
    world = make_world(job("a", "@manual", "99", "overlap=skip retries=3"))
    world.ask(orders.Pause, None, FOREVER)
    [run] = world.ask(orders.Trigger, "a").runs
    assert "still running" in world.ask(orders.Trigger, "a").error
    world.ask(orders.Kill, run)
    world.wait(60)
    assert world.states("a") == ["killed", "skipped"]
    assert "no run" in world.ask(orders.Kill, "a").error


def test_kill_cancels_a_pending_retry(make_world):
    world = make_world(job("a", "@reboot", "0 1", "retries=3"))
    world.wait(1)
    world.ask(orders.Kill, "a")
    world.wait(99)
    assert world.states("a") == ["failed", "killed"]


def test_a_job_that_keeps_failing_alerts_once_and_then_reminds(make_world):
    codes = iter([1] * 130 + [0] * 9)
    world = make_world(
        job("a", "* * * * *", "0", "notify=json://h notify-after=3"),
        behave=lambda run, job: (0, next(codes)),
    )
    world.wait(135 * 60)
    assert world.alerts == ["failure", "failure", "recovery"]
    assert [alert.failures for alert in world.seen[actions.Alert]] == [3, 62, 130]


def test_only_the_last_attempt_alerts(make_world):
    world = make_world(job("a", "@reboot", "0 1 1 0", "retries=2 notify=json://h"))
    world.wait(99)
    assert (world.states("a")[-1], world.alerts) == ("succeeded", [])


def test_tasks_keep_their_own_limit_and_order(make_world):
    def task(name, priority):
        return Task(name, task_spec("takes 1"), NOON, priority)

    world = make_world(job("a", "1 * * * * *"), max_tasks=1)
    world.send(events.Admit([task("x", 0), task("y", 0), task("z", 1)], frozenset()))
    world.wait(5)
    assert [world.starts(name) for name in "zxya"] == [[0.5], [1.5], [2.5], [1]]


def test_failing_tasks_do_not_pile_up_in_memory(make_world, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_RETRYING", 100)
    world = make_world(job("a", "@manual"), max_tasks=32)
    spec = task_spec("takes 0 1", options={"retries": 1, "retry-delay": "1h"})
    for wave in range(6):
        offered = [Task(f"{wave}.{n}", spec, NOON) for n in range(128)]
        world.send(events.Admit(offered, frozenset([""])))
        world.wait(1)
    assert len(world.scheduler.state.runs) == 256
    world.send(events.Admit([Task("urgent", spec, NOON, priority=1)], frozenset([""])))
    assert world.starts("urgent")


def test_a_run_that_the_machine_refuses_waits_and_is_not_a_failure(make_world):
    world = make_world(job("a", "@reboot", "5"))
    [run] = world.live
    world.live.clear()
    world.exits.clear()
    world.send(events.Refused(run, Why.SHORTAGE(error="no descriptors")))
    world.wait(9)
    assert [(run.state, run.waited) for run in world.of("a")] == [
        ("succeeded", Why.SHORTAGE(error="no descriptors"))
    ]


def test_a_delay_job_goes_on_after_a_long_pause(make_world):
    world = make_world(job("a", "@delay 10s"))
    world.wait(1)
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(60)
    world.ask(orders.Pause, "a", None)
    world.wait(15)
    assert world.starts("a") == [0.5, 61.5, 71.5]


def test_a_follower_waits_for_a_slot_whose_shards_all_succeed(make_world):
    def behave(run, _):
        is_late = run.scheduled_at > NOON + 200
        return (90, 0) if run.shard else (1, int(run.job == "a" and not is_late))

    world = make_world(
        job("a", "* * * * *", options="shards=2") + job("b", "@after a"), behave=behave
    )
    world.wait(340)
    assert world.starts("b") == [330]


def test_a_retry_dies_with_its_job_even_after_a_trigger(make_world):
    world = make_world(job("a", "@manual", "5 1", "retries=1"))
    world.ask(orders.Trigger, "a")
    world.reload(job("b", "@manual"))
    world.wait(60)
    assert world.states("a") == ["failed"]


def test_two_pauses_of_a_sharded_job_stay_two_records(make_world):
    world = make_world(job("a", TEN, options="shards=2"))
    for until in (FOREVER, None, FOREVER):
        world.ask(orders.Pause, "a", until)
        world.wait(10)
    assert world.states("a") == ["skipped", "succeeded", "succeeded", "skipped"]


@pytest.mark.parametrize(("delay", "fate"), [("1s", "killed"), ("3s", "skipped")])
def test_a_retry_that_makes_way_for_a_later_slot_counts_as_a_failure(make_world, delay, fate):
    options = f"overlap=replace retries=1 retry-delay={delay} notify-command=x"
    world = make_world(job("a", TEN, "8 1", options))
    world.wait(25)
    assert [(run.attempt, run.state) for run in world.of("a")] == [
        (1, "failed"),
        (2, fate),
        (1, "running"),
    ]
    assert world.job_states["a"].streak == len(world.alerts) == 1


@pytest.mark.parametrize(("catch_up", "late"), [("none", 1), ("all", 5)])
def test_slots_do_not_pile_up_while_no_node_has_the_tags(make_world, catch_up, late):
    world = make_world(job("a", TEN, "0.5", f"tags=gpu catch-up={catch_up}"))
    core = world.scheduler.core
    world.scheduler.see(View((core.node,)))
    world.wait(51)
    assert world.starts("a") == []
    core.node = core.node._replace(tags=frozenset(["gpu"]))
    world.scheduler.see(View((core.node,)))
    world.send()
    assert world.states("a").count("running") == 1
    world.wait(5)
    assert world.states("a").count("succeeded") == late
    assert sum(slot.size for slot in world.slots_of("a")) == 5
