"""The timeline's geometry, in percent of its width or height, and its words."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

from pycron.client.queries.timeline import PLANNED, Lane, Timeline
from pycron.model.run import FAILURES, MISSED, SKIPPED
from pycron.schedule.zones import Zone
from pycron.text import plural

_THINNEST = 0.45
_TICK_GAPS = 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400
_MOST_TICKS = 8
# Height as well as colour tells the states apart.
_HEIGHTS: dict[str, int] = {**dict.fromkeys(FAILURES, 88), MISSED: 64, SKIPPED: 18}
_USUAL_HEIGHT = 40
_LOWEST_LOAD = 3
_FAILURE_BAND = 20


class Bar(NamedTuple):
    x: float
    width: float
    y: float
    height: float
    state: str
    title: str
    path: str

    @property
    def is_tab_stop(self) -> bool:
        """Stop only at trouble, or the keyboard would need thousands of presses to get by."""
        return self.state in FAILURES or self.state == MISSED


class Tick(NamedTuple):
    x: float
    time: str
    date: str


class Chart:
    """Turns a timeline into the bars and ticks that the template draws."""

    def __init__(self, timeline: Timeline, zone: Zone) -> None:
        self._buckets = timeline.buckets
        self._load = timeline.load
        self._zone = zone
        self._minute = cache(lambda minute: f"{zone.local(minute * 60):%a %d %b %H:%M}")
        self.now = self._x(timeline.now)
        self.peak = max(map(sum, zip(self._load.runs, self._load.planned, strict=True)))
        self.ticks = list(self._ticks())

    def _x(self, instant: float) -> float:
        start, end = self._buckets.start, self._buckets.end
        return round((min(max(instant, start), end) - start) / (end - start) * 100, 2)

    def _when(self, instant: float) -> str:
        return self._minute(int(instant // 60))

    def _ticks(self) -> Iterator[Tick]:
        """Yield ticks at round times on the wall clock, also after the clock has changed."""
        start, end = self._buckets.start, self._buckets.end
        gap = next(size for size in _TICK_GAPS if (end - start) / size <= _MOST_TICKS)
        fine = _TICK_GAPS[0]
        for instant in range(start // fine * fine, end, fine):
            if (instant + self._zone.offset(instant)) % gap == 0 and 4 < self._x(instant) < 96:
                local = self._zone.local(instant)
                yield Tick(self._x(instant), f"{local:%H:%M}", f"{local.day} {local:%b}")

    def lane(self, lane: Lane) -> Iterator[Bar]:
        job_path = f"/jobs/{quote(lane.job.name, safe='')}"
        for state, begin, end, size, run in lane.stretches:
            title = f"{self._when(begin)} {state.replace('_', ' ')}"
            if size > 1:
                title += f" ×{size}"
            width = round(max(_THINNEST, self._x(end) - self._x(begin)), 2)
            x = min(self._x(begin), 100 - width)
            height = _HEIGHTS.get(state, _USUAL_HEIGHT)
            path = f"/runs/{run}" if run else job_path
            yield Bar(x, width, 50 - height // 2, height, state, title, path)

    def load(self) -> Iterator[Bar]:
        """Yield the top row's bars.

        Failures have a band of their own, as one among thousands would be too small to see.
        """
        load = self._load
        width = round(85 / self._buckets.size, 2)
        columns = zip(self._buckets.starts, load.runs, load.failures, load.planned, strict=True)
        for start, runs, failures, planned in columns:
            x = self._x(start)
            when = self._when(start)
            end = start + self._buckets.step
            period = {"since": self._zone.iso(start), "until": self._zone.iso(end)}
            path = f"/runs?{urlencode(period)}"
            if planned:
                top = self._top(runs + planned)
                yield Bar(x, width, top, 100 - top, PLANNED, f"{when}: {planned} planned", "")
            if runs:
                top = self._top(runs)
                yield Bar(x, width, top, 100 - top, "load", f"{when}: {plural(runs, 'run')}", path)
            if failures:
                title = f"{when}: {plural(failures, 'failure')}"
                path += "&state=any_failure"
                yield Bar(x, width, 0, _FAILURE_BAND - 5, "failed", title, path)

    def _top(self, runs: int) -> int:
        return 100 - max(_LOWEST_LOAD, round(runs / self.peak * (100 - _FAILURE_BAND)))
