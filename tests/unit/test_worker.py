import threading

import pytest

from pycron.clock import NEVER
from pycron.runtime.worker import Worker
from tests.harness import until


@pytest.fixture
def failures(monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", lambda death: reported.append(death.exc_type))
    return reported


def test_tasks_run_in_order_and_one_that_fails_is_reported_and_stops_none(failures):
    done, worker = [], Worker("test")
    for task in (lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)):
        worker.submit(task)
    worker.start()
    until(lambda: done == [1, 2])
    assert failures == [ZeroDivisionError]
    worker.stop()
    until(lambda: not worker.is_alive)


def test_upkeep_comes_again_when_it_says_and_after_it_fails(failures):
    waits = iter([lambda: 0.01, lambda: 1 / 0, lambda: NEVER])
    turns = []

    def upkeep():
        turns.append(None)
        return next(waits, lambda: NEVER)()

    worker = Worker("test", upkeep)
    worker.start()
    until(lambda: len(turns) == 3)
    assert failures == [ZeroDivisionError]
    worker.stop()


def test_a_flood_of_tasks_does_not_starve_the_upkeep():
    worker = Worker("test", lambda: 7)

    def flood():
        worker.submit(flood)

    flood()
    assert worker.run_batch() == 7
    assert worker.has_tasks
