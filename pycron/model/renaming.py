"""Rewrites records for jobs that an edit has given new names.

Each method that is named after a kind of record returns such a record, with the new names in it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pycron.model.concern import Concern
from pycron.model.history import Note
from pycron.model.ledger import Ledger, Stretch
from pycron.model.reason import Reason
from pycron.model.replay import Replay, Replays
from pycron.model.run import Run
from pycron.model.slot import Slot
from pycron.model.state import JobState, Rename


class Renaming(NamedTuple):
    """Gives a record the new name of its own job, and of any job that it waits for or blames."""

    names: Mapping[str, str]  # the new ones, by the old

    @classmethod
    def in_steps(cls, renames: Iterable[Rename]) -> Iterator["Renaming"]:
        """Group a series of renames into renamings, which the caller applies one after another.

        A `Renaming` looks each name up only once. So a chain, such as a to b and then b to c, takes
        two of them, while unrelated renames share one.
        """
        names: dict[str, str] = {}
        new_names: set[str] = set()
        for old, new in renames:
            depends_on_earlier_rename = old in new_names or old in names
            if depends_on_earlier_rename:
                yield cls(names)
                names, new_names = {}, set()
            names[old] = new
            new_names.add(new)
        if names:
            yield cls(names)

    def name(self, old: str) -> str:
        """Return a job's new name, or its old one if it keeps that."""
        return self.names.get(old, old)

    def run(self, run: Run) -> Run:
        """Return the run with the new names, or the very same object if none applies."""
        job = self.name(run.job)
        waited = self._reason(run.waited)
        reason = self._reason(run.reason)
        is_same = job == run.job and waited is run.waited and reason is run.reason
        return run if is_same else run._replace(job=job, waited=waited, reason=reason)

    def slot(self, slot: Slot) -> Slot:
        return slot._replace(job=self.names[slot.job]) if slot.job in self.names else slot

    def note(self, note: Note) -> Note:
        return note._replace(job=self.names[note.job]) if note.job in self.names else note

    def state_contents(self, state: JobState) -> JobState:
        """Rename the jobs that a state's concerns, ledger and replays mention.

        `state.job` is not changed: a renamed job's state is moved to the new name separately.
        """
        if state.watch:
            concerns = tuple(map(self._concern, state.watch.concerns))
            state = state._replace(watch=state.watch._replace(concerns=concerns))
        if state.ledger:
            state = state._replace(ledger=self._ledger(state.ledger))
        if state.replays:
            backfill = state.replays.backfill and self._replay(state.replays.backfill)
            others = tuple(map(self._replay, state.replays.others))
            state = state._replace(replays=Replays(backfill, others))
        return state

    def _reason(self, reason: Reason | None) -> Reason | None:
        """Return a reason with the new name of the job that it mentions, if that has one."""
        if reason is None or reason.details.get("job") not in self.names:
            return reason
        return reason.why(**{**reason.details, "job": self.name(str(reason.details["job"]))})

    def _concern(self, concern: Concern) -> Concern:
        entry = concern.entry and concern.entry._replace(run=self.run(concern.entry.run))
        return concern._replace(job=concern.job and self.name(concern.job), entry=entry)

    def _stretches(self, stretches: tuple[Stretch, ...]) -> tuple[Stretch, ...]:
        return tuple(each._replace(reason=self._reason(each.reason)) for each in stretches)

    def _ledger(self, ledger: Ledger) -> Ledger:
        above = ledger.listed_under and self.name(ledger.listed_under)
        return ledger._replace(stretches=self._stretches(ledger.stretches), listed_under=above)

    def _replay(self, replay: Replay) -> Replay:
        """Rename the jobs in a replay's history.

        The schedules in `replay.timings` keep the old job names. An `H` in a schedule picks its
        time by a hash of the job's name, so a new name would move the replay's slots.
        """
        history = tuple(
            each._replace(job=self.name(each.job), stretches=self._stretches(each.stretches))
            for each in replay.history
        )
        return replay._replace(history=history)
