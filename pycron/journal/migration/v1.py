"""Reading and rewriting a journal of version 1, from pycron 0.1, which had no table of slots.

A slot is one time at which a job was due. It has a share for each shard or node, and a share has a
run for each attempt. Version 1 stored only runs, so its slots are worked out from these columns:

- `last_slot` is set on a row that stands for a stretch of `slots` that were skipped or missed.
- `first_attempt` is the id of a retry's first attempt.
- `pinned` says that only one scheduler may run it. With a `digest`, which only a cluster's runs
  have, that is one node of several.
- `spoiled` says that another share of the slot did not succeed.

Its job states were in the table `standings`. In the SQL here, `old` is the row being converted,
and `{runs}` and `{notes}` stand for the old tables, which a rewrite renames.
"""

import sqlite3

from pycron.journal import schema
from pycron.journal.migration import common
from pycron.model.state import JobState

# What a run takes while it is migrated: its new rows and their indexes, in the file and the WAL.
ROOM_FOR_A_RUN = 700
# The row '(upgraded nodes)' is left out because it is not a job. Nodes of 0.2 used it to show nodes
# of 0.1 that they were alive.
JOB_STATES = "SELECT *, mark AS ended_through FROM main.standings WHERE job != '(upgraded nodes)'"
OPEN_JOURNEYS = None  # it had no reruns


def _as_reason(column: str) -> str:
    """Return SQL that turns a column of plain text into a stored reason, with no code."""
    named = f"json_object('why', 'uncoded', 'details', json_object('text', {column}))"
    return f"CASE WHEN {column} NOT NULL THEN {named} END"


_HAS_RUN = "(last_slot IS NULL OR shard NOT NULL)"
_IS_PER_NODE = "(pinned AND digest AND cause != 'reboot')"
# SQL for the id of the slot that the row `old` belongs to, which is the id of the slot's earliest
# stored run. The first attempts of a slot's shares had consecutive ids. So the search starts below
# the id of this share's first attempt: by the shard's number, or by 100 if there is a share for
# each node.
_SLOT = f"""
    CASE WHEN last_slot NOT NULL OR (attempt = 1 AND shard IS NULL AND NOT {_IS_PER_NODE}) THEN id
    ELSE (
        SELECT id FROM main.{{runs}} AS other
        WHERE job = old.job AND scheduled_at = old.scheduled_at AND last_slot IS NULL
        AND id >= coalesce(old.first_attempt, old.id)
            - coalesce(old.shard, 100 * (old.pinned AND old.digest))
        ORDER BY id LIMIT 1
    ) END"""
# The open runs of the slot of `old`, looked for only if it was retried, sharded or pinned.
_OPEN_RUNS = """
    FROM main.{runs} AS other WHERE (old.retry_at NOT NULL OR old.shard NOT NULL OR old.pinned)
    AND ended_at IS NULL AND +job = old.job AND scheduled_at = old.scheduled_at"""
_IS_OVER = f"ended_at NOT NULL AND NOT EXISTS (SELECT 1 {_OPEN_RUNS})"
_SHARES_BY_FIRST_RUN = common.share_columns(
    has_started="started_at NOT NULL",
    has_excuse="is_excuse(why)",
    has_success="state = 'succeeded'",
)
# Nearly every slot is one run that succeeded, which is quick to tell.
_SHARES_OF_A_SUCCESS = {"successes": 1, "has_started": 1}
_SHARES = ", ".join(
    f"""CASE WHEN state = 'succeeded' AND is_only_share THEN {_SHARES_OF_A_SUCCESS.get(name, 0)}
        WHEN has_run THEN {sql} ELSE 0 END AS {name}"""
    for name, sql in _SHARES_BY_FIRST_RUN.items()
)
_VIEWS = {
    "runs": f"""
        SELECT id, {_SLOT} AS slot, job, scheduled_at, cause, state, attempt, shard,
            CASE WHEN pinned AND digest THEN 'node' WHEN pinned THEN 'boot' END AS pin,
            priority, lock, not_before, {_as_reason("waited")} AS waited, owner, node,
            NULL AS definition, pid, started_at, {_as_reason("stop_requested")} AS stop_requested,
            ended_at, {_as_reason("reason")} AS reason, retry_at, NULL AS warning,
            NULL AS slow_after, 0 AS clock_steps, NULL AS overlapped,
            exit_code, signal AS exit_signal,
            cpu_seconds AS exit_cpu_seconds, max_rss AS exit_max_rss,
            output_bytes AS exit_output_bytes, result AS exit_result
        FROM main.{{runs}} AS old WHERE {_HAS_RUN}""",
    "slots": f"""
        SELECT id, job, scheduled_at, cause, task, NULL AS digest, 0 AS is_pinged, shortfalls,
            outcome, ended_at,
            CASE WHEN NOT has_run THEN convert_reason(why) END AS reason,
            CASE WHEN NOT has_run THEN node END AS node, size, until, NULL AS inputs,
            NULL AS outputs, {_SHARES}, NULL AS variables
        FROM (
            SELECT id, job, scheduled_at, cause, task, node, state, started_at,
                (SELECT json_object('failed', 1) {_OPEN_RUNS} AND spoiled) AS shortfalls,
                CASE WHEN {_IS_OVER} AND retry_at IS NULL THEN state END AS outcome,
                CASE WHEN {_IS_OVER} THEN ended_at END AS ended_at,
                {_HAS_RUN} AS has_run, shard IS NULL AND NOT pinned AS is_only_share,
                {_as_reason("reason")} AS why,
                slots AS size, last_slot AS until
            FROM main.{{runs}} AS old WHERE id = {_SLOT}
        )""",
    "notes": """
        SELECT id, at, level, text, CASE
            WHEN text = 'stopped' THEN 'stopped'
            WHEN text LIKE 'started: %' THEN 'started'
            WHEN text = 'Redis is back' THEN 'redis-back'
            WHEN text LIKE 'Redis %no slot is claimed%' THEN 'redis-away'
        END AS topic, '' AS job, NULL AS run FROM main.{notes}""",
}
_EMPTY_TABLES = """
    CREATE TEMP TABLE definitions (job, digest, trigger, zone, command, options);
    CREATE TEMP TABLE landmarks (
        job, is_good, run, slot, started_at, owner, node, definition, version, variables, files
    );
    CREATE TEMP TABLE variable_sets (digest, hashes);
    CREATE TEMP TABLE removals (job, at)"""

