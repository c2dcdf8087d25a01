"""A monitor hears of a slot that had no work, and never of one whose work is left undone."""

import pytest

from pycron.core import actions
from pycron.model import orders
from pycron.model.run import FOREVER
from pycron.units import DAY, HOUR
from tests.simulation.world import World, job

PING = "ping=http://h"
DAILY = "0 13 * * *"  # the world begins at noon on the 4th


@pytest.fixture
def holiday(tmp_path):
    """The option that leaves out the 5th."""
    (tmp_path / "days").write_text("2027-01-05\n")
    return f"skip-on={tmp_path}/days"


def signals(world):
    return [ping.signal for ping in world.seen[actions.Ping]]


def test_a_holiday_is_a_success_that_names_the_calendar(holiday):
    world = World(job("a", DAILY, options=f"{holiday} {PING}"))
    world.wait(2 * DAY)
    assert signals(world) == ["start", "0", "0"]
    assert world.seen[actions.Ping][-1].tail.decode() == f"skipped: {world.of('a')[-1].reason}"


@pytest.mark.parametrize(("head", "follower"), [(PING, ""), ("", PING)])
def test_each_slot_of_a_holiday_is_pinged_as_it_comes(holiday, head, follower):
    text = job("a", "0 * * * *", options=f"{holiday} {head}")
    world = World(text + job("b", "@after a", options=follower))
    world.wait(11.5 * HOUR)
    before = len(signals(world))
    for hours in range(1, 25):
        world.wait(HOUR)
        assert signals(world)[before:] == ["0"] * hours


def test_every_step_below_one_with_nothing_to_do_says_so():
    text = job("a", DAILY, "1 3", "skip-codes=3") + job("b", "@after a", options=PING)
    world = World(text + job("c", "@after b", options=PING))
    world.wait(DAY)
    sent = [(ping.job.name, ping.signal, ping.tail) for ping in world.seen[actions.Ping]]
    assert sent == [(name, "0", b"skipped: a had nothing to do") for name in "bc"]


def test_a_holiday_does_not_hide_a_failure_here_or_above(holiday):
    world = World(job("a", DAILY, "1 1", f"{holiday} {PING}") + job("b", "@after a", options=PING))
    world.wait(2 * DAY)
    assert signals(world) == ["start", "1"]


def test_a_holiday_does_not_hide_a_run_that_hangs(holiday):
    world = World(job("a", DAILY, "999999", f"{holiday} {PING}"))
    world.wait(2 * DAY)
    assert signals(world) == ["start"]


def test_a_holiday_does_not_hide_the_slots_that_were_missed_after_it(holiday):
    world = World(job("a", DAILY, options=f"{holiday} {PING}"))
    world.wait(2 * HOUR)
    world.restart(after=2 * DAY)
    assert world.outcomes("a") == ["succeeded", "skipped", "missed"]
    assert signals(world) == ["start", "0"]


def test_a_pause_is_no_success_here_or_below_even_on_a_holiday(holiday):
    world = World(job("a", DAILY, options=f"{holiday} {PING}") + job("b", "@after a", options=PING))
    world.ask(orders.Pause, "a", FOREVER)
    world.wait(3 * DAY)
    assert (set(world.outcomes("b")), signals(world)) == ({"skipped"}, [])


def test_a_handler_of_failures_is_not_pinged_for(holiday):
    text = job("a", DAILY, options=holiday)
    world = World(text + job("b", "@after a", options=f"after-on=failure {PING}"))
    world.wait(2 * DAY)
    assert (set(world.outcomes("b")), signals(world)) == ({"skipped"}, [])


def test_a_calendar_that_has_run_out_is_no_success_here_or_below(tmp_path):
    (tmp_path / "days").write_text("2027-01-05\n")
    text = job("a", DAILY, options=f"only-on={tmp_path}/days {PING}")
    world = World(text + job("b", "@after a", options=PING))
    world.wait(2 * HOUR)
    assert signals(world) == ["0", "0"]
    world.wait(DAY)
    before = signals(world)
    world.wait(3 * DAY)
    assert signals(world) == before
