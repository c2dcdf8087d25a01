"""A node that the others took for dead comes back, with its run alive or ended."""

import pytest

from pycron.clock import NEVER
from pycron.core import actions, events
from pycron.core.lease import LeaseGuard, is_too_late_to_start
from pycron.core.overlaps import with_rivals
from pycron.model import orders
from pycron.model.process import Exit
from pycron.model.reason import Why
from tests.simulation.test_recovery import evict, running
from tests.simulation.world import job

HOOK = "notify-command=true notify-on=scheduler"


def come_back(world, ended_at=None, code=0):
    claim = with_rivals(events.Reclaim(world.runs[1], world.slots[1]), world.runs.values())
    ended = ended_at and events.Ended(1, world.jobs["a"], ended_at, Exit(code))
    world.send(claim._replace(ended=ended))


def told(world):
    return world.alerts, sum(note.topic == "overlap" for note in world.notes)


def locked(seconds):
    world = running(f"lock=db {HOOK}", others=job("b", "@manual", seconds, "lock=db"))
    evict(world)
    world.wait(1)
    world.ask(orders.Trigger, "b")
    world.wait(5)
    return world


def test_an_overlap_with_the_retry_is_told_once_and_the_run_gets_its_real_ending():
    world = running(f"retries=1 retry-delay=1s {HOOK}")
    evict(world)
    world.wait(5)
    come_back(world)
    assert told(world) == (["scheduler"], 1)
    come_back(world, world.wall)
    come_back(world, world.wall)
    assert (world.runs[1].state, world.runs[1].overlapped) == ("succeeded", 2)
    assert (world.runs[2].state, world.outcomes("a")) == ("running", [None])
    assert (world.job_states["a"].succeeded, world.job_states["a"].interrupted) == (1, 0)
    assert told(world) == (["scheduler"], 1)


def test_a_run_that_ended_before_its_retry_began_overlapped_nothing():
    world = running(f"retries=1 retry-delay=1s {HOOK}")
    evict(world)
    world.wait(5)
    come_back(world, world.runs[2].started_at - 0.5, code=3)
    assert (world.runs[1].state, world.runs[1].exit.code) == ("failed", 3)
    assert (world.runs[1].overlapped, told(world)) == (None, ([], 0))


def test_a_holder_of_the_lock_that_has_come_and_gone_was_still_overlapped():
    come_back(world := locked("2"))
    assert (world.runs[1].state, world.runs[1].overlapped) == ("running", 2)
    assert told(world) == (["scheduler"], 1)


def test_a_late_ending_settles_its_slot_and_leaves_the_lock_with_its_holder():
    world = locked("99")
    come_back(world, world.wall)
    assert (world.outcomes("a"), world.runs[1].overlapped) == (["succeeded"], 2)
    assert world.scheduler.state.index.lock_holders == {"db": 2}


@pytest.mark.parametrize(("overlap", "overlapped"), [("allow", None), ("skip", 2)])
def test_a_later_slot_counts_only_if_the_job_takes_turns(overlap, overlapped):
    world = running(f"overlap={overlap}")
    evict(world)
    world.ask(orders.Trigger, "a")
    come_back(world)
    assert world.runs[1].overlapped == overlapped


def test_a_success_that_is_reported_late_calls_off_the_retry():
    world = running("retries=1")
    evict(world)
    come_back(world, world.wall - 0.1)
    world.wait(60)
    assert (world.states("a"), world.outcomes("a")) == (["succeeded", "skipped"], ["succeeded"])
    assert len(world.seen[actions.Start]) == 1


def test_a_run_that_stopped_itself_in_time_keeps_its_retry():
    world = running("retries=1")
    evict(world)
    stop = actions.Stop(1, world.runs[1].state, Why.CUT_OFF())
    ended = stop.as_ending(world.jobs["a"], world.wall - 0.1)
    world.send(events.Reclaim(world.runs[1], world.slots[1], ended=ended))
    assert (world.states("a"), world.runs[1].reason) == (["interrupted", "queued"], Why.CUT_OFF())


@pytest.mark.parametrize(("kill_after", "term_at"), [(1, 8), (600, 6)])
def test_term_and_kill_both_come_inside_the_lease(kill_after, term_at):
    guard = LeaseGuard()
    guard.start(1, kill_after)
    assert (guard.deadline(10), guard.deadline(NEVER)) == (term_at, NEVER)
    assert guard.due(term_at, 11) == ([], [])  # a heartbeat came just in time
    assert guard.due(term_at, 10) == ([1], [])
    assert (guard.deadline(10), guard.due(9, 10)) == (9, ([1], [1]))
    assert guard.deadline(10) == NEVER
    assert [is_too_late_to_start(now, 10) for now in (5, 6)] == [False, True]


def test_a_reload_does_not_skip_the_slot_of_a_run_that_was_taken_back():
    world = running("", others=job("b", "@after a"))
    evict(world)
    come_back(world)
    world.send(events.Load(world.jobs))
    assert world.states("a") == ["running"]


def test_a_run_that_is_taken_back_is_no_longer_failing():
    world = running("")
    evict(world)
    assert world.loud == [("a", "failing")]
    come_back(world)
    assert world.loud == []
