"""Work that goes undone with no failure to show for it must still raise a concern."""

import pytest

from pycron.core import events
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.reason import Why
from pycron.units import DAY, HOUR
from tests.simulation.scenes import announced, join
from tests.simulation.world import World, job

MINUTE = 60
TELL = "notify-command=x"
NIGHTLY, HOURLY, MINUTELY = "0 2 * * *", "0 * * * *", "* * * * *"


def test_a_join_below_runs_that_pile_up_is_late():
    stuck = job("b", MINUTELY, str(DAY), "overlap=allow slow-after=none")
    world = World(job("a", MINUTELY) + stuck + job("join", "@after a,b", options=TELL))
    world.wait(3 * HOUR + 20 * MINUTE)
    assert world.loud == [("join", "late")]
    assert "b skipped this slot" in world.concerns[0].words


def branches(left="", head="0", options=""):
    return (
        job("a", HOURLY, head, "skip-codes=3")
        + job("step", "@after a", options=left)
        + job("left", "@after step")
        + job("right", "@after a")
        + job("join", "@after left,right", options=f"{TELL} {options}")
        + job("last", "@after join", options=TELL)
    )


def test_a_clean_up_runs_though_a_branch_above_it_is_disabled():
    world = World(branches("enabled=false", options="after-on=any"))
    world.wait(HOUR + 20 * MINUTE)
    assert (world.outcomes("join"), world.concerns) == (["succeeded"], [])


def test_a_join_with_a_disabled_branch_is_late_until_it_runs(make_world):
    world = make_world(branches("enabled=false"))
    world.wait(HOUR + 20 * MINUTE)
    assert world.loud == [("join", "late")]
    assert "step is disabled" in world.concerns[0].words
    world.reload(branches())
    assert world.loud == [("join", "late")]
    world.wait(HOUR)
    assert (world.loud, world.alerts) == ([], ["late", "recovery"])


@pytest.mark.parametrize(
    "text",
    [
        branches("enabled=false", options="after-on=failure"),
        branches("enabled=false", options="enabled=false"),
        branches("enabled=false", head="0 3"),
        branches("enabled=false").replace(HOURLY, "@manual"),
    ],
)
def test_a_disabled_branch_raises_nothing_if_the_join_was_not_due_anyway(text):
    world = World(text)
    world.ask(orders.Trigger, "a")
    world.wait(3 * HOUR)
    assert world.concerns == []


def test_a_slot_that_the_machine_slept_through_is_late():
    world = World(job("a", NIGHTLY, "1", TELL) + job("often", MINUTELY, "1", TELL))
    world.suspend(20 * HOUR)
    assert world.loud == [("a", "late")]
    assert "the machine was asleep for 20h" in world.concerns[0].words
    assert announced(world) == ["the machine was asleep for 20h"]


@pytest.mark.parametrize("correction", [-5, 5])
def test_a_clock_that_is_set_right_on_waking_does_not_excuse_the_sleep(correction):
    world = World(job("a", NIGHTLY, "1", TELL))
    world.wall += correction
    world.suspend(20 * HOUR)
    assert world.loud == [("a", "late")]


def test_a_step_of_the_clock_after_a_sleep_is_still_only_a_step():
    world = World(job("a", NIGHTLY, "1", TELL))
    world.suspend(HOUR)
    world.step_clock(19 * HOUR)
    assert world.outcomes("a") == ["missed"]
    assert "the clock jumped 19h ahead" in world.concerns[0].words


def test_sleep_counts_towards_staleness_and_pauses_but_makes_no_run_slow_or_late():
    busy = job("busy", "@reboot", "600", "lock=db slow-after=20m")
    waits = job("waits", "@reboot", "1", "lock=db")
    world = World(busy + waits + job("a", "@manual", "1", "stale-after=2h"))
    world.ask(orders.Pause, "a", world.wall + HOUR)
    world.suspend(3 * HOUR)
    world.wait(HOUR / 2)
    assert (world.loud, world.job_states["a"].paused_until) == ([("a", "stale")], None)
    assert [note.job for note in world.notes if note.topic == "concern"] == ["a"]
    assert world.runs[1].duration == pytest.approx(600)


