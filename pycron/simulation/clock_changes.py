"""What each clock change in the span does to the jobs whose slots it touches."""

from collections import defaultdict
from collections.abc import Iterator

from pycron.model.job import Job
from pycron.schedule.cron import Cron
from pycron.schedule.zones import Change, Zone, changes_between, get_zone
from pycron.simulation.scenario import Scenario
from pycron.text import plural
from pycron.units import format_duration


def describe_changes(scenario: Scenario) -> Iterator[str]:
    by_zone: dict[Zone, list[Job]] = defaultdict(list)
    for job in scenario.jobs.values():
        if job.options.enabled:
            by_zone[job.zone].append(job)
    for zone, jobs in by_zone.items():
        for change in changes_between(zone, scenario.start - 1, scenario.last_second):
            effects: dict[str, list[str]] = defaultdict(list)
            for job in jobs:
                if effect := _effect(job, change):
                    effects[effect].append(job.name)
            headline = _headline(zone, change)
            if not effects:
                yield f"{headline}: no slot falls in that time"
            for effect, names in effects.items():
                yield f"{headline}: for {', '.join(names)}, {effect}"


def _headline(zone: Zone, change: Change) -> str:
    at, before, after = change
    direction = "forward" if after > before else "back"
    size = format_duration(abs(after - before))
    moment = get_zone("UTC").local(at + before)
    return f"clocks in {zone.name} go {direction} {size} on {moment:%Y-%m-%d at %H:%M}"


def _effect(job: Job, change: Change) -> str | None:
    cron, utc, (at, before, after) = job.schedule, get_zone("UTC"), change
    if not isinstance(cron, Cron):
        return None
    # In UTC, the expression gives readings of the wall clock, whether or not they come to pass.
    readings = Cron(cron.seconds, cron.minutes, cron.hours, cron.days, utc, cron.fixed)
    low, high = at + min(before, after) - 1, at + max(before, after) - 1
    if not (count := readings.count(low, high)):
        return None
    first = f"{utc.local(readings.next_after(low) or 0):%H:%M}"
    slots = f"the slot of {first}" if count == 1 else f"{plural(count, 'slot')} from {first}"
    if after < before:
        return f"{slots} will run {'only the first time round' if cron.fixed else 'twice'}"
    if cron.fixed:
        return f"{slots} will run once, at {utc.local(at + after):%H:%M}"
    return f"{slots} will not come"
