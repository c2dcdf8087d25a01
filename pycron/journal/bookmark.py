"""How far the scheduler has got, in a small file that can be written when the journal cannot.

After a crash, comparing this bookmark with the journal shows which work may have run without being
recorded, so that it is not run twice. Slots and runs take their ids from one counter.
"""

import contextlib
import os
import struct
import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pycron.journal.conversion.slots import convert_slot
from pycron.journal.location import BOOKMARK, fingerprint
from pycron.model import named
from pycron.model.run import RUNNING, Run
from pycron.model.slot import Slot
from pycron.model.state import Unrecorded
from pycron.model.task import Task

ROOM = 64 << 10
MAX_OPEN_RUNS, MAX_TASKS = 100, 400
_HEAD = struct.Struct("<4sddqqHI")
_FORMAT = b"bkm1"
_TRUSTS_NOTHING = 1 << 62


class Backlog(NamedTuple):
    """Holds what the journal has been given, and has not written."""

    since: float = 0.0
    ended: Sequence[int] = ()  # runs that it may still hold open
    runs: Sequence[Run] = ()  # that are open, as they are now
    slots: Sequence[Slot] = ()


class Bookmark(NamedTuple):
    """Records how far the scheduler had got, and how much of that the journal had stored."""

    seen_at: float = 0.0  # when its runs were last known to be alive
    through: float = 0.0  # every slot up to here had been claimed
    next_id: int = 0
    stored_below: int = 0  # the journal's own next id, as it had confirmed
    tasks: Sequence[int] = ()  # fingerprints of the latest to start
    backlog: Backlog = Backlog()

    def encode(self) -> bytes:
        """Return the file's bytes, which end in a checksum.

        If the backlog does not fit, it is left out, and the journal is marked as not to be trusted.
        """
        backlog = named.dumps(self.backlog).encode() if self.backlog.since else b"{}"
        body = _HEAD.pack(_FORMAT, *self[:4], len(self.tasks), len(backlog))
        body += array("q", self.tasks).tobytes() + backlog
        if len(body) + 4 > ROOM:
            brief = Backlog(self.backlog.since)
            return self._replace(stored_below=_TRUSTS_NOTHING, backlog=brief).encode()
        return body + zlib.crc32(body).to_bytes(4)

    @classmethod
    def decode(cls, data: bytes) -> "Bookmark":
        """Parse the file's bytes. Return an empty bookmark if they are missing or torn."""
        kind, seen_at, through, next_id, stored_below, tasks, size = _HEAD.unpack_from(
            data.ljust(_HEAD.size)
        )
        middle = _HEAD.size + 8 * tasks
        end = middle + size
        if kind != _FORMAT or data[end : end + 4] != zlib.crc32(data[:end]).to_bytes(4):
            return cls()
        backlog = named.loads(Backlog, data[middle:end].decode())
        # 0.2 wrote this format too, but did not say which slots had started or what they owed.
        slots = [
            slot if slot.has_started or slot.excused_shares else convert_slot(slot, backlog.runs)
            for slot in backlog.slots
        ]
        return cls(
            *(seen_at, through, next_id, stored_below),
            tasks=array("q", data[_HEAD.size : middle]),
            backlog=backlog._replace(slots=slots) if slots else backlog,
        )

    @classmethod
    def read(cls, folder: str) -> "Bookmark":
        """Return the bookmark in a state directory, or an empty one if it cannot be read."""
        with contextlib.suppress(OSError), open(os.path.join(folder, BOOKMARK), "rb") as file:
            return cls.decode(file.read(ROOM))
        return cls()

    def unrecorded(
        self, next_id: int, open_runs: Iterable[Run], waiting: Iterable[Task]
    ) -> Unrecorded | None:
        """Return the work that may have run without the journal knowing, or None if there is none.

        The arguments are what the journal holds: its next id, its open runs and its waiting tasks.
        """
        ended, started = set(self.backlog.ended), set(self.tasks)
        current = {run.id for run in self.backlog.runs}
        has_gone_back = next_id < self.stored_below

        def could_have_run(run: Run) -> bool:
            if run.is_task:
                return fingerprint(run.job) in started
            return run.state is RUNNING or (run.not_before or 0) <= self.through

        runs = [
            run.id
            for run in open_runs
            if run.id in ended or (has_gone_back and run.id not in current and could_have_run(run))
        ]
        if not runs and next_id >= self.next_id:
            return None
        tasks = (
            [task for task in waiting if fingerprint(task.name) in started] if has_gone_back else []
        )
        return Unrecorded(through=self.through, seen_at=self.seen_at, runs=runs, tasks=tasks)
