"""`NAME=value` lines, in crontabs and in /etc/environment."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from pycron.config.env_files import read_env_text

ASSIGNMENT = re.compile(r"""(["']?)([A-Za-z_][\w.:-]*)\1\s*=\s*(.*)""")
# Other crons take any word for a name, and blanks too between quotes.
ANY_ASSIGNMENT = re.compile(r"""(["']?)((?<=["'])[^="']+|[^\s=]+)\1\s*=\s*(.*)""")


def unquote(value: str) -> str:
    """Remove one pair of matching quotes from around a value."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def may_hold_comment(written: str) -> bool:
    """Tell whether an unquoted value has a ` #`, which its author may have meant as a comment."""
    return unquote(written) == written and re.search(r"\s#", written) is not None


class Variables(Mapping[str, str]):
    """A file's variables as they stand at one line.

    Every view shares one history, so many jobs and many variables do not multiply.
    """

    __slots__ = ("_history", "_line")

    def __init__(self, history: dict[str, list[tuple[int, str]]], line: int) -> None:
        self._history = history
        self._line = line

    def __getitem__(self, name: str) -> str:
        values = self._history[name]
        index = bisect_left(values, (self._line + 1, ""))
        if not index:
            raise KeyError(name)
        return values[index - 1][1]

    def __contains__(self, name: object) -> bool:
        return name in self._history and self._history[str(name)][0][0] <= self._line

    def __iter__(self) -> Iterator[str]:
        return (name for name, values in self._history.items() if values[0][0] <= self._line)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._history) and any(True for _ in self)


def read_system_environment(path: str) -> dict[str, str]:
    """Read /etc/environment, which no shell reads and which `printenv` often wrote.

    So nothing is filled in, and a line that is no assignment is passed over.
    """
    variables = {}
    for line in map(str.strip, read_env_text(path).split("\n")):
        if (found := ASSIGNMENT.fullmatch(line.removeprefix("export "))) and "\0" not in line:
            variables[found[2]] = unquote(found[3])
    return variables
