"""How far the scheduler has got, in a small file that can be written when the journal cannot.

After a crash, comparing this bookmark with the journal shows which work may have run without being
recorded, so that it is not run twice.

A slot is one time at which a job was due, and a run is one attempt at it. Both take their ids from
one counter. A slot is claimed once it has a run, or a reason for having none. A run is open until
it has ended. A task is a one-off command.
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

ROOM = 64 << 10  # the file's size in bytes
MAX_OPEN_RUNS = 100
MAX_TASKS = 400
# The format's name, a bookmark's four numbers, the number of tasks and the backlog's size.
_HEAD = struct.Struct("<4sddqqHI")
_FORMAT = b"bkm1"
_TASK_HASH_SIZE = 8  # an item of `array("q")`
_CHECKSUM_SIZE = 4
_ABOVE_EVERY_ID = 1 << 62


class Backlog(NamedTuple):
    """Holds what the journal has been given, and has not written."""

    since: float = 0.0  # when the journal fell behind, or 0 if it is up to date
    ended: Sequence[int] = ()  # ids of ended runs that the journal may still show as open
    runs: Sequence[Run] = ()  # the open runs, as they are now
    slots: Sequence[Slot] = ()  # the slots of those runs


class Bookmark(NamedTuple):
    """Records how far the scheduler had got, and how much of that the journal had stored."""

    seen_at: float = 0.0  # when the scheduler's runs were last known to be alive
    through: float = 0.0  # every slot up to here had been claimed
    next_id: int = 0
    stored_below: int = 0  # the journal had confirmed writing the ids below this
    tasks: Sequence[int] = ()  # hashes of the names of the latest tasks to start
    backlog: Backlog = Backlog()

    def encode(self) -> bytes:
        """Return the file's bytes: a header, the tasks' hashes, the backlog's JSON and a checksum.

        The file has a fixed size, so a backlog that does not fit is left out. `stored_below` is
        then set impossibly high. The next scheduler will find fewer ids than that in the journal,
        and conclude that records were lost. It then takes care not to repeat any work that may have
        run.
        """
        backlog = named.dumps(self.backlog).encode() if self.backlog.since else b"{}"
        numbers = self.seen_at, self.through, self.next_id, self.stored_below
        body = _HEAD.pack(_FORMAT, *numbers, len(self.tasks), len(backlog))
        body += array("q", self.tasks).tobytes() + backlog
        if len(body) + _CHECKSUM_SIZE > ROOM:
            emptied = Backlog(self.backlog.since)
            return self._replace(stored_below=_ABOVE_EVERY_ID, backlog=emptied).encode()
        return body + _checksum(body)

    @classmethod
    def decode(cls, data: bytes) -> "Bookmark":
        """Parse what `encode` wrote. Empty or half-written data gives an empty bookmark."""
        head = _HEAD.unpack_from(data.ljust(_HEAD.size))  # short data fails the checks below
        file_format, seen_at, through, next_id, stored_below, task_count, backlog_size = head
        tasks_end = _HEAD.size + _TASK_HASH_SIZE * task_count
        backlog_end = tasks_end + backlog_size
        stored_checksum = data[backlog_end : backlog_end + _CHECKSUM_SIZE]
        if file_format != _FORMAT or stored_checksum != _checksum(data[:backlog_end]):
            return cls()
        backlog = named.loads(Backlog, data[tasks_end:backlog_end].decode())
        if backlog.slots:
            slots = [_upgraded_if_old(slot, backlog.runs) for slot in backlog.slots]
            backlog = backlog._replace(slots=slots)
        return cls(
            seen_at=seen_at,
            through=through,
            next_id=next_id,
            stored_below=stored_below,
            tasks=array("q", data[_HEAD.size : tasks_end]),
            backlog=backlog,
        )

    @classmethod
    def read(cls, folder: str) -> "Bookmark":
        """Return the bookmark in a state directory, or an empty one if it cannot be read."""
        with contextlib.suppress(OSError), open(os.path.join(folder, BOOKMARK), "rb") as file:
            return cls.decode(file.read(ROOM))
        return cls()

    def unrecorded(
        self, journal_next_id: int, open_runs: Iterable[Run], waiting: Iterable[Task]
    ) -> Unrecorded | None:
        """Return the work that may have run without the journal knowing, or None if there is none.

        A scheduler asks this as it starts, so as not to run that work again. The arguments are what
        the journal holds: its next id, its open runs and its waiting tasks.
        """
        ended_runs = set(self.backlog.ended)
        known_open = {run.id for run in self.backlog.runs}
        started_tasks = set(self.tasks)
        # The journal can lack ids that it once confirmed, if the power was cut or an older copy was
        # restored.
        journal_lost_records = journal_next_id < self.stored_below

        def may_have_run(run: Run) -> bool:
            """Return whether a run that is stored as open may in fact have run to its end."""
            if run.id in ended_runs:
                return True
            is_surely_open = run.id in known_open or not journal_lost_records
            if is_surely_open:
                return False
            # The journal may have lost the record of this run's end. So assume that the run is
            # over, unless it certainly never started.
            if run.is_task:
                return fingerprint(run.job) in started_tasks
            was_free_to_start = (run.not_before or 0) <= self.through
            return run.state is RUNNING or was_free_to_start

        runs = [run.id for run in open_runs if may_have_run(run)]
        journal_has_every_id = journal_next_id >= self.next_id
        if journal_has_every_id and not runs:
            return None
        tasks = []
        if journal_lost_records:
            tasks = [task for task in waiting if fingerprint(task.name) in started_tasks]
        return Unrecorded(through=self.through, seen_at=self.seen_at, runs=runs, tasks=tasks)


def _upgraded_if_old(slot: Slot, runs: Sequence[Run]) -> Slot:
    """Return the slot, with its newer fields worked out from its runs if they are unset.

    After an upgrade, the bookmark may be from pycron 0.2, whose slots lacked those fields.
    """
    has_new_fields = slot.has_started or slot.excused_shares
    return slot if has_new_fields else convert_slot(slot, runs)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_SIZE)
