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
_NO_JOBS = "jobs"  # the subject of the fault that a reload has left none

Change = tuple[Topic, str]  # what became of a job, and its name


class Loading:
    """Takes each load of the files to the table of jobs, the log and the journal's events.

    It keeps what is wrong with the latest: its first `errors`, and the `faults` of its files.
    """

    def __init__(self, loader: Loader, jobs: JobTable, recorder: Recorder, log: Log) -> None:
        self._loader = loader
        self._jobs = jobs
        self._recorder = recorder
        self._log = log
        self._zone = loader.zone
        self._skipped: set[Skipped] = set()  # the files that were warned of at the last load
        self._had_jobs = False  # having none is a fault only after having had some
        self.errors: list[str] = []
        self.faults: dict[str, Fault] = {}

    def take_first(
        self, result: LoadResult, recovered: Recovered, *, is_clustered: bool, is_restart: bool
    ) -> None:
        """Take the load that a scheduler starts with, and compare it with the last scheduler's."""
        self._had_jobs = _was_emptied(recovered)  # so that this fault lasts into a new scheduler
        self._report_problems(result)
        self._note_errors(result.loaded)
        jobs = result.jobs or {}
        # This is what the last scheduler did that its journal lacks. In a cluster, Redis has that.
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
        self._announce(Topic.LOADED, changes, "since the last scheduler", no_details)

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
        before = self._jobs.current()
        self._jobs.load(Load(result.jobs, after_downtime=False), result.loaded.jobs.values())
        renamed = pair_jobs(before, result.jobs)
        old_of = {renamed.get(name, name): job for name, job in before.items()}  # by its new name
        edits = Edits((old_of[name], job) for name, job in result.jobs.items() if name in old_of)
        changes = _changes(before, result.jobs, renamed, edits.is_unchanged)
        has_changes = changes or edits.of_variables()  # other files may load though one is refused
        if has_changes or not is_refused:
            self._announce(Topic.RELOADED, changes, "by a reload", edits, before)

    def _changes_since_last_scheduler(
        self, recovered: Recovered, jobs: Mapping[str, Job]
    ) -> list[Change]:
        """List the jobs that were edited while no scheduler ran, and note their new names."""
        known = recovered.fingerprints  # of the jobs that the last scheduler had, by name
        states = {each.job: each for each in recovered.records.job_states}
        renamed = find_pairs(states, jobs)
        on_record = {name: each.renamed_to for name, each in states.items() if each.renamed_to}
        self._jobs.new_names = on_record | renamed
        # In a cluster, another node may have recorded a rename that is still news to this one.
        new_here = jobs.keys() - known.keys()
        renamed |= {old: on_record[old] for old in known if on_record.get(old) in new_here}
        return _changes(known, jobs, renamed, partial(_has_same_fingerprint, known))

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
        self._had_jobs |= bool(loaded.jobs)
        is_emptied = self._had_jobs and result.jobs is not None and not loaded.jobs
        if is_emptied and not self.faults:  # a file's fault would say more
            # It must last a moment, since a deploy may only be swapping the folder.
            self.faults[_NO_JOBS] = Fault("a reload has left no job at all", SWAP_SECONDS)

    def _is_refused(self, loaded: Loaded) -> bool:
        """Return whether a file was turned down as a whole, and not just its bad lines."""
        if self._loader.dialect.survives_bad_lines:
            return any(not error.line for error in loaded.errors)  # with no line, it is the file's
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

    def _announce(
        self,
        topic: Topic,
        changes: list[Change],
        when: str,
        edits: Edits,
        before: Mapping[str, Job] = {},
    ) -> None:
        """Note the load as a whole, and then each job that it added, changed or removed.

        A topic reads as a word, such as "loaded" or "removed". `when` follows it in a job's note.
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
            gone = before.get(name) if change is Topic.REMOVED else None
            detail = describe_removed(gone) if gone else edits.of_job(name)
            text = f"{change} {when}: {detail}" if detail else f"{change} {when}"
            notes.append(Note(now, "info", text, change, name))
        of_variables = edits.of_variables()
        if of_variables:
            text, name = of_variables
            notes.append(Note(now, "info", text, Topic.CHANGED, name))
        self._log.loaded(jobs)


def _was_emptied(recovered: Recovered) -> bool:
    """Return whether a reload left the last scheduler with no job. A restart does not mend that."""
    # The scheduler's own concerns are stored under `TASKS`, a name that no job can have.
    states = (state for state in recovered.records.job_states if state.job == TASKS)
    concerns = (concern for state in states for concern in state.concerns)
    return any(concern.subject == _NO_JOBS and concern.is_open for concern in concerns)


def _changes(
    before: Collection[str],
    jobs: Mapping[str, Job],
    renamed: Mapping[str, str],
    is_same: Callable[[Job], bool],
) -> list[Change]:
    """List the jobs that were removed, changed and added. One that was renamed has changed."""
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
