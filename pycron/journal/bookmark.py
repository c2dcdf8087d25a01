"""How far the scheduler has got, in a few bytes that can be written when the journal cannot."""

import struct
import zlib
from array import array
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pycron.model.run import RUNNING, Run
from pycron.model.state import Unrecorded
from pycron.model.task import Task

# Together these fit one block of a disk.
MAX_SHARES, MAX_TASKS = 100, 400
_HEAD = struct.Struct("<4sddqqHH")
_FORMAT = b"bkm1"
_TRUSTS_NOTHING = 1 << 62


def share_key(run: Run) -> int:
    """The id of its first attempt."""
    return run.slot + (run.shard or 0)


def task_key(name: str) -> int:
    return zlib.crc32(data := name.encode()) << 31 ^ zlib.adler32(data)


class Bookmark(NamedTuple):
    seen_at: float = 0.0  # when its runs were last known to be alive
    through: float = 0.0  # the latest start
    next_id: int = 0
    recorded_below: int = 0  # the journal had confirmed every id below this one
    shares: Collection[int] = ()  # open in the journal, but started or ended since
    tasks: Sequence[int] = ()  # the latest to start

    def encode(self) -> bytes:
        if len(self.shares) > MAX_SHARES:
            return self._replace(recorded_below=_TRUSTS_NOTHING, shares=()).encode()
        body = _HEAD.pack(_FORMAT, *self[:4], len(self.shares), len(self.tasks))
        body += array("q", self.shares).tobytes() + array("q", self.tasks).tobytes()
        return body + zlib.crc32(body).to_bytes(4)

    @classmethod
    def decode(cls, data: bytes) -> "Bookmark":
        """One that is missing or torn says nothing."""
        kind, seen_at, through, next_id, recorded, shares, tasks = _HEAD.unpack_from(
            data.ljust(_HEAD.size)
        )
        middle = _HEAD.size + 8 * shares
        end = middle + 8 * tasks
        if kind != _FORMAT or data[end : end + 4] != zlib.crc32(data[:end]).to_bytes(4):
            return cls()
        keys = array("q", data[_HEAD.size : middle]), array("q", data[middle:end])
        return cls(seen_at, through, next_id, recorded, *keys)

    def unrecorded(
        self, next_id: int, open_runs: Iterable[Run], waiting: Iterable[Task]
    ) -> Unrecorded | None:
        """What may have happened without a trace in a journal that holds these."""
        shares, tasks = set(self.shares), set(self.tasks)
        has_gone_back = next_id < self.recorded_below

        def is_in_doubt(run: Run) -> bool:
            if share_key(run) in shares or not has_gone_back:
                return share_key(run) in shares
            if run.is_task:
                return task_key(run.job) in tasks
            return run.state is RUNNING or (run.not_before or 0) <= self.through

        runs = [run.id for run in open_runs if is_in_doubt(run)]
        if not runs and next_id >= self.next_id:
            return None
        started = (
            [task for task in waiting if task_key(task.name) in tasks] if has_gone_back else []
        )
        return Unrecorded(through=self.through, seen_at=self.seen_at, runs=runs, tasks=started)
