"""Where each job broke: its last success, and the first failure after it.

The two runs are copied to the table `landmarks`, so that they outlast the pruning of history. The
"good" landmark is the success, and the "bad" one the failure. Each holds what its run was launched
with (a `Launch`: a version and hashed variables), so that an alert can say what changed.

A slot is one time at which a job was due. Tasks (one-off commands) and trials (runs made to try a
job out) say nothing about a job's health, and are never landmarks.
"""

import json
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pycron.journal import rows
from pycron.journal.location import fingerprint
from pycron.journal.schema import IS_FAILURE, IS_NO_TRIAL, Fetch
from pycron.model.changes import Breakage, Circumstances, Launch
from pycron.model.run import FAILURES, SUCCEEDED, Run

if TYPE_CHECKING:
    from pycron.journal.batch import Batch

_digest_of = lru_cache(maxsize=64)(fingerprint)
_DETAILS = "run, slot, started_at, owner, node, definition, version, variables"
_INTO = f"INTO landmarks (job, {_DETAILS}, is_good)"
_VALUES = "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9"
# Runs may end out of order, and the result of an earlier slot says nothing about a later slot. So
# if the good landmark is from a later slot, a run's success or failure is ignored. A failure is
# also ignored while the job has a bad landmark, which stays until a success deletes it. ?1 is the
# job, and ?3 the slot.
_MARK_GOOD = f"""
    INSERT {_INTO} VALUES ({_VALUES}, 1) ON CONFLICT (job, is_good)
    DO UPDATE SET ({_DETAILS}) = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) WHERE slot <= ?3"""
_MARK_BAD = f"""
    INSERT OR IGNORE {_INTO} SELECT {_VALUES}, 0
    WHERE NOT EXISTS (SELECT 1 FROM landmarks WHERE job = ?1 AND is_good AND slot > ?3)"""
_UNMARK_BAD = "DELETE FROM landmarks WHERE job = ? AND is_good = 0 AND slot <= ?"


class BreakageWriter:
    """Keeps `landmarks` up to date, and remembers how each live run was launched."""

    def __init__(self) -> None:
        # By run id. A launch arrives with a run's start, but is needed when the run ends, often in
        # a later batch.
        self._live: dict[int, Launch] = {}

    def write(self, db: sqlite3.Connection, batch: "Batch") -> None:
        """Update the landmarks for the runs that end in this batch, within its transaction.

        A success becomes the job's good landmark and clears its bad one. The first failure after a
        success becomes the bad landmark. The transaction may fail and be tried again, so the ended
        runs' launches stay in memory until `forget_ended`.
        """
        self._live.update(batch.launches)
        ended = [run for run in batch.runs.values() if run.ended_at and _can_be_landmark(run)]
        stored_variables: set[str] = set()
        for run in sorted(ended, key=lambda run: run.ended_at or 0):
            slot = batch.slots.get(run.slot)
            launch = self._live.get(run.id)
            # A slot may have a run for each shard or node, and all of them must do well.
            has_slot_succeeded = slot and slot.outcome is SUCCEEDED
            if run.started_at and went_wrong(run):
                _mark_success_before_upgrade(db, run)
                db.execute(_MARK_BAD, _landmark_row(run, launch))
            elif run.state is SUCCEEDED and has_slot_succeeded:
                db.execute(_MARK_GOOD, _landmark_row(run, launch))
                db.execute(_UNMARK_BAD, (run.job, run.slot))
            if launch and launch.variables not in stored_variables:
                stored_variables.add(launch.variables)
                _store_variables(db, launch.variables)
        for (job, run_id), changed_files in batch.file_changes.items():
            _store_changed_files(db, job, run_id, changed_files)

    def forget_ended(self, batch: "Batch") -> None:
        """Forget the launches of the runs that have ended, once the batch is committed."""
        for run in batch.runs.values():
            if run.ended_at:
                self._live.pop(run.id, None)


