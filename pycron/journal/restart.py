"""Recovering the state that a scheduler starts from, out of the journal and the bookmark.

The bookmark is a small file that can be written when the journal cannot. Its backlog holds the runs
and slots that the journal had been given, and had not written. A slot is one time at which a job
was due, and a run is one attempt at it. A run is open until it has ended.
"""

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

_START_OF_2026 = 1_767_225_600
_IDS_A_SECOND = 100


class Unreported(NamedTuple):
    """Holds a run that ended on this node, and whose ending the cluster may not have heard of."""

    run: Run
    slot: Slot
    ending: HeldEnding
    output: Sequence[Chunk]


class Recovered(NamedTuple):
    """Holds all that the last scheduler left for the next one."""

    records: Records = Records()
    next_id: int = 1
    outbox: Sequence[tuple[str, str]] = ()  # undelivered alerts
    scheduler: SchedulerInfo = SchedulerInfo()
    cluster: ClusterInfo = ClusterInfo()
    unrecorded: Unrecorded | None = None  # what may have run without the journal knowing
    bookmark: Bookmark = Bookmark()
    options: Mapping[str, Options] = {}  # those that each running job was started with
    stored_below: int = 0  # one above the journal's highest id, whatever the bookmark says
    fingerprints: Mapping[str, int] = {}  # by name, a hash of each job that was last loaded
    unreported: Sequence[Unreported] = ()
    programs: Mapping[str, ProgramRecord] = {}

    @property
    def stopping_through(self) -> int:
        """Return when the last scheduler finished stopping, or 0 if it never began to stop.

        Slots that were missed up to then are blamed on the stop, and not on downtime. If the
        scheduler died while it was stopping, the result is when it last saved the bookmark.
        """
        if not self.scheduler.stopping:
            return 0
        return int(self.scheduler.stopped_at or self.bookmark.seen_at)


def time_based_id() -> int:
    """Return an id that is very likely above all ids used so far, for when the last is unknown.

    It supposes that 100 ids have been used in each second since the start of 2026.
    """
    return max(1, int((time.time() - _START_OF_2026) * _IDS_A_SECOND))


def recover(journal: Journal, bookmark: Bookmark) -> Recovered:
    """Return the state to start from, by combining the journal and the bookmark."""
    records = _with_backlog(journal, bookmark.backlog)
    journal_next_id = journal.last_id() + 1
    definitions = [journal.definition(run) for run in records.runs if run.state is RUNNING]
    return Recovered(
        records=records,
        next_id=max(journal_next_id, bookmark.next_id),  # the bookmark may be ahead
        outbox=journal.outbox(),
        scheduler=journal.scheduler(),
        cluster=journal.cluster(),
        unrecorded=bookmark.unrecorded(journal_next_id, records.runs, journal.queue.everything()),
        bookmark=bookmark,
        options={each.job: restore_options(each.options) for each in definitions if each},
        stored_below=journal_next_id,
        fingerprints=journal.fingerprints(),
        unreported=_unreported(journal),
        programs=journal.program_records(),
    )


def _unreported(journal: Journal) -> list[Unreported]:
    """Return the runs that ended here, but whose endings the cluster has not confirmed hearing of.

    Each comes with its slot and output, so that the new scheduler can report it again.
    """
    endings = {ending.run: ending for ending in journal.held_endings()}
    unreported = []
    for run in journal.runs_by_id(endings.keys()):
        slot = journal.slot(run.slot)
        if slot:
            unreported.append(Unreported(run, slot, endings[run.id], journal.output(run.id)))
    return unreported


def _with_backlog(journal: Journal, backlog: Backlog) -> Records:
    """Return the journal's open records, with the backlog's added to them.

    A run that the journal shows as ended is left out: the journal may have caught up a moment after
    the bookmark was last written.
    """
    stored = journal.open_records()
    backlog_ids = [run.id for run in backlog.runs]
    ended = {run.id for run in journal.runs_by_id(backlog_ids) if run.ended_at}
    # Where both have a record, the backlog's is the newer, and wins.
    runs = {run.id: run for run in (*stored.runs, *backlog.runs) if run.id not in ended}
    slots = {slot.id: slot for slot in (*stored.slots, *backlog.slots)}
    for run in runs.values():
        if run.slot not in slots:
            # A journal that was begun afresh may have been given the run without its slot.
            blank = Slot(run.slot, run.job, run.scheduled_at, run.cause)
            slots[run.slot] = journal.slot(run.slot) or blank
    open_slots = [slots[slot] for slot in {run.slot for run in runs.values()}]
    return stored._replace(slots=open_slots, runs=sorted(runs.values()))


def salvage(path: str, bookmark: Bookmark) -> Recovered:
    """Recover what can be read from a journal that is full, locked or damaged.

    Even if the journal cannot be written, its pauses and waiting runs should not be forgotten. This
    tries a normal read first. If that fails, it tries a read without locks (`frozen`), or else uses
    the bookmark alone. Either fallback may miss the latest ids, so the next id is then taken from
    the clock, to avoid reusing an id.
    """
    recovered = _recover_if_readable(path, bookmark, frozen=False)
    if recovered:
        return recovered
    from_bookmark = Recovered(next_id=bookmark.next_id, bookmark=bookmark)
    recovered = _recover_if_readable(path, bookmark, frozen=True) or from_bookmark
    return recovered._replace(next_id=max(recovered.next_id, time_based_id()))


def _recover_if_readable(path: str, bookmark: Bookmark, *, frozen: bool) -> Recovered | None:
    """Open the journal read-only and recover from it, or return None if that fails."""
    try:
        with Journal(open_for_reading(path, frozen=frozen), is_live=True) as journal:
            return recover(journal, bookmark)
    except (sqlite3.Error, PycronError):
        return None
