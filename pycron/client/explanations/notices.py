"""Builds the notices that are shown beside an answer that would otherwise mislead.

The journal is the scheduler's history, which answers are read from. The bookmark is a small file
beside it, in which the scheduler notes since when it has been unable to write the journal.
"""

import contextlib
import time

from pycron.client.connection import Connection
from pycron.client.names import abridged
from pycron.client.queries.stopping import stop_under_way
from pycron.errors import PycronError
from pycron.journal.bookmark import Bookmark
from pycron.journal.reader import Journal
from pycron.model.filters import Period
from pycron.model.history import Topic
from pycron.model.run import FOREVER
from pycron.model.scheduler import SchedulerInfo
from pycron.units import rough_duration

_BRIEF_LAG = 1.0  # seconds; a shorter one is not worth a notice


def all_notices(connection: Connection) -> list[str]:
    """Return every notice that applies: a lagging journal, a stop, a pause, removed jobs."""
    found = (
        lag_notice(connection),
        stop_notice(connection),
        pause_notice(connection),
        _removal_notice(connection.journal),
    )
    return [notice for notice in found if notice]


def stop_notice(connection: Connection) -> str | None:
    """Return a notice if the scheduler is stopping."""
    stop = stop_under_way(connection)
    if not stop:
        return None
    sentence = stop.sentence
    return f"{sentence[0].upper()}{sentence[1:]}."


def pause_notice(connection: Connection) -> str | None:
    """Return a notice if everything is paused."""
    until = connection.journal.global_pause().paused_until or 0
    if until <= time.time():
        return None
    end = "`pycron resume --all`" if until >= FOREVER else connection.zone.iso(until)
    return f"Everything is paused until {end}, except what is asked for by hand"


def load_error_notice(connection: Connection) -> str | None:
    """Return a heading for the errors in the scheduler's crontabs, or None if there are none.

    The heading says what became of the jobs. Either the scheduler refused a whole edit and kept the
    previous version, or it loaded what it could and left the rest out.
    """
    scheduler = connection.scheduler
    if not scheduler.errors:
        return None
    if not connection.is_live():
        return "Before it stopped, the scheduler found these errors in its files."
    if _was_reload_refused(connection.journal, scheduler):
        return "An edit is not loaded, and the last good version still runs."
    return "Lines or files that have an error are not loaded."


def _was_reload_refused(journal: Journal, scheduler: SchedulerInfo) -> bool:
    """Say whether the scheduler's present errors made it refuse to reload a file.

    Only the journal's note of the refusal shows that, and the note quotes just the first error.
    """
    first_error = scheduler.errors[0]
    since_start = Period(scheduler.started_at or 0)
    refusals = journal.periods.notes(since_start, topics=[Topic.REFUSED])
    return any(first_error in note.text for _, note in refusals)


def lag_notice(connection: Connection) -> str | None:
    """Return a notice if answers are out of date because the journal is not being written."""
    if connection.mirror or not connection.folder:  # a mirror is synced whenever it is opened
        return None
    with contextlib.suppress(PycronError):  # if the journal is broken, the caller's query says so
        waiting = connection.upgrade_wait()
        if waiting:
            return f"This node's journal is out of date, since {waiting}"
    since = Bookmark.read(connection.folder).backlog.since
    if not since or time.time() - since < _BRIEF_LAG:
        return None
    gap = f"The journal has recorded nothing for {rough_duration(time.time() - since)}"
    return f"{gap}, so this is out of date; see `pycron health`"


def _removal_notice(journal: Journal) -> str | None:
    """Return a notice if removed jobs are still running, since a list of jobs hides them."""
    names = journal.jobs.removed_but_running() if journal.is_live else []
    if not names:
        return None
    return f"Removed, but still running: {abridged(names)}; see `pycron ps`"
