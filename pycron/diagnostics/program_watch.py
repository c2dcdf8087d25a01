"""Noticing that a job's program has gone, long before the job's next slot."""

from collections.abc import Callable, Mapping
from functools import partial

from pycron.clock import NEVER, Now, scaled
from pycron.core.actions import Report
from pycron.core.core import Node
from pycron.diagnostics.program_survey import Sighting, Survey
from pycron.journal.programs import Loss, ProgramRecord
from pycron.model.concern import Fault, Trouble
from pycron.model.job import Job, definition_of
from pycron.model.run import SUCCEEDED, Run
from pycron.model.state import JobState
from pycron.runtime.part import Part
from pycron.runtime.worker import start_thread
from pycron.text import listing

FIRST_LOOK = scaled(60)
BETWEEN_LOOKS = scaled(50 * 60)
SECOND_LOOK = scaled(5 * 60)  # after a miss, and for as long as a program stays away
BETWEEN_NOTES = scaled(30 * 60)  # of one job's successes
_NOTE_DELAY = 0.1  # so that runs which end together are noted together
_MOST_FAULTS = 20
_MOST_NAMED = 5

Sightings = Mapping[str, Sighting]  # by position, of the programs that were not found sound


class ProgramWatch(Part):
    """Notes the programs of jobs that succeed, looks at them now and then, and words the faults.

    All that touches a file is left to the survey, on a thread that lasts for one round.
    """

    def __init__(
        self,
        survey: Survey,
        *,
        node: Node,
        here: str,
        jobs: Callable[[], Mapping[str, Job]],
        state_of: Callable[[str], JobState],
        store: Callable[[str, ProgramRecord | None], None],
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self._survey = survey
        self._node = node
        self._here = here  # in a cluster, the words that name this node
        self._current_jobs = jobs
        self._state_of = state_of
        self._store = store
        self._post = post
        self._jobs: Mapping[str, Job] = {}
        self._records: dict[str, ProgramRecord] = {}
        self._successes: dict[str, Run] = {}  # that are still to be noted
        self._noted_at: dict[str, float] = {}
        # The jobs that need a second look, each with when its programs were first missed.
        self._missed: dict[str, dict[str, float]] = {}
        self._note_at = NEVER
        self._look_at = NEVER
        self._look_again_at = NEVER
        self._is_surveying = False
        self.faults: Mapping[str, Fault] = {}

    def begin(self, stored: Mapping[str, ProgramRecord], now: Now) -> None:
        """Take over the last scheduler's records. Its faults hold until a look says otherwise."""
        self._records = dict(stored)
        self._missed = {name: {} for name, record in stored.items() if record.losses}
        self._look_at = now.monotonic + FIRST_LOOK
        self._take_jobs()

    def restate(self) -> None:
        for name, record in self._records.items():
            self._store(name, record)

    def ended(self, report: Report) -> None:
        run = report.entry.run
        if (
            run.state is not SUCCEEDED
            or run.owner != self._node.token
            or run.is_task
            or run.is_trial
        ):
            return
        since_noted = abs((run.ended_at or 0) - self._noted_at.get(run.job, NEVER))
        if since_noted >= BETWEEN_NOTES or run.job in self._missed:
            self._noted_at[run.job] = run.ended_at or 0
            self._successes[run.job] = run

    def deadline(self, now: Now) -> float:
        if self._is_surveying:
            return NEVER
        if self._current_jobs() is not self._jobs:
            return 0
        if self._successes and self._note_at == NEVER:
            self._note_at = now.monotonic + _NOTE_DELAY
        return min(self._note_at, self._look_at, self._look_again_at)

    def work(self, now: Now) -> None:
        if self._current_jobs() is not self._jobs:
            self._take_jobs()
        due: list[str] = []
        if self._look_at <= now.monotonic:
            self._look_at = now.monotonic + BETWEEN_LOOKS
            due = list(self._records)
        elif self._look_again_at <= now.monotonic:
            due = list(self._missed)
        if self._look_again_at <= now.monotonic:
            self._look_again_at = NEVER
        successes = [run for name, run in self._successes.items() if name in self._jobs]
        due = [name for name in due if name not in self._successes]
        self._successes = {}
        self._note_at = NEVER
        if successes or due:
            self._start_round(successes, due, now)

    def _take_jobs(self) -> None:
        """Drop the jobs that no longer run here, and have a look show which others were edited."""
        self._jobs = self._current_jobs()
        self._follow_renames()
        self._survey.forget_jobs()
        self._noted_at = {}
        for name in list(self._records):
            job = self._jobs.get(name)
            if not (job and job.options.enabled and self._node.tags.issuperset(job.options.tags)):
                self._missed.pop(name, None)
                self._put(name, None)
        if self._missed:
            self._look_again_at = 0
        self._word_faults()

    def _follow_renames(self) -> None:
        """Give the record of a job that has gone to one that differs from it only in its name."""
        gone = {
            each.definition: name for name, each in self._records.items() if name not in self._jobs
        }
        for job in self._jobs.values() if gone else ():
            if job.name not in self._records and (old := gone.pop(definition_of(job).digest, None)):
                self._put(job.name, self._records[old])
                if old in self._missed:
                    self._missed[job.name] = self._missed[old]

    def _start_round(self, successes: list[Run], due: list[str], now: Now) -> None:
        noted: dict[str, ProgramRecord | None] = {}
        seen: dict[str, Sightings | None] = {}

        def survey() -> None:
            # The loop changes neither the jobs nor the records until it has the answer.
            try:
                for run in successes:
                    old = self._records.get(run.job)
                    noted[run.job] = self._survey.note(self._jobs[run.job], run, old)
                for name in due:
                    seen[name] = self._survey.look(self._jobs[name], self._records[name])
            finally:
                self._survey.forget_files()
                self._post(partial(self._end_round, noted, seen, now))

        self._is_surveying = True
        try:
            start_thread("programs", survey)
        except RuntimeError:  # no thread is to be had, so this round is left out
            self._end_round(noted, seen, now)

    def _end_round(
        self,
        noted: Mapping[str, ProgramRecord | None],
        seen: Mapping[str, Sightings | None],
        began: Now,
    ) -> None:
        self._is_surveying = False
        for name, record in noted.items():
            if not (record and record.losses):
                self._missed.pop(name, None)
            self._put(name, record)
        for name, sightings in seen.items():
            if sightings is None:
                self._missed.pop(name, None)
                self._put(name, None)
            elif sightings or name in self._missed:
                self._take_sightings(name, sightings, began)
        if self._missed:
            self._look_again_at = min(self._look_again_at, began.monotonic + SECOND_LOOK)
        self._word_faults()

    def _take_sightings(self, name: str, sightings: Sightings, now: Now) -> None:
        """Turn a first miss into a second look, and a second miss into a loss."""
        record = self._records[name]
        lost = {loss.position: loss for loss in record.losses if loss.position in sightings}
        earlier = self._missed.pop(name, {})
        missed = {position: earlier[position] for position in earlier if position in sightings}
        for position, (verdict, program) in sightings.items():
            if not verdict.is_miss:
                continue
            if position in lost:
                lost[position] = lost[position]._replace(program=program, problem=verdict.value)
            elif self._is_failing(name):  # which has been said already
                missed.pop(position, None)
            elif missed.setdefault(position, now.monotonic) + SECOND_LOOK <= now.monotonic:
                lost[position] = Loss(position, program, verdict.value, now.wall)
        if missed or lost:
            self._missed[name] = missed
        self._put(name, record._replace(losses=tuple(lost.values())))

    def _is_failing(self, name: str) -> bool:
        concerns = self._state_of(name).concerns
        return any(
            each.kind is Trouble.FAILING and each.is_open and not each.is_guard for each in concerns
        )

    def _put(self, name: str, record: ProgramRecord | None) -> None:
        if record == self._records.get(name):
            return
        if record:
            self._records[name] = record
        else:
            del self._records[name]
        self._store(name, record)

    def _word_faults(self) -> None:
        """Make one fault of each program. The oldest come first, so that none is pushed out."""
        losses = [(loss, name) for name in self._missed for loss in self._records[name].losses]
        losses.sort(key=lambda each: (each[0].since, each[0].program, each[1]))
        problems: dict[str, str] = {}
        jobs: dict[str, set[str]] = {}
        for loss, name in losses:
            problems.setdefault(loss.program, loss.problem)
            jobs.setdefault(loss.program, set()).add(name)
        self.faults = {
            f"program {program}{self._here}": self._fault(program, problems[program], jobs[program])
            for program in list(problems)[:_MOST_FAULTS]
        }

    def _fault(self, program: str, problem: str, jobs: set[str]) -> Fault:
        names = sorted(jobs)[:_MOST_NAMED]
        if len(jobs) > _MOST_NAMED:
            names.append(f"{len(jobs) - _MOST_NAMED:,} more")
        return Fault(
            f"the program {program}{self._here} {problem}; it is needed by {listing(names)}"
        )
