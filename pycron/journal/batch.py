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
from pycron.model.history import NOTES_KEPT, Note, Topic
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
        # Renames for `write` to apply to the stored rows. This batch's own records already have the
        # new names.
        self.renames: list[Rename] = []
        self.output: list[Chunk | Trim] = []
        self.notes: list[Note] = []
        self.submitted: list[Task] = []  # tasks that were added to the cluster's queue
        self.replaces_tasks = False  # if true, `submitted` is the cluster's whole queue
        self.launches: dict[int, Launch] = {}  # by run, the version and variables that it had
        # Sentences about the files that changed since a job's last success. The key is the job's
        # name and the id of its failed run.
        self.file_changes: dict[tuple[str, int], Sequence[str]] = {}
        self.outbox: dict[str, str | None] = {}  # undelivered alerts; None removes one
        # By run, the endings that the cluster has yet to confirm. None removes one.
        self.endings: dict[int, endings.HeldEnding | None] = {}
        # By job, the programs that its command had when it last worked. None removes a record.
        self.programs: dict[str, programs.ProgramRecord | None] = {}
        self.jobs: Mapping[str, Job | Listing] | None = None  # all of them, or None for no change
        self.scheduler: SchedulerInfo | None = None
        self.cluster: ClusterInfo | None = None
        self.must_last = False  # if true, the write is forced to disk, to outlast a power cut
        self.output_size = 0  # roughly how many bytes of memory `output` takes
        self.dropped_slots = 0  # how many were dropped to save memory, and will not be stored
        self.dropped_output = 0  # likewise for output, in bytes

    def __bool__(self) -> bool:
        """Return whether there is anything to write. An empty list of jobs is a change too."""
        return any(vars(self).values()) or self.jobs is not None

    @property
    def has_only_starts(self) -> bool:
        """Return whether the batch has runs, and all of them are just about to be launched.

        A run is recorded as running before its process is started, so it has no pid yet.
        """
        runs = self.runs.values()
        return bool(runs) and all(run.state is RUNNING and run.pid is None for run in runs)

    def add(self, records: Records) -> None:
        """Add the records that the scheduler has changed, replacing any older forms of them.

        If `records` says that jobs were renamed, the records already here get the new names first.
        """
        self._rename(records.renames)
        for slot in records.slots:
            self.slots[slot.id] = slot
        for run in records.runs:
            self.runs[run.id] = run
        for job_state in records.job_states:
            self.job_states[job_state.job] = job_state
        self.notes += records.notes

    def _rename(self, job_renames: Sequence[Rename]) -> None:
        """Give jobs their new names: now in this batch's records, and at `write` in stored rows."""
        self.renames += job_renames
        # A job may be renamed twice (a to b, then b to c), which takes two passes.
        for renaming in Renaming.in_steps(job_renames):
            self.slots = {key: renaming.slot(slot) for key, slot in self.slots.items()}
            self.runs = {key: renaming.run(run) for key, run in self.runs.items()}
            self.notes = list(map(renaming.note, self.notes))
            self.file_changes = {
                (renaming.name(job), run): files for (job, run), files in self.file_changes.items()
            }

    def add_output(self, items: Iterable[Chunk | Trim], limit: float = math.inf) -> None:
        """Add chunks of runs' output, and trims, which are orders to delete a range of output.

        Once the batch holds `limit` bytes, the rest is dropped and counted, to bound its memory.
        """
        for item in items:
            size = len(item.data) if isinstance(item, Chunk) else 0
            if self.output_size < limit:
                self.output_size += _ROW_COST + size
                self.output.append(item)
            else:  # readers see the gap in the offsets
                self.dropped_output += size

    def copy_tasks(self, submitted: Sequence[Task], whole_queue: Sequence[Task] | None) -> None:
        """Add newly submitted tasks to the journal's backup of the cluster's task queue.

        If `whole_queue` is given, it first replaces all that the backup holds.
        """
        if whole_queue is not None:
            self.submitted = list(whole_queue)
            self.replaces_tasks = True
        self.submitted += submitted

    def merge(self, newer: "Batch", max_output: int = MAX_HELD_OUTPUT) -> None:
        """Fold a newer batch into this one. Where both have a record, the newer one wins.

        Batches pile up like this while the journal is slow or cannot be written. To bound the
        memory, output beyond `max_output` bytes is dropped, and so are records if there are many.
        """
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
        # The records of `newer` do not count towards the limit. The limit is meant for a pile-up,
        # and a single large batch should be written whole.
        held_before = self._record_count - newer._record_count
        if held_before > _MAX_HELD_RECORDS:
            self._drop_the_middle()

    @property
    def _record_count(self) -> int:
        return max(len(self.slots), len(self.runs))

    def _drop_the_middle(self) -> None:
        """Free memory by dropping up to a quarter of the slots, with their runs.

        The oldest half stays, because the journal may already show those slots as unfinished. If
        their endings were dropped, it would show them as unfinished for good. The newest quarter
        stays as recent history. Of the slots in between, all that have finished are dropped, except
        those of tasks.
        """
        slots = list(self.slots.values())  # oldest first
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
        """Add submitted tasks to the stored queues, and remove those that no longer wait.

        The table `inbox` is this machine's queue, and `shared_tasks` is a backup of the cluster's.
        """
        if self.replaces_tasks:
            db.execute("DELETE FROM shared_tasks")
        shared_tasks.add(db, self.submitted)
        # A task leaves the queue in the same transaction that gives it a slot.
        admitted = [slot.job for slot in self.slots.values() if slot.task]  # the tasks' names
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
    has_come_back = "EXISTS (SELECT 1 FROM jobs WHERE jobs.name = removals.job)"
    db.execute(f"DELETE FROM removals WHERE {has_come_back}")