def _store_changed_files(
    db: sqlite3.Connection, job: str, failed_run: int, changed_files: Sequence[str]
) -> None:
    """Store which files had changed before a failure, if that run is the job's bad landmark."""
    sql = "UPDATE landmarks SET files = ? WHERE job = ? AND is_good = 0 AND run = ?"
    db.execute(sql, (json.dumps(changed_files), job, failed_run))


def _can_be_landmark(run: Run) -> bool:
    return not (run.is_task or run.is_trial)


def went_wrong(run: Run) -> bool:
    """Return whether a run failed, or ended with a warning."""
    return run.state in FAILURES or bool(run.warning)


def _landmark_row(run: Run, launch: Launch | None) -> tuple[Any, ...]:
    """Return the values for a run's row in `landmarks`, all but `is_good`."""
    of_run = run.job, run.id, run.slot, run.started_at, run.owner, run.node, run.definition
    of_launch = (launch.version, _digest_of(launch.variables)) if launch else (None, None)
    return of_run + of_launch


def _mark_success_before_upgrade(db: sqlite3.Connection, failed: Run) -> None:
    """If a job has no landmarks and its run before this failure succeeded, mark that as good.

    Older releases kept no landmarks. Without this, the first failure after an upgrade would have
    no success to be compared with.
    """
    if db.execute("SELECT 1 FROM landmarks WHERE job = ?", (failed.job,)).fetchone():
        return
    judged = f"job = ? AND id < ? AND {IS_NO_TRIAL} AND (state = 'succeeded' OR {IS_FAILURE})"
    query = f"{rows.RUNS.select} WHERE {judged} ORDER BY id DESC LIMIT 1"
    # A slot has the same id as its first run. So searching below the slot's id skips the earlier
    # attempts at the slot that failed.
    found = rows.RUNS.read(db.execute(query, (failed.job, failed.slot)))
    previous = next(iter(found), None)
    if previous and not went_wrong(previous):
        db.execute(_MARK_GOOD, _landmark_row(previous, launch=None))


def _store_variables(db: sqlite3.Connection, hashes: str) -> None:
    """Store a set of variables once, since most jobs share one."""
    db.execute("INSERT OR IGNORE INTO variable_sets VALUES (?, ?)", (_digest_of(hashes), hashes))


def drop_unused_variables(db: sqlite3.Connection) -> None:
    """Delete the sets of variables that no landmark refers to."""
    used = "SELECT variables FROM landmarks WHERE variables NOT NULL"
    db.execute(f"DELETE FROM variable_sets WHERE digest NOT IN ({used})")


def read_breakage(fetch: Fetch, job: str) -> Breakage | None:
    """Return a job's good and bad landmarks, or None unless it has worked and then gone wrong."""
    columns = "run, slot, started_at, owner, node, version, definition, hashes, files"
    tables = "landmarks LEFT JOIN variable_sets ON digest = variables"
    found = fetch(f"SELECT {columns} FROM {tables} WHERE job = ? ORDER BY is_good DESC", job)
    if len(found) < 2:
        return None
    good_row, bad_row = found
    *_, changed_files = bad_row  # None until the job's files have been checked for changes
    return Breakage(
        good=_circumstances(fetch, job, good_row),
        bad=_circumstances(fetch, job, bad_row),
        files=changed_files and json.loads(changed_files),
    )


def _circumstances(fetch: Fetch, job: str, row: Sequence[Any]) -> Circumstances:
    """Turn a landmark's row into a record of what its run ran with, for comparing with another.

    The job's definition at the time (its schedule, command and options) is added, if still stored.
    """
    run, slot, started_at, owner, node, version, digest, hashes, _ = row
    stored = fetch(f"{rows.DEFINITIONS.select} WHERE job = ? AND digest = ?", job, digest)
    return Circumstances(
        run=run,
        slot=slot,
        started_at=started_at,
        owner=owner,
        node=node,
        version=version,
        digest=digest,
        definition=next(iter(rows.DEFINITIONS.read(stored)), None),
        variables=hashes and json.loads(hashes),
    )
