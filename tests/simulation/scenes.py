"""Situations to put a `World` in, and short ways to read what came of them."""

from pycron.core import actions, events
from pycron.core.core import View
from pycron.model.task import Task, task_spec
from tests.simulation.world import NOON

TEN = "*/10 * * * * *"


def join(world, *others, claims=True):
    """It is now a node of a cluster, whose other nodes never do anything."""
    world.scheduler.see(View((world.scheduler.core.node, *others), claims))
    return world


def stall(world, seconds, *news):
    """Time passes without the scheduler getting a turn."""
    world.wall, world.monotonic = world.wall + seconds, world.monotonic + seconds
    world.send(*news)


def submit(world, *names, command="takes 9", **options):
    tasks = [Task(name, task_spec(command, options=options), world.wall) for name in names]
    world.send(events.Admit(tasks, frozenset()))


def slots(world, name):
    """When each slot that got a run was due, in seconds after noon."""
    return [slot.scheduled_at - NOON for slot in world.slots_of(name) if not slot.reason]


def passed(world, name):
    """The stretches that got no run: outcome, first, last, how many, and why."""
    return [
        (slot.outcome, slot.scheduled_at - NOON, slot.until - NOON, slot.size, slot.reason)
        for slot in world.slots_of(name)
        if slot.reason
    ]


def announced(world):
    return [announcement.text for announcement in world.seen[actions.Announce]]
