"""Warnings for `pycron reload`, such as that a job inherits a pause or was removed while in use."""

import time
from collections.abc import Mapping

from pycron.core.edits import find_pairs, may_need_remarks, remarks
from pycron.core.state import State
from pycron.model.history import Note
from pycron.model.job import Job
from pycron.model.run import RUNNING

# The files are watched, so an edit may be loaded a moment before its author runs `pycron reload`.
# Its warnings are kept for this long, so that the author still sees them.
_SECONDS_KEPT = 60
_MOST_KEPT = 50


class ReloadWarnings:
    """Works out the warnings that a load will cause, in time for the reply to `pycron reload`.

    The core gives the same warnings, but in a cluster they would come too late for the reply.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._notes: list[Note] = []

    def predict(self, jobs: Mapping[str, Job]) -> None:
        """Work out the warnings that loading these jobs will cause, and keep them for `take`."""
        # These are copied, since in a cluster another thread changes them.
        states, runs = self._state.job_states.copy(), self._state.runs.copy()
        running_jobs = {run.job for run in runs.values() if run.state is RUNNING}
        now = time.time()
        if may_need_remarks(states, running_jobs, jobs, now):  # a quick check
            renamed = find_pairs(states, jobs)
            warnings = remarks(states, running_jobs, jobs, renamed, now)
            self._notes = (self._notes + warnings)[-_MOST_KEPT:]

    def take(self) -> list[str]:
        """Return the last minute's warnings, each once, and forget them."""
        recent = [note for note in self._notes if note.at > time.time() - _SECONDS_KEPT]
        self._notes = []
        return list(dict.fromkeys(f"warning: {note.job}: {note.text}" for note in recent))
