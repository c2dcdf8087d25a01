"""Moving an edited job's history to its new name."""

import sqlite3
from collections.abc import Sequence

from pycron.journal.schema import IS_PASSED_OVER, add_to_pruned
from pycron.model.state import Rename

# Each takes the old name and the new, and finds its rows by an index.
_MOVES = (
    "UPDATE slots SET job = ?2 WHERE id IN (SELECT slot FROM runs WHERE job = ?1)",
    f"UPDATE slots SET job = ?2 WHERE job = ?1 AND {IS_PASSED_OVER}",
    "UPDATE runs SET job = ?2 WHERE job = ?1",
    "UPDATE OR REPLACE definitions SET job = ?2 WHERE job = ?1",
    # Landmarks, a job's last success and next failure, are a pair. They replace the new name's.
    "DELETE FROM landmarks WHERE job = ?2 AND EXISTS (SELECT 1 FROM landmarks WHERE job = ?1)",
    "UPDATE landmarks SET job = ?2 WHERE job = ?1",
    # Its counts of deleted runs are added to the new name's.
    add_to_pruned(
        "SELECT ?2, state, runs, through, ended_through, through_id FROM pruned WHERE job = ?1"
    ),
    "DELETE FROM pruned WHERE job = ?1 AND job != ?2",
)


def write(db: sqlite3.Connection, renames: Sequence[Rename]) -> None:
    """Move each job's stored history and notes to its new name, in the order given.

    Applying a rename twice does no harm, and may happen when a node rereads its cluster's log.
    """
    # Notes have no index by job, so they are searched only for the jobs that have some.
    with_notes = {job for (job,) in db.execute("SELECT DISTINCT job FROM notes")}
    for old, new in renames:
        for move in _MOVES:
            db.execute(move, (old, new))
        if old in with_notes:
            with_notes.add(new)  # it may be renamed again
            db.execute("UPDATE OR REPLACE notes SET job = ?2 WHERE job = ?1", (old, new))
