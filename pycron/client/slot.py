"""The slot that a run belongs to."""

from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.runs import RunView, view_of
from pycron.journal.reader import Journal
from pycron.model.pipeline import Values
from pycron.model.run import REPLAYS, Run
from pycron.model.slot import Slot

_MAX_RUNS = 100


class SlotRuns(NamedTuple):
    """A slot's attempts, shards and reruns, oldest first: some of `total`, if it has many."""

    runs: list[RunView]
    total: int
    inputs: Values
    outputs: Values


def slot_of(connection: Connection, run: Run) -> SlotRuns:
    """Gather the runs and the values of the slot that this run belongs to."""
    journal = connection.journal
    own = journal.slot(run.slot)
    slots = _same_time(journal, run)
    passed = [slot.id for slot in slots if slot.reason]
    ran = journal.slots.runs_of([run.slot, *(slot.id for slot in slots)])
    ids = list(dict.fromkeys([run.id, *passed, *ran]))
    return SlotRuns(
        runs=[view_of(connection, each) for each in journal.runs_by_id(ids[:_MAX_RUNS])],
        total=len(ids),
        inputs=(own and own.inputs) or {},
        outputs=(own and own.outputs) or {},
    )


def _same_time(journal: Journal, run: Run) -> list[Slot]:
    """Find the slots that repeat this run's, or that it repeats.

    A trigger that only falls in the same second is another slot, and is left out.
    """
    if run.is_task:
        return []
    slots = journal.slots.at(run.job, run.scheduled_at)
    return [slot for slot in slots if run.cause in REPLAYS or slot.cause in REPLAYS]
