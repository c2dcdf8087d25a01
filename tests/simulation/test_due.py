"""What is due? Each slot runs or has a reason, however late the scheduler gets to it."""

import pytest

from pycron.core import events
from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from tests.simulation.scenes import TEN, announced, join, passed, slots, stall
from tests.simulation.world import NOON, World, job

SECONDLY = "* * * * * *"
FIXED, WILDCARD = "1 12 * * *", "1 */12 * * *"  # both a minute after noon
HOURS = 3600


def test_a_scheduler_that_was_merely_busy_runs_every_slot():
    world = World(job("a", SECONDLY))
    stall(world, 6)
    assert (slots(world, "a"), passed(world, "a")) == ([1, 2, 3, 4, 5, 6], [])


def test_after_a_longer_stall_only_the_latest_slot_runs():
    world = World(job("a", SECONDLY))
    stall(world, 7)
    world.wait(1)
    assert passed(world, "a") == [("missed", 1, 6, 6, Why.STALLED())]
    assert slots(world, "a") == [7, 8]


@pytest.mark.parametrize(("trigger", "grace"), [(WILDCARD, 300), (FIXED, 3 * HOURS)])
@pytest.mark.parametrize(("beyond", "state"), [(0, "running"), (1, "missed")])
def test_a_slot_runs_late_only_within_its_grace(trigger, grace, beyond, state):
    world = World(job("a", trigger))
    stall(world, 60 + grace + beyond)
    assert world.states("a") == [state]


def test_slots_that_went_by_without_redis_are_missed():
    world = World(job("a", TEN))
    stall(world, 22, events.Outage())
    assert passed(world, "a") == [("missed", 10, 20, 2, Why.REDIS_AWAY())]


@pytest.mark.parametrize(
    ("policy", "cause"), [("none", "schedule"), ("latest", "catch-up"), ("all", "catch-up")]
)
def test_a_late_run_is_called_a_catch_up_only_if_the_job_asked_for_those(policy, cause):
    world = World(job("a", TEN, options=f"catch-up={policy}"))
    stall(world, 17)
    assert [(run.cause, run.state) for run in world.of("a")] == [(cause, "running")]


def test_catching_up_on_every_second_takes_each_once():
    world = World(job("a", SECONDLY, options="catch-up=all"))
    world.restart(after=4)
    world.restart()
    world.wait(1)
    assert (slots(world, "a"), passed(world, "a")) == ([1, 2, 3, 4, 5], [])


def test_slots_are_skipped_until_the_initial_delay_is_over():
    world = World(job("a", TEN, options="initial-delay=30s"), wall=NOON)
    world.wait(31)
    assert passed(world, "a") == [("skipped", 10, 20, 2, Why.INITIAL_DELAY())]
    assert world.starts("a") == [30]


@pytest.mark.parametrize(("seconds", "ran"), [(22, []), (32, [30])])
def test_a_stall_does_not_cut_an_initial_delay_short(seconds, ran):
    world = World(job("a", TEN, options="initial-delay=30s"), wall=NOON)
    stall(world, seconds)
    assert passed(world, "a") == [("skipped", 10, 20, 2, Why.INITIAL_DELAY())]
    assert slots(world, "a") == ran


def test_a_restart_within_the_initial_delay_still_catches_up_once_it_is_over():
    world = World(job("a", TEN, options="initial-delay=30s catch-up=latest"), wall=NOON)
    world.restart(after=12)
    world.wait(31)
    assert (slots(world, "a"), world.starts("a")) == ([10], [42])


def test_a_late_run_waits_out_the_initial_delay_only_after_a_restart():
    world = World(job("a", "0 * * * *", options="catch-up=latest initial-delay=30s"))
    stall(world, HOURS + 100)
    world.restart(after=HOURS)
    world.wait(60)
    assert world.starts("a") == [HOURS + 100.5, 2 * HOURS + 130.5]


def test_every_keeps_its_own_rhythm_through_a_stall():
    world = World(job("a", "@every 60s", options="initial-delay=7s"), wall=NOON)
    stall(world, 130)
    world.wait(60)
    assert slots(world, "a") == [127, 187]


