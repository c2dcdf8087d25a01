"""Reading and rewriting a journal of version 2, from pycron 0.2.

Its runs are as today's. Its slots lack the counts of how their shards or nodes ended, and have a
`journey` instead, which says what rerun a slot is part of. In the SQL here, `{slots}` stands for
the old table, which a rewrite renames.
"""

import sqlite3

from pycron.journal import schema
from pycron.journal.migration import common
from pycron.model.state import JobState

# What a run takes while it is migrated: its slot's new row, in the file and the WAL.
ROOM_FOR_A_RUN = 250
JOB_STATES = "SELECT * FROM main.job_states"
OPEN_JOURNEYS = """
    SELECT scheduled_at, cause, journey FROM main.slots
    WHERE id IN (SELECT slot FROM runs WHERE ended_at IS NULL)"""

# Only reasons with these two codes may need converting. Testing for them in SQL saves a call to
# Python for every other reason.
_MAY_CHANGE = "(instr(reason, 'stopped_by') OR instr(reason, 'uncoded'))"
_REASON = f"CASE WHEN {_MAY_CHANGE} THEN convert_reason(reason) ELSE reason END"
_SHARES = ", ".join(f"{sql} AS {name}" for name, sql in common.SHARES_BY_RUNS.items())
# The columns that do not change, on either side of `reason`.
_BEFORE_REASON = (
    "id, job, scheduled_at, cause, task, digest, is_pinged, shortfalls, outcome, ended_at"
)
_AFTER_REASON = "node, size, until, inputs, outputs"
# This query has two parts so that a search for the slots that have a reason can still use the
# indexes of such slots.
_SLOTS = f"""
    SELECT {_BEFORE_REASON}, NULL AS reason, {_AFTER_REASON}, {_SHARES}, NULL AS variables
    FROM main.{{slots}} AS old WHERE reason IS NULL
    UNION ALL
    SELECT {_BEFORE_REASON}, {_REASON}, {_AFTER_REASON}, 0, 0, 0, 0, NULL
    FROM main.{{slots}} WHERE reason IS NOT NULL"""


def create_views(db: sqlite3.Connection) -> None:
    """Show the old slots and notes as today's."""
    db.execute(f"CREATE TEMP VIEW slots AS {_SLOTS.replace('{slots}', 'slots')}")
    db.execute("CREATE TEMP VIEW notes AS SELECT *, NULL AS run FROM main.notes")


def rewrite(db: sqlite3.Connection) -> list[JobState]:
    """Rewrite the tables, and return the converted job states, which the caller must store."""
    open_slots = common.rows_as_dicts(db, OPEN_JOURNEYS)
    job_states = common.read_job_states(db, JOB_STATES, open_slots)
    db.execute("DROP TABLE job_states")
    db.execute("ALTER TABLE notes ADD COLUMN run INTEGER")
    # These have a new definition today, and `HISTORY_INDEXES` makes them again.
    for index in ("failures", "failures_by_job", "failures_by_end"):
        db.execute(f"DROP INDEX {index}")
    # Move the old slots aside, create the tables that are now missing, and copy the slots over.
    db.execute("ALTER TABLE slots RENAME TO old_slots")
    schema.execute_all(db, schema.HISTORY_TABLES)
    db.execute(f"INSERT INTO slots {_SLOTS.replace('{slots}', 'old_slots')} ORDER BY id")
    db.execute("DROP TABLE old_slots")
    schema.execute_all(db, schema.HISTORY_INDEXES)
    return job_states
