"""A slot has one outcome, and streaks, alerts, pings and followers hang on that."""

import pytest

from pycron.core import actions, due, events
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.process import Exit
from pycron.model.reason import Why
from pycron.model.run import FOREVER, TASKS
from pycron.model.task import Task, task_spec
from tests.simulation.scenes import TEN, join, passed, stall, submit
from tests.simulation.world import NOON, World, job

PING = "ping=http://h"
TELL_ALL = "notify-command=x notify-on=failure,recovery,success,missed"


def pings(world):
    return [ping.signal for ping in world.seen[actions.Ping]]


def alerts(world):
    return [(alert.event, alert.failures) for alert in world.seen[actions.Alert]]


def in_turn(*codes):
    remaining = iter(codes)
    return lambda run, job: (0, next(remaining))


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
    world.ask(orders.Trigger, "a")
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


def test_a_slot_ends_when_its_last_shard_does():
    world = World(job("a", "@manual", options="shards=2"), behave=by_shard((1, 0), (5, 0)))
    world.ask(orders.Trigger, "a")
    world.wait(9)
    assert [slot.ended_at for slot in world.slots_of("a")] == [NOON + 5.5]


@pytest.mark.parametrize(("code", "event"), [(0, "success"), (3, "failure")])
def test_alerts_and_pings_carry_the_job_and_the_end_of_its_output(code, event):
    world = World(job("a", "@reboot", "99", f"{TELL_ALL} {PING}"))
    a = world.jobs["a"]
    world.send(events.Ended(1, a, world.wall, Exit(code), b"last words"))
    [alert] = world.seen[actions.Alert]
    assert (alert.event, alert.entry.run, alert.job) == (event, world.runs[1], a)
    assert alert.tail == b"last words"
    sent = [(ping.job, ping.signal, ping.slot.id, ping.tail) for ping in world.seen[actions.Ping]]
    assert sent == [(a, "start", 1, b""), (a, str(code), 1, b"last words")]


@pytest.mark.parametrize(("status", "signal"), [(Exit(signal=9), "137"), (Exit(), "128")])
def test_a_failure_without_an_exit_code_still_pings_a_failing_status(status, signal):
    world = World(job("a", "@reboot", "99", PING))
    world.send(events.Ended(1, world.jobs["a"], world.wall, status))
    assert pings(world) == ["start", signal]


def test_a_retry_that_is_cancelled_pings_the_failure_before_it():
    world = World(job("a", "@reboot", "0 1", f"retries=1 {PING}"))
    world.wait(1)
    world.reload(job("a", "@reboot", "0 1", f"retries=1 {PING} enabled=false"))
    assert pings(world) == ["start", "128"]


def test_a_job_with_nowhere_to_send_them_has_no_alerts_or_pings():
    world = World(job("a", "@reboot", "0 1"))
    world.wait(1)
    assert (world.alerts, pings(world)) == ([], [])


def test_a_recovery_ends_the_streak_so_the_next_failure_is_news():
    world = World(job("a", TEN, options=TELL_ALL), behave=in_turn(1, 1, 0, 0, 1))
    world.wait(50)
    assert alerts(world) == [("failure", 1), ("recovery", 2), ("success", 0), ("failure", 1)]


def test_a_failure_that_nobody_was_told_of_needs_no_recovery():
    world = World(job("a", TEN, options=f"{TELL_ALL} notify-after=2"), behave=in_turn(1, 0, 1))
    world.wait(30)
    assert world.alerts == ["success"]


def test_a_recovery_is_a_success_to_those_who_asked_only_for_that():
    options = "notify-command=x notify-on=failure,success"
    world = World(job("a", TEN, options=options), behave=in_turn(1, 0))
    world.wait(20)
    assert world.alerts == ["failure", "success"]


def test_an_alert_about_a_task_carries_its_command_and_output():
    world = World("")
    submit(world, "task", **{"notify-command": "x"})
    world.send(events.Ended(1, world.live[1].job, world.wall, Exit(1), b"last words"))
    [alert] = world.seen[actions.Alert]
    assert (alert.tail, "takes 9" in alert.entry.task) == (b"last words", True)


