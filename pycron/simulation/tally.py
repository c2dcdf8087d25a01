"""Counting what the core decides, in memory that does not grow with the span."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pycron.core.actions import Start
from pycron.model.reason import Reason
from pycron.model.run import FAILED, FOREVER, NOT_RUN, QUEUED, TIMED_OUT, Run
from pycron.model.slot import Slot
from pycron.simulation.machine import Step, steps
from pycron.simulation.scenario import Scenario

_BUSIEST = 3


@dataclass(slots=True)
class JobTally:
    runs: int = 0
    failed: int = 0
    overlaps: int = 0  # runs that began beside another of the job
    longest_wait: float = 0.0
    waited: str = ""  # why, that time
    skips: Counter[str] = field(default_factory=Counter)  # by reason
    stops: Counter[str] = field(default_factory=Counter)  # runs that were cut short, by reason

    @property
    def skipped(self) -> int:
        return self.skips.total()


class Moment(NamedTuple):
    running: int
    at: float
    jobs: frozenset[str]


class Tally:
    """Making one runs the scenario."""

    def __init__(self, scenario: Scenario) -> None:
        self.jobs = {name: JobTally() for name in scenario.jobs}
        self.busiest: list[Moment] = []  # the busiest first, and of equals the earliest
        self._running: dict[int, str] = {}
        self._rose_at: float | None = None  # when a run last started, if none has ended since
        self._queued: dict[int, tuple[float, Run]] = {}  # since when
        self._stretches: dict[str, Slot] = {}
        for step in steps(scenario):
            self._count(step)
        self._note_crest()
        for since, run in self._queued.values():
            self._note_wait(run, scenario.end - since)

    def _count(self, step: Step) -> None:
        for slot in step.records.slots:
            if slot.reason:
                self._count_passed(slot, slot.reason)
        for run in step.records.runs:
            if run.state is QUEUED:
                self._note_queued(run, step.at)
                continue
            if queued := self._queued.pop(run.id, None):
                self._note_wait(queued[1], step.at - queued[0])
            if run.ended_at is not None:
                self._count_ending(run)
        for action in step.actions:
            if isinstance(action, Start):
                job = self.jobs[action.run.job]
                job.runs += 1
                job.overlaps += bool(action.overlapping)
                self._running[action.run.id], self._rose_at = action.run.job, step.at

    def _count_passed(self, slot: Slot, reason: Reason) -> None:
        """A stretch is recorded again each time that it grows."""
        last = self._stretches.get(slot.job)
        counted = last.size if last and last.id == slot.id else 0
        self._stretches[slot.job] = slot
        self.jobs[slot.job].skips[_words(reason)] += slot.size - counted

    def _note_queued(self, run: Run, now: float) -> None:
        """Jitter and the pause before a retry were asked for, and so are no wait."""
        since = self._queued[run.id][0] if run.id in self._queued else now
        if run.not_before is not None and run.not_before < FOREVER:
            since = run.not_before
        self._queued[run.id] = since, run

    def _note_wait(self, run: Run, seconds: float) -> None:
        job, seconds = self.jobs[run.job], round(seconds, 3)
        if seconds > job.longest_wait:
            job.longest_wait, job.waited = seconds, _words(run.waited) if run.waited else ""

    def _count_ending(self, run: Run) -> None:
        job = self.jobs[run.job]
        if run.id in self._running:
            self._note_crest()
            del self._running[run.id]
        job.failed += run.state in (FAILED, TIMED_OUT)
        if run.reason:
            (job.skips if run.state in NOT_RUN else job.stops)[_words(run.reason)] += 1

    def _note_crest(self) -> None:
        """Keeps it if it is among the busiest, and its jobs have not met in a busier one."""
        at, running, self._rose_at = self._rose_at, len(self._running), None
        if at is None or (len(self.busiest) == _BUSIEST and running <= self.busiest[-1].running):
            return
        jobs = frozenset(self._running.values())
        if any(running <= kept.running and jobs <= kept.jobs for kept in self.busiest):
            return
        others = [kept for kept in self.busiest if kept.running > running or kept.jobs - jobs]
        ranked = sorted([*others, Moment(running, at, jobs)], key=lambda each: -each.running)
        self.busiest = ranked[:_BUSIEST]


def _words(reason: Reason) -> str:
    """Without the ids of runs, which nobody could look up."""
    return reason.why.value.replace("run {run}", "another run").format_map(reason.details)
