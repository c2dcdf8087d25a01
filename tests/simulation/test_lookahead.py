"""Slots are decided a moment ahead, and all comes out as if they were not."""

import pytest

from pycron.core import actions
from pycron.core.lookahead import time_to_wait
from pycron.model import orders
from tests.simulation.world import NOON, World, job

LEAD = 0.005
SECONDS = "* * * * * *"


def test_a_start_is_decided_ahead_and_waits_for_its_second():
    world = World(job("a", SECONDS), lead=LEAD)
    world.wait(0.497)
    [start] = world.seen[actions.Start]
    assert start.run.scheduled_at == NOON + 1
    assert world.wall + time_to_wait(start.run, world.wall) == NOON + 1


def test_a_start_does_not_wait_for_a_clock_that_has_gone_back():
    world = World(job("a", SECONDS), lead=LEAD)
    world.wait(0.497)
    assert time_to_wait(world.seen[actions.Start][0].run, world.wall - 3600) == 0


def test_a_crowd_is_decided_sooner_but_not_without_limit():
    crowds = ("".join(job(f"j{n}", SECONDS) for n in range(size)) for size in (1, 200, 2000))
    leads = [NOON + 1 - World(text, lead=LEAD).scheduler.deadline() for text in crowds]
    assert leads == pytest.approx([0.0051, 0.025, 0.1], abs=1e-5)


def test_a_run_that_ends_in_the_last_moment_costs_no_slot():
    world = World(job("a", SECONDS, "1.004", "overlap=skip"), lead=LEAD)
    world.wait(1.6)  # the pretend process began with the decision, so it ends at .999
    assert [run.state for run in world.of("a")] == ["succeeded", "running"]


def test_a_retry_is_not_brought_forward():
    failing = job("a", "1 0 12 * * *", "0 1", "retries=1 retry-delay=1s")
    world = World(failing + job("b", "2 0 12 * * *"), lead=LEAD)
    world.wait(0.498)
    world.scheduler.state.put_run(world.of("a")[1]._replace(not_before=NOON + 1.998))
    world.wait(0.999)
    assert [run.state for run in world.of("a")] == ["failed", "queued"]


def test_a_reload_in_the_last_moment_does_not_run_both_forms():
    world = World(job("old", SECONDS), lead=LEAD)
    world.wait(0.497)
    world.reload(job("new", SECONDS))
    world.wait(1.2)
    started = [(start.job.name, start.run.scheduled_at) for start in world.seen[actions.Start]]
    assert started == [("old", NOON + 1), ("new", NOON + 2)]


def test_what_is_claimed_never_goes_back():
    world = World(job("a", SECONDS), lead=LEAD)
    world.wait(0.497)
    world.ask(orders.Trigger, "a")
    assert world.scheduler.claimed_through == NOON + 1


def test_one_step_ahead_does_not_lead_to_the_next():
    """A node in a cluster also decides when no deadline has come."""
    world = World("".join(job(f"j{n}", "@delay 1s") for n in range(40)), lead=LEAD)
    world.wait(0)
    state = world.scheduler.state
    for n in range(40):
        state.put_job(state.of(f"j{n}")._replace(due=NOON + 1 + n * 0.004))
    world.seen.clear()
    world.wait(0.496)
    for _ in range(40):
        world.send()
    assert world.seen[actions.Start]
    for start in world.seen[actions.Start]:
        assert world.wall + time_to_wait(start.run, world.wall) >= start.run.scheduled_at
