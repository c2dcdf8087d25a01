"""A year of random failures, reloads, restarts and clock steps."""

import random
from collections import Counter
from itertools import takewhile

import pytest

from pycron.core import actions
from pycron.model import orders
from pycron.model.run import FAILURES, FOREVER
from tests.simulation.length import seeds
from tests.simulation.world import World, job

STEADY = (
    job("skip", "0 */3 * * *", options="overlap=skip retries=2 retry-delay=20m timeout=4h")
    + job("queue", "30 */4 * * *", options="overlap=queue lock=db catch-up=all")
    + job("replace", "15 */6 * * *", options="overlap=replace lock=db priority=3")
    + job("allow", "@every 5h", options="retries=1 jitter=10m")
    + job("nightly", "30 2 * * *", options="catch-up=latest lock=db")
    + job("month-end", "0 0 L * *", options="retries=3")
)
PASSING = job("follower", "@after nightly") + job("loop", "@delay 7h", options="retries=1")
MAX_PARALLEL = 3


class CheckedWorld(World):
    def carry_out(self, decided):
        super().carry_out(decided)
        live = [start.run for start in self.live.values()]
        assert len(live) <= MAX_PARALLEL
        assert sum(run.lock == "db" for run in live) <= 1
        per_job = Counter(run.job for run in live)
        assert max(per_job[name] for name in ("skip", "queue", "replace", "loop")) <= 1
        for action in decided:
            if (
                isinstance(action, actions.Start)
                and action.run.attempt == 1
                and not action.run.waited
            ):
                assert action.run.started_at >= action.run.scheduled_at


@pytest.mark.parametrize("seed", seeds(3))
def test_every_slot_has_one_run_or_one_reason(seed):
    rng = random.Random(seed)
    world = CheckedWorld(
        STEADY + PASSING,
        zone="America/New_York",
        behave=lambda run, job: (rng.expovariate(1 / 5400), int(rng.random() < 0.2)),
        max_parallel=MAX_PARALLEL,
    )
    began = int(world.wall)
    upsets = [
        lambda: world.restart(after=rng.choice([0, 1, 600, 3 * 86400])),
        lambda: world.reload(STEADY + PASSING * rng.randint(0, 1)),
        lambda: world.step_clock(rng.choice([-59, -5, 30, 4000, 86400])),
        lambda: world.ask(
            orders.Pause, rng.choice(["skip", "nightly"]), rng.choice([None, FOREVER])
        ),
        lambda: world.ask(orders.Kill, rng.choice(["queue", "allow"])),
    ]
    while world.wall < began + 365 * 86400:
        rng.choice(upsets)()
        world.wait(60 + rng.expovariate(1 / 86400))

    for name in ("skip", "queue", "replace", "allow", "nightly", "month-end"):
        schedule = world.jobs[name].schedule
        accounted = []
        for slot in world.slots_of(name):
            last = slot.until or slot.scheduled_at
            span = list(takewhile(last.__ge__, schedule.times_after(int(slot.scheduled_at) - 1)))
            assert len(span) == slot.size
            assert bool(slot.reason) != (slot.id in world.runs)
            accounted += span
        assert sorted(accounted) == list(takewhile(world.wall.__ge__, schedule.times_after(began)))
    attempts = Counter(
        (s.run.job, s.run.scheduled_at, s.run.attempt) for s in world.seen[actions.Start]
    )
    assert max(attempts.values()) == 1
    assert {run.state for run in world.runs.values()} >= {*FAILURES, "succeeded", "killed"}
    assert {slot.outcome for slot in world.slots.values()} >= {"skipped", "missed"}
