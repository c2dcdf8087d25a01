"""History is kept, and deleted, by family: each job is one, and all tasks together are another."""

import json
import sqlite3

from pycron.journal import pruning
from pycron.journal.schema import IS_PASSED_OVER
from pycron.model.run import TASKS

FAMILY = f"CASE WHEN cause = 'task' THEN '{TASKS}' ELSE job END"


def family_filter(family: str) -> str:
    """Return an SQL test for a family's rows. It takes the family's name as ?1."""
    return "cause = 'task' AND ?1 = ?1" if family == TASKS else "job = ?1"


def ended_of(family: str) -> str:
    """Return SQL for the ids and end times of a family's runs, and its slots that had none."""
    runs = f"SELECT id, ended_at FROM runs WHERE {family_filter(family)} AND ended_at NOT NULL"
    passed = f"SELECT id, ended_at FROM slots WHERE job = ?1 AND {IS_PASSED_OVER}"
    return runs if family == TASKS else f"{runs} UNION ALL {passed}"


def delete(db: sqlite3.Connection, family: str, query: str, *values: int | str) -> None:
    """Delete the history that a query names. A slot and a definition go with their last run."""
    if not (found := [row[0] for row in db.execute(query, (family, *values))]):
        return
    pruning.note_deletion(db, family, found)
    doomed, listed = (json.dumps(found),), "(SELECT value FROM json_each(?))"
    slots = [slot for (slot,) in db.execute(f"SELECT slot FROM runs WHERE id IN {listed}", doomed)]
    db.execute(f"DELETE FROM output WHERE run IN {listed}", doomed)
    db.execute(f"DELETE FROM runs WHERE id IN {listed}", doomed)
    has_runs = "EXISTS (SELECT 1 FROM runs WHERE id = slots.id OR slot = slots.id AND slot != id)"
    spent = f"id IN {listed} AND ended_at NOT NULL AND NOT {has_runs}"
    db.execute(f"DELETE FROM slots WHERE {spent}", (json.dumps(found + slots),))
    is_in = "EXISTS (SELECT 1 FROM {} WHERE job = ?1 AND definition = digest)".format
    unused = f"NOT {is_in('landmarks')} AND NOT {is_in('runs')}"
    db.execute(f"DELETE FROM definitions WHERE job = ?1 AND {unused}", (family,))
