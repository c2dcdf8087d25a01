"""What a scheduler starts from: the journal, and the bookmark that says what it lacks.

The bookmark is a small file that can be written when the journal cannot. Its backlog holds the runs
and slots that the journal had been given, and had not written.
"""

import contextlib
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.journal.bookmark import Backlog, Bookmark
from pycron.journal.endings import HeldEnding
from pycron.journal.programs import ProgramRecord
from pycron.journal.reader import Journal, open_for_reading
from pycron.model.options import Options, restore_options
from pycron.model.output import Chunk
from pycron.model.run import RUNNING, Run
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.slot import Slot
from pycron.model.state import Records, Unrecorded


class Unreported(NamedTuple):
    """Holds a run that ended here, of which the cluster may not know."""

    run: Run
    slot: Slot
    ending: HeldEnding
    output: Sequence[Chunk]


class Recovered(NamedTuple):
    """Holds all that the last scheduler left for the next one."""

    records: Records = Records()
    next_id: int = 1
    outbox: Sequence[tuple[str, str]] = ()
    scheduler: SchedulerInfo = SchedulerInfo()
    cluster: ClusterInfo = ClusterInfo()
    unrecorded: Unrecorded | None = None
    bookmark: Bookmark = Bookmark()
    options: Mapping[str, Options] = {}  # those that each running job was started with
    stored_below: int = 0  # the next id by the journal alone
    fingerprints: Mapping[str, int] = {}  # of the jobs that were last loaded
    unreported: Sequence[Unreported] = ()
    programs: Mapping[str, ProgramRecord] = {}

    @property
    def stopping_through(self) -> int:
        """Return the last second that the last scheduler spent stopping, or 0 if it never began."""
        if not self.scheduler.stopping:
            return 0
        return int(self.scheduler.stopped_at or self.bookmark.seen_at)


def time_based_id() -> int:
    """Return an id above any that counting could have reached, for when the last is unknown."""
    return max(1, int((time.time() - 1_767_225_600) * 100))


def recover(journal: Journal, bookmark: Bookmark) -> Recovered:
    """Return the state to start from, by combining the journal and the bookmark."""
    records, next_id = _with_backlog(journal, bookmark.backlog), journal.last_id() + 1
    definitions = [journal.definition(run) for run in records.runs if run.state is RUNNING]
    return Recovered(
        records=records,
        next_id=max(next_id, bookmark.next_id),
        outbox=journal.outbox(),
        scheduler=journal.scheduler(),
        cluster=journal.cluster(),
        unrecorded=bookmark.unrecorded(next_id, records.runs, journal.queue.everything()),
        bookmark=bookmark,
        options={each.job: restore_options(each.options) for each in definitions if each},
        stored_below=next_id,
        fingerprints=journal.fingerprints(),
        unreported=_unreported(journal),
        programs=journal.program_records(),
    )


def _unreported(journal: Journal) -> list[Unreported]:
    """Return the endings that the cluster has not confirmed, with their runs and output."""
    held = {ending.run: ending for ending in journal.held_endings()}
    return [
        Unreported(run, slot, held[run.id], journal.output(run.id))
        for run in journal.runs_by_id(held)
        if (slot := journal.slot(run.slot))
    ]


def _with_backlog(journal: Journal, backlog: Backlog) -> Records:
    """Return the journal's open records, with the backlog's added to them.

    A run that the journal shows as ended is left out: the journal may have caught up a moment after
    the bookmark was last written.
    """
    stored, slots = journal.open_records(), {slot.id: slot for slot in backlog.slots}
    ended = {run.id for run in journal.runs_by_id([run.id for run in backlog.runs]) if run.ended_at}
    runs = {run.id: run for run in (*stored.runs, *backlog.runs) if run.id not in ended}
    slots = {slot.id: slot for slot in stored.slots} | slots
    for run in runs.values():
        if run.slot not in slots:  # or a journal that started afresh got the run first
            blank = Slot(run.slot, run.job, run.scheduled_at, run.cause)
            slots[run.slot] = journal.slot(run.slot) or blank
    open_slots = [slots[slot] for slot in {run.slot for run in runs.values()}]
    return stored._replace(slots=open_slots, runs=sorted(runs.values()))


def salvage(path: str, bookmark: Bookmark) -> Recovered:
    """Recover what can be read from a journal that is full, locked or damaged.

    Its pauses, marks and waiting runs still count. If it can be read only without locks, or not at
    all, the last id is in doubt, so the next comes from the clock.
    """
    recovered = Recovered(next_id=bookmark.next_id, bookmark=bookmark)
    for frozen in (False, True):
        with (
            contextlib.suppress(sqlite3.Error, PycronError),
            Journal(open_for_reading(path, frozen=frozen), is_live=True) as journal,
        ):
            recovered = recover(journal, bookmark)
            if not frozen:
                return recovered
    return recovered._replace(next_id=max(recovered.next_id, time_based_id()))
