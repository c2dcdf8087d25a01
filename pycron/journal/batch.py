"""Changes on their way into the journal, written as one transaction.

A slot is one time at which a job was due, and a run is one attempt at it. A task is a one-off
command. A note is a line of the event log, of which the latest few of each topic are kept. A
listing is what is stored of a loaded job.
"""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pycron.journal import endings, programs, renames, rows, shared_tasks
from pycron.model import named
from pycron.model.changes import Launch
from pycron.model.history import NOTES_KEPT, Note
from pycron.model.job import Job, Listing, listing_of
from pycron.model.output import Chunk, Trim
from pycron.model.renaming import Renaming
from pycron.model.run import RUNNING, Run
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records, Rename
from pycron.model.task import Task

# How much is kept in memory while the journal cannot be written.
_MAX_HELD_RECORDS = 20_000
MAX_HELD_OUTPUT = 32 << 20
_ROW_COST = 200  # bytes that a piece of output takes in memory, besides its data


class Batch:
    """Collects changes to the journal, keeping only the latest form of each record."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}
        self.runs: dict[int, Run] = {}
        self.job_states: dict[str, JobState] = {}
        self.renames: list[Rename] = []  # for the stored rows; records here have the new names
        self.output: list[Chunk | Trim] = []
        self.notes: list[Note] = []
        self.submitted: list[Task] = []  # to the cluster's queue
        self.replaces_tasks = False  # `submitted` is the cluster's whole queue
        self.launches: dict[int, Launch] = {}  # by run, the version and variables that it had
        # By job and failed run, sentences about the files that changed since its last success.
        self.file_changes: dict[tuple[str, int], Sequence[str]] = {}
        self.outbox: dict[str, str | None] = {}  # undelivered alerts; None removes one
        self.endings: dict[int, endings.HeldEnding | None] = {}  # likewise
        self.programs: dict[str, programs.ProgramRecord | None] = {}  # likewise
        self.jobs: Mapping[str, Job | Listing] | None = None  # all of them, or None for no change
        self.scheduler: SchedulerInfo | None = None
        self.cluster: ClusterInfo | None = None
        self.must_last = False  # it is forced to disk, to outlast a power cut
        self.output_size = 0
        self.dropped_slots = 0
        self.dropped_output = 0  # in bytes

    def __bool__(self) -> bool:
        """Return whether there is anything to write. An empty list of jobs is a change too."""
        return any(vars(self).values()) or self.jobs is not None

    @property
    def has_only_starts(self) -> bool:
        """Return whether the batch has runs, and all of them still await their process."""
        runs = self.runs.values()
        return bool(runs) and all(run.state is RUNNING and run.pid is None for run in runs)

    def add(self, records: Records) -> None:
        """Add the core's records, after applying their renames to what is already here."""
        self._rename(records.renames)
        for slot in records.slots:
            self.slots[slot.id] = slot
        for run in records.runs:
            self.runs[run.id] = run
        for job_state in records.job_states:
            self.job_states[job_state.job] = job_state
        self.notes += records.notes

    def _rename(self, later: Sequence[Rename]) -> None:
        """Queue these renames for the stored rows, and apply them to the records in this batch."""
        self.renames += later
        for renaming in Renaming.in_steps(later):  # in steps, since a job may be renamed twice
            self.slots = {key: renaming.slot(slot) for key, slot in self.slots.items()}
            self.runs = {key: renaming.run(run) for key, run in self.runs.items()}
            self.notes = list(map(renaming.note, self.notes))
            self.file_changes = {
                (renaming.name(job), run): files for (job, run), files in self.file_changes.items()
            }

    def add_output(self, items: Iterable[Chunk | Trim], limit: float = math.inf) -> None:
        """Add output, and trims that delete some, until `limit` bytes are held. Drop the rest."""
        for item in items:
            size = len(item.data) if isinstance(item, Chunk) else 0
            if self.output_size < limit:
                self.output_size += _ROW_COST + size
                self.output.append(item)
            else:  # readers see the gap in the offsets
                self.dropped_output += size

    def copy_tasks(self, submitted: Sequence[Task], whole_queue: Sequence[Task] | None) -> None:
        """Add tasks to the copy of the cluster's queue. A `whole_queue` first replaces it."""
        if whole_queue is not None:
            self.submitted = list(whole_queue)
            self.replaces_tasks = True
        self.submitted += submitted

    def merge(self, newer: "Batch", max_output: int = MAX_HELD_OUTPUT) -> None:
        """Add a newer batch to this one, dropping output and records if too much is held."""
        self._rename(newer.renames)
        self.slots.update(newer.slots)
        self.runs.update(newer.runs)
        self.job_states.update(newer.job_states)
        self.add_output(newer.output, max_output)
        if newer.notes:
            self.notes = _last_of_each_topic(self.notes + newer.notes)
        self.launches.update(newer.launches)
        if newer.replaces_tasks:
            self.submitted = []
            self.replaces_tasks = True
        self.submitted += newer.submitted
        self.file_changes.update(newer.file_changes)
        self.outbox.update(newer.outbox)
        self.endings.update(newer.endings)
        self.programs.update(newer.programs)
        if newer.jobs is not None:
            self.jobs = newer.jobs
        self.scheduler = newer.scheduler or self.scheduler
        self.cluster = newer.cluster or self.cluster
        self.must_last |= newer.must_last
        self.dropped_slots += newer.dropped_slots
        self.dropped_output += newer.dropped_output
        # Only what was held before counts, so that one large batch is not cut down.
        if self._record_count - newer._record_count > _MAX_HELD_RECORDS:
            self._drop_the_middle()

    @property
    def _record_count(self) -> int:
        return max(len(self.slots), len(self.runs))

    def _drop_the_middle(self) -> None:
        """Free memory by dropping the finished slots in the third quarter, with their runs.

        Tasks are never dropped. The oldest slots stay because their rows may exist already, and
        would be left open for good.
        """
        slots = list(self.slots.values())
        middle = slots[len(slots) // 2 : -len(slots) // 4]
        dropped = {slot.id for slot in middle if slot.outcome and not slot.task}
        self.slots = {key: slot for key, slot in self.slots.items() if key not in dropped}
        for run in self.runs.values():
            if run.slot in dropped:
                self.launches.pop(run.id, None)
        self.runs = {key: run for key, run in self.runs.items() if run.slot not in dropped}
        self.dropped_slots += len(dropped)

    def write(self, db: sqlite3.Connection) -> None:
        """Write every change, within the caller's transaction."""
        if self.jobs is not None:
            _replace_jobs(db, self.jobs)
        if self.renames:
            renames.write(db, self.renames)
        rows.SLOTS.put(db, self.slots.values())
        rows.RUNS.put(db, self.runs.values())
        rows.JOB_STATES.put(db, sorted(self.job_states.values()))
        self._write_task_queues(db)
        for item in self.output:
            if isinstance(item, Chunk):
                rows.OUTPUT.put(db, [item])
            else:
                _trim(db, item)
        if self.notes:
            _write_notes(db, self.notes)
        for key, body in self.outbox.items():
            db.execute("DELETE FROM outbox WHERE id = ?", (key,))
            if body is not None:
                db.execute("INSERT INTO outbox VALUES (?, ?)", (key, body))
        endings.write(db, self.endings)
        programs.write(db, self.programs)
        for name, info in (("scheduler", self.scheduler), ("cluster", self.cluster)):
            if info:
                db.execute("REPLACE INTO facts VALUES (?, ?)", (name, named.dumps(info)))

    def _write_task_queues(self, db: sqlite3.Connection) -> None:
        """Update this machine's queue of tasks (`inbox`), and its copy of the cluster's."""
        if self.replaces_tasks:
            db.execute("DELETE FROM shared_tasks")
        shared_tasks.add(db, self.submitted)
        # A task leaves the queue in the same transaction that gives it a slot.
        admitted = [slot.job for slot in self.slots.values() if slot.task]
        if admitted:
            db.executemany("DELETE FROM inbox WHERE name = ?", [(name,) for name in admitted])
        if self.cluster:
            shared_tasks.remove(db, admitted, self.notes)  # notes tell of tasks that were killed


def _replace_jobs(db: sqlite3.Connection, jobs: Mapping[str, Job | Listing]) -> None:
    """Replace the list of loaded jobs, and record when each missing one was removed."""
    now = time.time()
    gone = [(name, now) for (name,) in db.execute("SELECT name FROM jobs") if name not in jobs]
    db.executemany("REPLACE INTO removals VALUES (?, ?)", gone)
    db.execute("DELETE FROM jobs")
    rows.JOBS.put(db, (listing_of(job) if isinstance(job, Job) else job for job in jobs.values()))
    has_come_back = "EXISTS (SELECT 1 FROM jobs WHERE name = job)"
    db.execute(f"DELETE FROM removals WHERE {has_come_back}")


def _trim(db: sqlite3.Connection, trim: Trim) -> None:
    """Delete a range of a run's output, shortening a chunk that reaches past its end."""
    inside = "run = ?1 AND offset >= ?2 AND offset < ?3"  # a trim is a run, a start and an end
    shortened = "data = substr(data, ?3 - offset + 1), offset = ?3"
    db.execute(f"DELETE FROM output WHERE {inside} AND offset + length(data) <= ?3", trim)
    db.execute(f"UPDATE OR REPLACE output SET {shortened} WHERE {inside}", trim)


def _last_of_each_topic(notes: list[Note]) -> list[Note]:
    """Return the last `NOTES_KEPT` notes of each topic, in their order."""
    left = Counter(note.topic for note in notes)  # from the current note on
    kept = []
    for note in notes:
        if left[note.topic] <= NOTES_KEPT:
            kept.append(note)
        left[note.topic] -= 1
    return kept


def _write_notes(db: sqlite3.Connection, notes: list[Note]) -> None:
    """Store the notes, and delete all but the last `NOTES_KEPT` of their topics.

    Duplicates are ignored, since several readers may copy the same notes from a cluster.
    """
    columns = ", ".join(Note._fields)
    marks = ", ".join("?" * len(Note._fields))
    db.executemany(f"INSERT OR IGNORE INTO notes ({columns}) VALUES ({marks})", notes)
    edge = f"SELECT id FROM notes WHERE topic IS ?1 ORDER BY id DESC LIMIT 1 OFFSET {NOTES_KEPT}"
    topics = {(note.topic,) for note in notes}
    db.executemany(f"DELETE FROM notes WHERE topic IS ?1 AND id <= ({edge})", topics)
