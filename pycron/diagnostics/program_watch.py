"""Notices that a job's program has gone, long before the job's next slot.

When a job succeeds, its programs are recorded, each by its position in the command. They are then
checked from time to time. A program that cannot be run is checked again a few minutes later, since
a deploy may be replacing it. If it still cannot be run, it is a `Loss`, and is reported as a fault.

The `Survey` reads the files. A round is one batch of its work, which is done on a thread.
"""

from collections.abc import Callable, Mapping
from functools import partial

from pycron.clock import NEVER, Now, scaled
from pycron.core.actions import Report
from pycron.core.core import Node
from pycron.diagnostics.program_survey import ProgramStatus, Survey
from pycron.journal.programs import Loss, ProgramRecord
from pycron.model.concern import Fault, Trouble
from pycron.model.job import Job, definition_of
from pycron.model.run import SUCCEEDED, Run
from pycron.model.state import JobState
from pycron.runtime.part import Part
from pycron.runtime.worker import start_thread
from pycron.text import listing

FIRST_CHECK_DELAY = scaled(60)
CHECK_INTERVAL = scaled(50 * 60)
RECHECK_INTERVAL = scaled(5 * 60)  # for as long as a program cannot be run
RECORD_INTERVAL = scaled(30 * 60)  # between the successes of one job that are recorded
_RECORD_DELAY = 0.1  # so that runs which end together are recorded together
_MOST_FAULTS = 20
_MOST_JOBS_NAMED = 5

Statuses = Mapping[str, ProgramStatus]  # by position, of the programs not found to be runnable


