"""Text for people. Nothing that a job supplies is ever read as markup or as an escape.

Tables are laid out here, because rich's own are too slow for a large crontab. rich is imported
only for colour and for wide characters, so that a script's plain output does not wait for it.
"""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pycron.shell.shortening import shorten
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
_ROOM_FOR_COMMAND = 30  # with less than this left in a line, a command gets a line of its own
_ROOM_BEFORE_DESCRIPTION = 45
_SHORTEST_DESCRIPTION = 12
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
    stays_whole: bool = False  # a text that is too long pushes the rest of its row a line down
    is_optional: bool = False  # it is left out if narrowing the others is not enough


class Caption(NamedTuple):
    """What tells a job from the others in a list, when its name does not."""

    command: str
    description: str | None = None

    def fitted(self, room: int) -> str:
        """Return both in so much room. The description gets only what the command can spare."""
        comment = f"  # {one_line(self.description)}" if self.description else ""
        spared = min(len(comment), max(0, room - _ROOM_BEFORE_DESCRIPTION))
        text = shorten(one_line(self.command), room - spared)
        if room - len(text) >= min(len(comment), _SHORTEST_DESCRIPTION):
            text += comment
        return _fit(text, room, is_number=False) if _size(text) > room else text


def command_line(command: str, indent: str = "  ", description: str | None = None) -> str:
    """Return the line that shows a job's command below its name."""
    room = max(_ROOM_FOR_COMMAND, width() - len(indent) - len("runs "))
    return indent + paint(f"runs {Caption(command, description).fitted(room)}", "dim")


def print_command(command: str, indent: str = "  ") -> None:
    if command:
        print(command_line(command, indent))


class Cell(NamedTuple):
    """A table's cell with a style, or with a `painted` form that has colours of its own."""

    text: str
    style: str | None = None
    painted: str | None = None


def state_cell(*states: str) -> Cell:
    painted = ", ".join(paint(state, STATE_STYLES.get(state)) for state in states)
    return Cell(", ".join(states), painted=painted)


def _size(text: str) -> int:
    if text.replace("…", "").isascii():  # the mark of a shortened text is one column wide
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


def table(
    columns: Sequence[Column],
    rows: Iterable[Sequence[Cell | str]],
    captions: Sequence[Caption] = (),
    indent: str = "  ",
) -> list[str]:
    """Return the lines of a table that fits the terminal. The first holds the titles.

    `captions` has one for each row. They make a last column if there is room, and else each
    goes below its row, after the `indent`.
    """
    body = [[Cell(column.title, "bold") for column in columns], *rows]
    texts = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in body]
    texts = [[text if text.isprintable() else one_line(text) for text in row] for row in texts]
    sizes = _column_sizes(columns, texts)
    lines = [_lay_out(columns, sizes, row, plain) for row, plain in zip(body, texts, strict=True)]
    if any(caption.command for caption in captions):
        room = width() - _total(sizes) - len(_GAP)
        is_beside = room >= _ROOM_FOR_COMMAND
        if is_beside:
            lines[0] += _GAP + paint("COMMAND", "bold")
        for index, caption in enumerate(captions, 1):
            if caption.command and is_beside:
                lines[index] += _GAP + paint(caption.fitted(room), "dim")
            elif caption.command:
                lines[index] += "\n" + command_line(caption.command, indent, caption.description)
    return [line.rstrip() for text in lines for line in text.split("\n")]


def _lay_out(
    columns: Sequence[Column], sizes: list[int], row: Sequence[Cell | str], texts: list[str]
) -> str:
    """Return one row. It has a line break after each text that is too long and must stay whole."""
    parts: list[str] = []
    for column, size, cell, text in zip(columns, sizes, row, texts, strict=False):
        overflows = column.stays_whole and _size(text) > size
        part = text if overflows else _fit(text, size, column.is_number)
        if has_colour():
            part = _colour(part, cell)
        if overflows and parts and _total([*sizes[: len(parts)], _size(text)]) > width():
            part = "\n" + _GAP + part
        if overflows:
            part += "\n" + " " * _total(sizes[: len(parts) + 1])
        parts.append(part)
    return re.sub(r"\n +\n", "\n", _GAP.join(parts))


def _total(sizes: Sequence[int]) -> int:
    return sum(sizes) + len(_GAP) * (len(sizes) - 1)


def _column_sizes(columns: Sequence[Column], texts: list[list[str]]) -> list[int]:
    """Give each column room for its longest text, and then narrow those that may be narrowed.

    Optional columns at the end that do not fit get no size.
    """
    sizes = [max(map(_size, set(column))) for column in zip(*texts, strict=True)]
    least = [min(size, each.narrowest or size) for each, size in zip(columns, sizes, strict=True)]
    while _total(least) > width() and columns[len(least) - 1].is_optional:
        del least[-1], sizes[-1]
    excess = _total(sizes) - width()
    for index in reversed(range(len(sizes))):
        given = max(0, min(excess, sizes[index] - least[index]))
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
