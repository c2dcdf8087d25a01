"""Formats text and tables for a terminal. A job's text is never read as markup or as an escape.

Tables are laid out here, because rich's own are too slow for a large crontab. rich is imported only
for colour and for wide characters, so that a script's plain output does not wait for it. Sizes and
room are counted in the terminal's columns.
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
_COMMAND_KEEPS = 45  # making room for a description never cuts a command below this
_SHORTEST_COMMENT = 12  # a description is left out rather than cut to less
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
    """Return the text as one safe line, wrapped to the terminal's width if there is a terminal."""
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
    """Describes a table's column. It may shrink only if `narrowest` is set, and only that far."""

    title: str
    narrowest: int | None = None
    is_number: bool = False
    stays_whole: bool = False  # a text that is too long pushes the rest of its row a line down
    is_optional: bool = False  # it is left out if narrowing the others is not enough


class Caption(NamedTuple):
    """Holds a job's command and description, to show beside a name that says too little."""

    command: str
    description: str | None = None

    def fitted(self, room: int) -> str:
        """Return "COMMAND  # DESCRIPTION" within `room` columns.

        If both do not fit, the command is shortened first, but only down to `_COMMAND_KEEPS`.
        Then the description is cut, or left out if too little of it would show.
        """
        comment = f"  # {one_line(self.description)}" if self.description else ""
        guaranteed_room = min(room, _COMMAND_KEEPS)
        room_for_command = max(guaranteed_room, room - len(comment))
        command = shorten(one_line(self.command), room_for_command)
        room_left = room - len(command)
        shows_comment = room_left >= len(comment) or room_left >= _SHORTEST_COMMENT
        return _cut(command + comment if shows_comment else command, room)


def command_line(command: str, indent: str = "  ", description: str | None = None) -> str:
    """Return the line that shows a job's command below its name."""
    room = max(_ROOM_FOR_COMMAND, width() - len(indent) - len("runs "))
    return indent + paint(f"runs {Caption(command, description).fitted(room)}", "dim")


def print_command(command: str, indent: str = "  ") -> None:
    """Print a job's command below its name, unless the command is empty."""
    if command:
        print(command_line(command, indent))


class Cell(NamedTuple):
    """Holds a table's cell, with a style or with a `painted` form that has its own colours."""

    text: str
    style: str | None = None
    painted: str | None = None


def state_cell(*states: str) -> Cell:
    """Return a cell that lists these states, each in its own colour."""
    painted = ", ".join(paint(state, STATE_STYLES.get(state)) for state in states)
    return Cell(", ".join(states), painted=painted)


def _display_width(text: str) -> int:
    """Return how many of the terminal's columns the text takes up."""
    if text.replace("…", "").isascii():  # the mark of a shortened text is one column wide
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, size: int) -> str:
    """Return the text, cut with an ellipsis if it is wider than `size` columns."""
    if _display_width(text) <= size:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, size - 1) + "…"


def _fit(text: str, size: int, is_number: bool) -> str:
    """Pad or cut the text to `size` columns of the terminal. Numbers are aligned to the right."""
    spare = size - _display_width(text)
    if spare < 0:
        return _cut(text, size)
    return " " * spare + text if is_number else text + " " * spare


def table(
    columns: Sequence[Column],
    rows: Iterable[Sequence[Cell | str]],
    captions: Sequence[Caption] = (),
    indent: str = "  ",
) -> list[str]:
    """Return the lines of a table that fits the terminal. The first holds the titles.

    `captions`, if given, has a job's command for each row. They make a last column if there is
    room, and otherwise each goes below its row, after the `indent`.
    """
    all_rows = [[Cell(column.title, "bold") for column in columns], *rows]
    texts = [list(map(_plain_text, row)) for row in all_rows]
    sizes = _column_sizes(columns, texts)
    lines = [
        _lay_out(columns, sizes, row, plain) for row, plain in zip(all_rows, texts, strict=True)
    ]
    if any(caption.command for caption in captions):
        room = width() - _row_width(sizes) - len(_GAP)
        _add_captions(lines, captions, room, indent)
    # A row may have become several lines, by a caption below it or by a cell that overflows.
    return [line.rstrip() for row_text in lines for line in row_text.split("\n")]


