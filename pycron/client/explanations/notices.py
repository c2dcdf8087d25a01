"""What to say beside an answer that would otherwise mislead."""

import contextlib
import time

from pycron.client.connection import Connection
from pycron.client.names import abridged
from pycron.client.queries.stopping import stop_under_way
from pycron.errors import PycronError
from pycron.journal.bookmark import Bookmark
from pycron.journal.reader import Journal
from pycron.model.run import FOREVER
from pycron.units import rough_duration

_BRIEF_LAG = 1.0


def all_notices(connection: Connection) -> list[str]:
    """Say all that a list of the jobs would not show."""
    found = (
        lag_notice(connection),
        stop_notice(connection),
        pause_notice(connection),
        _removal_notice(connection.journal),
    )
    return [notice for notice in found if notice]


def stop_notice(connection: Connection) -> str | None:
    """Say that the scheduler is stopping, if it is."""
    stop = stop_under_way(connection)
    if not stop:
        return None
    sentence = stop.sentence
    return f"{sentence[0].upper()}{sentence[1:]}."


def pause_notice(connection: Connection) -> str | None:
    """Say that everything is paused, if it is."""
    until = connection.journal.switch().paused_until or 0
    if until <= time.time():
        return None
    end = "`pycron resume --all`" if until >= FOREVER else connection.zone.iso(until)
    return f"Everything is paused until {end}, except what is asked for by hand"


def lag_notice(connection: Connection) -> str | None:
    """Say that an answer is out of date, if the journal is not being written."""
    if connection.mirror or not connection.folder:
        return None
    with contextlib.suppress(PycronError):  # the question itself reports a journal's fault
        if waiting := connection.upgrade_wait():
            return f"This node's journal is out of date, since {waiting}"
    since = Bookmark.read(connection.folder).backlog.since
    if not since or time.time() - since < _BRIEF_LAG:
        return None
    gap = f"The journal has recorded nothing for {rough_duration(time.time() - since)}"
    return f"{gap}, so this is out of date; see `pycron health`"


def _removal_notice(journal: Journal) -> str | None:
    """Name the jobs that still run although they were removed, which a list would hide."""
    if not (names := journal.jobs.removed_but_running() if journal.is_live else []):
        return None
    return f"Removed, but still running: {abridged(names)}; see `pycron ps`"
