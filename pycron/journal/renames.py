"""Moving an edited job's history to its new name."""

import sqlite3
from collections.abc import Sequence

from pycron.journal.schema import IS_PASSED_OVER, add_to_pruned
from pycron.model.state import Rename

# Each statement takes the old name (?1) and the new name (?2), and finds its rows by an index.
_MOVES = (
    "UPDATE slots SET job = ?2 WHERE id IN (SELECT slot FROM runs WHERE job = ?1)",
    f"UPDATE slots SET job = ?2 WHERE job = ?1 AND {IS_PASSED_OVER}",
    "UPDATE runs SET job = ?2 WHERE job = ?1",
    "UPDATE OR REPLACE definitions SET job = ?2 WHERE job = ?1",
    # Landmarks, a job's last success and next failure, only make sense as a pair. So if the old
    # name has any, first delete all that the new name has.
    "DELETE FROM landmarks WHERE job = ?2 AND EXISTS (SELECT 1 FROM landmarks WHERE job = ?1)",
    "UPDATE landmarks SET job = ?2 WHERE job = ?1",
    # The old name's counts of deleted runs are added to those of the new name.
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
