"""One contract for the real store and the simulation's, so that the simulation proves something."""

import json
import time

import pytest

from pycron.clock import Now
from pycron.cluster.connection import PAGE, Connection
from pycron.cluster.members import Member
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core import events
from pycron.model.job import listing_of
from pycron.model.task import Task
from tests.simulation.cluster import shapes
from tests.simulation.cluster.memory import MemoryStore
from tests.simulation.world import NOON, job, load

START = (0, 0)


@pytest.fixture(params=["memory", "redis"])
def store(request):
    if request.param == "memory":
        yield MemoryStore(time.time)
        return
    connection = Connection(request.getfixturevalue("shared_redis").url, request.node.originalname)
    yield Store(connection)
    connection.close()


def test_a_commit_must_build_on_the_stored_version(store):
    first, rival, second = (shapes.empty_commit(*v) for v in [("", "1"), ("", "2"), ("1", "3")])
    assert store.commit("a", first, False) == "done"
    assert store.commit("b", rival, False) == "behind"
    assert store.commit("b", second, False) == "done"
    assert [entry[1:] for entry in store.read(START)] == [
        ("change", "a", first),
        ("change", "b", second),
    ]
    assert store.beat().version == "3"


@pytest.mark.parametrize("ending", ["used", "given up", "expired"])
def test_a_loser_may_ask_for_the_next_turn(store, ending):
    version = store.beat().version
    assert store.commit("slow", shapes.empty_commit("stale", "lost"), True) == "behind"
    store.give_up_turn("quick")
    assert store.commit("quick", shapes.empty_commit(version, "early"), False) == "wait"
    if ending == "used":
        assert store.commit("slow", shapes.empty_commit(version, version), False) == "done"
    elif ending == "given up":
        store.give_up_turn("slow")
    else:
        time.sleep(0.25)
    assert store.commit("quick", shapes.empty_commit(version, ending), False) == "done"


def test_a_snapshot_is_the_state_that_the_commits_left(store):
    core, jobs = shapes.new_core("a1", "a"), load(job("a", "@every 1s") + job("b", "@every 1s"))
    replica = Replica(core, store, START, lambda decision: None)
    replica.resync()
    for second, loaded in enumerate([jobs, jobs, {"a": jobs["a"]}]):
        assert replica.decide([events.Load(loaded)], Now(NOON + second, second)) == "done"
        assert shapes.state_in_store(store) == shapes.state_in_core(core) != {}
    run = next(key for key in shapes.state_in_core(core) if isinstance(key, int))
    replica.decide([shapes.ended(run, jobs["a"], NOON + 2, 0, None)], Now(NOON + 2, 2))
    assert run not in shapes.state_in_store(store)
    assert store.snapshot()[1] == store.read(START)[-1].id


def test_the_log_is_read_in_order_a_page_at_a_time(store):
    for number in range(PAGE + 1):
        store.append("news", "a", str(number))
    page = store.read(START)
    assert [entry.body for entry in page] == [str(number) for number in range(PAGE)]
    [last] = store.read(page[-1].id)
    assert last.id[0] / 1000 == pytest.approx(time.time(), abs=5)
    assert store.read(last.id) == []


def test_a_lease_is_stamped_by_the_store_and_can_be_given_up(store):
    member = Member("b", 1, 1, ["gpu"], True, 1, 1.5, 1, "UTC", 1.5, 1, False)
    store.beat("a", member._replace(name="a"))
    pulse = store.beat("b", member)
    assert pulse.nodes["b"] == (pytest.approx(pulse.time, abs=0.01), member)
    assert store.beat().nodes.keys() == {"a", "b"}
    assert store.beat("a").nodes.keys() == {"b"}


def test_a_crontab_keeps_its_age_until_it_is_renewed(store):
    first = store.first_seen(7, renew=False)
    time.sleep(0.002)
    assert store.first_seen(7, renew=False) == first < store.first_seen(7, renew=True)


def test_jobs_are_published_without_their_commands(store):
    listing = listing_of(load(job("a", "@hourly"))["a"])
    store.publish_jobs([listing])
    store.renew_jobs()
    assert store.jobs() == [listing._replace(command="")]


def test_a_task_waits_until_a_commit_admits_it(store):
    taken, left = Task("task-a", "{}", NOON), Task("task-b", "{}", NOON + 9)
    store.queue.add([taken, left], NOON)
    store.commit("a", shapes.empty_commit("stale", "1", [taken]), False)
    assert (store.beat().waiting_tasks, store.beat().next_task <= NOON) == (2, True)
    store.commit("a", shapes.empty_commit("", "1", [taken]), False)
    assert (store.queue.find("task-a"), store.beat().next_task) == (None, NOON + 9)


def test_tasks_are_not_put_back_once_another_node_has_restored(store):
    pulse = store.beat("a", Member("a", 1, 1, [], True, 1, 1.5, 1, "UTC", 1.5, 1, False))
    since = pulse.unsettled_at
    store.queue.put_back([Task("task-a", "{}", NOON), Task("task-b", "{}", NOON + 9)], NOON, since)
    assert store.restore("b", shapes.empty_commit("", "1"), since, "")
    store.queue.put_back([Task("task-late", "{}", NOON)], NOON, since)
    assert {task.name for page in store.queue.pages() for task in page} == {"task-a", "task-b"}


def test_a_request_travels_in_the_log(store):
    store.ask("a1", "a request", timeout=0)
    [entry] = store.read(START)
    message = json.loads(entry.body)
    store.reply(message.pop("ticket"), "a reply")
    assert (entry.kind, message) == ("request", {"to": "a1", "request": "a request"})
