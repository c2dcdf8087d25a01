"""Drives the real scheduling core from deadline to deadline, on a virtual clock.

Nothing is started, and no record is kept. A slot is one time at which a job is due.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Start, Stop
from pycron.core.core import Node
from pycron.core.events import Boot, Ended, Event, Load
from pycron.core.scheduler import Scheduler
from pycron.core.timeouts import Timeouts
from pycron.model.job import Job
from pycron.model.process import Exit
from pycron.model.state import Records
from pycron.simulation.scenario import Scenario


class Step(NamedTuple):
    """One decision of the core."""

    at: float
    records: Records
    actions: Sequence[Action]


def steps(scenario: Scenario) -> Iterator[Step]:
    """Run a scenario on a virtual clock, and yield each decision that the core makes.

    After each decision the clock jumps to the next thing that happens: the core's own deadline, or
    the end of a pretend process.
    """
    node = Node("simulation", "simulation")
    scheduler = Scheduler(node._replace(max_parallel=scenario.max_parallel or node.max_parallel))
    processes = _Processes(scenario)
    now = float(scenario.start)
    # Only slots later than `floor` run. It is a second before the start, so that a slot at the very
    # start runs too.
    batch: Sequence[Event] = [Load(scenario.jobs, floor=scenario.start - 1), Boot()]
    while now < scenario.end:
        step = _decide(scheduler, batch, now)
        yield step
        processes.carry_out(step.actions, now)
        now = max(now, min(scheduler.deadline(), processes.deadline()))
        batch = processes.ended(now)
    # The core does not wake for the slots that a job's calendar excludes (such as holidays), and
    # records them only later. A last reload makes it record any that remain, so that they are
    # counted.
    yield _decide(scheduler, [Load(scenario.jobs)], max(step.at, scenario.last_second))


def _decide(scheduler: Scheduler, batch: Sequence[Event], now: float) -> Step:
    """Hand the core some events at this time, and return what it recorded and asked for."""
    actions = scheduler.handle(batch, Now(now, now))
    records = scheduler.state.changes()
    scheduler.state.commit()
    return Step(now, records, actions)


class _Processes:
    """Stands in for real processes. Each takes its job's duration, and obeys a stop at once."""

    def __init__(self, scenario: Scenario) -> None:
        self._durations = scenario.durations
        self._exits = {
            name: _exit_of(job, name in scenario.failing) for name, job in scenario.jobs.items()
        }
        self._live: dict[int, Job] = {}  # the job of each running process, by run id
        self._ends: list[tuple[float, int]] = []  # a heap of (when it will end, run id)
        self._stops: list[Stop] = []  # orders to stop, which `ended` carries out
        self._timeouts = Timeouts()

    def carry_out(self, actions: Sequence[Action], now: float) -> None:
        """Act on the core's starts and stops, and ignore its other actions."""
        for action in actions:
            if isinstance(action, Start):
                run = action.run.id
                job = action.job
                self._live[run] = job
                self._timeouts.start(run, job.options.timeout, now)
                heapq.heappush(self._ends, (now + self._durations[job.name].seconds, run))
            elif isinstance(action, Stop):
                self._stops.append(action)
        # A stopped run stays in the heap until it would have ended. Drop those if they pile up.
        if len(self._ends) > 2 * len(self._live) + 1000:
            self._ends = sorted((at, run) for at, run in self._ends if run in self._live)

    def deadline(self) -> float:
        """Return when `ended` may next have something to report."""
        if self._stops:
            return 0  # at once
        return min(self._ends[0][0] if self._ends else NEVER, self._timeouts.deadline())

    def ended(self, now: float) -> list[Ended]:
        """End the processes that have finished, been stopped or timed out, and return events."""
        endings = []
        while self._ends and self._ends[0][0] <= now:
            _, run = heapq.heappop(self._ends)
            job = self._end(run)
            if job:  # it was not stopped earlier
                endings.append(Ended(run, job, now, self._exits[job.name]))
        stops = self._stops + self._timeouts.expired(now)
        self._stops = []
        for stop in stops:
            job = self._end(stop.run)
            if job:
                endings.append(stop.as_ending(job, now))
        return endings

    def _end(self, run: int) -> Job | None:
        """Forget a run's process, and return its job, or None if it had already ended."""
        self._timeouts.end(run)
        return self._live.pop(run, None)


def _exit_of(job: Job, fails: bool) -> Exit:
    """Return an exit that this job's options count as a failure if `fails`, or else a success."""
    harmless = (*job.options.success_codes, *job.options.skip_codes)  # a success code comes first
    if not fails:
        return Exit(harmless[0])
    return Exit(next(code for code in count(1) if code not in harmless))
