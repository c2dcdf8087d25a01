"""How did it end, and is it tried again?"""

from signal import SIGKILL, SIGTERM, SIGXCPU

import pytest

from pycron.core import actions, events
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.process import Exit
from pycron.model.reason import Why
from tests.simulation.scenes import TEN, join, submit
from tests.simulation.world import NOON, World, job

OUT_OF_CPU = Why.MAX_CPU_TIME(limit="5s")
NO_SHELL = Why.CANNOT_START(error="no shell")


def ended(options, status, **how):
    """The record of a run whose process ends like that."""
    world = World(job("a", "@reboot", "99", options))
    world.send(events.Ended(1, world.jobs["a"], NOON + 9, status, **how))
    return world.runs[1]


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (Exit(signal=SIGXCPU), OUT_OF_CPU),
        (Exit(128 + SIGXCPU), OUT_OF_CPU),
        (Exit(signal=SIGKILL, cpu_seconds=5), OUT_OF_CPU),
        (Exit(signal=SIGKILL, cpu_seconds=4.9), Why.SIGNAL(signal="SIGKILL")),
        (Exit(signal=SIGTERM, cpu_seconds=9), Why.SIGNAL(signal="SIGTERM")),
        (Exit(signal=40), Why.SIGNAL(signal=40)),
        (Exit(1, cpu_seconds=9), None),
    ],
)
def test_the_cpu_limit_is_blamed_only_when_it_struck(status, reason):
    run = ended("max-cpu-time=5s", status)
    assert (run.state, run.reason) == ("failed", reason)


def test_the_cpu_limit_is_not_blamed_on_a_guess():
    assert ended("max-cpu-time=1s", Exit(signal=SIGKILL)).reason == Why.SIGNAL(signal="SIGKILL")


@pytest.mark.parametrize(
    ("options", "tail", "reason"),
    [
        ("max-memory=64M", b"sh: Cannot allocate memory", Why.MAX_MEMORY(limit="64M")),
        ("max-memory=64M", b"no such file", None),
        ("", b"MemoryError", None),
    ],
)
def test_the_memory_limit_is_blamed_if_there_is_one_and_the_output_says_so(options, tail, reason):
    run = ended(options, Exit(1), tail=tail)
    assert (run.state, run.reason) == ("failed", reason)


def test_a_process_that_could_not_start_is_a_failure_with_its_reason():
    run = ended("", Exit(), reason=NO_SHELL)
    assert (run.state, run.reason) == ("failed", NO_SHELL)


def test_a_run_that_ends_before_its_start_is_heard_of_still_records_that_start():
    run = ended("", Exit(0), spawned=events.Spawned(1, pid=77, at=NOON + 2))
    assert (run.pid, run.duration, run.exit) == (77, 7, Exit(0))


def test_a_run_is_judged_as_it_started_and_retried_as_the_job_is_now():
    world = World(job("a", "@reboot", "5 3 0"))
    world.reload(job("a", "@reboot", "5 3 0", "success-codes=0,3 retries=1"))
    world.wait(60)
    assert world.states("a") == ["failed", "succeeded"]


def test_a_run_whose_job_was_removed_still_raises_its_alert():
    world = World(job("a", "@reboot", "5 1", "notify-command=x"))
    world.reload("")
    world.wait(9)
    assert world.alerts == ["failure"]


def test_each_attempt_is_reported_with_its_job():
    world = World(job("a", "@reboot", "0 1 0", "retries=1"))
    world.wait(60)
    reports = [(report.entry.run, report.job) for report in world.seen[actions.Report]]
    assert reports == [(run, world.jobs["a"]) for run in world.of("a")]


def test_a_run_that_is_cancelled_says_when_where_and_why():
    world = World(job("a", "@reboot", options="initial-delay=1m"))
    world.wait(5)
    world.ask(orders.Kill, "a")
    [run] = world.of("a")
    assert (run.state, run.reason, run.not_before) == ("killed", Why.KILLED(), None)
    assert (run.ended_at, run.node) == (NOON + 5.5, "here")


def test_an_interrupted_run_keeps_the_name_of_the_node_that_it_ran_on():
    world = World(job("a", "@reboot", "99"))
    world.runs[1] = world.runs[1]._replace(node="the old name")
    world.restart()
    assert (world.runs[1].state, world.runs[1].node) == ("interrupted", "the old name")


def test_the_first_reason_to_stop_a_run_is_the_one_recorded():
    world = World(job("a", "@reboot", "99", "overlap=replace"))
    world.send(orders.Kill("a"), orders.Trigger("a"))
    world.wait(1)
    assert world.runs[1].reason == Why.KILLED()


def test_a_retry_is_the_same_work_again():
    world = World(job("a", "@manual", "1 1", "retries=1 shards=2 priority=3 lock=db"))
    world.ask(orders.Trigger, "a")
    world.wait(1)
    first, _, retry = world.of("a")
    same = ("slot", "scheduled_at", "cause", "shard", "priority", "lock")
    assert [getattr(retry, field) for field in same] == [getattr(first, field) for field in same]
    assert (retry.waited, retry.not_before) == (Why.RETRY_DELAY(run=first.id), first.retry_at)


def test_a_retry_stays_on_its_node_if_each_node_has_a_run():
    world = World(job("a", "@manual", "0 1 0", "nodes=all retries=1"))
    join(world, Node("boot-there", "there")).ask(orders.Trigger, "a")
    world.wait(1)
    world.send(events.Evict("boot1", Why.NODE_GONE()))
    assert world.states("a") == ["failed", "queued", "missed"]


def test_disabling_a_job_stops_its_retries_but_not_those_of_a_trigger():
    world = World(job("a", "@reboot", "5 1", "retries=1"))
    world.ask(orders.Trigger, "a")
    world.reload(job("a", "@reboot", "5 1", "retries=1 enabled=false"))
    world.wait(60)
    assert [run.cause for run in world.of("a") if run.attempt == 2] == ["manual"]


def test_a_task_is_retried():
    world = World("")
    submit(world, "task", command="takes 0 1 0", retries=1)
    world.wait(60)
    assert world.states("task") == ["failed", "succeeded"]


def test_the_steepest_backoff_never_overflows():
    options = "retries=110 retry-backoff=999 retry-max-delay=1s"
    world = World(job("a", "@reboot", "0 1", options))
    world.wait(999)
    assert world.starts("a")[-1] == 110.5


def test_only_a_hundred_retries_of_a_job_may_be_pending():
    world = World(job("a", TEN, "15 7", "retries=1 retry-delay=1h"))
    world.wait(1026)
    *retried, last = [run for run in world.of("a") if run.state == "failed"]
    assert [run.retry_at is not None for run in retried] == [True] * 100
    assert (last.retry_at, last.reason) == (None, Why.TOO_MANY_RETRIES(failure="exit 7", count=100))
