"""Which starts are forced to disk, since a power cut could make them happen again."""

from types import SimpleNamespace

import pytest

from pycron.core.actions import Start
from pycron.journal.batch import Batch
from pycron.model.run import Cause, Run
from pycron.recording.gate import Gate
from tests.simulation.world import NOON, job, load


@pytest.mark.parametrize(
    ("cause", "is_forced"),
    [
        (Cause.SCHEDULE, False),
        (Cause.AFTER, False),
        (Cause.CATCH_UP, True),
        (Cause.RERUN, True),
        (Cause.BACKFILL, True),
    ],
)
def test_a_start_of_a_past_slot_is_forced_to_disk(cause, is_forced):
    journal = SimpleNamespace(batch=Batch(), flush=lambda timeout: None, written=0, flushed=0)
    start = Start(Run(1, 1, "a", NOON, cause=cause), load(job("a", "@daily"))["a"])
    assert Gate(journal, is_alone=True).admit([start], print) == [start]
    assert journal.batch.must_last is is_forced
