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

# Each state has a sign, so that none is told by its colour alone. The worst come first.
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
    """Plot how long each run took against its start, or return None if none has ended."""
    timed = [(run.started_at, run.duration, run) for run in runs if run.started_at]
    ended = [(at, took, run) for at, took, run in timed if took is not None]
    if not ended:
        return None
    first, last = min(at for at, _, _ in ended), max(at for at, _, _ in ended)
    longest = max(took for _, took, _ in ended)
    span = last - first
    points = [
        Point(
            x=round((at - first) / span * 100 if span else 0, 2),
            y=round(100 - took / (longest or 1) * 100, 2),
            run=run,
        )
        for at, took, run in ended
    ]
    # Later points are drawn on top: plain successes first, then the rest, then failures.
    points.sort(key=lambda point: (point.run.state in FAILURES, point.run.verdict != SUCCEEDED))
    shape = "%H:%M:%S" if span < 3600 else "%d %b %H:%M"
    ticks = [zone.local(first + span * part).strftime(shape) for part in (0, 0.5, 1)]
    failures = sum(run.state in FAILURES for _, _, run in ended)
    return Durations(points, longest, failures, ticks if span else ticks[:1])  # one run, one tick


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
    """Sum up a day from how many of its slots had each outcome."""
    states = [state for state in SIGNS if counts.get(state)]
    words = (f"{counts[state]:,} {_WORDS.get(state, state.replace('_', ' '))}" for state in states)
    worst = states[0] if states else ""  # `SIGNS` is in that order
    return Day(day, worst, ", ".join(words))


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
    """Give each step the column after the last of those that it waits for."""
    columns = {step.job: 0 for step in steps}
    for _ in steps:  # each pass places one more step of the longest chain
        for step in steps:
            before = (columns[name] for name in step.after + step.needs if name in columns)
            columns[step.job] = max(before, default=-1) + 1
    return columns


def _shortened(name: str) -> str:
    """Cut the middle out of a long name, since names in a pipeline often share a start."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def _path(source: Box, target: Box) -> str:
    """Return the SVG path of an arrow between two boxes.

    An arrow that passes a column runs between its rows, or it would seem to join a box there.
    It gets between them in half a gap, which keeps it clear of the arrowheads at that column.
    """
    x, y = source.x + _BOX_WIDTH, source.y + _BOX_HEIGHT // 2
    end_y = target.y + _BOX_HEIGHT // 2
    last_gap = target.x - _COLUMN_GAP  # where the gap before the target begins
    is_next_column = last_gap <= x
    if is_next_column:
        return f"M{x} {y} {_bend(x, y, end_y)}"
    lane = target.y - _ROW_GAP // 2
    into_lane = _bend(x, y, lane, width=_COLUMN_GAP // 2)
    return f"M{x} {y} {into_lane} H{last_gap} {_bend(last_gap, lane, end_y)}"


def _bend(x: int, y: int, end_y: int, width: int = _COLUMN_GAP) -> str:
    """Return the SVG curve that goes right by `width`, and from `y` to `end_y`."""
    middle = x + width // 2
    return f"C{middle} {y} {middle} {end_y} {x + width} {end_y}"
