"""Geometry for the timeline, in percent of its width or height."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycron.client.client import Client
from pycron.client.jobs import JobView
from pycron.client.overview import PLANNED
from pycron.model.run import NOT_RUN
from pycron.schedule.zones import Zone

_STEPS = 180
_THINNEST = 0.25


class Bar(NamedTuple):
    x: float
    width: float
    state: str
    title: str = ""
    height: float = 100
    run: int = 0


class Timeline(NamedTuple):
    ticks: list[tuple[float, str]]
    load: list[Bar]
    peak: int
    lanes: list[tuple[JobView, list[Bar]]]


def timeline(client: Client, jobs: Sequence[JobView], now: float, hours: int) -> Timeline:
    """From `hours` ago to `hours` ahead."""
    zone = client.zone()
    start, span = now - hours * 3600, hours * 7200
    step, lanes = span / _STEPS, []
    busy: Counter[int] = Counter()
    for job, stretches in client.timeline(jobs, start, now, start + span, step):
        bars: list[Bar] = []
        steps: set[int] = set()
        for state, begin, end, count in stretches:
            left, right = max(begin, start) - start, min(end, start + span) - start
            title = f"{zone.local(begin):%H:%M:%S} {state.replace('_', ' ')}"
            title += f" ×{count}" if count > 1 else ""
            width = max(_THINNEST, (right - left) / span * 100)
            bars.append(Bar(round(left / span * 100, 2), round(width, 2), state, title))
            if state not in NOT_RUN:
                steps.update(range(int(left / step), min(int(right / step) + 1, _STEPS)))
        busy.update(steps)
        lanes.append((job, bars))
    peak = max(busy.values(), default=0)
    load = list(_load(busy, peak, zone, start, step))
    return Timeline(_ticks(zone, start, span), load, peak, lanes)


def _load(busy: Counter[int], peak: int, zone: Zone, start: float, step: float) -> Iterator[Bar]:
    width = round(100 / _STEPS, 3)
    for index, count in sorted(busy.items()):
        state = "load" if index < _STEPS / 2 else PLANNED
        title = f"{zone.local(start + index * step):%H:%M}: {count} busy"
        yield Bar(round(index * width, 2), width, state, title, round(count / peak * 100, 1))


def _ticks(zone: Zone, start: float, span: int) -> list[tuple[float, str]]:
    gap = next(size for size in (300, 1800, 3600, 4 * 3600, 8 * 3600, 86400) if span / size <= 6)
    offset = zone.offset(int(start))
    instants = range((int(start) + offset) // gap * gap + gap - offset, int(start) + span, gap)
    places = (((instant - start) / span * 100, instant) for instant in instants)
    return [(round(x, 2), f"{zone.local(instant):%H:%M}") for x, instant in places if 4 < x < 96]
