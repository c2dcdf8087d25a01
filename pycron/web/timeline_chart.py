"""The timeline's geometry, in percent of its width or height, and its words."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

from pycron.client.timeline import PLANNED, Lane, Timeline
from pycron.model.run import FAILURES, MISSED, SKIPPED
from pycron.schedule.zones import Zone
from pycron.text import plural

_THINNEST = 0.45
_TICK_GAPS = 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400
_MOST_TICKS = 8
# Height as well as colour tells the states apart.
_HEIGHTS: dict[str, int] = {**dict.fromkeys(FAILURES, 88), MISSED: 64, SKIPPED: 18}
_USUAL_HEIGHT, _LOWEST_LOAD, _FAILURE_BAND = 40, 3, 20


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
        """Only trouble is, or the keyboard would need thousands of presses to cross the page."""
        return self.state in FAILURES or self.state == MISSED


class Tick(NamedTuple):
    x: float
    time: str
    date: str


class Chart:
    def __init__(self, timeline: Timeline, zone: Zone) -> None:
        self._buckets, self._load, self._zone = timeline.buckets, timeline.load, zone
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
        """At round times on the wall clock, also after it has changed."""
        start, end = self._buckets.start, self._buckets.end
        gap = next(size for size in _TICK_GAPS if (end - start) / size <= _MOST_TICKS)
        fine = _TICK_GAPS[0]
        for instant in range(start // fine * fine, end, fine):
            if (instant + self._zone.offset(instant)) % gap == 0 and 4 < self._x(instant) < 96:
                local = self._zone.local(instant)
                yield Tick(self._x(instant), f"{local:%H:%M}", f"{local.day} {local:%b}")

    def lane(self, lane: Lane) -> Iterator[Bar]:
        step, job_path = self._buckets.step, f"/jobs/{quote(lane.job.name, safe='')}"
        for state, begin, end, size, run in lane.stretches:
            title = f"{self._when(begin)} {state.replace('_', ' ')}"
            if not size:  # a sample stands for its whole bucket
                left, right = self._x(begin // step * step), self._x((end // step + 1) * step)
                title += " (a sample)"
            else:
                left, right = self._x(begin), self._x(end)
                title += f" ×{size}" if size > 1 else ""
            width = round(max(_THINNEST, right - left), 2)
            height, path = _HEIGHTS.get(state, _USUAL_HEIGHT), f"/runs/{run}" if run else job_path
            yield Bar(min(left, 100 - width), width, 50 - height // 2, height, state, title, path)

    def load(self) -> Iterator[Bar]:
        """Failures have a band of their own, as one among thousands would be too small to see."""
        load, step = self._load, self._buckets.step
        width = round(85 / self._buckets.size, 2)
        columns = zip(self._buckets.starts, load.runs, load.failures, load.planned, strict=True)
        for start, runs, failures, planned in columns:
            x, when = self._x(start), self._when(start)
            period = {"since": self._zone.iso(start), "until": self._zone.iso(start + step)}
            path = f"/runs?{urlencode(period)}"
            if planned:
                top, title = self._top(runs + planned), f"{when}: about {planned} planned"
                yield Bar(x, width, top, 100 - top, PLANNED, title, "")
            if runs:
                top, title = self._top(runs), f"{when}: {plural(runs, 'run')}"
                yield Bar(x, width, top, 100 - top, "load", title, path)
            if failures:
                title = f"{when}: {plural(failures, 'failure')}"
                yield Bar(
                    x, width, 0, _FAILURE_BAND - 5, "failed", title, f"{path}&state=any_failure"
                )

    def _top(self, runs: int) -> int:
        return 100 - max(_LOWEST_LOAD, round(runs / self.peak * (100 - _FAILURE_BAND)))
