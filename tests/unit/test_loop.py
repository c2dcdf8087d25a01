import contextlib

import pytest

from pycron.clock import read_clocks
from pycron.core.actions import Start
from pycron.core.core import Node
from pycron.core.events import Boot, ClockStep, Ended, Load
from pycron.core.scheduler import Scheduler
from pycron.daemon.backend import LocalBackend
from pycron.daemon.decisions import Decisions
from pycron.daemon.loop import Loop
from pycron.journal.bookmark import Bookmark
from pycron.journal.restart import Recovered
from pycron.journal.writer import Writer
from pycron.model.orders import Trigger
from pycron.model.process import Exit
from pycron.model.settings import Settings
from pycron.recording.gate import Gate
from pycron.recording.progress import Progress
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from tests.simulation.world import job, load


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


def decisions_of(scheduler):
    journal = Writer(None, Settings(), fail)
    gate, progress = Gate(journal, is_alone=True), Progress(journal, len, Bookmark(), {})
    return Decisions(LocalBackend(scheduler, Recovered()), journal, gate, progress)


def test_an_ending_in_a_burst_causes_no_decision_and_misses_none():
    decisions, starts = decisions_of(Scheduler(Node("here", "here"))), []
    decisions.on(Start, starts.append)
    decisions.send(Load(load(job("a", "@manual", options="overlap=skip"))))
    decisions.send(Trigger("a"))
    decisions.decide()
    run, started = starts[0][:2]
    decisions.defer(Ended(run.id, started, run.started_at, Exit(0)))
    assert decisions.deadline(read_clocks()) > 0
    decisions.send(Trigger("a"))
    decisions.decide()
    assert len(starts) == 2


def test_an_event_or_an_action_that_fails_costs_no_other(monkeypatch):
    decisions = decisions_of(scheduler := Scheduler(Node("here", "here")))
    started = []
    decisions.on(Start, lambda start: fail() if start.job.name == "a" else None)
    decisions.on(Start, lambda start: started.append(start.job.name))
    monkeypatch.setattr(scheduler, "_step_clock", fail)
    jobs = load(job("a", "@reboot") + job("b", "@reboot"))
    for event in (Load(jobs), Boot(), ClockStep(1), Trigger("b")):
        decisions.send(event)
    while not decisions.deadline(read_clocks()):
        with contextlib.suppress(RuntimeError):
            decisions.decide()
    assert started == ["b", "b"]