def _trim(db: sqlite3.Connection, trim: Trim) -> None:
    """Delete a run's stored output from the byte offset `trim.start` up to `trim.end`.

    Output is stored in chunks. A chunk that starts inside the range and ends beyond it keeps the
    part that is beyond.
    """
    # The fields of `trim` are the parameters: the run (?1), the start (?2) and the end (?3).
    starts_in_range = "run = ?1 AND offset >= ?2 AND offset < ?3"
    ends_in_range = "offset + length(data) <= ?3"
    keep_tail = "data = substr(data, ?3 - offset + 1), offset = ?3"
    db.execute(f"DELETE FROM output WHERE {starts_in_range} AND {ends_in_range}", trim)
    db.execute(f"UPDATE OR REPLACE output SET {keep_tail} WHERE {starts_in_range}", trim)


def _last_of_each_topic(notes: list[Note]) -> list[Note]:
    """Return the last `NOTES_KEPT` notes of each topic, in order. The journal keeps no more."""
    seen: Counter[Topic | None] = Counter()
    kept = []
    for note in reversed(notes):
        seen[note.topic] += 1
        if seen[note.topic] <= NOTES_KEPT:
            kept.append(note)
    return kept[::-1]


def _write_notes(db: sqlite3.Connection, notes: list[Note]) -> None:
    """Store the notes, and delete all but the last `NOTES_KEPT` of their topics.

    Duplicates are ignored, since several readers may copy the same notes from a cluster.
    """
    columns = ", ".join(Note._fields)
    marks = ", ".join("?" * len(Note._fields))
    db.executemany(f"INSERT OR IGNORE INTO notes ({columns}) VALUES ({marks})", notes)
    newest_first = "SELECT id FROM notes WHERE topic IS ?1 ORDER BY id DESC"
    newest_to_delete = f"{newest_first} LIMIT 1 OFFSET {NOTES_KEPT}"
    topics = {(note.topic,) for note in notes}
    db.executemany(f"DELETE FROM notes WHERE topic IS ?1 AND id <= ({newest_to_delete})", topics)
