"""`ps` lists waiting runs in the order in which the core will start them."""

import contextlib

from pycron.client.connection import Connection
from pycron.client.queries.queue import read_queue
from pycron.journal import schema
from pycron.journal.location import JOURNAL

WAITING = [("rerun", 10, 0), ("schedule", 30, 0), ("schedule", 20, 0), ("backfill", 5, 1)]


def test_priority_comes_first_then_the_present_and_then_the_past(tmp_path):
    columns = "id, slot, job, state, cause, scheduled_at, priority"
    with contextlib.closing(schema.open_for_writing(str(tmp_path / JOURNAL), 1)) as db:
        for number, row in enumerate(WAITING, 1):
            values = number, *row
            db.execute(
                f"INSERT INTO runs ({columns}) VALUES (?1, ?1, 'a', 'queued', ?2, ?3, ?4)", values
            )
    with Connection(str(tmp_path)) as connection:
        assert [entry.run.id for entry in read_queue(connection).entries] == [4, 3, 2, 1]
