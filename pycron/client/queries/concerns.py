"""Builds the views of open concerns: the problems that `pycron status` and the dashboard show.

A slot is one time at which a job was due. It is owed while its work is undone, until a command such
as `rerun` settles it. A quiet concern does not call for attention. A suspect run succeeded, but
shows a sign that it did not work. A guard is a test at the start of a command, which may say that
there is nothing to do. A concern with no job is the scheduler's own. `flags` are added to the
suggested commands, so that they reach the same scheduler.
"""

import contextlib
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.owed import NOTHING_OWED, HeldUp, Ledgers, OwedWork, command_for, some_of
from pycron.client.queries.runs import GUARD_SAID_NO
from pycron.errors import PycronError
from pycron.journal.bookmark import Bookmark
from pycron.model.concern import Concern, Trouble
from pycron.model.evidence import NO_LESSON
from pycron.model.ledger import slot_time
from pycron.model.reason import Why
from pycron.model.requests import GetConcerns
from pycron.schedule.zones import Zone

_RANK = {kind: rank for rank, kind in enumerate(Trouble)}
_KINDS_THAT_OWE_SLOTS = (Trouble.FAILING, Trouble.LATE)


class ConcernView(NamedTuple):
    """Shows an open concern, with what its job owes and the jobs that it holds up."""

    stored: Concern
    zone: Zone
    owed: OwedWork = NOTHING_OWED
    held_up: Sequence[HeldUp] = ()
    followers: Sequence[str] = ()  # the jobs that run after this job, if its run is suspect

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def label(self) -> str:
        """Return the word to show for it: its kind, or "guard said no" in place of "failing"."""
        return GUARD_SAID_NO if self.is_guard else self.kind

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
    def is_guard(self) -> bool:
        return self.stored.is_guard

    @property
    def is_of_task(self) -> bool:
        return self.stored.is_of_task

    @property
    def run(self) -> int | None:
        """Return the id of the run that the concern is about, if there is one."""
        return self.stored.run_id

    @property
    def sentence(self) -> str:
        return f"{self.job} is {self.kind}: {self.reason}" if self.job else self.reason

    @property
    def outage(self) -> str | None:
        """Return the cause, such as a stopped scheduler, if the concern is about missed slots.

        Concerns with the same cause are shown as one row. A concern that keeps coming back (flaps)
        gets None, so that it has a row of its own.
        """
        reason = self.stored.reason
        is_missed = reason.why is Why.SLOT_MISSED and not self.stored.is_flapping
        return str(reason.details["cause"]) if is_missed else None

    @property
    def tally(self) -> str | None:
        """Return "N slots owed" if the job owes several. For one slot, the reason says enough."""
        return f"{self.owed.slots:,} slots owed" if self.owed.slots > 1 else None

    def settling_command(self, *flags: str) -> str | None:
        """Return the command that settles the job's owed slots, quoted for a shell."""
        words = self.owed.command(self.zone, flags)
        return shlex.join(words) if words else None

    @property
    def suspect_slot(self) -> str | None:
        """Return the time of a suspect run's slot as `--at` takes it, if there is one."""
        entry = self.stored.entry
        is_suspect = self.kind == Trouble.SUSPECT and not self.stored.cleared_at
        return slot_time(entry.run.scheduled_at, self.zone) if entry and is_suspect else None

    def repeating_command(self, *flags: str) -> str | None:
        """Return the command that runs a suspect run's slot again, quoted for a shell."""
        if not (self.job and self.suspect_slot):
            return None
        return shlex.join(command_for("rerun", self.job, ("--at", self.suspect_slot, *flags)))

    @property
    def repeating_caution(self) -> str | None:
        """Return a warning to read before repeating a suspect run, if one is needed."""
        return f"a rerun does not repeat {some_of(self.followers)}" if self.followers else None

    def teaching_command(self, *flags: str) -> str | None:
        """Return the command that declares a suspect run normal, quoted for a shell."""
        # `lesson` holds the signs that made the run suspect, which `ack --normal` would accept.
        has_something_to_accept = self.stored.lesson != NO_LESSON and not self.stored.cleared_at
        if self.job is None or not has_something_to_accept:
            return None
        return shlex.join(command_for("ack", self.job, ("--normal", *flags)))

    def next_command(self, *flags: str) -> str:
        """Return the command to run next to find the concern's cause, quoted for a shell."""
        entry = self.stored.entry  # the run, or the missed slots, that it is about
        job = self.job
        if job is None:
            return shlex.join(["pycron", "events", *flags])
        if entry and self.kind == Trouble.SLOW:
            return shlex.join(["pycron", "logs", "--run", str(entry.run.id), *flags])
        if entry and self.kind == Trouble.LATE:
            flags = ("--at", self.zone.iso(int(entry.run.scheduled_at)), *flags)
        return shlex.join(command_for("why", job, flags))

    def to_json(self, flags: Sequence[str] = ()) -> dict[str, Any]:
        return self.stored.to_json(self.zone) | {
            "settle": self.owed.command(self.zone, flags),
            "owed": self.owed.slots,
            "repeats": list(self.owed.repeats),
            "held_up": [each._asdict() for each in self.held_up],
        }


