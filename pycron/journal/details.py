"""What only a close look at one run asks for."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from pycron.journal.schema import IS_FAILURE


class Details:
    def __init__(self, fetch: Callable[..., list[Any]]) -> None:
        self._rows = fetch

    def runs_of(self, slots: Sequence[int]) -> list[int]:
        """Failures first, and then the newest."""
        listed = "IN (SELECT value FROM json_each(?1))"
        first = f"SELECT id, state FROM runs WHERE id {listed}"
        later = f"SELECT id, state FROM runs WHERE slot {listed} AND slot != id"
        sql = f"SELECT id FROM ({first} UNION {later}) ORDER BY {IS_FAILURE} DESC, id DESC"
        return [run for (run,) in self._rows(sql, json.dumps(slots))]

    def start_of_last(self, size: int, run: int, start: int) -> int:
        """The offset, not before `start`, from which at most `size` bytes of output are kept."""
        pieces = "SELECT offset + length(data) AS stop, length(data) FROM output"
        sql = f"{pieces} WHERE run = ? AND stop > ? ORDER BY offset DESC"
        for end, length in self._rows(sql, run, start):
            if length > size:
                return max(start, int(end - size))
            size -= length
        return start
