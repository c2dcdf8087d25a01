"""Keeping the shared log, and new tasks, within the memory that Redis has left.

The log is the stream through which nodes learn of each other's commits and output. A task is a
one-off command that waits in Redis. A lease is how long a silent node still counts as alive.
"""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pycron.cluster import scripts
from pycron.cluster.members import LEASE
from pycron.cluster.requirements import parse_info
from pycron.errors import PycronError

_LOG_SHARE = 0.25  # of the spare memory
_MAX_LOG_BYTES = 32 << 20
_MIN_LOG_BYTES = 128 << 10  # nodes follow each other through the log, so some always stays
_LOG_BYTES_IF_UNKNOWN = 4 << 20
_MEASURE_SECONDS = 1.0
# A task is in Redis as the command's argument, in the queue and in the log, all at once.
_COPIES_OF_A_TASK = 3


class NoRoomError(PycronError):
    def __init__(self, needed: int, available: int) -> None:
        super().__init__(
            f"Redis is too full: these tasks need {math.ceil(needed / 1024):,} KiB of its memory "
            f"and it can spare {available >> 10:,} KiB, so nothing was added",
            "let the queue drain, submit fewer, or raise Redis's maxmemory",
        )


class _Memory(NamedTuple):
    """Redis's memory in bytes. Both are infinite if it has no `maxmemory`."""

    total: float
    spare: float  # what would be free without the log


class Room:
    """Caps the log at a quarter of the memory that Redis would have free without it.

    The rest is for the state, for tasks, and for the copies that Redis makes for each reader.
    """

    def __init__(self, run: Callable[..., Any], call: Callable[..., Any], state_key: str) -> None:
        """`run` runs a script, and `call` sends a command."""
        self._run = run
        self._call = call
        self._state_key = state_key
        self._measure_at = 0.0
        self.log_limit = _MAX_LOG_BYTES

    def fit_log(self) -> None:
        """Set the cap anew and trim the log to it, at most once a second.

        Call it before writing: it works on a full Redis, and may be what makes room there.
        """
        if time.monotonic() < self._measure_at:
            return
        memory = self._measure()
        self._cap_log(memory.spare * _LOG_SHARE if memory else _LOG_BYTES_IF_UNKNOWN)
        self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def share_output(self, author: str, body: str) -> None:
        """Add jobs' output to the log if it fits. Other nodes show a gap where it does not.

        To make room, only entries older than a lease are dropped, since every live node has
        already read those.
        """
        if len(body) < self.log_limit:  # a larger body cannot fit, and even sending it uses memory
            self._run(scripts.SHARE_OUTPUT, author, body, self.log_limit, LEASE)

    def make_room_for_tasks(self, size: int) -> None:
        """Shrink the log to make way for tasks of this many bytes, or raise `NoRoomError`."""
        memory = self._measure()
        if not memory:  # there is no telling, so let Redis itself refuse them if it must
            self._cap_log(_LOG_BYTES_IF_UNKNOWN)
            return
        needed = _COPIES_OF_A_TASK * size
        # Tasks must not fill Redis, or the nodes could not commit the runs that drain the queue.
        kept_for_commits = min(memory.total / 8, _MAX_LOG_BYTES)
        available = memory.spare - kept_for_commits
        if needed > available:
            raise NoRoomError(needed, max(0, int(available)))
        self._cap_log((memory.spare - needed) * _LOG_SHARE)

    def _cap_log(self, size: float) -> None:
        """Set the log's limit to this many bytes, within fixed bounds, and trim the log to it."""
        self.log_limit = int(max(_MIN_LOG_BYTES, min(size, _MAX_LOG_BYTES)))
        self._run(scripts.TRIM, self.log_limit)

    def _measure(self) -> _Memory | None:
        """Return Redis's memory limit, and how much would be free without the log.

        Return None if the server does not say, as a hosted one may not.
        """
        info = parse_info(self._call("INFO", "memory"))
        if "maxmemory" not in info:
            return None
        # Redis gives 0 for no limit, and leaves its replication buffers out of what it limits.
        total = int(info["maxmemory"]) or math.inf
        used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
        log_bytes = int(self._call("HGET", self._state_key, "log_bytes") or 0)
        spare = total - max(0, used - log_bytes)
        evicts_any_key = info.get("maxmemory_policy", "").startswith("allkeys")
        if evicts_any_key:  # such a Redis is a cache, which looks full but makes room by itself
            spare = max(spare, total / 4)
        return _Memory(total, spare)
