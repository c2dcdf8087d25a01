"""Situations to put a `World` in, and short ways to read what came of them."""

from pycron.core import actions, events
from pycron.core.core import View
from pycron.model import orders
from pycron.model.ledger import Span
from pycron.model.replay import History, Replay
from pycron.model.run import SUCCEEDED, Cause
from pycron.model.settling import settlement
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


def history(world, name, first, last):
    """What a client would read from the journal for a rerun or a backfill of those slots."""
    found = []
    for step in sorted(world.scheduler.core.graph.involved_in_rerun(name)):
        ended = [s for s in world.slots_of(step) if s.outcome and s.cause != Cause.TRIAL]
        near = [s for s in ended if s.scheduled_at <= last and first <= (s.until or s.scheduled_at)]
        stretches = [s.as_stretch() for s in sorted(near, key=lambda s: (s.has_started, s.id))]
        earlier = [
            s.scheduled_at for s in ended if s.outcome == SUCCEEDED and s.scheduled_at < first
        ]
        found.append(History(step, tuple(stretches), max(earlier, default=None)))
    return tuple(found)


def rerun(world, name, at=None, *, only=False):
    """`pycron rerun JOB`, or with a time `pycron rerun JOB --at TIME`."""
    owed = world.job_states[name].ledger_or_empty.owed
    times = [at] if at else [end for each in owed for end in (each.first, each.last)] or [0]
    known = history(world, name, min(times), max(times))
    return world.ask(orders.Rerun, name, at, known, None, only)


def backfill(world, name, first, last, *, redo=False, parallel=1):
    """`pycron backfill`, but with every slot of the span: the core passes over what is done."""
    core = world.scheduler.core
    schedule = core.schedule_of(core.jobs[name])
    first, last = schedule.next_after(int(first) - 1), schedule.latest(0, int(last))
    earlier = world.job_states[name].backfill
    replay = Replay(
        spans=(Span(first, last),) if first and last and first <= last else (),
        total=schedule.count(first - 1, last) if first and last else 0,
        history=history(world, name, first or 0, last or 0),
        repeats_job=redo,
        repeats_followers=redo,
        parallel=parallel,
        serial=earlier.serial + 1 if earlier else 1,
    )
    return world.ask(orders.StartBackfill, name, replay)


def settle(world, name):
    """Give the order that `status` says will settle a job's concern. None if there is none."""
    graph, ledger = world.scheduler.core.graph, world.job_states[name].ledger_or_empty
    match settlement(graph, name, ledger, world.wall):
        case ("rerun", step, at, _):
            return rerun(world, step, at)
        case ("backfill", step, first, last):
            return backfill(world, step, first, last)
        case ("let-go", step, _, _):
            return world.ask(orders.LetGo, step)
    return None


def named_by_concerns(world):
    """The jobs that are failing or late, and those that are listed under one of them."""
    undone = {each.job for each in world.concerns if each.kind in ("failing", "late")}
    states = world.job_states.values()
    return undone | {each.job for each in states if each.ledger_or_empty.listed_under in undone}