def test_a_delay_job_is_never_missed_but_is_due_when_the_scheduler_gets_to_it():
    world = World(job("a", "@delay 10s"), wall=NOON)
    world.wait(0)
    stall(world, 11)
    world.wait(0)
    stall(world, 11.5)
    assert slots(world, "a") == [0, 10, 22.5]
    assert {run.cause for run in world.of("a")} == {"schedule"}


def test_a_delay_counts_from_the_end_of_a_triggered_run_too():
    world = World(job("a", "@delay 10s", "20"))
    world.wait(25)
    world.ask(orders.Trigger, "a")
    world.wait(35)
    assert world.starts("a") == [0.5, 25.5, 55.5]


def test_a_delay_job_has_no_next_time_until_its_last_shard_has_ended():
    text = job("a", "@delay 10s", options="shards=2")
    world = World(text, behave=lambda run, _: (1 + 4 * run.shard, 0))
    world.wait(2)
    assert world.job_states["a"].due is None
    world.wait(4)
    assert world.job_states["a"].due == NOON + 15.5


def test_reboot_respects_enabled_and_the_initial_delay():
    world = World(
        job("off", "@reboot", options="enabled=false")
        + job("late", "@reboot", options="initial-delay=5s")
    )
    world.wait(9)
    assert (world.of("off"), world.starts("late")) == ([], [5.5])


def test_tags_keep_a_reboot_job_off_a_node_only_in_a_cluster():
    text = job("gpu", "@reboot", options="tags=gpu") + job("disk", "@reboot", options="tags=disk")
    world = World(text, tags=frozenset(["gpu"]))
    assert (len(world.of("gpu")), len(world.of("disk"))) == (1, 1)
    join(world).send(events.Boot())
    assert (len(world.of("gpu")), len(world.of("disk"))) == (2, 1)


def test_a_follower_has_the_slot_of_its_leader():
    world = World(job("a", "@reboot", "5") + job("b", "@after a"))
    world.wait(9)
    assert [(run.cause, run.scheduled_at) for run in world.of("b")] == [("after", NOON + 0.5)]


@pytest.mark.parametrize(
    ("until", "skipped", "ran"),
    [(1, 0, [1, 2, 3, 4]), (2, 1, [2, 3, 4]), (2.5, 2, [3, 4]), (4, 3, [4]), (99, 4, [])],
)
def test_a_pause_during_downtime_covers_the_slots_before_its_end(until, skipped, ran):
    world = World(job("a", SECONDLY, options="catch-up=all"), wall=NOON)
    world.ask(orders.Pause, "a", NOON + until)
    world.restart(after=4)
    stretch = [("skipped", 1, skipped, skipped, Why.PAUSED())] if skipped else []
    assert (passed(world, "a"), slots(world, "a")) == (stretch, ran)


def test_a_pause_that_ended_before_the_first_missed_slot_adds_none():
    world = World(job("a", TEN, options="catch-up=all"))
    world.wait(11)
    world.ask(orders.Pause, "a", NOON + 12)
    world.restart(after=20)
    assert (passed(world, "a"), slots(world, "a")) == ([], [10, 20, 30])


def test_a_pause_that_ends_among_slots_that_have_run_reopens_none():
    world = World(job("a", SECONDLY, options="catch-up=all"))
    world.wait(4)
    world.step_clock(-3)
    world.ask(orders.Pause, "a", NOON + 2)
    world.restart(after=5)
    assert slots(world, "a") == [1, 2, 3, 4, 5, 6]


def test_a_paused_job_with_no_slot_left_is_skipped_once():
    world = World(job("a", "@at 2027-01-04T12:00:10"))
    world.ask(orders.Pause, "a", FOREVER)
    world.restart(after=60)
    assert passed(world, "a") == [("skipped", 10, 10, 1, Why.PAUSED())]


def test_a_pause_that_is_extended_outlasts_its_first_end():
    world = World(job("a", TEN))
    world.ask(orders.Pause, "a", NOON + 15)
    world.ask(orders.Pause, "a", NOON + 30)
    world.wait(35)
    assert world.starts("a") == [30]


