"""Open concerns, as every reader sees them."""

import contextlib
import shlex
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.errors import PycronError
from pycron.journal.bookmark import Bookmark
from pycron.model.concern import Concern, Trouble
from pycron.model.requests import GetConcerns
from pycron.schedule.zones import Zone

_RANK = {kind: rank for rank, kind in enumerate(Trouble)}


class ConcernView(NamedTuple):
    """An open concern, with the zone that its times are shown in."""

    stored: Concern  # for the client
    zone: Zone

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def job(self) -> str | None:
        return self.stored.job

    @property
    def reason(self) -> str:
        return self.stored.words

    @property
    def since(self) -> float:
        return self.stored.since

    @property
    def is_quiet(self) -> bool:
        return self.stored.is_quiet

    @property
    def is_of_task(self) -> bool:
        return self.stored.is_of_task

    @property
    def run(self) -> int | None:
        return self.stored.entry.run.id if self.stored.entry else None

    @property
    def sentence(self) -> str:
        return f"{self.job} is {self.kind}: {self.reason}" if self.job else self.reason

    def next_command(self, *flags: str) -> str:
        """Return the command that names its cause, quoted for a shell."""
        entry = self.stored.entry
        job = self.job
        if job is None:
            return shlex.join(["pycron", "events", *flags])
        if entry and self.kind == Trouble.SLOW:
            return shlex.join(["pycron", "logs", "--run", str(entry.run.id), *flags])
        if entry and self.kind == Trouble.LATE:
            flags = ("--at", self.zone.iso(int(entry.run.scheduled_at)), *flags)
        words = [*flags, "--", job] if job.startswith("-") else [job, *flags]
        return shlex.join(["pycron", "why", *words])

    def to_json(self) -> dict[str, Any]:
        return self.stored.to_json(self.zone)


def open_concerns(connection: Connection) -> list[ConcernView]:
    """List the open concerns by kind and then newest first, with the quiet ones last."""
    found = sorted(
        _current(connection), key=lambda each: (each.is_quiet, _RANK[each.kind], -each.since)
    )
    return [ConcernView(each, connection.zone_of(each.job)) for each in found]


def _current(connection: Connection) -> list[Concern]:
    """Read the concerns from the journal, or while that is behind, ask the scheduler."""
    folder = None if connection.mirror else connection.folder
    if folder and Bookmark.read(folder).backlog.since:
        with contextlib.suppress(PycronError):
            return connection.ask(GetConcerns()).concerns
    return connection.journal.concerns()
