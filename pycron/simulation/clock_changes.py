"""Describes what each change of a time zone's clocks does to the jobs in a simulation.

A slot is one time at which a job is due. A `Change` has its instant, `at`, and the zone's offsets
from UTC `before` and `after` it. A schedule is fixed-time if it names its times of day.
"""

from collections import defaultdict
from collections.abc import Iterator

from pycron.model.job import Job
from pycron.model.options import DEFAULTS
from pycron.schedule.cron import Cron
from pycron.schedule.zones import Change, Zone, changes_between, get_zone
from pycron.simulation.scenario import Scenario
from pycron.units import format_duration

_UTC = get_zone("UTC")


def describe_changes(scenario: Scenario) -> Iterator[str]:
    """Yield sentences about each clock change in the scenario's span, zone by zone."""
    by_zone: dict[Zone, list[Job]] = defaultdict(list)
    for job in scenario.jobs.values():
        if job.options.enabled:
            by_zone[job.zone].append(job)
    for zone, jobs in by_zone.items():
        for change in changes_between(zone, scenario.start - 1, scenario.last_second):
            yield from _describe(zone, change, jobs)


def _describe(zone: Zone, change: Change, jobs: list[Job]) -> list[str]:
    """Return a sentence for each effect of one clock change, naming the jobs that are affected."""
    effects: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        if _is_left_out(job, change):
            continue
        slots = _slots_touched(job, change)
        if slots:
            effects[_effect(job, change)].append(f"{job.name} ({slots})")
    told = [f"{effect}: {', '.join(touched)}" for effect, touched in effects.items()]
    return [f"{_headline(zone, change)}; {each}" for each in told or ["no slot is affected"]]


def _headline(zone: Zone, change: Change) -> str:
    """Say which way the clocks go, how far, and at what local time."""
    at, before, after = change
    direction = "forward" if after > before else "back"
    size = format_duration(abs(after - before))
    moment = _UTC.local(at + before)  # what the zone's clocks read just as they change
    return f"clocks in {zone.name} go {direction} {size} on {moment:%Y-%m-%d at %H:%M}"


def _is_left_out(job: Job, change: Change) -> bool:
    """Return whether a job has slots around the change, but its calendar excludes them all.

    A job's calendar lists the times at which it must not run, such as holidays. If the job would
    not run anyway, the clock change makes no difference to it, and is not worth reporting.
    """
    size = abs(change.after - change.before)
    start = change.at - size - 1  # `count` leaves out its lower bound
    end = change.at + size
    without_initial_delay = job._replace(options=DEFAULTS)
    run_times, _ = without_initial_delay.as_if_started(start)  # its schedule less its calendar
    return job.schedule.count(start, end) > 0 and run_times.count(start, end) == 0


def _effect(job: Job, change: Change) -> str:
    """Say what happens to a job's slots in the time that the clocks repeat or skip."""
    clocks_go_back = change.after < change.before
    if clocks_go_back:
        return "these run only the first time" if job.schedule.is_fixed_time else "these run twice"
    if job.schedule.is_fixed_time:
        return f"these run once, at {_UTC.local(change.at + change.after):%H:%M}"
    return "these do not run"


def _slots_touched(job: Job, change: Change) -> str | None:
    """Describe a job's slots in the time that the clocks skip or repeat, or return None if none.

    For example "02:30" or "4 slots from 02:00". Only a cron expression goes by the wall clock.
    """
    cron = job.schedule
    at, before, after = change
    if not isinstance(cron, Cron):
        return None
    # The job's own zone would move or drop the very slots that are wanted. UTC has no changes, so
    # there the same expression gives every wall-clock time that the job asks for.
    readings = Cron(cron.seconds, cron.minutes, cron.hours, cron.days, _UTC, cron.is_fixed_time)
    # The readings that are skipped or repeated are those after `low`, up to and including `high`.
    low = at + min(before, after) - 1
    high = at + max(before, after) - 1
    count = readings.count(low, high)
    if not count:
        return None
    first = f"{_UTC.local(readings.next_after(low) or 0):%H:%M}"
    return first if count == 1 else f"{count:,} slots from {first}"
