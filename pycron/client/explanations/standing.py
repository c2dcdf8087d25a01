"""Finds and words the standing of one slot (a time at which a job was due), for `pycron why`.

A slot is open, done, excused (it need not run), owed (its work is undone) or settled (undone, but
no longer owed). A job's ledger lists what it still owes, in stretches of slots that ended alike.
"""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView
from pycron.client.queries.owed import NOTHING_OWED, Ledgers, OwedWork
from pycron.client.queries.pipeline import graph_of
from pycron.client.queries.standings import slot_at
from pycron.model.ledger import find
from pycron.model.settling import Settlement, slots_to_rerun
from pycron.model.standing import Standing
from pycron.schedule.zones import Zone


class SlotStanding(NamedTuple):
    """Holds a slot's standing and, if the slot is owed, all that its job owes."""

    standing: Standing
    owed: OwedWork = NOTHING_OWED
    is_later_done: bool = False  # a later slot of the job is done

    def sentence(self, zone: Zone, flags: Sequence[str] = ()) -> str | None:
        """Return the standing as a sentence, or None for an open or a done slot.

        An open or a done slot needs no sentence, as the description of its runs says enough.
        `flags` are added to the command that the sentence suggests.
        """
        match self.standing:
            case Standing.EXCUSED:
                return "the slot is excused, so it is not owed"
            case Standing.SETTLED if self.is_later_done:
                return "the slot is settled: it is not done, but a later one is"
            case Standing.SETTLED:
                return "the slot is settled: it is not done, but it is no longer owed"
            case Standing.OWED:
                clauses = ["the slot is owed"]
                command = self.owed.command(zone, flags)
                if command:
                    clauses.append(f"`{shlex.join(command)}` settles it")
                if self.owed.caution:
                    clauses.append(self.owed.caution)
                return "; ".join(clauses)
        return None


def standing_of(connection: Connection, job: JobView, at: float) -> SlotStanding | None:
    """Return the standing of the job's slot at that time, or None if nothing is known of one.

    The ledger is up to date, but holds only some slots. For the others, use the journal's record,
    which says how the slot stood when it ended. If the record says "owed" but the ledger no longer
    counts the slot, it has been settled since.
    """
    journal = connection.journal
    ledger = job.stored.ledger_or_empty
    in_ledger = find(ledger.stretches, at)
    known = in_ledger or slot_at(journal, job.name, at)
    if known is None:
        return None
    is_later_done = job.stored.done_through > at
    if known.standing is not Standing.OWED:
        return SlotStanding(known.standing, is_later_done=is_later_done)
    # The ledger lists only the latest owed slots. For older owed slots it keeps just their number
    # (`older_owed`) and the time of the last (`older_through`).
    is_among_older_owed = ledger.older_owed and at <= ledger.older_through
    if in_ledger or is_among_older_owed:
        return SlotStanding(Standing.OWED, Ledgers(journal, [job.stored]).owed_by(job.name))
    return SlotStanding(Standing.SETTLED, is_later_done=is_later_done)


def is_all_that_rerun_runs(connection: Connection, job: JobView, at: float) -> bool:
    """Say whether a plain `rerun JOB` is the advised command, and would run only the slot `at`.

    If so, the dashboard highlights its button that runs this slot again, since the button does the
    same as the advised command.
    """
    journal = connection.journal
    owed = Ledgers(journal, [job.stored]).owed_by(job.name)
    if owed.settlement != Settlement("rerun", job.name):
        return False
    stretches = slots_to_rerun(graph_of(journal), job.name, job.stored.ledger_or_empty)
    return all(each.first == each.last == at for each in stretches)
