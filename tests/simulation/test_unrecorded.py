"""After a restart, what the bookmark says may have run is written off, and nothing else is."""

import pytest

from pycron.core import events
from pycron.core.actions import Start
from pycron.journal.bookmark import MAX_SHARES, MAX_TASKS, Bookmark, task_key
from pycron.model.reason import Why
from pycron.model.run import RUNNING, Cause, Run
from pycron.model.state import MAX_REMOVED_JOBS, JobState, Unrecorded
from pycron.model.task import Task, task_spec
from tests.simulation.scenes import TEN
from tests.simulation.world import NOON, World, job, load


def restart(world, after, lost):
    world.wall, world.monotonic = world.wall + after, world.monotonic + after
    world.start(lost)


def test_slots_up_to_the_last_start_are_not_caught_up_but_later_ones_are():
    world = World(job("a", TEN, options="catch-up=all") + job("b", "@daily"))
    restart(world, 55, Unrecorded(through=NOON + 30.01))
    world.wait(1)
    doubtful, *late = world.slots_of("a")
    assert (doubtful.scheduled_at, doubtful.until, doubtful.size) == (NOON + 10, NOON + 30, 3)
    assert (doubtful.outcome, doubtful.reason) == ("missed", Why.UNRECORDED())
    assert [slot.scheduled_at - NOON for slot in late] == [40, 50]
    assert not world.slots_of("b")


def test_a_delay_that_may_have_run_is_waited_out_again():
    world = World(job("a", "@delay 60s"))
    world.wait(1)
    restart(world, 70, Unrecorded(through=NOON + 61))
    world.wait(70)
    assert (world.outcomes("a")[1], world.starts("a")) == ("missed", [0.5, 131.5])


def test_only_the_runs_in_doubt_lose_their_retries_and_their_turns():
    options = "retries=1 retry-delay=0 lock={}".format
    world = World(
        "".join(job(name, "@manual", "99", options(name[0])) for name in ("a", "a2", "b"))
    )
    for name in world.jobs:
        world.ask(events.Trigger, name)
    restart(world, 60, Unrecorded(through=NOON + 5, seen_at=NOON + 7, runs=[1, 2]))
    assert [world.states(name) for name in ("a", "a2")] == [["interrupted"], ["missed"]]
    assert (world.runs[1].ended_at, world.outcomes("a")) == (NOON + 7, ["interrupted"])
    assert world.states("b") == ["interrupted", "running"]


def test_a_task_that_may_have_run_is_recorded_and_not_started():
    world = World("")
    restart(world, 1, Unrecorded(through=NOON, tasks=[Task("t", task_spec("takes 0"), NOON)]))
    assert (world.states("t"), world.seen[Start]) == (["missed"], [])


def test_memory_holds_only_the_latest_removed_jobs():
    world = World("")
    for number in range(MAX_REMOVED_JOBS + 5):
        world.job_states[f"j{number}"] = JobState(f"j{number}", mark=number)
    world.restart()
    assert sorted(each.mark for each in world.scheduler.state.job_states.values())[0] == 5
    world.jobs = load(job("j0", TEN))
    world.send(events.Load(world.jobs))
    assert len(world.scheduler.state.job_states) == MAX_REMOVED_JOBS + 1


RUNS = [
    Run(1, 1, "running", NOON, state=RUNNING),
    Run(3, 2, "shard", NOON, shard=1),
    Run(4, 4, "later", NOON, not_before=NOON + 99),
    Run(5, 5, "started", NOON, Cause.TASK),
    Run(6, 6, "waiting", NOON, Cause.TASK),
]
INBOX = [Task("gone", "", NOON), Task("new", "", NOON)]
LEVEL = Bookmark(NOON, NOON, 7, 7, tasks=[task_key("started"), task_key("gone")])


@pytest.mark.parametrize(
    ("changes", "runs", "tasks"),
    [
        ({"next_id": 9}, [], []),
        ({"shares": [3]}, [3], []),
        ({"next_id": 9, "recorded_below": 9}, [1, 3, 5], ["gone"]),
        ({"shares": range(100, 101 + MAX_SHARES)}, [1, 3, 5], ["gone"]),
    ],
    ids=["behind", "touched", "gone back", "too many to list"],
)
def test_what_a_bookmark_puts_in_doubt(changes, runs, tasks):
    assert LEVEL.unrecorded(7, RUNS, INBOX) is None
    lost = Bookmark.decode(LEVEL._replace(**changes).encode()).unrecorded(7, RUNS, INBOX)
    assert (lost.through, lost.runs, [task.name for task in lost.tasks]) == (NOON, runs, tasks)


def test_a_bookmark_fits_one_block_and_a_torn_one_says_nothing():
    whole = LEVEL._replace(shares=range(MAX_SHARES), tasks=range(MAX_TASKS)).encode()
    assert len(whole) <= 4096
    assert Bookmark.decode(whole + b"left over").next_id == 7
    for torn in (b"", whole[:-1], whole[:50] + b"x" + whole[51:]):
        assert Bookmark.decode(torn) == Bookmark()
