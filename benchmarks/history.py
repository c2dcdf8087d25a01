"""A journal that already holds many runs."""

import random
import time

from pycron.journal.batch import Batch
from pycron.journal.store import Store
from pycron.model.output import Chunk
from pycron.model.process import Exit
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.model.slot import Slot
from pycron.model.state import LETTERS, JobState, Records


def after_run(job_state, run):
    is_good = run.state == "succeeded"
    return job_state._replace(
        succeeded=job_state.succeeded + is_good,
        failed=job_state.failed + (not is_good),
        streak=0 if is_good else job_state.streak + 1,
        last_run=run.id,
        last_success=run.ended_at if is_good else job_state.last_success,
        recent=job_state.recent[-19:] + LETTERS[run.state],
    )


def write_history(box, names, count, gap=0.25):
    """Runs that end now, `gap` seconds apart, one in fifty of them failed."""
    box.state.mkdir()
    store, pick = Store(str(box.state / "journal.db"), Settings()), random.Random(count)
    job_states, batch, first = {}, Batch(), time.time() - count * gap - 10
    for number in range(1, count + 1):
        name, slot = names[(number - 1) % len(names)], int(first + number * gap)
        state = "failed" if pick.random() < 0.02 else "succeeded"
        where = {"id": number, "job": name, "scheduled_at": slot, "ended_at": slot + pick.random()}
        ending = Exit(code=int(state == "failed"), output_bytes=6)
        run = Run(**where, slot=number, state=state, started_at=slot, exit=ending)
        batch.add(Records(slots=[Slot(**where, outcome=state)], runs=[run]))
        batch.add_output([Chunk(number, 0, 1, b"hello\n")])
        job_states[name] = after_run(job_states.get(name) or JobState(name), run)
        if number % 50_000 == 0 or number == count:
            batch.add(Records(job_states=job_states.values()))
            store.write(batch)
            batch = Batch()
    store.close()
