"""What a scheduler starts from: the journal, and the bookmark that says what it lacks."""

import contextlib
import sqlite3
import time
from collections.abc import Sequence
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.journal.bookmark import Bookmark
from pycron.journal.reader import Journal, open_for_reading
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.state import Records, Unrecorded


class Recovered(NamedTuple):
    records: Records = Records()
    next_id: int = 1
    outbox: Sequence[tuple[str, str]] = ()
    scheduler: SchedulerInfo = SchedulerInfo()
    cluster: ClusterInfo = ClusterInfo()
    unrecorded: Unrecorded | None = None
    bookmark: Bookmark = Bookmark()


def time_based_id() -> int:
    """Above any id that counting could have reached, for when the last one cannot be known."""
    return max(1, int((time.time() - 1_767_225_600) * 100))


def recover(journal: Journal, bookmark: Bookmark) -> Recovered:
    records, next_id = journal.open_records(), journal.last_id() + 1
    return Recovered(
        records=records,
        next_id=max(next_id, bookmark.next_id),
        outbox=journal.outbox(),
        scheduler=journal.scheduler(),
        cluster=journal.cluster(),
        unrecorded=bookmark.unrecorded(next_id, records.runs, journal.queue.everything()),
        bookmark=bookmark,
    )


def salvage(path: str, bookmark: Bookmark) -> Recovered:
    """Pauses, marks and waiting runs still count when a journal is full, locked or damaged."""
    recovered = Recovered(next_id=bookmark.next_id, bookmark=bookmark)
    for frozen in (False, True):
        with (
            contextlib.suppress(sqlite3.Error, PycronError),
            Journal(open_for_reading(path, frozen=frozen), is_live=True) as journal,
        ):
            recovered = recover(journal, bookmark)
            if not frozen:
                return recovered
    return recovered._replace(next_id=max(recovered.next_id, time_based_id()))