def test_tasks_share_one_set_of_totals():
    world = World("")
    submit(world, "x", "y", command="takes 0 1")
    submit(world, "z")
    world.wait(20)
    [totals] = world.job_states.values()
    assert (totals.job, totals.recent, totals.streak) == (TASKS, "FF+", 0)


def test_each_outage_is_one_alert_and_one_record():
    world = World(job("a", TEN, "0 1", TELL_ALL))
    world.wait(11)
    world.restart(after=20)
    world.restart(after=20)
    assert alerts(world) == [("failure", 1), ("missed", 1), ("missed", 1)]
    assert [stretch[:4] for stretch in passed(world, "a")] == [
        ("missed", 20, 30, 2),
        ("missed", 40, 50, 2),
    ]
    alert, report = world.seen[actions.Alert][-1], world.seen[actions.Report][-1]
    assert (alert.entry, alert.job, alert.tail) == (report.entry, report.job, b"")
    assert (report.entry.size, report.entry.run.node, report.job.name) == (2, "here", "a")
    assert report.entry.run.ended_at == world.wall


def test_two_outages_of_redis_are_two_records():
    world = World(job("a", TEN))
    stall(world, 15, events.Outage())
    stall(world, 10, events.Outage())
    assert world.states("a") == ["missed"] * 2


def test_nodes_that_leave_before_their_runs_start_are_one_missed_alert():
    world = World(job("a", "@manual", options=f"nodes=all {TELL_ALL} {PING}"))
    join(world, Node("x", "x"), Node("y", "y")).ask(orders.Trigger, "a")
    world.wait(1)
    world.send(events.Evict("x", Why.NODE_GONE()), events.Evict("y", Why.NODE_GONE()))
    assert (world.outcomes("a"), world.alerts) == (["missed"], ["missed"])
    assert world.seen[actions.Alert][0].entry.run == world.runs[2]
    assert pings(world) == ["start", "0"]


def test_a_stretch_of_skipped_slots_counts_each_and_is_one_letter():
    world = World(job("a", TEN))
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(20)
    stall(world, 30)
    [stretch], totals = world.slots_of("a"), world.job_states["a"]
    assert (stretch.size, stretch.until, stretch.ended_at) == (5, NOON + 50, world.wall)
    assert (totals.skipped, totals.recent) == (5, "-")


def test_slots_skipped_for_another_reason_begin_another_stretch():
    world = World(job("a", TEN, options="initial-delay=15s"))
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(20)
    assert [run.reason for run in world.of("a")] == [Why.INITIAL_DELAY(), Why.PAUSED()]


def test_a_stretch_never_runs_backwards_with_the_clock():
    world = World(job("a", "*/2 * * * *"))
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(120)
    world.step_clock(-100)
    world.wait(100)
    assert passed(world, "a") == [("skipped", 120, 120, 1, Why.PAUSED())] * 2


def test_each_refused_trigger_has_its_own_record():
    world = World(job("a", "@reboot", "99", "overlap=skip"))
    for _ in range(2):
        world.wait(1)
        world.ask(orders.Trigger, "a")
    assert world.states("a") == ["running", "skipped", "skipped"]


def test_the_last_run_is_a_skipped_one_only_if_there_is_no_other():
    world = World(job("a", TEN, "1"))
    last_runs = []
    for until in (FOREVER, None, FOREVER):
        world.ask(orders.Pause, "a", until)
        world.wait(11)
        last_runs.append(world.job_states["a"].last_run)
    assert last_runs == [1, 2, 2]


def test_totals_keep_the_last_success_and_the_latest_thirty_endings():
    world = World(job("a", TEN), behave=in_turn(*[0] * 39, 1))
    world.wait(400)
    totals = world.job_states["a"]
    assert (totals.succeeded, totals.failed, totals.last_success) == (39, 1, NOON + 390)
    assert totals.recent == "+" * 29 + "F"


def test_a_retry_that_is_killed_is_no_failure():
    world = World(job("a", "@reboot", "0 1", "retries=1 notify-command=x"))
    world.wait(1)
    world.ask(orders.Kill, "a")
    assert (world.outcomes("a"), world.alerts) == (["killed"], [])


def test_a_triggered_run_does_not_start_a_disabled_delay_job_going():
    world = World(job("a", "@delay 10s", options="enabled=false"))
    world.ask(orders.Trigger, "a")
    world.wait(60)
    assert world.starts("a") == [0.5]
