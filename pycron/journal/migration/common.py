"""Working out what journals of versions 1 and 2 both lack.

They do not count a slot's shares (one for each shard or node) that succeeded, that left their work
owed, or that were excused, as by a pause. Their job states lack the fields in `_CONVERTED`. And
they do not count the runs that were pruned. A slot is one time at which a job was due.
"""

import json
import sqlite3
from functools import lru_cache
from typing import Any

from pycron.journal import pruning, rows
from pycron.journal.conversion import slots
from pycron.journal.conversion.job_states import Old, OldState, convert_job_states
from pycron.journal.schema import IS_FAILURE, IS_LATE_ON_PURPOSE
from pycron.model import named
from pycron.model.reason import Reason
from pycron.model.run import TASKS, Run
from pycron.model.state import JobState

# Matches the runs of the slot called `old`. A slot's first run has the slot's own id, and its later
# runs are found through an index that holds only later runs.
OF_OLD_SLOT = "(id = old.id OR slot = old.id AND slot != id)"
_SUCCEEDED_OR_FAILED = "outcome IN ('succeeded', 'failed', 'timed_out', 'interrupted')"
_CONVERTED = ("done_through", "watch", "replays", "created", "ledger")
_JSON_COLUMNS = ("watch", "pipeline", "left_out", "journey")


def _of_oldest_run(value: str, otherwise: str) -> str:
    """Return SQL that evaluates `value` on a job's oldest stored run, or `otherwise` with no run.

    `PRUNED`, below, uses it to infer how far an old release had pruned. The job is `absent.job` in
    that query. Failures are ignored: they were kept for longer than other runs, so an old failure
    does not show how far pruning had got.
    """
    oldest = f"ended_at NOT NULL AND NOT {IS_FAILURE} ORDER BY id LIMIT 1"
    return f"""coalesce(
        CASE absent.job
            WHEN '{TASKS}' THEN (SELECT {value} FROM runs WHERE cause = 'task' AND {oldest})
            ELSE (SELECT {value} FROM runs WHERE job = absent.job AND {oldest})
        END, {otherwise})"""


# The rows of the table `pruned`: the runs that a job's totals count, but that are absent. Old
# releases pruned the oldest runs first, so all that is gone came before the oldest run that they
# kept.
_JUST_BEFORE = f"CASE WHEN {IS_LATE_ON_PURPOSE} THEN ended_at ELSE scheduled_at END - 0.000001"
_THROUGH = _of_oldest_run(_JUST_BEFORE, otherwise="reached")
_THROUGH_ID = _of_oldest_run("id - 1", otherwise="(SELECT coalesce(max(id), 0) FROM runs)")
PRUNED = f"""
    SELECT job, state, runs, {_THROUGH} AS through, {_THROUGH} AS ended_through,
        {_THROUGH_ID} AS through_id
    FROM ({pruning.ABSENT}) AS absent WHERE runs > 0"""


def share_columns(has_started: str, has_excuse: str, has_success: str) -> dict[str, str]:
    """Return, by column name, SQL that computes each column that an old slot lacks.

    The arguments are SQL tests for whether any of the slot's runs started, was excused, or
    succeeded. These tests may be slow, so they are used only where the slot's outcome does not give
    the answer. For nearly every slot, it does.
    """
    started = f"CASE WHEN {_SUCCEEDED_OR_FAILED} THEN 1 ELSE {has_started} END"
    excused = f"CASE WHEN {_SUCCEEDED_OR_FAILED} THEN 0 ELSE {has_excuse} END"

    def shares(which: str) -> str:
        """Return SQL for the number of "owed" or "excused" shares. A success has none."""
        counted = f"count_shares('{which}', outcome, shortfalls, {started}, {excused})"
        return f"CASE WHEN outcome = 'succeeded' THEN 0 ELSE {counted} END"

    return {
        # Only an open slot, whose outcome is NULL, goes by its runs.
        "successes": f"coalesce(outcome = 'succeeded', {has_success})",
        "owed_shares": shares("owed"),
        "excused_shares": shares("excused"),
        "has_started": started,
    }


def _any_run(test: str) -> str:
    """Return SQL for whether any run of the slot called `old` meets this test."""
    return f"EXISTS (SELECT 1 FROM runs WHERE {OF_OLD_SLOT} AND {test})"


SHARES_BY_RUNS = share_columns(
    has_started=_any_run("(started_at NOT NULL OR attempt > 1)"),
    has_excuse=_any_run("retry_at IS NULL AND is_excuse(reason)"),
    has_success=_any_run("state = 'succeeded'"),
)


def add_functions(db: sqlite3.Connection) -> None:
    """Let SQL call the functions that convert old slots, which a cluster's upgrade also uses."""
    db.create_function("count_shares", 5, _count_shares)
    db.create_function("is_excuse", 1, _is_excuse)
    db.create_function("convert_reason", 1, _convert_reason)


