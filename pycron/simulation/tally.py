"""Counts what the core decides in a simulation, in memory that does not grow with the span.

A slot is one time at which a job is due. It is passed over if it gets a reason and no run. A peak
is the time between a run's start and the next ending, if no other run starts in between.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pycron.core.actions import Start
from pycron.model.reason import Reason
from pycron.model.run import FAILED, FOREVER, NOT_RUN, QUEUED, TIMED_OUT, Run
from pycron.model.slot import Slot
from pycron.simulation.machine import Step
from pycron.simulation.scenario import Scenario

_BUSIEST = 3


@dataclass(slots=True)
class JobTally:
    """What happened to one job."""

    runs: int = 0
    failed: int = 0
    overlaps: int = 0  # runs that began while another run of the job was going
    longest_wait: float = 0.0
    waited: str = ""  # the reason for that wait
    skips: Counter[str] = field(default_factory=Counter)  # by reason
    stops: Counter[str] = field(default_factory=Counter)  # runs that were cut short, by reason

    @property
    def skipped(self) -> int:
        return self.skips.total()


class Moment(NamedTuple):
    """A peak: how many runs were going, from when, and of which jobs."""

    running: int
    at: float
    jobs: frozenset[str]

    def covers(self, other: "Moment") -> bool:
        """Return whether this peak was at least as busy as another, and had all of its jobs."""
        return self.running >= other.running and self.jobs >= other.jobs


class Tally:
    """Adds up a simulation's steps. Give each to `count`, and then call `finish`."""

    def __init__(self, scenario: Scenario) -> None:
        self.jobs = {name: JobTally() for name in scenario.jobs}
        self.busiest: list[Moment] = []  # the busiest first, and of equals the earliest
        self._running: dict[int, str] = {}  # a job's name, by run
        self._rose_at: float | None = None  # when a run last started, if none has ended since
        self._queued: dict[int, tuple[float, Run]] = {}  # each waiting run, and since when
        # By job, its latest record of passed-over slots, so that a record which grows is not
        # counted twice.
        self._last_passed_over: dict[str, Slot] = {}
        self._end = scenario.end

    def finish(self) -> None:
        """Count the peak and the waits that were still going on when the simulation ended."""
        self._note_peak()
        for since, run in self._queued.values():
            self._note_wait(run, self._end - since)

    def count(self, step: Step) -> None:
        """Count the skips, waits, endings and starts of one decision."""
        for slot in step.records.slots:
            if slot.reason:  # it was passed over
                self._count_passed(slot, slot.reason)
        for run in step.records.runs:
            if run.state is QUEUED:
                self._note_queued(run, step.at)
                continue
            if run.id in self._queued:  # its wait is over
                since, as_queued = self._queued.pop(run.id)
                self._note_wait(as_queued, step.at - since)
            if run.ended_at is not None:
                self._count_ending(run)
        for action in step.actions:
            if isinstance(action, Start):
                self._count_start(action, step.at)

    def _count_start(self, start: Start, now: float) -> None:
        """Count a run, and whether it overlaps another of its job. It may begin a peak."""
        job = self.jobs[start.run.job]
        job.runs += 1
        if start.overlapping:
            job.overlaps += 1
        self._running[start.run.id] = start.run.job
        self._rose_at = now

    def _count_passed(self, slot: Slot, reason: Reason) -> None:
        """Add passed-over slots to their job's skips.

        The core keeps one record for a stretch of such slots, and gives it again with a larger
        `size` each time that it grows. So only the growth is added.
        """
        last = self._last_passed_over.get(slot.job)
        counted = last.size if last and last.id == slot.id else 0
        self._last_passed_over[slot.job] = slot
        self.jobs[slot.job].skips[_words(reason)] += slot.size - counted

    def _note_queued(self, run: Run, now: float) -> None:
        """Note since when a queued run has waited, so that its wait can be measured when it ends.

        A deliberate delay (`not_before`), such as jitter or the pause before a retry, is not
        counted as a wait.
        """
        if run.not_before is not None and run.not_before < FOREVER:
            since = run.not_before
        elif run.id in self._queued:
            since, _ = self._queued[run.id]
        else:
            since = now
        self._queued[run.id] = since, run

    def _note_wait(self, run: Run, seconds: float) -> None:
        """Keep this wait and its reason, if it is the job's longest."""
        job = self.jobs[run.job]
        seconds = round(seconds, 3)
        if seconds > job.longest_wait:
            job.longest_wait = seconds
            job.waited = _words(run.waited) if run.waited else ""

    def _count_ending(self, run: Run) -> None:
        """Count a run's failure, and any reason that it was skipped or cut short."""
        job = self.jobs[run.job]
        if run.id in self._running:
            self._note_peak()
            del self._running[run.id]
        if run.state in (FAILED, TIMED_OUT):
            job.failed += 1
        if run.reason:
            by_reason = job.skips if run.state in NOT_RUN else job.stops
            by_reason[_words(run.reason)] += 1

    def _note_peak(self) -> None:
        """Add the runs that are going now to `busiest`, if they are one of the top few peaks.

        Call it just before a run ends. A peak is dropped if another peak was at least as busy and
        included all of its jobs. Otherwise the list would show the same daily crowd over and over.
        """
        at = self._rose_at
        if at is None:  # nothing has started since the last ending, so this is no peak
            return
        self._rose_at = None
        running = len(self._running)
        if len(self.busiest) == _BUSIEST and running <= self.busiest[-1].running:
            return
        peak = Moment(running, at, jobs=frozenset(self._running.values()))
        if any(kept.covers(peak) for kept in self.busiest):
            return
        others = [kept for kept in self.busiest if not peak.covers(kept)]
        ranked = sorted([*others, peak], key=lambda each: -each.running)
        self.busiest = ranked[:_BUSIEST]


def _words(reason: Reason) -> str:
    """Return a reason's words without the id of any run, which nobody could look up."""
    return reason.why.value.replace("run {run}", "another run").format_map(reason.details)
