"""Reads `NAME=value` lines, in crontabs and in /etc/environment."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from pycron.config.env_files import read_env_text

ASSIGNMENT = re.compile(r"""(["']?)(?P<name>[A-Za-z_][\w.:-]*)\1\s*=\s*(?P<value>.*)""")
# Other crons take any word for a name, and blanks too between quotes.
ANY_ASSIGNMENT = re.compile(r"""(["']?)(?P<name>(?<=["'])[^="']+|[^\s=]+)\1\s*=\s*(?P<value>.*)""")


def unquote(value: str) -> str:
    """Remove one pair of matching quotes from around a value."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return value[1:-1] if is_quoted else value


def may_hold_comment(written: str) -> bool:
    """Tell whether an unquoted value has a ` #`, which its author may have meant as a comment."""
    return unquote(written) == written and re.search(r"\s#", written) is not None


class Variables(Mapping[str, str]):
    """Shows a crontab's variables as they stand at one line.

    `history` gives, for each name, the number and the value of every line that sets it, in order.
    All of a file's jobs share that one history, so none needs its own copy of the variables.
    """

    __slots__ = ("_history", "_line")

    def __init__(self, history: dict[str, list[tuple[int, str]]], line: int) -> None:
        self._history = history
        self._line = line

    def __getitem__(self, name: str) -> str:
        """Return the last value that the crontab gave this name, by this line."""
        assignments = self._history[name]
        count_so_far = bisect_left(assignments, (self._line + 1, ""))  # those up to this line
        if not count_so_far:
            raise KeyError(name)
        _, value = assignments[count_so_far - 1]
        return value

    def __contains__(self, name: object) -> bool:
        """Return whether the crontab has set this name by this line."""
        if not isinstance(name, str) or name not in self._history:
            return False
        first_line, _ = self._history[name][0]
        return first_line <= self._line

    def __iter__(self) -> Iterator[str]:
        """Yield the names that the crontab has set by this line."""
        for name, assignments in self._history.items():
            first_line, _ = assignments[0]
            if first_line <= self._line:
                yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._history) and any(True for _ in self)


def read_system_environment(path: str) -> dict[str, str]:
    """Return the variables that /etc/environment sets.

    The file is not a shell script, so `$NAME` is not filled in. It is often the output of
    `printenv`, in which a value may span lines, so a line that is not an assignment is ignored.
    """
    variables = {}
    for line in map(str.strip, read_env_text(path).split("\n")):
        assignment = ASSIGNMENT.fullmatch(line.removeprefix("export "))
        if assignment and "\0" not in line:
            variables[assignment["name"]] = unquote(assignment["value"])
    return variables
