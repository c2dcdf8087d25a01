"""Lays out the timeline's bars and ticks, in percent of its width or height.

Time is cut into equal buckets. The top row has the load, which is how many runs all jobs have in
each bucket. Below it each job has a lane, where a bar stands for runs that ended alike.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

from pycron.client.queries.runs import SUSPECT
from pycron.client.queries.timeline import PLANNED, Lane, Timeline
from pycron.model.filters import Timing
from pycron.model.run import FAILURES, MISSED, SKIPPED
from pycron.schedule.zones import Zone
from pycron.text import plural

_THINNEST = 0.45  # the least width of a bar
# The seconds between ticks that may be chosen.
_TICK_GAPS = 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400
_MOST_TICKS = 8  # with the widest gap that covers 16 days, and a chart spans less than 10
# Height as well as colour tells the states apart.
_HEIGHTS: dict[str, int] = {**dict.fromkeys(FAILURES, 88), MISSED: 64, SUSPECT: 52, SKIPPED: 18}
_USUAL_HEIGHT = 40
_LOWEST_LOAD = 3  # the least height of a bar in the top row
_FAILURE_BAND = 20  # the height that is kept for failures, at the top of that row
_BAR_SHARE = 85  # how much of its bucket's width a bar of that row fills


class Bar(NamedTuple):
    """Holds one rectangle, with its tooltip and the page that it leads to."""

    x: float
    width: float
    y: float
    height: float
    state: str
    title: str
    path: str
    # The Tab key stops only at bars for trouble and for planned load. Otherwise it would take
    # thousands of presses to get past the chart.
    is_tab_stop: bool = False


class Tick(NamedTuple):
    x: float
    time: str
    date: str


class Chart:
    """Turns a timeline into the bars and ticks that the template draws."""

    def __init__(self, timeline: Timeline, zone: Zone, query: Mapping[str, str] = {}) -> None:
        """`query` holds the page's URL parameters, which links back to this page must keep."""
        self._query = query
        self._buckets = timeline.buckets
        self._load = timeline.load
        self._zone = zone
        self._minute = cache(lambda minute: f"{zone.local(minute * 60):%a %d %b %H:%M}")
        self.now = self._x(timeline.now)
        per_bucket = zip(self._load.runs, self._load.planned, strict=True)
        self.peak = max(runs + planned for runs, planned in per_bucket)
        self.ticks = list(self._ticks())

    def _x(self, instant: float) -> float:
        """Return how far across the chart a time is."""
        start, end = self._buckets.start, self._buckets.end
        return round((min(max(instant, start), end) - start) / (end - start) * 100, 2)

    def _when(self, instant: float) -> str:
        """Write a time for a tooltip. Many bars share a minute, so the words are cached."""
        return self._minute(int(instant // 60))

    def _ticks(self) -> Iterator[Tick]:
        """Yield the time axis's ticks, at round local times such as 06:00 and 12:00.

        Each candidate is tested in local time, so ticks stay round after a daylight-saving change.
        """
        start, end = self._buckets.start, self._buckets.end
        gap = next(size for size in _TICK_GAPS if (end - start) / size <= _MOST_TICKS)
        # Try every quarter of an hour, since zones' offsets from UTC are multiples of that.
        quarter = _TICK_GAPS[0]
        for instant in range(start - start % quarter, end, quarter):
            is_round = (instant + self._zone.offset(instant)) % gap == 0
            has_room_for_label = 4 < self._x(instant) < 96
            if is_round and has_room_for_label:
                local = self._zone.local(instant)
                yield Tick(self._x(instant), f"{local:%H:%M}", f"{local.day} {local:%b}")

    def lane(self, lane: Lane) -> Iterator[Bar]:
        """Yield the bars of one job's row, each for one or more runs in the same state.

        A bar links to the latest of its runs. A bar for planned runs links to the job.
        """
        job_path = f"/jobs/{quote(lane.job.name, safe='')}"
        for state, begin, end, count, run_id in lane.stretches:
            title = f"{self._when(begin)} {state.replace('_', ' ')}"
            if count > 1:
                title += f" ×{count}"
            width = round(max(_THINNEST, self._x(end) - self._x(begin)), 2)
            x = min(self._x(begin), 100 - width)  # not past the right edge
            height = _HEIGHTS.get(state, _USUAL_HEIGHT)
            y = 50 - height // 2  # centred in the row
            path = f"/runs/{run_id}" if run_id else job_path
            is_trouble = state in FAILURES or state in (MISSED, SUSPECT)
            yield Bar(x, width, y, height, state, title, path, is_tab_stop=is_trouble)

    def load(self) -> Iterator[Bar]:
        """Yield the top row's bars: for each bucket, its planned runs, past runs and failures.

        The planned bar is as tall as both counts together, and the past runs are drawn over it.
        Failures are a mark of fixed size at the top, since one among thousands would be too small
        to see.
        """
        load = self._load
        width = round(_BAR_SHARE / self._buckets.size, 2)
        columns = zip(self._buckets.starts, load.runs, load.failures, load.planned, strict=True)
        for start, runs, failures, planned in columns:
            x = self._x(start)
            when = self._when(start)
            if planned:
                top = self._top(runs + planned)
                title = f"{when}: {planned:,} planned"
                path = f"/timeline?{urlencode({**self._query, 'at': start})}#planned"
                yield Bar(x, width, top, 100 - top, PLANNED, title, path, is_tab_stop=True)
            if runs:
                top = self._top(runs)
                path = self.runs_path(start, timing=Timing.UNDER_WAY)
                yield Bar(x, width, top, 100 - top, "load", f"{when}: {plural(runs, 'run')}", path)
            if failures:
                title = f"{when}: {plural(failures, 'failure')}"
                path = self.runs_path(start, timing=Timing.ENDED, state="any_failure")
                yield Bar(x, width, 0, _FAILURE_BAND - 5, "failed", title, path, is_tab_stop=True)

    def runs_path(self, start: int, **filters: str) -> str:
        """Return the path of the list of runs in the bucket that begins at `start`."""
        end = start + self._buckets.step
        period = {"since": self._zone.iso(start), "until": self._zone.iso(end)}
        return f"/runs?{urlencode(period | filters)}"

    def _top(self, runs: int) -> int:
        """Return where the bar for this many runs begins, from the top of its row."""
        return 100 - max(_LOWEST_LOAD, round(runs / self.peak * (100 - _FAILURE_BAND)))
