"""A run is stopped at its limit, once, and runs that have ended cost nothing."""

import tracemalloc

from pycron.core import actions
from pycron.core.timeouts import Timeouts
from pycron.core.timers import Timetable
from pycron.model.reason import Why
from tests.simulation.world import NOON, World, job


def test_each_run_is_stopped_at_its_own_limit_unless_it_has_ended():
    world = World(
        job("slow", "@reboot", "999", "timeout=90s") + job("quick", "@reboot", "1", "timeout=5s")
    )
    world.wait(999)
    fates = [(run.state, run.ended_at - NOON, run.reason) for run in world.of("slow")]
    assert fates == [("timed_out", 90.5, Why.TIMEOUT(limit="1m30s"))]
    assert len(world.seen[actions.Stop]) == 1


def test_short_runs_with_long_timeouts_do_not_pile_up_or_lose_a_live_one():
    timeouts = Timeouts()
    timeouts.start(0, 60, started=0)
    tracemalloc.start()
    for run in range(1, 5000):
        timeouts.start(run, 86400, started=run / 1000)
        timeouts.end(run)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 400_000
    assert (timeouts.deadline(), [stop.run for stop in timeouts.expired(60)]) == (60, [0])


def test_a_timetable_counts_only_what_is_still_to_come():
    timetable = Timetable()
    for time, key in [(2, "b"), (3, "d"), (1, "a"), (2, "c")]:
        timetable.add(time, key)
    assert [key for _, key in timetable.pop_due(2)] == ["a", "b", "c"]
    assert (timetable.size, timetable.earliest()) == (1, 3)