@pytest.mark.parametrize("own_share", ["ends first", "runs on", "starts later", "is retried"])
def test_a_missed_share_is_late_whatever_the_other_shares_do(own_share):
    command = {"runs on": str(HOUR), "is retried": "1 1 0"}.get(own_share, "1")
    text = job("a", NIGHTLY, command, f"{TELL} nodes=all lock=x overlap=skip retries=1")
    text += job("hog", "@reboot", str(14 * HOUR + 99), "lock=x") * (own_share == "starts later")
    world = join(World(text), Node("other", "there"))
    world.wait(14 * HOUR + 5)
    world.send(events.Evict("other", Why.NODE_GONE()))
    world.wait(20 * MINUTE)
    assert world.loud == [("a", "late")]
    join(world).wait(DAY + HOUR)
    assert world.loud == []


@pytest.mark.parametrize(("catch_up", "loud"), [("none", []), ("all", [("a", "late")])])
def test_a_later_success_settles_a_missed_share_while_its_slot_is_still_open(catch_up, loud):
    def first_run_hangs(run, job):
        return (DAY if run.id == 1 else 1), 0

    options = f"{TELL} nodes=all overlap=allow slow-after=none catch-up={catch_up}"
    world = World(job("a", HOURLY, options=options), behave=first_run_hangs)
    join(world, Node("other", "there")).wait(HOUR + 5)
    join(world).send(events.Evict("other", Why.NODE_GONE()))
    world.wait(20 * MINUTE)
    assert world.loud == [("a", "late")]
    world.wait(HOUR)
    assert world.loud == loud


def test_late_names_the_oldest_open_slot_with_a_missed_share():
    """If it went by their order in memory, nodes would rewrite each other's concern without end."""
    options = "nodes=all overlap=allow slow-after=none catch-up=all"
    world = World(job("a", HOURLY, str(HOUR + 10 * MINUTE), options))
    join(world, Node("other", "there"), Node("idle", "yonder")).wait(2 * HOUR + 5)
    join(world, Node("idle", "yonder")).send(events.Evict("other", Why.NODE_GONE()))
    world.wait(20 * MINUTE)
    [late] = world.job_states["a"].concerns
    assert late.entry.run.scheduled_at == world.runs[1].scheduled_at


def behind_a_lock(options=""):
    hog = job("hog", "@reboot", str(15 * HOUR), "lock=x")
    return hog + job("a", NIGHTLY, "1", f"{TELL} lock=x {options}")


def test_killing_a_late_run_that_waits_leaves_its_job_late(make_world):
    world = make_world(behind_a_lock())
    world.wait(14 * HOUR + 20 * MINUTE)
    world.ask(orders.Kill, "a")
    world.wait(HOUR / 2)
    assert world.loud == [("a", "late")]
    assert "stopped by pycron kill" in world.concerns[0].words
    world.wait(DAY)
    assert (world.loud, world.alerts[-1]) == ([], "recovery")


def test_disabling_a_late_job_for_a_moment_leaves_it_late():
    world = World(behind_a_lock())
    world.wait(14 * HOUR + 20 * MINUTE)
    world.ask(orders.Kill, "a")
    world.reload(behind_a_lock("enabled=false"))
    assert world.loud == []
    world.reload(behind_a_lock())
    assert world.loud == [("a", "late")]


def test_a_run_that_is_killed_before_it_starts_is_owed():
    world = World(behind_a_lock())
    world.wait(14 * HOUR + MINUTE)
    world.ask(orders.Kill, "a")
    world.wait(10 * MINUTE)
    assert world.concerns == []
    world.wait(10 * MINUTE)
    assert world.loud == [("a", "late")]
