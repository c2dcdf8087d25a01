"""Selecting and deleting history by family: each job is one, and all tasks together are another.

A task is a one-off command, and their family is named `TASKS`. A slot is one time at which a job
was due, and a run is one attempt at it. A slot that was skipped or missed has no run, and is called
passed over.
"""

import json
import sqlite3

from pycron.journal import pruning
from pycron.journal.schema import IS_PASSED_OVER
from pycron.model.run import TASKS

# An SQL expression for the family of a row.
FAMILY = f"CASE WHEN cause = 'task' THEN '{TASKS}' ELSE job END"
_IN_LIST = "IN (SELECT value FROM json_each(?))"  # takes the list as JSON


def family_filter(family: str) -> str:
    """Return an SQL test for a family's rows. It takes the family's name as ?1."""
    # `?1 = ?1` only uses up the parameter, so that callers can always pass it.
    return "cause = 'task' AND ?1 = ?1" if family == TASKS else "job = ?1"


def ended_of(family: str) -> str:
    """Return SQL for the ids and end times of a family's ended runs and passed-over slots.

    It takes the family's name as ?1. Tasks have no schedule, so they have only runs.
    """
    runs = f"SELECT id, ended_at FROM runs WHERE {family_filter(family)} AND ended_at NOT NULL"
    passed = f"SELECT id, ended_at FROM slots WHERE job = ?1 AND {IS_PASSED_OVER}"
    return runs if family == TASKS else f"{runs} UNION ALL {passed}"


def delete(db: sqlite3.Connection, family: str, query: str, *values: int | str) -> None:
    """Delete the runs and passed-over slots whose ids a query selects, and count them as pruned.

    The query takes the family as ?1, and then `values`. A run's output goes with it. A slot, or a
    stored definition of the job, is deleted once nothing refers to it.
    """
    ids = [row[0] for row in db.execute(query, (family, *values))]
    if not ids:
        return
    pruning.note_deletion(db, family, ids)
    id_list = (json.dumps(ids),)
    slots = [slot for (slot,) in db.execute(f"SELECT slot FROM runs WHERE id {_IN_LIST}", id_list)]
    db.execute(f"DELETE FROM output WHERE run {_IN_LIST}", id_list)
    db.execute(f"DELETE FROM runs WHERE id {_IN_LIST}", id_list)
    _delete_slots_without_runs(db, ids + slots)  # a passed-over slot's id is among `ids`
    _delete_unused_definitions(db, family)


def _delete_slots_without_runs(db: sqlite3.Connection, slots: list[int]) -> None:
    """Delete each of these slots, if it has ended and none of its runs is still stored."""
    # This means `slot = slots.id`, but is spelt so that SQLite can use indexes: a slot's first run
    # has the slot's own id, and only the later ones are indexed by slot.
    has_runs = "EXISTS (SELECT 1 FROM runs WHERE id = slots.id OR slot = slots.id AND slot != id)"
    is_unused_slot = f"id {_IN_LIST} AND ended_at NOT NULL AND NOT {has_runs}"
    db.execute(f"DELETE FROM slots WHERE {is_unused_slot}", (json.dumps(slots),))


def _delete_unused_definitions(db: sqlite3.Connection, family: str) -> None:
    """Delete the stored versions of a job's command and options that nothing refers to any more."""
    # Landmarks are copies of a job's last success and next failure, which outlast their runs.
    in_landmarks = "EXISTS (SELECT 1 FROM landmarks WHERE job = ?1 AND definition = digest)"
    in_runs = "EXISTS (SELECT 1 FROM runs WHERE job = ?1 AND definition = digest)"
    is_unused_definition = f"job = ?1 AND NOT {in_landmarks} AND NOT {in_runs}"
    db.execute(f"DELETE FROM definitions WHERE {is_unused_definition}", (family,))
