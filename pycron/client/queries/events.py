"""Reads the events in the journal: all that happened to the scheduler, other than runs."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.names import command_if_unnamed
from pycron.model.filters import NoteFilter, Period
from pycron.model.history import Note
from pycron.schedule.zones import Zone

_POLL_SECONDS = 0.2


class Event(NamedTuple):
    """Holds a note from the journal, with the zone that its time is shown in."""

    note: Note
    zone: Zone
    command: str  # "" unless the note is about a job that has only a generated name

    def to_json(self) -> dict[str, Any]:
        note = self.note
        at = self.zone.iso(note.at, "milliseconds")
        return {"at": at, "kind": note.kind, "job": note.job or None, "message": note.text}


def _event(connection: Connection, note: Note) -> Event:
    return Event(note, connection.zone, command_if_unnamed(connection, note.job))


def latest_events(
    connection: Connection, wanted: NoteFilter, offset: int, limit: int
) -> list[Event]:
    """Return a page of events, newest first."""
    notes = connection.journal.browsing.notes(wanted, offset, limit)
    return [_event(connection, note) for note in notes]


def read_events(
    connection: Connection,
    job: str | None,
    period: Period,
    limit: int | None,
    *,
    follow: bool = False,
) -> Iterator[Event]:
    """Yield the last `limit` events of a period, oldest first, and with `follow` each new one."""
    # The journal stores events as notes, numbered as they are written, which may not be by time.
    numbered = connection.journal.periods.notes(period, job)
    last_number = numbered[-1][0] if numbered else 0
    past = sorted((note for _, note in numbered), key=lambda note: note.at)
    if limit is not None:
        past = past[max(0, len(past) - limit) :]
    for note in past:
        yield _event(connection, note)
    while follow:
        time.sleep(_POLL_SECONDS)
        with connection:  # opens the journal afresh for each poll
            periods = connection.journal.periods
            if periods.last_note() < last_number:  # a new journal, whose numbers start again
                last_number = 0
            for number, note in periods.notes(period, job, last_number):
                last_number = number
                yield _event(connection, note)


def pruned_event_kinds(connection: Connection, period: Period) -> list[str]:
    """List the kinds of event that may have been pruned from that period."""
    return connection.journal.periods.pruned_kinds(period)
