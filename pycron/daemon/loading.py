"""Putting a load of the files into effect, and saying what it found and what it changed.

A load is one reading of all the crontabs. It is refused if a file is so broken that its last good
version stays in use. A job with no name of its own may get a new one when its line is edited, so an
edit can be a rename.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial

from pycron.config.discover import Skipped
from pycron.config.load import Loaded, Loader
from pycron.core.edits import find_pairs
from pycron.core.events import Load
from pycron.daemon.edits import Edits, describe_removed
from pycron.daemon.job_table import JobTable
from pycron.daemon.reload import LoadResult
from pycron.diagnostics.faults import SWAP_SECONDS, faults_of_files
from pycron.journal.restart import Recovered
from pycron.log.log import Log
from pycron.model.concern import Fault
from pycron.model.history import Note, Topic
from pycron.model.job import Job, listing_of
from pycron.model.pairing import pair_jobs
from pycron.model.run import TASKS
from pycron.recording.recorder import Recorder
from pycron.text import plural, valid

_MOST_PROBLEMS_LOGGED = 200
_MOST_ERRORS_STORED = 5
_MOST_JOBS_NAMED = 200
_NO_JOBS = "jobs"  # the subject of the fault "a reload has left no job at all"

Change = tuple[Topic, str]  # what became of a job, and its name


class Loading:
    """Takes each load of the files to the table of jobs, the log and the journal's events.

    It also keeps what is wrong with the latest load: `errors` has the first few error messages, and
    `faults` has the lasting problems that `status` and alerts report.
    """

    def __init__(self, loader: Loader, jobs: JobTable, recorder: Recorder, log: Log) -> None:
        self._loader = loader
        self._jobs = jobs
        self._recorder = recorder
        self._log = log
        self._zone = loader.zone
        self._skipped: set[Skipped] = set()  # the files that were warned of at the last load
        self._had_jobs = False  # having no jobs is a fault only if there were some before
        self.errors: list[str] = []
        self.faults: dict[str, Fault] = {}

    def take_first(
        self, result: LoadResult, recovered: Recovered, *, is_clustered: bool, is_restart: bool
    ) -> None:
        """Put a scheduler's first jobs into effect, and record what changed since the last one."""
        # If a reload left the last scheduler with no jobs, having none is still a fault now.
        self._had_jobs = _was_emptied(recovered)
        self._report_problems(result)
        self._note_errors(result.loaded)
        jobs = result.jobs or {}
        # What the last scheduler may have run without recording it in the journal. A cluster does
        # not need this, since Redis has its own record of every run.
        unrecorded = None if is_clustered else recovered.unrecorded
        load = Load(
            jobs,
            after_downtime=not is_restart,
            after_restart=is_restart,
            unrecorded=unrecorded,
            stopping_through=recovered.stopping_through,
        )
        self._jobs.load(load, result.loaded.jobs.values())
        is_first_ever = not recovered.scheduler.started_at
        changes = [] if is_first_ever else self._changes_since_last_scheduler(recovered, jobs)
        no_details = Edits(())  # of the old jobs, only fingerprints are known
        self._record_changes(Topic.LOADED, changes, "since the last scheduler", no_details)

    def take_reload(self, result: LoadResult) -> None:
        """Put a reload's jobs into effect unless it was refused, and record what it changed."""
        self._follow_zone()
        self._report_problems(result)
        is_refused = self._is_refused(result.loaded)
        if is_refused:
            self._note_refusal(result.loaded)
        else:
            self._note_errors(result.loaded)
        if result.jobs is None:  # the jobs stay as they are
            return
        before, after = self._jobs.current(), result.jobs
        self._jobs.load(Load(after, after_downtime=False), others=result.loaded.jobs.values())
        renamed = pair_jobs(before, after)  # new names, by old name
        edits = Edits(_old_and_new_versions(before, after, renamed))
        changes = _changes(before, after, renamed, edits.is_unchanged)
        has_changes = changes or edits.of_variables()  # other files may load though one is refused
        if has_changes or not is_refused:
            self._record_changes(Topic.RELOADED, changes, "by a reload", edits, before)

    def _changes_since_last_scheduler(
        self, recovered: Recovered, jobs: Mapping[str, Job]
    ) -> list[Change]:
        """List the jobs that were edited while no scheduler ran, and note their new names."""
        old_jobs = recovered.fingerprints  # a hash of each job of the last scheduler, by name
        states = {state.job: state for state in recovered.records.job_states}
        # Both of these map old names to new ones: found just now, and recorded earlier.
        renamed = find_pairs(states, jobs)
        recorded = {name: state.renamed_to for name, state in states.items() if state.renamed_to}
        self._jobs.new_names = recorded | renamed
        # In a cluster, another node may have recorded a rename that is still news to this one.
        added_names = jobs.keys() - old_jobs.keys()
        for old_name in old_jobs:
            if recorded.get(old_name) in added_names:
                renamed[old_name] = recorded[old_name]
        return _changes(old_jobs, jobs, renamed, partial(_has_same_fingerprint, old_jobs))

    def _follow_zone(self) -> None:
        """Move the log to the default time zone, if a reload has found that changed."""
        if self._loader.zone is not self._zone:
            self._zone = self._loader.zone
            self._log.use_zone(self._zone)
            self._recorder.note("info", f"the time zone is now {self._zone.name}")

    def _report_problems(self, result: LoadResult) -> None:
        """Log a load's problems, and keep its errors and faults for `status`."""
        loaded = result.loaded
        for problem in loaded.problems[:_MOST_PROBLEMS_LOGGED]:
            self._log.problem(problem)
        for skipped in loaded.skipped:
            if skipped not in self._skipped:
                self._recorder.note("warning", f"skipped {skipped.path}: {skipped.reason}")
        self._skipped = set(loaded.skipped)
        first_errors = loaded.errors[:_MOST_ERRORS_STORED]
        self.errors = [valid(str(error).partition("\n")[0]) for error in first_errors]
        self.faults = faults_of_files(loaded)
        self._add_fault_if_emptied(result)

    def _add_fault_if_emptied(self, result: LoadResult) -> None:
        """Add a fault if there were jobs once and now are none, which is probably an accident."""
        loaded = result.loaded
        self._had_jobs |= bool(loaded.jobs)
        is_emptied = self._had_jobs and result.jobs is not None and not loaded.jobs
        if is_emptied and not self.faults:  # if a file has a fault, that is the better explanation
            # It counts only after `SWAP_SECONDS`, since a deploy may just be swapping the folder.
            self.faults[_NO_JOBS] = Fault("a reload has left no job at all", SWAP_SECONDS)

    def _is_refused(self, loaded: Loaded) -> bool:
        """Return whether a file was turned down as a whole, so that its last good version stays.

        Some dialects skip a bad line and load the rest. In the others, any error refuses the file.
        """
        if self._loader.dialect.survives_bad_lines:
            # An error with no line number is about the whole file.
            return any(not error.line for error in loaded.errors)
        return bool(loaded.errors)

    def _note_refusal(self, loaded: Loaded) -> None:
        """Record that a reload was refused, with the first error that `_report_problems` kept."""
        more = len(loaded.errors) - 1
        cause = self.errors[0]
        if more:
            cause += f" (and {plural(more, 'more error')})"
        text = f"refused a reload, so the last good version stays: {cause}"
        self._recorder.note("error", text, Topic.REFUSED)

    def _note_errors(self, loaded: Loaded) -> None:
        if loaded.errors:
            count = plural(len(loaded.errors), "error")
            self._recorder.note("error", f"{count} in the files; what has one does not run")

    def _record_changes(
        self,
        topic: Topic,
        changes: list[Change],
        when: str,
        edits: Edits,
        before: Mapping[str, Job] = {},
    ) -> None:
        """Record an event for the load, and one for each job that it added, changed or removed.

        The load's event reads like "reloaded 12 jobs: 1 removed, 2 added". A job's event reads like
        "removed by a reload", in which `when` is "by a reload". `before` has the old jobs, if they
        are known.
        """
        jobs = self._jobs.current()
        text = f"{topic} {plural(len(jobs), 'job')}"
        if changes:
            counts = Counter(change for change, _ in changes)
            text += ": " + ", ".join(f"{count:,} {change}" for change, count in counts.items())
        if len(changes) > _MOST_JOBS_NAMED:
            text += f" (the first {_MOST_JOBS_NAMED} are named)"
        self._recorder.note("info", text, topic)
        now = time.time()
        notes = self._recorder.journal.batch.notes  # these are stored, and not logged
        for change, name in changes[:_MOST_JOBS_NAMED]:
            removed_job = before.get(name) if change is Topic.REMOVED else None
            detail = describe_removed(removed_job) if removed_job else edits.of_job(name)
            text = f"{change} {when}: {detail}" if detail else f"{change} {when}"
            notes.append(Note(now, "info", text, change, name))
        of_variables = edits.of_variables()
        if of_variables:
            text, name = of_variables
            notes.append(Note(now, "info", text, Topic.CHANGED, name))
        self._log.loaded(jobs)


