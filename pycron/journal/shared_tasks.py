"""A copy of the tasks that wait in a cluster's queue, to put back should Redis lose them.

A task is a one-off command. Tasks that were submitted together are a batch: NAME.1, NAME.2...
"""

import sqlite3
from collections.abc import Sequence

from pycron.model.history import Note, Topic
from pycron.model.task import Task, is_batch_name

COLUMNS = ", ".join(Task._fields)


def add(db: sqlite3.Connection, tasks: Sequence[Task]) -> None:
    """Add tasks to the copy, except those that already have a run.

    The cluster's log may be read twice, so a task may come again after it has run.
    """
    is_new = "NOT EXISTS (SELECT 1 FROM runs WHERE job = ?1)"  # ?1 is the task's name
    values = f"({COLUMNS}) SELECT ?1, ?2, ?3, ?4, ?5 WHERE {is_new}"
    if tasks:
        db.executemany(f"INSERT OR IGNORE INTO shared_tasks {values}", tasks)


def remove(db: sqlite3.Connection, admitted: Sequence[str], notes: Sequence[Note]) -> None:
    """Remove the tasks that no longer wait from the copy, so that they are never put back.

    A task no longer waits if it was `admitted` to run, or if its batch was killed. Killing a
    waiting batch leaves no run, so such kills are found in `notes`, the lines of the event log.
    """
    killed = [note.job for note in notes if note.topic is Topic.KILL and is_batch_name(note.job)]
    names = [(name,) for name in (*admitted, *killed)]
    if names:
        db.executemany("DELETE FROM shared_tasks WHERE name = ?", names)
    for batch in killed:  # "/" follows ".", so the range is the names that begin with "NAME."
        db.execute("DELETE FROM shared_tasks WHERE name > ?1 || '.' AND name < ?1 || '/'", [batch])
