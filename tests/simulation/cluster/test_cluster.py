"""Several nodes and one store, under faults drawn from a seed. `make simulate` runs more."""

import itertools
import os
import subprocess
import sys
import time

from tests.harness import ROOT
from tests.simulation.cluster.simulation import Simulation
from tests.simulation.length import IS_LONG

STEPS = int(os.environ.get("SIMULATE_STEPS") or (250_000 if IS_LONG else 100_000))
FIRST_SEED = int(os.environ.get("SIMULATE_SEED") or 0)


def test_the_promises_hold_whatever_goes_wrong():
    steps, began = 0, time.process_time()
    for seed in itertools.count(FIRST_SEED):
        simulation = Simulation(seed)
        try:
            simulation.run()
        except Exception as error:
            explain(error, seed, simulation.timeline)
            raise
        steps += simulation.timeline.steps
        if steps >= STEPS:
            break
    rate = steps / (time.process_time() - began)
    print(f"seeds {FIRST_SEED} to {seed}: {steps:,} steps, {rate:,.0f} a second")


def explain(error, seed, timeline):
    """Print the faults, and what became of the job at fault, or of all jobs if it is not known."""
    culprit = getattr(error, "job", None)
    print("  step  seconds")
    print("\n".join(line for job, line in timeline.story if not culprit or job in (None, culprit)))
    replay = f"make simulate SEED={seed} STEPS=1"
    error.add_note(f"Seed {seed}, step {timeline.steps}. To replay it: {replay}")


def test_a_seed_tells_the_same_story_in_every_process():
    script = (
        "from tests.simulation.cluster.simulation import Simulation\n"
        "simulation = Simulation(2)\n"
        "simulation.run()\n"
        "print(simulation.timeline.story, simulation.store.log)"
    )
    stories = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in ("1", "2")
    }
    assert len(stories) == 1
