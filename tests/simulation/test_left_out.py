"""Slots that `starts`, `ends` and calendars leave out have a reason, and worry nobody."""

import pytest

from pycron.model import orders
from pycron.model.reason import Why
from tests.simulation.world import NOON, World, job, load

HOUR, DAY = 3600, 86400
DAILY, SECONDLY = "0 13 * * *", "* * * * * *"  # noon is on 2027-01-04


@pytest.fixture
def days(tmp_path):
    def write(text):
        (tmp_path / "days").write_text(text)
        return tmp_path / "days"

    return write


def story(world, name="a"):
    return [(slot.outcome, slot.size) for slot in world.slots_of(name)]


def test_a_left_out_day_is_skipped_by_name_and_raises_no_concern(days):
    path = days("2027-01-05 # Stocktaking")
    world = World(job("a", DAILY, options=f"skip-on={path} stale-after=25h"))
    world.wait(3 * DAY)
    assert world.outcomes("a") == ["succeeded", "skipped", "succeeded"]
    assert str(world.slots_of("a")[1].reason) == f"left out by {path}: Stocktaking"
    assert (world.concerns, world.alerts) == ([], [])


def test_a_calendar_that_has_run_out_does_not_hide_that_nothing_is_done(days):
    world = World(job("a", DAILY, options=f"only-on={days('2027-01-04')} stale-after=25h"))
    world.wait(3 * DAY)
    assert world.loud == [("a", "stale")]


def test_a_date_includes_its_whole_day_in_the_jobs_zone():
    options = "starts=2027-01-06 ends=2027-01-07 tz=Asia/Tokyo"
    world = World(job("a", "0 0,23 * * *", options=options))
    world.wait(5 * DAY)
    assert world.starts("a") == [hours * HOUR for hours in (27, 50, 51, 74)]


@pytest.mark.parametrize("trigger", [SECONDLY, "@every 1s", "@delay 1s"])
def test_a_job_that_is_left_out_for_a_year_wakes_twice_a_day_at_most(days, trigger):
    world = World(job("a", trigger, options=f"only-on={days('2028-01-04')}"))
    wakings = 0
    while not world.starts("a") and wakings < 2 * 366:
        world.wait(max(world.scheduler.deadline() - world.wall, 0.001))
        wakings += 1
    assert world.starts("a")[0] == 365 * DAY - 12 * HOUR
    assert trigger == "@delay 1s" or story(world)[0] == ("skipped", 365 * DAY - 12 * HOUR - 1)


def test_a_day_that_is_taken_out_of_the_calendar_runs_from_then_on(days):
    text = job("a", SECONDLY, options=f"skip-on={days('2027-01-04')}")
    world = World(text)
    world.wait(100)
    days("# none")
    world.reload(text)
    world.wait(2)
    assert story(world) == [("skipped", 100), ("succeeded", 1), ("succeeded", 1)]


def test_downtime_within_left_out_days_misses_nothing(days):
    world = World(job("a", SECONDLY, options=f"skip-on={days('2027-01-04..2027-01-09')}"))
    world.wait(10)
    world.restart(after=3 * DAY)
    world.restart(after=10)
    assert set(world.outcomes("a")) == {"skipped"}
    assert sum(size for _, size in story(world)) == 3 * DAY + 20
    assert world.concerns == []


def test_a_left_out_day_does_not_excuse_the_missed_one_before_it(days):
    world = World(job("a", DAILY, options=f"skip-on={days('2027-01-05')}"))
    world.restart(after=2 * DAY)
    assert world.outcomes("a") == ["missed", "skipped"]
    assert world.loud == [("a", "late")]


def test_catching_up_takes_the_latest_slot_that_is_wanted(days):
    world = World(job("a", DAILY, options=f"skip-on={days('2027-01-06')} catch-up=latest"))
    world.restart(after=3 * DAY)
    world.wait(1)
    assert world.outcomes("a") == ["missed", "succeeded", "skipped"]


def test_slots_older_than_catch_up_within_stay_missed():
    world = World(job("a", DAILY, options="catch-up=all catch-up-within=2d"))
    world.restart(after=5 * DAY)
    world.wait(1)
    assert story(world) == [("missed", 3), ("succeeded", 1), ("succeeded", 1)]


def test_run_at_start_runs_at_each_start_and_not_at_a_reload():
    world = World(text := job("a", DAILY, options="run-at-start=true catch-up=latest"))
    world.wait(1)
    world.reload(text)
    world.restart(after=9)
    world.wait(1)
    world.restart(after=DAY)
    world.wait(1)
    assert [run.cause for run in world.of("a")] == ["reboot", "reboot", "catch-up"]


def test_followers_and_boot_jobs_are_left_out_but_a_trigger_is_not(days):
    options = f"skip-on={days('2027-01-04')}"
    world = World(
        job("a", DAILY, options=options)
        + job("b", "@after a", options=options)
        + job("c", "@reboot", options=options)
    )
    world.ask(orders.Trigger, "a")
    world.wait(1)
    assert world.outcomes("a") == ["succeeded"]
    assert [world.slots_of(name)[0].reason.why for name in "bc"] == [Why.SKIP_ON] * 2


def test_the_latest_wanted_slot_passes_over_left_out_days(days):
    a = load(job("a", DAILY, options=f"skip-on={days('2027-01-05..2027-01-20')}"))["a"]
    assert a.run_times().latest(0, int(NOON) + 9 * DAY) == NOON + HOUR
    assert a.run_times().latest(int(NOON) + HOUR, int(NOON) + 9 * DAY) is None


@pytest.mark.parametrize("needed", ["prices", "clean"])
def test_needs_passes_over_a_day_that_is_left_out(days, needed):
    prices = job("prices", DAILY, options=f"skip-on={days('2027-01-05')}")
    world = World(
        prices + job("clean", "@after prices") + job("a", "0 14 * * *", options=f"needs={needed}")
    )
    world.wait(2 * DAY)
    assert world.outcomes("a") == ["succeeded", "succeeded"]
