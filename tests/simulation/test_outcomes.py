"""A slot has one outcome, and streaks, alerts, pings and followers hang on that."""

import pytest

from pycron.core import actions, due, events
from pycron.model.task import Task, task_spec
from tests.simulation.world import NOON, World, job

TEN = "*/10 * * * * *"
PING = "ping=http://h"


def pings(world):
    return [ping.signal for ping in world.seen[actions.Ping]]


def by_shard(*fates):
    return lambda run, job: fates[run.shard or 0]


def test_a_slot_of_failing_shards_is_one_failure(make_world):
    world = make_world(job("a", TEN, "1 1", "shards=3 notify-after=3 notify-command=x"))
    world.wait(12)
    assert (world.outcomes("a"), world.job_states["a"].streak, world.alerts) == (["failed"], 1, [])
    world.wait(20)
    assert [alert.failures for alert in world.seen[actions.Alert]] == [3]


def test_the_first_failed_shard_is_told_at_once_and_the_slot_ends_with_the_last(make_world):
    text = job("a", "@manual", options=f"shards=2 notify-command=x {PING}")
    world = make_world(text, behave=by_shard((1, 7), (60, 0)))
    world.ask(events.Trigger, "a")
    world.wait(2)
    assert (world.outcomes("a"), world.alerts, pings(world)) == (
        [None],
        ["failure"],
        ["start", "7"],
    )
    world.wait(60)
    assert (world.outcomes("a"), len(world.alerts), len(pings(world))) == (["failed"], 1, 2)


@pytest.mark.parametrize(("codes", "status"), [("1 0", "0"), ("1 2 3", "3")])
def test_a_retried_slot_pings_one_start_and_one_status(make_world, codes, status):
    world = make_world(job("a", "@reboot", f"0 {codes}", f"retries=2 {PING}"))
    world.wait(99)
    assert pings(world) == ["start", status]


def test_a_skipped_shard_holds_back_the_follower_but_is_no_failure(make_world):
    text = job("a", TEN, options=f"shards=2 overlap=skip {PING}") + job("b", "@after a")
    world = make_world(text, behave=by_shard((1, 0), (15, 0)))
    world.wait(26)
    assert (world.outcomes("a"), world.starts("b")) == (["succeeded", "skipped"], [25])
    assert pings(world) == ["start", "start", "0", "0"]


def test_each_task_is_judged_alone(make_world):
    world = make_world(job("a", "@manual"))
    specs = [task_spec(f"takes 0 {code}", options={"notify-command": "x"}) for code in (1, 1, 0)]
    world.send(
        events.Admit([Task(f"t{n}", spec, NOON) for n, spec in enumerate(specs)], frozenset())
    )
    world.wait(1)
    assert [
        (alert.event, alert.job.name, alert.failures) for alert in world.seen[actions.Alert]
    ] == [
        ("failure", "t0", 1),
        ("failure", "t1", 1),
    ]


def test_a_decision_that_fails_loses_no_slot(monkeypatch):
    world = World(job("a", TEN) + job("b", TEN))
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(due, "claim", lambda *_: 1 / 0)
        world.wait(10)
    world.wait(1)
    assert (world.starts("a"), world.starts("b")) == ([10], [10])
