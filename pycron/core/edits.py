"""Moves all that is known of an edited job to the name that it has now.

An edit can change a job's name, so a load looks like one job removed and one added. They are paired
by their `traits`, which are hashes of their commands and schedules, or by the option `was`. A
removed job keeps its state, with `is_loaded` false. A concern is a lasting problem with a job.
"""

from collections.abc import Collection, Iterator, Mapping

from pycron.core.core import Core
from pycron.model.history import Note, Topic
from pycron.model.job import Job
from pycron.model.pairing import pair
from pycron.model.pause import has_own_pause
from pycron.model.renaming import Renaming
from pycron.model.run import RUNNING
from pycron.model.state import LETTERS, JobState
from pycron.schedule.fields import has_spread

_MOST_NOTES = 200  # of each kind, for one load
_ANOTHER_SCHEDULE = -1  # no schedule has this signature

States = Mapping[str, JobState]


def carry_over(core: Core) -> None:
    """Give each job that an edit has renamed its old history and state, and log that.

    The log also gets the warnings about this load, such as for a removed job that was in use.
    """
    state = core.state
    names = find_pairs(state.job_states, core.jobs)
    running = {run.job for run in state.runs.values() if run.state is RUNNING}
    # The warnings are about the states under their old names, so they are worked out first.
    warnings = remarks(state.job_states, running, core.jobs, names, core.now)
    if names:
        _rename(core, Renaming(names))
    for old, new in list(names.items())[:_MOST_NOTES]:
        core.note(Topic.PAIRED, f"was {old}, and keeps its history and state", new)
    for note in warnings:
        core.note(note.topic or Topic.PAIRED, note.text, note.job, note.level)


def find_pairs(states: States, jobs: Mapping[str, Job]) -> dict[str, str]:
    """Return {old name: new name} for each job that loading `jobs` would rename."""

    def traits_if_absent(name: str) -> str | None:
        """Look up a job that `was` names, which an earlier load may have removed."""
        return states[name].traits if name in states and name not in jobs else None

    removed = {each.job: each.traits for each in _removed(states, jobs)}
    return pair(removed, _added(states, jobs), traits_if_absent)


def remarks(
    states: States,
    running: Collection[str],
    jobs: Mapping[str, Job],
    new_names: Mapping[str, str],
    now: float,
) -> list[Note]:
    """Return warnings about a load that may not do what was meant.

    They are for an inherited pause, a removed job that was in use, and a `was` with no effect.
    `running` names the jobs that have a run going, and `new_names` is keyed by the old names.
    """
    notes = []
    for old, new in new_names.items():
        if has_own_pause(states[old], now):
            text = f"has inherited the pause of {old}; `pycron resume` lifts it"
            notes.append(Note(now, "warning", text, Topic.PAIRED, new))
    unpaired = [each for each in _removed(states, jobs) if each.job not in new_names]
    for removed in unpaired:
        uses = list(_signs_of_use(removed, running, now))
        if uses:
            text = f"was removed while {' and '.join(uses)}, and no new job matches it"
            notes.append(Note(now, "warning", text, Topic.UNPAIRED, removed.job))
    for job in _added(states, jobs):
        former = states.get(job.options.was) if job.options.was else None
        if former is None or not former.traits:
            continue  # its `was` names no job that could be paired
        if new_names.get(former.job) != job.name:
            text = f"was={former.job} has no effect: that job must be removed, have the same user, "
            text += "and be named by no other was"
            notes.append(Note(now, "warning", text, Topic.UNPAIRED, job.name))
    return notes[:_MOST_NOTES]


def may_need_remarks(
    states: States, running: Collection[str], jobs: Mapping[str, Job], now: float
) -> bool:
    """Return whether `remarks` could have a warning for this load.

    This is quicker than pairing the old jobs with the new, which `remarks` needs.
    """
    matters = any(any(_signs_of_use(each, running, now)) for each in _removed(states, jobs))
    return matters or any(job.options.was for job in jobs.values())


def _removed(states: States, jobs: Mapping[str, Job]) -> list[JobState]:
    """Return the states of the jobs that were loaded before, and are not in `jobs`."""
    return [each for name, each in states.items() if each.is_loaded and name not in jobs]


def _added(states: States, jobs: Mapping[str, Job]) -> list[Job]:
    """Return those of these jobs that were not loaded before."""
    return [job for name, job in jobs.items() if not (name in states and states[name].is_loaded)]


def _signs_of_use(state: JobState, running: Collection[str], now: float) -> Iterator[str]:
    """Yield the words that show a job to be in use: "paused", "running", "failing" and so on."""
    if has_own_pause(state, now):
        yield "paused"
    if state.job in running:
        yield "running"
    yield from (each.kind for each in state.concerns if each.is_open and not each.is_guard)


def _rename(core: Core, renaming: Renaming) -> None:
    """Move each job's state and records to its new name, and leave a pointer at the old one."""
    state = core.state
    state.rename_records(renaming)
    for old, new in renaming.names.items():
        known = state.of(old)
        state.put_job(_inherited(known, core.jobs[new], state.job_states.get(new)))
        state.put_job(JobState(old, mark=known.mark, renamed_to=new))
    for known in list(state.job_states.values()):
        renamed = renaming.state_contents(known)  # any job's state may name a renamed one
        if renamed != known:
            state.put_job(renamed)
    core.ledgers_to_trim = {renaming.name(name): None for name in core.ledgers_to_trim}


def _inherited(known: JobState, job: Job, namesake: JobState | None) -> JobState:
    """Return a job's state under its new name.

    `namesake` is the state of a removed job that once had the new name. The history now shows the
    runs of both jobs under that name, so their totals are added up.
    """
    known = known._replace(job=job.name)
    times_depend_on_name = has_spread(job.trigger)  # as with `H`, which is a hash of the name
    if known.is_loaded and times_depend_on_name:
        known = known._replace(signature=_ANOTHER_SCHEDULE)  # which makes the load reschedule it
    if namesake:
        counters = [ending.value for ending in LETTERS]  # "succeeded", "failed" and so on
        totals = {each: getattr(known, each) + getattr(namesake, each) for each in counters}
        known = known._replace(**totals)
    return known
