"""Runs a simulation, and reports what it found."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pycron.schedule.zones import Zone
from pycron.simulation.clock_changes import describe_changes
from pycron.simulation.machine import steps
from pycron.simulation.scenario import Basis, Scenario
from pycron.simulation.tally import JobTally, Moment, Tally
from pycron.text import plural
from pycron.units import rough_duration

_BASES = {
    Basis.GIVEN: "given by --duration",
    Basis.USUAL: "usual, by the journal",
    Basis.ASSUMED: "assumed, as the journal has no run",
}


class Report(NamedTuple):
    """What a simulation found: each job's counts, the busiest moments, and remarks."""

    scenario: Scenario
    jobs: dict[str, JobTally]
    busiest: list[Moment]
    notes: list[str]

    def to_json(self, zone: Zone) -> dict[str, Any]:
        """Return the report as `--json` prints it, with only the top one of the busiest moments."""
        jobs = [
            {
                "job": name,
                "runs": job.runs,
                "failed": job.failed,
                "skipped": job.skipped,
                "overlaps": job.overlaps,
                "longest_wait": job.longest_wait,
            }
            for name, job in self.jobs.items()
        ]
        peak: dict[str, Any] = {"running": 0, "at": None, "jobs": []}
        if self.busiest:
            running, at, names = self.busiest[0]
            peak = {"running": running, "at": zone.iso(at), "jobs": sorted(names)}
        return {"jobs": jobs, "peak": peak, "notes": [*self.notes, *self._duration_notes()]}

    def _duration_notes(self) -> Iterator[str]:
        """Yield the duration used for each job, in one sentence for each `Basis`."""
        for basis, words in _BASES.items():
            durations = [
                f"{name} {rough_duration(duration.seconds)}"
                for name, duration in self.scenario.durations.items()
                if duration.basis is basis
            ]
            if durations:
                yield f"durations ({words}): {', '.join(durations)}"


def simulate(scenario: Scenario) -> Report:
    """Run a scenario on a virtual clock, and return what happened."""
    tally = Tally(scenario)
    for step in steps(scenario):
        tally.count(step)
    tally.finish()
    notes = [f"{name}: {note}" for name, job in tally.jobs.items() for note in _notes_on(job)]
    return Report(scenario, tally.jobs, tally.busiest, [*notes, *describe_changes(scenario)])


def _notes_on(job: JobTally) -> Iterator[str]:
    """Yield remarks on why a job was skipped or stopped, and on its longest wait."""
    for reason, count in job.skips.most_common():
        yield f"{count:,} skipped: {reason}"
    for reason, count in job.stops.most_common():
        yield f"{plural(count, 'run')} cut short: {reason}"
    if job.waited:
        yield f"up to {rough_duration(job.longest_wait)} {job.waited}"