def _plain_text(cell: Cell | str) -> str:
    """Return a cell's text without colour, and made safe to print on one line."""
    return one_line(cell if isinstance(cell, str) else cell.text)


def _add_captions(lines: list[str], captions: Sequence[Caption], room: int, indent: str) -> None:
    """Add each caption to its row in `lines`: beside it if `room` is enough, and else below it."""
    is_beside = room >= _ROOM_FOR_COMMAND
    if is_beside:
        lines[0] += _GAP + paint("COMMAND", "bold")
    for index, caption in enumerate(captions, 1):  # line 0 has the titles
        if not caption.command:
            continue
        if is_beside:
            lines[index] += _GAP + paint(caption.fitted(room), "dim")
        else:
            lines[index] += "\n" + command_line(caption.command, indent, caption.description)


def _lay_out(
    columns: Sequence[Column], sizes: list[int], row: Sequence[Cell | str], texts: list[str]
) -> str:
    """Return one row of a table, with each cell coloured, and padded or cut to its column's size.

    `texts` are the plain texts of the cells in `row`. In a column that `stays_whole`, a text that
    is too long is not cut, and the row goes on in the next line.
    """
    parts: list[str] = []
    # Optional columns that were left out have no size, so the loop ends before them.
    for column, size, cell, text in zip(columns, sizes, row, texts, strict=False):
        overflows = column.stays_whole and _display_width(text) > size
        part = text if overflows else _fit(text, size, column.is_number)
        if has_colour():
            part = _colour(part, cell)
        if overflows:
            part = _break_around(part, _display_width(text), sizes[: len(parts)], size)
        parts.append(part)
    return re.sub(r"\n +\n", "\n", _GAP.join(parts))  # two overflows in a row leave a blank line


def _break_around(text: str, text_width: int, sizes_before: list[int], size: int) -> str:
    """Add line breaks to a cell's text that is wider than its column's `size`.

    A break always follows the text, with spaces up to the column's end, so that the later cells
    still line up. A break also goes before the text if the text would otherwise pass the terminal's
    edge. `sizes_before` has the widths of the columns to its left.
    """
    passes_the_edge = _row_width([*sizes_before, text_width]) > width()
    if sizes_before and passes_the_edge:
        text = "\n" + _GAP + text
    return text + "\n" + " " * _row_width([*sizes_before, size])


def _row_width(sizes: Sequence[int]) -> int:
    """Return the width of columns of these sizes, with the gaps between them."""
    return sum(sizes) + len(_GAP) * (len(sizes) - 1)


def _column_sizes(columns: Sequence[Column], texts: list[list[str]]) -> list[int]:
    """Return each column's width: that of its longest text, narrowed if the terminal is too small.

    `texts` has the texts of each row. The result is shorter than `columns` if some are left out.
    """
    texts_by_column = zip(*texts, strict=True)
    sizes = [max(map(_display_width, set(each))) for each in texts_by_column]
    least = [min(size, each.narrowest or size) for each, size in zip(columns, sizes, strict=True)]
    # Leave out optional columns from the right, while the table is too wide even at its narrowest.
    for column in reversed(columns):
        if _row_width(least) <= width() or not column.is_optional:
            break
        least.pop()
        sizes.pop()
    # Then narrow the rest, from the right, only as far as is needed.
    excess = max(0, _row_width(sizes) - width())
    for index in reversed(range(len(sizes))):
        can_spare = sizes[index] - least[index]
        cut = min(excess, can_spare)
        sizes[index] -= cut
        excess -= cut
    return sizes


def _colour(fitted: str, cell: Cell | str) -> str:
    """Paint a cell's text, but not the padding around it."""
    shown = fitted.strip()
    if isinstance(cell, str) or not shown:
        return fitted
    return fitted.replace(shown, cell.painted or paint(shown, cell.style))


def warn(text: str) -> None:
    print_notice(f"warning: {text}")


def print_notice(notice: str | None) -> None:
    """Print a notice, if there is one, on standard error: it is not part of the answer."""
    if notice:
        print(notice, file=sys.stderr)