def test_a_pause_shorter_than_the_delay_does_not_hurry_a_delay_job():
    world = World(job("a", "@delay 10s"))
    world.wait(1)
    world.ask(orders.Pause, "a", NOON + 5)
    world.wait(12)
    assert world.starts("a") == [0.5, 10.5]


def test_extending_a_pause_does_not_make_a_delay_job_due():
    world = World(job("a", "@delay 10s"))
    world.wait(1)
    world.ask(orders.Pause, "a", NOON + 99)
    world.wait(12)
    world.ask(orders.Pause, "a", FOREVER)
    assert passed(world, "a") == [("skipped", 10.5, 10.5, 1, Why.PAUSED())]


def test_a_pause_may_outlive_its_job():
    world = World(job("a", TEN))
    world.ask(orders.Pause, "a", NOON + 5)
    world.reload("")
    world.wait(9)
    assert world.job_states["a"].paused_until is None


@pytest.mark.parametrize(("trigger", "limit"), [(WILDCARD, 60), (FIXED, 3 * HOURS)])
@pytest.mark.parametrize(("beyond", "runs"), [(0, 1), (1, 2)])
def test_a_slot_is_repeated_only_after_a_large_step_back(trigger, limit, beyond, runs):
    world = World(job("a", trigger))
    world.wait(60)
    world.step_clock(-limit - beyond)
    world.wait(limit + 9)
    assert slots(world, "a") == [60] * runs


@pytest.mark.parametrize(("back", "runs"), [(3 * HOURS, 1), (3 * HOURS + 1, 2)])
def test_in_a_cluster_only_a_correction_reopens_a_slot(back, runs):
    world = join(World(job("a", WILDCARD)))
    world.wait(60)
    world.step_clock(-back)
    world.wait(back + 9)
    assert slots(world, "a") == [60] * runs
    assert announced(world)[1:] == ["the clock was corrected, 3h back"] * (runs - 1)


def test_a_step_back_keeps_what_is_left_of_an_initial_delay():
    world = World(job("a", "@every 60s", options="initial-delay=7s"), wall=NOON)
    world.step_clock(-1000)
    world.wait(70)
    assert (slots(world, "a"), passed(world, "a")) == ([-993, -933], [])


def test_a_step_back_wakes_no_disabled_job_and_strands_no_delay_job():
    world = World(job("off", TEN, options="enabled=false") + job("delay", "@delay 10s"))
    world.wait(1)
    world.step_clock(-1000)
    world.wait(10)
    assert (world.of("off"), world.starts("delay")) == ([], [0.5, -989.5])


@pytest.mark.parametrize(("back", "runs"), [(120, 1), (4 * HOURS, 2)])
def test_a_job_that_is_away_during_a_step_back_is_treated_as_fixed(back, runs):
    world = World(job("a", FIXED))
    world.wait(60)
    world.reload("")
    world.step_clock(-back)
    world.reload(job("a", FIXED))
    world.wait(back + 9)
    assert slots(world, "a") == [60] * runs


def test_a_schedule_is_never_said_to_date_from_the_future():
    world = World(job("a", TEN))
    world.wait(200)
    world.step_clock(-100)
    assert world.job_states["a"].since == NOON
    world.step_clock(-200)
    assert world.job_states["a"].since == NOON - 100


@pytest.mark.parametrize("step", [1000, -1000])
def test_a_pause_keeps_its_length_when_the_clock_steps(step):
    world = World(job("a", TEN) + job("b", TEN))
    world.ask(orders.Pause, "a", NOON + 25)
    world.ask(orders.Pause, "b", FOREVER)
    world.step_clock(step)
    world.wait(35)
    assert (world.starts("a"), world.job_states["b"].paused_until) == ([step + 30], FOREVER)


@pytest.mark.parametrize(("drift", "steps"), [(0.5, 0), (1, 3), (-1, 3)])
def test_a_leap_second_is_a_step_but_slow_drift_never_adds_up_to_one(drift, steps):
    world = World("")
    for _ in range(3):
        world.wait(10)
        world.step_clock(drift)
    assert len(announced(world)) == steps
