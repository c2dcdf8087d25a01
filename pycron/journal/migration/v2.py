"""Version 2, of pycron 0.2. Its slots carried journeys, and its joins held endings."""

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

_MAY_CHANGE = "(instr(reason, 'stopped_by') OR instr(reason, 'uncoded'))"
_REASON = f"CASE WHEN {_MAY_CHANGE} THEN convert_reason(reason) ELSE reason END"
_SHARES = ", ".join(f"{sql} AS {name}" for name, sql in common.SHARES_BY_RUNS.items())
_BEFORE_REASON = (
    "id, job, scheduled_at, cause, task, digest, is_pinged, shortfalls, outcome, ended_at"
)
_AFTER_REASON = "node, size, until, inputs, outputs"
# It has two parts so that a search for slots with a reason still uses their indexes.
_SLOTS = f"""
    SELECT {_BEFORE_REASON}, NULL AS reason, {_AFTER_REASON}, {_SHARES}, NULL AS variables
    FROM main.{{slots}} AS old WHERE reason IS NULL
    UNION ALL
    SELECT {_BEFORE_REASON}, {_REASON}, {_AFTER_REASON}, 0, 0, 0, 0, NULL
    FROM main.{{slots}} WHERE reason IS NOT NULL"""


def create_views(db: sqlite3.Connection) -> None:
    db.execute(f"CREATE TEMP VIEW slots AS {_SLOTS.replace('{slots}', 'slots')}")
    db.execute("CREATE TEMP VIEW notes AS SELECT *, NULL AS run FROM main.notes")


def rewrite(db: sqlite3.Connection) -> list[JobState]:
    """Rewrite the tables, and return the job states that are left to store. Runs stay in place."""
    job_states = common.read_job_states(db, JOB_STATES, common.by_name(db, OPEN_JOURNEYS))
    db.execute("DROP TABLE job_states")
    db.execute("ALTER TABLE notes ADD COLUMN run INTEGER")
    for index in ("failures", "failures_by_job", "failures_by_end"):
        db.execute(f"DROP INDEX {index}")
    db.execute("ALTER TABLE slots RENAME TO old_slots")
    schema.execute_all(db, schema.HISTORY_TABLES)
    db.execute(f"INSERT INTO slots {_SLOTS.replace('{slots}', 'old_slots')} ORDER BY id")
    db.execute("DROP TABLE old_slots")
    schema.execute_all(db, schema.HISTORY_INDEXES)
    return job_states
