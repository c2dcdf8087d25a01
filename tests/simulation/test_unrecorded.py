"""After a restart, what the bookmark says may have run is written off, and nothing else is."""

import pytest

from pycron.core import events
from pycron.core.actions import Start
from pycron.journal.bookmark import MAX_TASKS, ROOM, Backlog, Bookmark
from pycron.journal.location import fingerprint
from pycron.model import orders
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
        world.ask(orders.Trigger, name)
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
LEVEL = Bookmark(NOON, NOON, 7, 7, tasks=[fingerprint("started"), fingerprint("gone")])


@pytest.mark.parametrize(
    ("changes", "runs", "tasks"),
    [
        ({"next_id": 9}, [], []),
        ({"backlog": Backlog(NOON, ended=[3])}, [3], []),
        ({"next_id": 9, "stored_below": 9}, [1, 3, 5], ["gone"]),
        ({"backlog": Backlog(NOON, ended=list(range(100, ROOM)))}, [1, 3, 5], ["gone"]),
    ],
    ids=["behind", "touched", "gone back", "too many to list"],
)
def test_what_a_bookmark_puts_in_doubt(changes, runs, tasks):
    assert LEVEL.unrecorded(7, RUNS, INBOX) is None
    lost = Bookmark.decode(LEVEL._replace(**changes).encode()).unrecorded(7, RUNS, INBOX)
    assert (lost.through, lost.runs, [task.name for task in lost.tasks]) == (NOON, runs, tasks)


def test_a_bookmark_keeps_its_runs_and_a_torn_one_says_nothing():
    backlog = Backlog(NOON, [9], RUNS, [])
    whole = LEVEL._replace(backlog=backlog, tasks=range(MAX_TASKS)).encode()
    assert Bookmark.decode(whole + b"left over").backlog.runs == RUNS
    for torn in (b"", whole[:-1], whole[:50] + b"x" + whole[51:]):
        assert Bookmark.decode(torn) == Bookmark()


def test_slots_under_a_recorded_pause_are_skipped_and_not_in_doubt():
    world = World(job("a", TEN, options="catch-up=all"))
    world.ask(orders.Pause, "a", NOON + 999)
    restart(world, 55, Unrecorded(through=NOON + 30))
    assert world.outcomes("a") == ["skipped"]


def test_a_run_in_doubt_leaves_its_slot_to_the_retry_that_is_known():
    world = World(job("a", "@manual", "99 0", "retries=1"))
    world.ask(orders.Trigger, "a")
    world.runs[2] = Run(2, 1, "a", NOON, Cause.MANUAL, attempt=2, not_before=NOON + 9)
    world.behave = lambda run, job: (0, 0)
    restart(world, 5, Unrecorded(through=NOON + 3, runs=[1]))
    world.wait(10)
    assert (world.states("a"), world.outcomes("a")) == (["interrupted", "succeeded"], ["succeeded"])


def test_a_start_says_whether_its_run_had_been_queued():
    world = World(job("now", "@reboot") + job("later", "@reboot", options="initial-delay=5s"))
    world.wait(6)
    assert [start.was_queued for start in world.seen[Start]] == [False, True]