class ProgramWatch(Part):
    """Records the programs of jobs that succeed, checks them now and then, and lists the faults.

    All that touches a file is left to the survey, on a thread that lasts for one round of work.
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
        """Set up an idle watch, which `begin` starts.

        `jobs` returns the loaded jobs. `store` writes a job's record to the journal, or deletes it
        for None. `post` lets the survey's thread hand a call to the scheduler's loop.
        """
        self._survey = survey
        self._node = node
        self._here = here  # in a cluster, the words that name this node
        self._current_jobs = jobs
        self._state_of = state_of
        self._store = store
        self._post = post
        self._jobs: Mapping[str, Job] = {}  # as of the last reload that was taken in
        self._records: dict[str, ProgramRecord] = {}  # this and the next three are by job
        self._successes: dict[str, Run] = {}  # the successful runs not yet recorded
        self._last_recorded_end: dict[str, float] = {}  # when the last recorded run ended
        # The jobs to check again. Each has, by position, when a program was first found missing.
        self._missing_since: dict[str, dict[str, float]] = {}
        # A round starts when any of these timers runs out. They are by the monotonic clock.
        self._record_successes_at = NEVER
        self._check_all_at = NEVER
        self._recheck_missing_at = NEVER
        self._is_surveying = False
        self.faults: Mapping[str, Fault] = {}

    def begin(self, stored: Mapping[str, ProgramRecord], now: Now) -> None:
        """Take over the last scheduler's records. Its faults hold until a check says otherwise."""
        self._records = dict(stored)
        # List the jobs with lost programs, so that they are rechecked. Their entries need no times,
        # since a time only serves to decide when a missing program becomes lost.
        self._missing_since = {name: {} for name, record in stored.items() if record.losses}
        self._check_all_at = now.monotonic + FIRST_CHECK_DELAY
        self._take_new_jobs()

    def restate(self) -> None:
        """Store every record again, for a journal that has been started afresh."""
        for name, record in self._records.items():
            self._store(name, record)

    def ended(self, report: Report) -> None:
        """After a job's run has succeeded on this node, queue its programs to be recorded.

        That reads files, so for a frequent job it is done only once in `RECORD_INTERVAL`.
        """
        run = report.entry.run
        has_succeeded_here = run.state is SUCCEEDED and run.owner == self._node.token
        if not has_succeeded_here or run.is_task or run.is_trial:
            return
        ended_at = run.ended_at or 0
        last_end = self._last_recorded_end.get(run.job)
        # `abs`, since the clock may have been put back.
        is_record_due = last_end is None or abs(ended_at - last_end) >= RECORD_INTERVAL
        if is_record_due or run.job in self._missing_since:  # a missing program may be back
            self._last_recorded_end[run.job] = ended_at
            self._successes[run.job] = run

    def deadline(self, now: Now) -> float:
        """Return when the next round is due. This also starts the timer for queued successes."""
        if self._is_surveying:
            return NEVER
        if self._were_jobs_reloaded():
            return 0
        if self._successes and self._record_successes_at == NEVER:
            self._record_successes_at = now.monotonic + _RECORD_DELAY
        return min(self._record_successes_at, self._check_all_at, self._recheck_missing_at)

    def work(self, now: Now) -> None:
        """Start a round that records the queued successes, and checks the jobs that are due."""
        if self._were_jobs_reloaded():
            self._take_new_jobs()
        to_record = self._take_successes()
        # Recording a job looks at its programs anyway, so it needs no check as well.
        to_check = [name for name in self._take_due_checks(now) if name not in to_record]
        if to_record or to_check:
            self._start_round(list(to_record.values()), to_check, now)

    def _take_successes(self) -> dict[str, Run]:
        """Empty the queue of successes, and return by job those whose job is still loaded."""
        successes = {name: run for name, run in self._successes.items() if name in self._jobs}
        self._successes = {}
        self._record_successes_at = NEVER
        return successes

    def _were_jobs_reloaded(self) -> bool:
        return self._current_jobs() is not self._jobs

    def _take_due_checks(self, now: Now) -> list[str]:
        """Return the names of the jobs to check now, and reset the timers that have run out."""
        is_recheck_due = self._recheck_missing_at <= now.monotonic
        if is_recheck_due:
            self._recheck_missing_at = NEVER
        if self._check_all_at <= now.monotonic:
            self._check_all_at = now.monotonic + CHECK_INTERVAL
            return list(self._records)
        return list(self._missing_since) if is_recheck_due else []

    def _take_new_jobs(self) -> None:
        """Switch to the jobs now loaded, and drop the records of those that no longer run here.

        Jobs with a missing program are checked again at once, since an edit may have cured them.
        """
        self._jobs = self._current_jobs()
        self._follow_renames()
        self._survey.forget_jobs()
        self._last_recorded_end = {}
        for name in list(self._records):
            job = self._jobs.get(name)
            runs_here = job and job.options.enabled and self._node.tags.issuperset(job.options.tags)
            if not runs_here:
                self._forget_job(name)
        if self._missing_since:
            self._recheck_missing_at = 0
        self._update_faults()

    def _follow_renames(self) -> None:
        """Copy each renamed job's record to its new name, so that its programs stay watched.

        A job counts as renamed if it has gone, and a job with no record has the same definition.
        """
        gone_by_definition = {
            each.definition: name for name, each in self._records.items() if name not in self._jobs
        }
        if not gone_by_definition:
            return
        for job in self._jobs.values():
            if job.name in self._records:
                continue
            old_name = gone_by_definition.pop(definition_of(job).digest, None)
            if old_name:
                self._set_record(job.name, self._records[old_name])
                if old_name in self._missing_since:
                    self._missing_since[job.name] = self._missing_since[old_name]

    def _start_round(self, successes: list[Run], to_check: list[str], now: Now) -> None:
        """Start a thread that records these successes, and checks the jobs with these names."""
        recorded: dict[str, ProgramRecord | None] = {}
        checked: dict[str, Statuses | None] = {}

        def survey() -> None:
            # The loop changes neither the jobs nor the records until it has the answer.
            try:
                for run in successes:
                    old = self._records.get(run.job)
                    recorded[run.job] = self._survey.record_success(self._jobs[run.job], run, old)
                for name in to_check:
                    checked[name] = self._survey.check(self._jobs[name], self._records[name])
            finally:
                self._survey.forget_files()
                self._post(partial(self._end_round, recorded, checked, now))

        self._is_surveying = True
        try:
            start_thread("programs", survey)
        except RuntimeError:  # no thread can be started, so this round is left out
            self._end_round(recorded, checked, now)

    def _end_round(
        self,
        recorded: Mapping[str, ProgramRecord | None],
        checked: Mapping[str, Statuses | None],
        began: Now,
    ) -> None:
        """Store what a round's thread has found, plan the next recheck, and update the faults.

        `recorded` has the new records of the jobs that succeeded, and `checked` the result of each
        check, which is None if the job has been edited since its record was made.
        """
        self._is_surveying = False
        for name, record in recorded.items():
            has_losses = record and record.losses
            if not has_losses:
                self._missing_since.pop(name, None)
            self._set_record(name, record)
        for name, statuses in checked.items():
            if statuses is None:
                self._forget_job(name)
            elif statuses or name in self._missing_since:
                self._update_losses(name, statuses, began)
        if self._missing_since:
            self._recheck_missing_at = min(
                self._recheck_missing_at, began.monotonic + RECHECK_INTERVAL
            )
        self._update_faults()

    def _update_losses(self, name: str, statuses: Statuses, now: Now) -> None:
        """Update which of a job's programs are missing, and which are lost, after one check.

        A program that cannot be run is missing at first, and lost if that lasts until a recheck.
        Only losses are reported. A program that could not be checked stays as it was.
        """
        record = self._records[name]
        earlier = self._missing_since.pop(name, {})
        # Programs that are not in `statuses` can be run again, and so are left out of both.
        missing = {position: since for position, since in earlier.items() if position in statuses}
        lost = {loss.position: loss for loss in record.losses if loss.position in statuses}
        for position, (verdict, program) in statuses.items():
            if not verdict.cannot_run:
                continue
            if position in lost:
                lost[position] = lost[position]._replace(program=program, problem=verdict.value)
            elif self._is_failing(name):  # the job's failure is reported, so send no second alert
                missing.pop(position, None)
            else:
                since = missing.setdefault(position, now.monotonic)
                if since + RECHECK_INTERVAL <= now.monotonic:
                    lost[position] = Loss(position, program, problem=verdict.value, since=now.wall)
        if missing or lost:  # so that the job is checked again soon
            self._missing_since[name] = missing
        self._set_record(name, record._replace(losses=tuple(lost.values())))

    def _is_failing(self, name: str) -> bool:
        """Tell whether a job is reported as failing, and not only because its guard said no.

        A guard is a test at the start of a command, such as `test -f ready &&`. Its failure says
        nothing of the programs after it.
        """
        concerns = self._state_of(name).concerns
        return any(
            each.kind is Trouble.FAILING and each.is_open and not each.is_guard for each in concerns
        )

    def _forget_job(self, name: str) -> None:
        self._missing_since.pop(name, None)
        self._set_record(name, None)

    def _set_record(self, name: str, record: ProgramRecord | None) -> None:
        """Replace a job's record, or delete it for None, and store it if that is a change."""
        if record == self._records.get(name):
            return
        if record:
            self._records[name] = record
        else:
            del self._records[name]
        self._store(name, record)

    def _update_faults(self) -> None:
        """Make one fault for each lost program, however many jobs need it.

        The number of faults is limited. The oldest losses are kept, so that a new loss never
        displaces a loss that has already been reported.
        """
        losses = [
            (loss, name) for name in self._missing_since for loss in self._records[name].losses
        ]
        losses.sort(key=_oldest_first)
        problems: dict[str, str] = {}  # by program
        jobs: dict[str, set[str]] = {}
        for loss, name in losses:
            problems.setdefault(loss.program, loss.problem)
            jobs.setdefault(loss.program, set()).add(name)
        self.faults = {
            f"program {program}{self._here}": self._fault(program, problems[program], jobs[program])
            for program in list(problems)[:_MOST_FAULTS]
        }

    def _fault(self, program: str, problem: str, jobs: set[str]) -> Fault:
        """Return a fault that says what is wrong with a program, and which jobs need it."""
        names = sorted(jobs)[:_MOST_JOBS_NAMED]
        if len(jobs) > _MOST_JOBS_NAMED:
            names.append(f"{len(jobs) - _MOST_JOBS_NAMED:,} more")
        return Fault(
            f"the program {program}{self._here} {problem}; it is needed by {listing(names)}"
        )


def _oldest_first(loss_and_job: tuple[Loss, str]) -> tuple[float, str, str]:
    loss, job = loss_and_job
    return loss.since, loss.program, job