def _was_emptied(recovered: Recovered) -> bool:
    """Return whether a reload left the last scheduler with no jobs, and it still had none."""
    # The scheduler's own concerns are stored under `TASKS`, a name that no job can have.
    states = (state for state in recovered.records.job_states if state.job == TASKS)
    concerns = (concern for state in states for concern in state.concerns)
    return any(concern.subject == _NO_JOBS and concern.is_open for concern in concerns)


def _old_and_new_versions(
    before: Mapping[str, Job], after: Mapping[str, Job], renamed: Mapping[str, str]
) -> list[tuple[Job, Job]]:
    """Return `(old, new)` for each job that a reload has kept, even under a new name."""
    old_by_new_name = {renamed.get(name, name): job for name, job in before.items()}
    return [(old_by_new_name[name], job) for name, job in after.items() if name in old_by_new_name]


def _changes(
    before: Collection[str],
    jobs: Mapping[str, Job],
    renamed: Mapping[str, str],
    is_same: Callable[[Job], bool],
) -> list[Change]:
    """List the jobs that were removed, changed and added. A renamed job counts as changed.

    `before` has the old names, and `renamed` maps some of them to new ones. `is_same` tells whether
    a job is as it was.
    """
    new_names = set(renamed.values())
    edited = {name for name in jobs if name in before and not is_same(jobs[name])} | new_names
    removed = [name for name in before if name not in jobs and name not in renamed]
    added = [name for name in jobs if name not in before and name not in edited]
    return [
        *((Topic.REMOVED, name) for name in removed),
        *((Topic.CHANGED, name) for name in jobs if name in edited),
        *((Topic.ADDED, name) for name in added),
    ]


def _has_same_fingerprint(known: Mapping[str, object], job: Job) -> bool:
    return listing_of(job).fingerprint == known[job.name]
