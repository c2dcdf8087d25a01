import pytest

from pycron.daemon.loop import Loop
from pycron.part import Part
from pycron.process.poller import Poller


class Worker(Part):
    """Stops the loop after three turns."""

    def __init__(self):
        self.turns, self.is_closed, self.loop = 0, False, None

    def deadline(self, now):
        return 0

    def work(self, now):
        self.turns += 1
        if self.turns == 3:
            self.loop.stop()

    def close(self, deadline):
        self.is_closed = True


def fail(*_):
    raise RuntimeError("broken")


@pytest.mark.parametrize("broken", ["deadline", "work", "close", "callback"])
def test_a_part_that_fails_is_reported_and_stops_no_other(broken):
    poller, faulty, worker, failures = Poller(), Worker(), Worker(), []
    faulty.work = lambda now: None
    if broken == "callback":
        poller.post(fail)
    else:
        setattr(faulty, broken, fail)
    worker.loop = Loop(poller, [faulty, worker], failures.append)
    worker.loop.run()
    assert (worker.turns, worker.is_closed) == (3, True)
    assert {str(failure) for failure in failures} == {"broken"}
