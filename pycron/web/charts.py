"""Geometry for the duration chart, in percent of its width or height."""

from collections.abc import Sequence
from typing import NamedTuple

from pycron.client.runs import RunView
from pycron.schedule.zones import Zone
from pycron.units import rough_duration


class Bar(NamedTuple):
    x: float
    width: float
    state: str
    title: str = ""
    height: float = 100
    run: int = 0


def durations(runs: Sequence[RunView], zone: Zone) -> tuple[list[Bar], float]:
    """A bar for each finished run, oldest first, and the longest duration."""
    timed = [(run, run.duration) for run in reversed(runs) if run.duration is not None]
    longest = max((duration for _, duration in timed), default=0)
    slot = 100 / max(len(timed), 30)
    bars = []
    for index, (run, took) in enumerate(timed):
        title = f"#{run.id} at {zone.local(run.started_at or 0):%H:%M:%S}: {rough_duration(took)}"
        x, width = round(index * slot, 2), round(slot * 0.78, 2)
        height = round(max(2, took / (longest or 1) * 100), 1)
        bars.append(Bar(x, width, run.state, title, height, run.id))
    return bars, longest
