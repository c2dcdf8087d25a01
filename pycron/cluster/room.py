"""Sharing Redis's memory: coordination first, then tasks, then history, and output last."""

import math
import time
from collections.abc import Callable
from typing import Any

from pycron.cluster import room_scripts
from pycron.cluster.connection import Connection, Position
from pycron.cluster.members import LEASE
from pycron.errors import PycronError

LOG_BYTES = 32 << 20
_LEAST_LOG_BYTES = 128 << 10  # nodes follow each other through the log, so some always stays
_TIDY_SECONDS = 1.0
# A task is in Redis as the command's argument, in the queue and in the log, all at once.
_COPIES_OF_A_TASK = 3


class NoRoomError(PycronError):
    def __init__(self, needed: int, available: int) -> None:
        super().__init__(
            f"Redis is too full: these tasks need {math.ceil(needed / 1024):,} KiB of its memory "
            f"and it can spare {available >> 10:,} KiB, so nothing was added",
            "let the queue drain, submit fewer, or raise Redis's maxmemory",
        )


class Room:
    """Keeps the shared log within a part of what Redis has free, whoever uses the rest."""

    def __init__(self, connection: Connection, key: Callable[[str], str]) -> None:
        self._connection, self._keys = connection, list(map(key, room_scripts.KEYS))
        self._limit = LOG_BYTES
        self._tidy_at = 0.0

    @property
    def ceiling(self) -> int:
        """How far a burst of commits may take the log before the next tidying."""
        return 2 * self._limit

    def tidy(self, token: str, read_through: Position) -> None:
        """Call it at least once a second, and before any write: it works on a full Redis."""
        if time.monotonic() >= self._tidy_at:
            position = "{}-{}".format(*read_through)
            self._limit = self._run(room_scripts.TIDY, token, position, _LEAST_LOG_BYTES)
            self._tidy_at = time.monotonic() + _TIDY_SECONDS

    def share_output(self, author: str, body: str) -> None:
        """What does not fit is left out, and other nodes show a gap."""
        if len(body) <= self._limit / 2:  # only sending it would take Redis's memory
            self._run(room_scripts.SHARE_OUTPUT, author, body)

    def make_room_for_tasks(self, size: int) -> None:
        needed = _COPIES_OF_A_TASK * size
        available = self._run(room_scripts.MAKE_ROOM, needed, _LEAST_LOG_BYTES)
        if available is not None:
            raise NoRoomError(needed, available)

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._connection.run(script, self._keys, LOG_BYTES, LEASE, *arguments)