# How the last attempt of each share ended. A retry that was skipped or replaced counts as the
# failure before it, unless it was cancelled.
_ENDINGS = """
    SELECT ended_at, CASE
        WHEN attempt > 1 AND (state = 'skipped' AND reason NOT LIKE '%"cancelled: %'
            OR reason LIKE '%"replaced by run %') THEN 'failed'
        ELSE state END AS ending
    FROM runs WHERE (id = slots.id OR slot = slots.id AND slot != id) AND retry_at IS NULL"""
# A slot's outcome is its worst ending. If a slot's last attempt has been pruned, the slot is over
# but has no outcome.
_WORST_FIRST = "queued running failed timed_out interrupted missed killed skipped succeeded"
_JUDGE_SLOTS_OF_SEVERAL_RUNS = f"""
    UPDATE slots SET
        outcome = (
            SELECT CASE WHEN ended_at NOT NULL THEN ending END FROM ({_ENDINGS})
            ORDER BY instr('{_WORST_FIRST}', ending) LIMIT 1
        ),
        shortfalls = (
            SELECT nullif(json_group_object(ending, total), '{{}}') FROM (
                SELECT ending, count(*) AS total FROM ({_ENDINGS})
                WHERE ended_at NOT NULL AND ending != 'succeeded' GROUP BY ending
            )
        )
    WHERE id IN (SELECT slot FROM runs WHERE slot != id)"""
_COUNT_SHARES_OF_SEVERAL_RUNS = f"""
    UPDATE slots AS old
    SET ({", ".join(common.SHARES_BY_RUNS)}) = ({", ".join(common.SHARES_BY_RUNS.values())})
    WHERE id IN (SELECT slot FROM runs WHERE slot != id)"""


def create_views(db: sqlite3.Connection) -> None:
    """Create temporary views and tables, so that today's queries work on a version 1 journal.

    As a shortcut, a slot with several shares shows its first share's outcome. Only `rewrite` judges
    such a slot by all of its runs.
    """
    for name, query in _VIEWS.items():
        db.execute(f"CREATE TEMP VIEW {name} AS {_with_tables(query, 'runs', 'notes')}")
    schema.execute_all(db, _EMPTY_TABLES)
    added = "'{}' AS sources, '[]' AS left_out"
    db.execute(f"CREATE TEMP VIEW jobs AS SELECT *, {added} FROM main.jobs")


def rewrite(db: sqlite3.Connection) -> list[JobState]:
    """Rewrite the tables, and return the converted job states, which the caller must store."""
    # Move the old tables aside, and fill today's from the same queries that the views use.
    db.execute("ALTER TABLE runs RENAME TO old_runs")
    db.execute("ALTER TABLE notes RENAME TO old_notes")
    db.execute("ALTER TABLE jobs ADD COLUMN sources TEXT")
    db.execute("ALTER TABLE jobs ADD COLUMN left_out TEXT")
    db.execute("UPDATE jobs SET sources = '{}', left_out = '[]'")
    schema.execute_all(db, schema.HISTORY_TABLES)
    for name, query in _VIEWS.items():
        db.execute(f"INSERT INTO {name} {_with_tables(query, 'old_runs', 'old_notes')}")
    # The index `failing` is on the old `standings`, and its name is needed for the new one.
    schema.execute_all(db, "DROP TABLE old_runs; DROP TABLE old_notes; DROP INDEX failing")
    schema.execute_all(db, schema.HISTORY_INDEXES)
    # So far each slot reflects only its first run. Correct those with retries or several shares.
    db.execute(_JUDGE_SLOTS_OF_SEVERAL_RUNS)
    db.execute(_COUNT_SHARES_OF_SEVERAL_RUNS)
    job_states = common.read_job_states(db, JOB_STATES, open_slots=[])
    db.execute("DROP TABLE standings")
    return job_states


def _with_tables(query: str, runs: str, notes: str) -> str:
    """Return the query with the old tables' present names filled in."""
    return query.replace("{runs}", runs).replace("{notes}", notes)
