"""One contract, kept by the journal's queue and by a cluster's."""

import pytest

from pycron.cluster.connection import Connection
from pycron.cluster.store import Store
from pycron.journal.queue import open_queue
from pycron.model import task as tasks
from pycron.model.task import QueueFullError, Task
from tests.simulation.cluster.memory import MemoryQueue

NOW = 1_800_000_000.25
BATCH = "task-0123456789"


@pytest.fixture(params=["journal", "redis", "simulated"])
def queue(request, tmp_path):
    if request.param == "redis":
        yield Store(Connection(request.getfixturevalue("redis").url, "shop")).queue
    elif request.param == "simulated":
        yield MemoryQueue()
    else:
        with open_queue(str(tmp_path)) as queue:
            yield queue


def task(name, due=NOW, **more):
    return Task(name=name, spec='{"command": "é\\t"}', due=due, **more)


def names(peek):
    return [each.name for each in peek.tasks]


def test_a_task_comes_back_as_it_went_in_until_it_is_taken(queue):
    added = task(BATCH, priority=-3, lock="a lock")
    queue.add([added], NOW)
    assert [queue.peek(5, NOW).tasks, queue.peek(5, NOW).tasks] == [[added], [added]]
    assert (queue.find(BATCH), queue.find(BATCH[:-1]), queue.count()) == (added, None, 1)


def test_priority_comes_first_then_age_then_a_batchs_lines(queue):
    queue.add([task(f"{BATCH}.{line}") for line in (2, 10)], NOW)
    queue.add([task("low", NOW - 9, priority=-1), task("old", NOW - 1)], NOW)
    queue.add([task("high", priority=1)], NOW)
    assert names(queue.peek(9, NOW)) == ["high", "old", f"{BATCH}.2", f"{BATCH}.10", "low"]


def test_a_crowded_lock_hides_no_other(queue):
    queue.add([*(task(f"a.{n}", lock="a") for n in range(5)), task("b", lock="ab"), task("c")], NOW)
    peek = queue.peek(2, NOW)
    assert (names(peek), peek.more) == (["c", "a.0", "a.1", "b"], {"a"})


def test_a_delayed_task_is_never_early(queue):
    queue.add([task("soon", NOW + 5), task("later", NOW + 9)], NOW)
    early, punctual, last = (queue.peek(9, NOW + wait) for wait in (4.9, 5, 9))
    assert (names(early), early.next_due) == ([], NOW + 5)
    assert (names(punctual), punctual.next_due) == (["soon"], NOW + 9)
    assert (names(last), last.next_due) == (["soon", "later"], None)


def test_removing_takes_one_task_or_a_whole_batch_and_nothing_else(queue):
    lines = [task(f"{BATCH}.1"), task(f"{BATCH}.10"), task(f"{BATCH}.11", NOW + 5)]
    queue.add([*lines, task(f"{BATCH}0")], NOW)
    assert [queue.remove(name) for name in (f"{BATCH}.1", BATCH, BATCH)] == [1, 2, 0]
    assert names(queue.peek(9, NOW + 9)) == [f"{BATCH}0"]


def test_a_full_queue_refuses_the_whole_batch(queue, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_WAITING", 3)
    queue.add([task("a"), task("b", NOW + 5)], NOW)
    with pytest.raises(QueueFullError):
        queue.add([task("c"), task("d")], NOW)
    queue.add([task("e")], NOW)
    assert queue.count() == 3
