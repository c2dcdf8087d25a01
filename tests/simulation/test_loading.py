"""What changes when jobs are loaded? Only what the edit touched, and no slot goes unrecorded."""

import pytest

from pycron.core import events
from pycron.model import orders
from pycron.model.reason import Why
from tests.simulation.scenes import TEN, announced, join, passed, slots, stall, submit
from tests.simulation.world import NOON, World, job, load

OFF = "enabled=false"


def test_a_new_schedule_takes_over_from_the_moment_of_the_reload():
    world = World(job("a", TEN))
    assert world.job_states["a"].since == NOON
    world.wait(16)
    world.reload(job("a", "*/7 * * * * *"))
    world.wait(12)
    world.reload(job("a", "*/7 * * * * *"))
    assert (slots(world, "a"), passed(world, "a")) == ([10, 21, 28], [])
    assert world.job_states["a"].since == NOON + 16


def test_a_new_command_is_not_a_new_schedule():
    world = World(job("a", TEN))
    world.jobs = load(job("a", TEN, "1", "catch-up=all"))
    world.restart(after=25)
    assert (slots(world, "a"), world.job_states["a"].since) == ([10, 20], NOON)


def test_a_reload_does_not_begin_an_initial_delay_again():
    text = job("a", TEN, options="initial-delay=15s")
    world = World(text)
    world.wait(16)
    world.reload(text)
    world.wait(5)
    assert world.starts("a") == [20]


def test_an_edit_after_a_small_step_back_repeats_no_slot():
    world = World(job("a", TEN))
    world.wait(20)
    world.step_clock(-15)
    world.reload(job("a", "*/5 * * * * *"))
    world.wait(20)
    assert slots(world, "a") == [10, 20, 25]


@pytest.mark.parametrize("trigger", [TEN, "@every 10s", "@every 20s", "20,40 * * * * *"])
def test_a_disabled_job_misses_nothing_and_goes_on_once_enabled(trigger):
    world = World(job("a", trigger))
    world.reload(job("a", trigger, options=OFF))
    world.wait(35)
    world.reload(job("a", trigger))
    world.wait(5)
    assert (slots(world, "a"), passed(world, "a")) == ([40], [])


@pytest.mark.parametrize(("down", "last", "count"), [(10, 10, 1), (13, 10, 1), (28, 28, 4)])
def test_a_gap_under_an_edited_schedule_is_counted_by_the_new_one(down, last, count):
    world = World(job("a", TEN))
    world.jobs = load(job("a", "*/7 * * * * *"))
    world.restart(after=down)
    assert passed(world, "a") == [("missed", 10, last, count, Why.DOWN_AND_RESCHEDULED())]
    assert world.job_states["a"].missed == count


def test_a_slot_that_no_node_claimed_before_an_edit_is_missed():
    world = join(World(job("a", TEN)))
    stall(world, 11, events.Load(load(job("a", "0 * * * *"))))
    assert passed(world, "a") == [("missed", 10, 10, 1, Why.RESCHEDULED())]


def test_a_slot_in_the_very_instant_of_a_restart_runs_and_the_one_before_is_missed():
    world = World(job("a", TEN), wall=NOON)
    world.restart(after=20)
    assert (slots(world, "a"), passed(world, "a")) == ([20], [("missed", 10, 10, 1, Why.DOWN())])


def test_a_slot_in_the_very_instant_of_a_restart_is_not_lost_to_an_initial_delay():
    world = World(job("a", TEN, options="initial-delay=5s"), wall=NOON)
    world.restart(after=10)
    assert slots(world, "a") == [10]


def test_a_running_delay_job_gets_no_next_time_from_an_edit():
    world = World(job("a", "@delay 1h", "20"))
    world.reload(job("a", "@delay 1m", "20", "initial-delay=5s"))
    assert world.job_states["a"].due is None


def test_a_restart_begins_the_initial_delay_again():
    world = World(job("a", TEN, options="initial-delay=15s"))
    world.wait(21)
    world.restart()
    world.wait(20)
    assert world.starts("a") == [20, 40]


@pytest.mark.parametrize(
    ("options", "down", "starts"),
    [("", 99, [0.5, 100.5]), ("initial-delay=5s", 99, [5.5, 110.5])],
)
def test_an_overdue_delay_job_runs_as_soon_as_its_initial_delay_allows(options, down, starts):
    world = World(job("a", "@delay 1m", options=options))
    world.wait(starts[0] + 0.5)
    world.restart(after=down)
    world.wait(9)
    assert world.starts("a") == starts


def test_a_restart_never_leaves_a_delay_job_more_than_its_delay_to_wait():
    world = World(job("a", "@delay 10s"))
    world.wait(1)
    world.wall -= 30
    world.restart()
    world.wait(11)
    assert world.starts("a") == [0.5, -18.5]


def test_an_edited_delay_job_runs_at_once_unless_it_is_running():
    world = World(job("idle", "@delay 1h") + job("busy", "@delay 1h", "20"))
    world.wait(5)
    world.reload(job("idle", "@delay 1m") + job("busy", "@delay 1m", "20"))
    world.wait(78)
    assert (world.starts("idle"), world.starts("busy")) == ([0.5, 5.5, 65.5], [0.5, 80.5])


@pytest.mark.parametrize(("back", "ends"), [(60, 25), (61, 25 - 61)])
def test_a_large_step_back_during_downtime_does_not_lengthen_a_pause(back, ends):
    world = World(job("a", TEN), wall=NOON)
    world.ask(orders.Pause, "a", NOON + 25)
    world.wall -= back
    world.restart()
    assert world.job_states["a"].paused_until == NOON + ends


def test_a_delay_job_alone_is_enough_to_notice_a_step_back_during_downtime():
    world = World(job("a", "@delay 100s"), wall=NOON)
    world.wait(300)
    world.ask(orders.Pause, "a", NOON + 325)
    world.wall -= 200
    world.restart()
    assert world.job_states["a"].paused_until == NOON + 125


def test_a_node_that_joins_with_a_slow_clock_moves_nothing_for_the_others():
    world = join(World(job("a", TEN)))
    world.ask(orders.Pause, "a", NOON + 25)
    world.step_clock(-100)
    world.send(events.Load(world.jobs, after_downtime=True))
    assert world.job_states["a"].paused_until == NOON + 25


def test_a_first_start_has_no_clock_to_compare_with():
    assert announced(World(job("a", TEN))) == []


def test_a_removed_job_is_no_longer_due():
    world = World(job("a", TEN))
    world.reload("")
    assert (world.job_states["a"].due, world.job_states["a"].signature) == (None, 0)


@pytest.mark.parametrize(
    ("text", "why"), [("", Why.REMOVED), (job("a", TEN, options=OFF), Why.DISABLED)]
)
def test_a_reload_cancels_the_waiting_run_and_lets_the_live_one_finish(text, why):
    world = World(job("a", TEN, "25", "overlap=queue"))
    world.wait(21)
    world.reload(text)
    world.wait(60)
    fates = [(run.state, run.reason) for run in world.of("a")]
    assert fates == [("succeeded", None), ("skipped", why())]


def test_a_reload_leaves_tasks_triggered_runs_and_other_jobs_waiting():
    world = World(job("off", TEN) + job("on", "@reboot"), max_parallel=0)
    submit(world, "task")
    world.ask(orders.Trigger, "off")
    world.reload(job("off", TEN, options=OFF) + job("on", "@reboot"))
    assert [world.states(name) for name in ("task", "off", "on")] == [["queued"]] * 3
