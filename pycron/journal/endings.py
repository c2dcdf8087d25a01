"""How runs ended on this node, kept until the cluster confirms that it has heard of them.

If the scheduler is restarted before that confirmation, it can then report the endings again.
"""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from pycron.model import named
from pycron.model.evidence import NO_EVIDENCE, Evidence
from pycron.model.ledger import Values
from pycron.model.process import Exit
from pycron.model.reason import Reason
from pycron.model.run import RunState

PREFIX = "ending:"  # begins their names in the table `facts`


class HeldEnding(NamedTuple):
    """Describes how a run ended, with all that is needed to report that again."""

    run: int
    at: float
    state: RunState
    reason: Reason | None = None
    exit: Exit = Exit()
    tail: str = ""  # the last bytes of its output, as Latin-1
    printed_tail: str | None = None  # `tail` without the text from log files, if it has any
    evidence: Evidence = NO_EVIDENCE  # what was seen in its output and files
    outputs: Values | None = None  # what it hands on to the jobs that follow it


def write(db: sqlite3.Connection, endings: Mapping[int, HeldEnding | None]) -> None:
    """Store each run's ending in the key-value table `facts`.

    A value of None means that the cluster has confirmed the ending, which is then deleted.
    """
    for run, ending in endings.items():
        if ending:
            db.execute("REPLACE INTO facts VALUES (?, ?)", (f"{PREFIX}{run}", named.dumps(ending)))
        else:
            db.execute("DELETE FROM facts WHERE name = ?", (f"{PREFIX}{run}",))