def open_concerns(connection: Connection) -> list[ConcernView]:
    """List the open concerns by kind and then newest first, with the quiet ones last.

    They come from the journal, unless it is behind. Then the scheduler is asked for them.
    """
    concerns = _ask_if_journal_is_behind(connection)
    journal = connection.journal  # only now, since asking closes the journal and this reopens it
    job_states = journal.watched()  # the job states that may hold concerns
    if concerns is None:  # the journal is up to date, or the scheduler did not answer
        concerns = journal.concerns(job_states)
    return view_concerns(connection, concerns, Ledgers(journal, job_states))


def view_concerns(
    connection: Connection, concerns: Iterable[Concern], ledgers: Ledgers
) -> list[ConcernView]:
    """Sort open concerns by urgency, and add to each what is shown beside it.

    A view shows the slots that the concern's job owes, the other jobs that this job holds up, and
    the jobs that run after a suspect run. If a job has several concerns, only the first gets the
    held-up jobs, so that they are listed once.
    """
    views = []
    seen = set()
    for concern in sorted(concerns, key=lambda each: _urgency(each, ledgers)):
        job = concern.job
        view = ConcernView(concern, connection.zone_of(job))
        if job and not concern.is_of_task:
            owed = ledgers.owed_by(job) if concern.kind in _KINDS_THAT_OWE_SLOTS else NOTHING_OWED
            held_up = () if job in seen else ledgers.held_up_by(job)
            followers = ledgers.followers_of(job) if concern.kind is Trouble.SUSPECT else ()
            view = view._replace(owed=owed, held_up=held_up, followers=followers)
            seen.add(job)
        views.append(view)
    return views


def _urgency(concern: Concern, ledgers: Ledgers) -> tuple[bool, int, int, float]:
    """Return a sort key: loud before quiet, then by kind, and then newest first.

    If late job A needs late job B, then B is listed before A, since B must be settled first.
    """
    order = ledgers.settling_order(concern.job) if concern.kind is Trouble.LATE else 0
    return concern.is_quiet, _RANK[concern.kind], order, -concern.since


def _ask_if_journal_is_behind(connection: Connection) -> list[Concern] | None:
    """Ask the scheduler for its concerns if the journal is behind. Otherwise return None."""
    folder = None if connection.mirror else connection.folder
    # The bookmark is a file in which the scheduler notes since when it cannot write the journal.
    is_journal_behind = folder and Bookmark.read(folder).backlog.since
    if is_journal_behind:
        with contextlib.suppress(PycronError):
            return connection.ask(GetConcerns()).concerns
    return None
