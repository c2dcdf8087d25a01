"""The core beside a model of the rule, in stories drawn from a seed. `make rule` runs more."""

import itertools
import os
import time

from tests.simulation.conftest import RedisWorld
from tests.simulation.length import IS_LONG
from tests.simulation.rule.story import Story, Watched, WatchedWorld, failure_of, shrunk

STEPS = int(os.environ.get("SIMULATE_STEPS") or (100_000 if IS_LONG else 8_000))
FIRST_SEED = int(os.environ.get("SIMULATE_SEED") or 0)


class WatchedRedisWorld(Watched, RedisWorld):
    def start(self, unrecorded=None):
        self._replica = None  # a scheduler that has restarted reads its state from Redis again
        super().start(unrecorded)

    def _new_scheduler(self):
        if self._replica is None:  # a restart in place keeps its core, which the replica drives
            super()._new_scheduler()


def follow_stories(make_world, least_steps):
    steps, began = 0, time.process_time()
    for seed in itertools.count(FIRST_SEED):
        story = Story(seed, make_world)
        if error := failure_of(story):
            story, error = shrunk(story, error, make_world)
            print(story)
            error.add_note(f"Seed {seed}. To replay it: make rule SEED={seed} STEPS=1")
            raise error
        steps += story.steps
        if steps >= least_steps:
            break
    print(f"seeds {FIRST_SEED} to {seed}: {steps:,} steps in {time.process_time() - began:.0f}s")


def test_the_rule_holds_on_one_machine():
    follow_stories(WatchedWorld, STEPS)


def test_the_rule_holds_through_redis(shared_redis):
    def make_world(story, *arguments, **keywords):
        return WatchedRedisWorld(story, shared_redis.url, *arguments, **keywords)

    follow_stories(make_world, STEPS // 10)
