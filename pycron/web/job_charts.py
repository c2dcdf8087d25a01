"""Lays out the pictures on a job's page: its durations, its calendar and its pipeline.

A step is one job of a pipeline. It runs `after` some jobs, and `needs` others to have succeeded.
"""

import calendar
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from pycron.client.queries.history import MENDED, OPEN
from pycron.client.queries.pipeline import Step
from pycron.client.queries.runs import GUARD_SAID_NO, SUSPECT, RunView
from pycron.model.run import FAILURES, KILLED, MISSED, SKIPPED, SUCCEEDED
from pycron.schedule.zones import Zone

# Each state has a sign, so that colour is not the only way to tell states apart. The worst states
# come first.
SIGNS: dict[str, str] = {
    **dict.fromkeys(FAILURES, "✕"),
    MISSED: "!",
    SUSPECT: "?",
    KILLED: "■",
    MENDED: "↻",
    SUCCEEDED: "✓",
    **dict.fromkeys((SKIPPED, GUARD_SAID_NO), "–"),
    **dict.fromkeys((OPEN, "running", "queued"), "…"),
}
_WORDS = {MENDED: "failed, then succeeded when rerun", OPEN: "not ended"}
_MONTHS = 3
# The pipeline's measures, in pixels.
_BOX_WIDTH = 168
_BOX_HEIGHT = 50
_COLUMN_GAP = 56
_ROW_GAP = 22
_OUTLINE = 2  # room for the stroke of the first and last boxes
_LONGEST_LABEL = 18  # characters


class Point(NamedTuple):
    """Places a run on the chart, in percent of its width and height from the top left."""

    x: float
    y: float
    run: RunView


class Durations(NamedTuple):
    points: list[Point]  # failures last, so that nothing is drawn over them
    longest: float
    failures: int
    ticks: list[str]  # at the start, the middle and the end


def durations(runs: Sequence[RunView], zone: Zone) -> Durations | None:
    """Plot how long each run took against when it started, or return None if none has ended."""
    ended = [
        (run.started_at, run.duration, run)
        for run in runs
        if run.started_at and run.duration is not None
    ]
    if not ended:
        return None
    starts = [start for start, _, _ in ended]
    first_start = min(starts)
    span = max(starts) - first_start
    longest = max(duration for _, duration, _ in ended)
    points = []
    for start, duration, run in ended:
        across = (start - first_start) / span if span else 0
        up = duration / (longest or 1)
        points.append(Point(x=round(across * 100, 2), y=round(100 - up * 100, 2), run=run))
    # Later points are drawn on top: plain successes first, then the rest, then failures.
    points.sort(key=lambda point: (point.run.state in FAILURES, point.run.verdict != SUCCEEDED))
    failures = sum(point.run.state in FAILURES for point in points)
    return Durations(points, longest, failures, _time_labels(first_start, span, zone))


def _time_labels(start: float, span: float, zone: Zone) -> list[str]:
    """Label the start, middle and end of a time axis. An axis of no length gets one label."""
    time_format = "%H:%M:%S" if span < 3600 else "%d %b %H:%M"
    fractions = (0, 0.5, 1) if span else (0,)
    return [zone.local(start + span * fraction).strftime(time_format) for fraction in fractions]


class Day(NamedTuple):
    day: date
    state: str  # the worst; empty if nothing is on record
    summary: str


class Month(NamedTuple):
    first: date
    days: list[Day]


def months(outcomes: Mapping[date, Counter[str]], last: date) -> list[Month]:
    """Return the calendar's months, oldest first, ending with the one that holds `last`."""
    found: list[Month] = []
    for _ in range(_MONTHS):
        first = last.replace(day=1)
        length = calendar.monthrange(first.year, first.month)[1]
        dates = (first + timedelta(days=offset) for offset in range(length))
        found.insert(0, Month(first, [_day(each, outcomes.get(each, {})) for each in dates]))
        last = first - timedelta(days=1)
    return found


def _day(day: date, counts: Mapping[str, int]) -> Day:
    """Build a day's calendar cell, with its worst outcome and a summary of all its counts."""
    states = [state for state in SIGNS if counts.get(state)]  # worst first, as in `SIGNS`
    phrases = []
    for state in states:
        words = _WORDS.get(state, state.replace("_", " "))
        phrases.append(f"{counts[state]:,} {words}")
    return Day(day, state=states[0] if states else "", summary=", ".join(phrases))


class Box(NamedTuple):
    x: int
    y: int
    label: str
    step: Step
    width: int = _BOX_WIDTH
    height: int = _BOX_HEIGHT


class Arrow(NamedTuple):
    path: str
    is_need: bool


class Diagram(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int


def diagram(steps: Sequence[Step]) -> Diagram:
    """Lay out a pipeline from left to right, with each step beyond all that it waits for."""
    columns = _columns(steps)
    filled: Counter[int] = Counter()  # how many boxes each column has so far
    boxes = {}
    for step in steps:
        column = columns[step.job]
        x = column * (_BOX_WIDTH + _COLUMN_GAP)
        y = filled[column] * (_BOX_HEIGHT + _ROW_GAP)
        boxes[step.job] = Box(x + _OUTLINE, y + _ROW_GAP, _shortened(step.job), step)
        filled[column] += 1
    arrows = [
        Arrow(_path(boxes[parent], boxes[step.job]), is_need=parent not in step.after)
        for step in steps
        for parent in dict.fromkeys(step.after + step.needs)
        if parent in boxes
    ]
    width = max(box.x for box in boxes.values()) + _BOX_WIDTH + _OUTLINE
    height = max(box.y for box in boxes.values()) + _BOX_HEIGHT + _ROW_GAP
    return Diagram(list(boxes.values()), arrows, width, height)


def _columns(steps: Sequence[Step]) -> dict[str, int]:
    """Map each step to its column, counting from 0 at the left.

    A step goes in the column after the rightmost step that it waits for, or in 0 if there is none.
    """
    columns = {step.job: 0 for step in steps}
    # The steps come in any order, so repeat. No chain is longer than the number of steps.
    for _ in range(len(steps)):
        for step in steps:
            awaited = [name for name in step.after + step.needs if name in columns]
            columns[step.job] = max((columns[name] + 1 for name in awaited), default=0)
    return columns


def _shortened(name: str) -> str:
    """Cut the middle out of a long name, since names in a pipeline often share a start."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def _path(source: Box, target: Box) -> str:
    """Return the SVG path of an arrow from the right side of one box to the left side of another.

    Between neighbouring columns that is one curve. A longer arrow must not seem to touch the boxes
    on its way, so it bends into the gap above the target's row, runs along it, and bends out again.
    """
    x = source.x + _BOX_WIDTH
    y = source.y + _BOX_HEIGHT // 2
    end_y = target.y + _BOX_HEIGHT // 2
    last_bend_x = target.x - _COLUMN_GAP
    is_next_column = last_bend_x <= x
    if is_next_column:
        return f"M{x} {y} {_bend(x, y, end_y)}"
    gap_y = target.y - _ROW_GAP // 2
    # A narrow first bend keeps clear of the arrowheads that point at the next column.
    into_gap = _bend(x, y, gap_y, width=_COLUMN_GAP // 2)
    out_of_gap = _bend(last_bend_x, gap_y, end_y)
    return f"M{x} {y} {into_gap} H{last_bend_x} {out_of_gap}"


def _bend(x: int, y: int, end_y: int, width: int = _COLUMN_GAP) -> str:
    """Return the SVG curve that goes right by `width`, and from `y` to `end_y`."""
    middle = x + width // 2
    return f"C{middle} {y} {middle} {end_y} {x + width} {end_y}"
