"""Which programs in each job's command existed when the job last worked.

After a restart, the scheduler uses this to notice that a program has gone missing.
"""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from pycron.model import named

PREFIX = "programs:"  # begins their names in the table `facts`


class Loss(NamedTuple):
    """Describes a program that two checks have failed to find."""

    position: str  # where the job names it: "COMMAND.WORD", as two indexes
    program: str  # as it is shown
    problem: str
    since: float


class ProgramRecord(NamedTuple):
    """Lists one job's programs, by their positions in its command.

    Their paths are not stored, because a path may hold a secret, and a deploy may rightly change
    it.
    """

    definition: int  # the digest of the job's definition, to which the positions refer
    positions: tuple[str, ...] = ()
    losses: tuple[Loss, ...] = ()


def write(db: sqlite3.Connection, records: Mapping[str, ProgramRecord | None]) -> None:
    """Store each job's record in the key-value table `facts`, or delete it if the value is None."""
    for job, record in records.items():
        if record:
            db.execute("REPLACE INTO facts VALUES (?, ?)", (PREFIX + job, named.dumps(record)))
        else:
            db.execute("DELETE FROM facts WHERE name = ?", (PREFIX + job,))