@lru_cache(maxsize=256)
def _count_shares(
    which: str, outcome: str | None, shortfalls: str | None, has_started: bool, has_excuse: bool
) -> int:
    """Return how many of a slot's shares are "owed" or "excused", as `which` says."""
    counts = json.loads(shortfalls) if shortfalls else None
    return int(getattr(slots.count_shares(outcome, counts, has_started, has_excuse), which))


@lru_cache(maxsize=256)
def _is_excuse(reason: str | None) -> bool:
    return reason is not None and slots.is_old_excuse(named.loads(Reason, reason))


@lru_cache(maxsize=256)
def _convert_reason(reason: str | None) -> str | None:
    return reason and named.dumps(slots.convert_reason(named.loads(Reason, reason)))


def read_job_states(db: sqlite3.Connection, query: str, open_slots: list[Old]) -> list[JobState]:
    """Read the old job states that a query selects, and return them converted to today's.

    Today's states hold some facts that old releases kept only in the history of runs. So this also
    gathers the open runs, and each job's first run, last failure and latest done slot. For that,
    the tables `runs` and `slots` must already be readable with today's columns.
    """
    job_states = rows_as_dicts(db, query)
    runs = _runs(db, "ended_at IS NULL")
    done = {}
    for each in job_states:
        job = each["job"]
        has_run = each.get("last_run") is not None
        if not has_run or job == TASKS:  # `TASKS` is the state that one-off tasks share
            continue
        runs += _runs(db, "job = ? ORDER BY id LIMIT 1", job)
        if each["streak"]:  # its latest slots have failed
            is_final = f"{IS_FAILURE} AND retry_at IS NULL"
            runs += _runs(db, f"job = ? AND {is_final} ORDER BY id DESC LIMIT 1", job)
        done[job] = _latest_done(db, each)
    has_concerns = all("watch" in each for each in job_states)  # version 1 has no such column
    return convert_job_states(OldState(job_states, open_slots, runs, done, has_concerns))


def _latest_done(db: sqlite3.Connection, job_state: Old) -> float:
    """Search history for the time of a job's latest done slot, or return 0 if there is no need.

    A slot is done if it succeeded, or if it started and ended as skipped, with nothing to do. The
    old state's `succeeded_through` is usually the answer already. The search is made only if that
    was not stored, or if a later slot may have had nothing to do.
    """
    succeeded_through = job_state.get("succeeded_through", 0)  # version 1 did not store it
    lacks_last_success = job_state["succeeded"] and not succeeded_through
    has_started_since = job_state.get("started_through", 0) > succeeded_through
    may_have_had_nothing_to_do = has_started_since and job_state["skipped"]
    if not (lacks_last_success or may_have_had_nothing_to_do):
        return 0
    test = """
        job = ? AND started_at NOT NULL AND state IN ('succeeded', 'skipped')
        AND state = (SELECT outcome FROM slots WHERE id = runs.slot) ORDER BY id DESC LIMIT 1"""
    return max((run.scheduled_at for run in _runs(db, test, job_state["job"])), default=0)


def _runs(db: sqlite3.Connection, test: str, *values: Any) -> list[Run]:
    return rows.RUNS.read(db.execute(f"{rows.RUNS.select} WHERE {test}", values))


def rows_as_dicts(db: sqlite3.Connection, query: str) -> list[Old]:
    """Return a query's rows as dicts by column name, with the columns that hold JSON parsed."""
    cursor = db.execute(query)
    names = [column[0] for column in cursor.description]
    return [
        {
            name: json.loads(value) if value and name in _JSON_COLUMNS else value
            for name, value in zip(names, row, strict=True)
        }
        for row in cursor
    ]


def create_job_states_view(db: sqlite3.Connection, query: str, open_journeys: str | None) -> None:
    """Create a temporary view, `job_states`, so that readers can use an old journal unchanged.

    `query` selects the old states. Each of today's columns is copied from those, given its default,
    or computed in Python through the SQL function `converted`. `open_journeys` is a query for the
    open slots, with the rerun that each is part of, or None if the old version had no reruns.
    """

    @lru_cache(maxsize=1)
    def converted(data_version: int) -> dict[str, JobState]:
        """Convert all states. The argument only expires the cache when the journal changes."""
        open_slots = rows_as_dicts(db, open_journeys) if open_journeys else []
        return {each.job: each for each in read_job_states(db, query, open_slots)}

    def column(job: str, name: str) -> Any:
        """Return one field of a job's converted state, as it would be stored."""
        [(data_version,)] = db.execute("PRAGMA main.data_version")
        value = getattr(converted(data_version)[job], name)
        return named.dumps(value) if isinstance(value, tuple) else value

    db.create_function("converted", 2, column)
    old_columns = {name for name, *_ in db.execute(f"{query} LIMIT 0").description}
    columns = []
    for name in JobState._fields:
        if name in _CONVERTED:
            columns.append(f"converted(job, '{name}') AS {name}")
        elif name in old_columns:
            columns.append(name)
        else:
            default = json.dumps(JobState._field_defaults[name])  # 0 or null, which is SQL too
            columns.append(f"{default} AS {name}")
    db.execute(f"CREATE TEMP VIEW job_states AS SELECT {', '.join(columns)} FROM ({query})")
