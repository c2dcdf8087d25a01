"""Slots, across restarts, reloads and clock changes."""

from itertools import pairwise

import pytest

from pycron.core import actions
from pycron.model import orders
from pycron.model.reason import Why
from pycron.schedule.zones import parse_instant
from tests.simulation.world import NOON, UTC, World, job, load


def test_start_restart_and_reload_mid_minute_all_wait_for_the_minute():
    text = job("a", "* * * * *")
    world = World(text, wall=NOON + 30)
    world.restart()
    world.reload(text)
    world.wait(45)
    assert world.starts("a") == [60]


def test_a_timer_that_wakes_early_starts_nothing():
    world = World(job("a", "* * * * *"))
    world.wait(59.495)
    assert world.starts("a") == []
    world.wait(1)
    assert world.starts("a") == [60]


def test_a_restart_within_the_second_does_not_repeat_it():
    world = World(job("a", "* * * * * *"))
    world.wait(0.6)
    world.restart(after=0.2)
    world.wait(1)
    assert world.starts("a") == [1, 2]


@pytest.mark.parametrize("jump", [3600, 365 * 86400])
def test_a_jump_ahead_is_one_late_run_and_one_record(jump):
    world = World(job("a", "*/5 * * * * *"))
    world.step_clock(jump + 2)
    missed, late = world.slots_of("a")[0], world.of("a")[1]
    assert (missed.outcome, missed.size, missed.until) == ("missed", jump // 5 - 1, NOON + jump - 5)
    assert "clock jumped" in str(missed.reason)
    assert (late.state, late.scheduled_at) == ("running", NOON + jump)


def test_only_a_fixed_job_runs_hours_late():
    world = World(job("fixed", "30 12 * * *") + job("wild", "30 */12 * * *"))
    world.step_clock(7200)
    assert (world.states("fixed"), world.states("wild")) == (["running"], ["missed"])


@pytest.mark.parametrize(
    ("back", "fixed_runs", "wildcard_runs"), [(50, 1, 1), (120, 1, 2), (4 * 3600, 2, 2)]
)
@pytest.mark.parametrize("while_down", [False, True])
def test_a_step_back(back, fixed_runs, wildcard_runs, while_down):
    world = World(job("fixed", "1 12 * * *") + job("wild", "1 */12 * * *"))
    world.wait(60)
    if while_down:
        world.wall -= back
        world.restart()
    else:
        world.step_clock(-back)
    world.wait(back + 10)
    assert (world.starts("fixed"), world.starts("wild")) == (
        [60] * fixed_runs,
        [60] * wildcard_runs,
    )


@pytest.mark.parametrize("jump", [8 * 3600, -120])
def test_timeouts_and_delays_ignore_the_wall_clock(jump):
    world = World(
        job("slow", "@reboot", "999", "timeout=60")
        + job("retry", "@reboot", "0 1 0", "retries=1 retry-delay=60")
    )
    world.wait(1)
    world.step_clock(jump)
    world.wait(58)
    assert (world.states("slow"), world.states("retry")) == (["running"], ["failed", "queued"])
    world.wait(2)
    assert (world.states("slow"), world.states("retry")) == (["timed_out"], ["failed", "succeeded"])


def test_an_hourly_job_still_running_as_the_clocks_go_forward():
    start = parse_instant("2027-03-14T00:59:00-05:00", UTC)
    world = World(
        job("a", "0 * * * *", "99999", "overlap=skip"), wall=start, zone="America/New_York"
    )
    world.wait(4 * 3600)
    assert [(slot.outcome, slot.size) for slot in world.slots_of("a")] == [
        (None, 1),
        ("skipped", 3),
    ]
    assert len(world.seen[actions.Report]) == 1


def test_only_the_jobs_own_zone_counts():
    start = parse_instant("2027-10-30T23:00:00Z", UTC)
    world = World("CRON_TZ=UTC\n" + job("a", "30 0,1 * * *"), wall=start, zone="Europe/London")
    world.wait(5 * 3600)
    assert [run.scheduled_at - start for run in world.of("a")] == [5400, 9000]


@pytest.mark.parametrize(
    ("policy", "missed", "caught_up"),
    [("none", 150, []), ("latest", 149, [150]), ("all", 50, list(range(51, 151)))],
)
def test_catch_up(policy, missed, caught_up):
    world = World(job("a", "* * * * *", "0.1", f"catch-up={policy}"))
    world.restart(after=150 * 60 + 10)
    world.wait(20)
    passed, runs = world.slots_of("a")[0], world.of("a")[1:]
    assert (passed.outcome, passed.size, passed.reason) == ("missed", missed, Why.DOWN())
    assert [(run.scheduled_at - NOON) / 60 for run in runs] == caught_up
    assert all(a.ended_at <= b.started_at for a, b in pairwise(runs))


def test_every_keeps_to_the_epoch_unless_it_has_an_initial_delay():
    world = World(job("a", "@every 90s") + job("b", "@every 90s", "0", "initial-delay=10s"))
    world.wait(120)
    world.restart()
    world.wait(110)
    assert world.starts("a") == [90, 180]
    assert world.starts("b") == [11, 101, 131, 221]


def test_delay_counts_from_the_end_and_survives_a_restart():
    world = World(job("a", "@delay 1m", "5"))
    world.wait(90)
    world.restart(after=10)
    world.wait(40)
    assert world.starts("a") == [0.5, 65.5, 130.5]


def test_at_and_reboot_fire_once():
    text = job("a", "@at 2027-01-04T12:00:10") + job("b", "@reboot")
    world = World(text)
    world.wait(20)
    world.reload(text)
    world.restart()
    world.wait(20)
    assert (world.starts("a"), world.starts("b")) == ([10], [0.5, 20.5])


def test_a_job_that_comes_back_has_missed_nothing():
    world = World(job("a", "* * * * *"))
    world.reload("")
    world.wait(600)
    world.reload(job("a", "* * * * *"))
    world.wait(60)
    assert world.states("a") == ["succeeded"]


def test_jitter_stays_within_its_bound():
    world = World(job("a", "* * * * *", "0", "jitter=20s"))
    world.wait(3630)
    lateness = [run.started_at - run.scheduled_at for run in world.of("a")]
    assert len(lateness) == 60
    assert 0 <= min(lateness) < 5 < 15 < max(lateness) < 20


def test_a_pause_that_ends_during_downtime_covers_only_its_own_slots():
    world = World(job("a", "0 * * * *", options="catch-up=all jitter=10m"))
    world.ask(orders.Pause, "a", NOON + 4000)
    world.restart(after=5 * 3600)
    world.wait(60)
    hours = [((run.scheduled_at - NOON) / 3600, run.state) for run in world.of("a")]
    assert hours == [(1, "skipped"), *((hour, "succeeded") for hour in (2, 3, 4, 5))]
    assert world.starts("a") == [18000.5] * 4


def test_delays_and_retries_outlast_a_correction_during_downtime():
    world = World(
        job("a", "@delay 10s") + job("b", "@at 2027-01-04T12:00:01", "0 1 0", "retries=1")
    )
    world.wait(2)
    world.wall -= 365 * 86400
    world.restart()
    world.wait(11)
    assert (world.states("a"), world.states("b")) == (["succeeded"] * 2, ["failed", "succeeded"])


def test_a_schedule_edited_during_downtime_still_records_the_gap():
    world = World(job("a", "0 * * * *"))
    world.jobs = load(job("a", "5 * * * *"))
    world.restart(after=7200)
    assert [(run.state, run.scheduled_at) for run in world.of("a")] == [("missed", NOON + 3600)]


def test_a_trigger_overlaps_a_reboot_run_like_any_other():
    world = World(job("a", "@reboot", "99", "overlap=skip"))
    assert "was still running" in world.ask(orders.Trigger, "a").error
