"""Text for people. Nothing that a job supplies is ever read as markup or as an escape.

Tables are laid out here, because rich's own are too slow for a large crontab. rich is imported
only for colour and for wide characters, so that a script's plain output does not wait for it.
"""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pycron.text import one_line, wants_colour

STATE_STYLES = {
    **dict.fromkeys(["succeeded", "up"], "green"),
    **dict.fromkeys(["failed", "timed_out", "interrupted", "failing"], "red"),
    **dict.fromkeys(["missed", "killed", "retrying", "paused", "queued", "aside"], "yellow"),
    **dict.fromkeys(["old", "waiting"], "yellow"),
    **dict.fromkeys(["skipped", "idle", "disabled", "stopping"], "dim"),
    **dict.fromkeys(["late", "slow", "suspect", "stale", "retried"], "yellow"),
    "scheduler": "red",
    "running": "cyan",
}
_GAP = "  "
has_colour = cache(wants_colour)


def paint(text: str, style: str | None) -> str:
    """Return the text in a style of rich's, such as "bold red", if the output has colour."""
    if not style or not has_colour():
        return text
    from rich.style import Style

    return Style.parse(style).render(text)


def width() -> int:
    return shutil.get_terminal_size().columns


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def wrapped(text: str, indent: str = "") -> str:
    """Return one line, which is wrapped only on a terminal."""
    lines = [indent + one_line(text)]
    if sys.stdout.isatty() and len(lines[0]) > width():
        lines = textwrap.wrap(lines[0], width(), subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join(lines)


def print_wrapped(text: str, indent: str = "", style: str | None = None) -> None:
    print(paint(wrapped(text, indent), style))


def print_problem(text: str, severity: str) -> None:
    """Print a problem, with its first line in the colour of its severity."""
    headline, newline, rest = text.partition("\n")
    print(paint(headline, "bold red" if severity == "error" else "bold yellow") + newline + rest)


class Column(NamedTuple):
    """A table's column. Those with a `narrowest` give up width when they must, the last first."""

    title: str
    narrowest: int | None = None
    is_number: bool = False


class Cell(NamedTuple):
    """A table's cell with a style, or with a `painted` form that has colours of its own."""

    text: str
    style: str | None = None
    painted: str | None = None


def state_cell(*states: str) -> Cell:
    painted = ", ".join(paint(state, STATE_STYLES.get(state)) for state in states)
    return Cell(", ".join(states), painted=painted)


def _size(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fit(text: str, size: int, is_number: bool) -> str:
    """Pad or cut the text to `size` columns of the terminal. Numbers are aligned to the right."""
    spare = size - _size(text)
    if spare < 0:
        from rich.cells import set_cell_size

        return set_cell_size(text, size - 1) + "…"
    return " " * spare + text if is_number else text + " " * spare


def table(columns: Sequence[Column], rows: Iterable[Sequence[Cell | str]]) -> list[str]:
    """Return the lines of a table that fits the terminal. The first holds the titles."""
    body = [[Cell(column.title, "bold") for column in columns], *rows]
    texts = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in body]
    texts = [[text if text.isprintable() else one_line(text) for text in row] for row in texts]
    sizes = _column_sizes(columns, texts)
    numbers = [column.is_number for column in columns]
    lines = []
    for row, plain in zip(body, texts, strict=True):
        parts = list(map(_fit, plain, sizes, numbers))
        if has_colour():
            parts = list(map(_colour, parts, row))
        lines.append(_GAP.join(parts).rstrip())
    return lines


def _column_sizes(columns: Sequence[Column], texts: list[list[str]]) -> list[int]:
    """Give each column room for its longest text, and then narrow those that may be narrowed."""
    sizes = [max(map(_size, set(column))) for column in zip(*texts, strict=True)]
    excess = sum(sizes) + len(_GAP) * (len(sizes) - 1) - width()
    for index, column in reversed(list(enumerate(columns))):
        if column.narrowest is not None and excess > 0:
            given = max(0, min(excess, sizes[index] - column.narrowest))
            sizes[index] -= given
            excess -= given
    return sizes


def _colour(fitted: str, cell: Cell | str) -> str:
    """Paint a cell's text, but not the padding around it."""
    shown = fitted.strip()
    if isinstance(cell, str) or not shown:
        return fitted
    return fitted.replace(shown, cell.painted or paint(shown, cell.style))


def warn(text: str) -> None:
    aside(f"warning: {text}")


def aside(notice: str | None) -> None:
    """Print a notice, if there is one, on standard error: it is not part of the answer."""
    if notice:
        print(notice, file=sys.stderr)
