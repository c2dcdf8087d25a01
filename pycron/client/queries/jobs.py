"""Builds the views of jobs that `pycron ls` and the dashboard show.

A listing is a job's definition as the journal keeps it, and its state holds what has happened to
it. A slot is a time at which it is due. An open run is running or queued. A concern is a problem
that `pycron status` shows. A guard is a test at the start of a command: when it says no, the run is
stored as failed, but the job is not in trouble. The state's `hold` is when its initial delay ends.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.concerns import ConcernView, view_concerns
from pycron.client.queries.owed import Ledgers
from pycron.client.queries.ranking import guard_said_no
from pycron.client.queries.runs import RunView, view_of
from pycron.config.dialects import get_dialect
from pycron.errors import NotFoundError
from pycron.model import pause
from pycron.model.concern import Trouble
from pycron.model.graph import followed_names
from pycron.model.job import Listing, initial_delay_end
from pycron.model.options import Options, restore_options
from pycron.model.run import FOREVER, INTERRUPTED, NOT_RUN, QUEUED, RUNNING, Run
from pycron.model.state import LETTERS, JobState
from pycron.model.upcoming import next_slot
from pycron.schedule.calendar import Calendar
from pycron.schedule.describe import describe
from pycron.schedule.fields import has_spread
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import After, Schedule, aligned_to_delay_end
from pycron.schedule.zones import Zone, get_zone

_MANY_JOBS = 1000  # for a list this long, read all jobs' states instead of asking by name
_STATE_OF_LETTER = {letter: state for state, letter in LETTERS.items()}
_from_json = lru_cache(maxsize=256)(json.loads)
_iso = lru_cache(maxsize=4096)(Zone.iso)


def _parse(trigger: str, zone: Zone, seed: str, dialect: str) -> Schedule:
    return parse_schedule(trigger, zone, seed, get_dialect(dialect).syntax).schedule


@lru_cache(maxsize=4096)  # every minute of the day fits
def _in_words(
    trigger: str, zone: Zone, seed: str, dialect: str, after_on: str, comma_names: frozenset[str]
) -> str:
    """Describe a schedule expression in English. `seed` picks the values of H and ~."""
    schedule = _parse(trigger, zone, seed, dialect)
    if isinstance(schedule, After):  # the parser leaves its list of jobs as one string
        schedule = After(*followed_names(schedule.jobs[0], prefix="", jobs=comma_names))
    return describe(schedule, zone, after_on)


class JobView(NamedTuple):
    """Shows a loaded job with its state at the moment `now`."""

    listing: Listing
    stored: JobState  # only `pycron.client` reads this
    global_pause: JobState  # holds the pause of all jobs; only `pycron.client` reads this
    now: float
    open_runs: Sequence[Run] = ()  # only `pycron.client` reads this
    last: RunView | None = None
    concerns: Sequence[ConcernView] = ()  # those that are open
    is_all_stopping: bool = False  # every scheduler is stopping, so the next slot will not start
    comma_names: frozenset[str] = frozenset()  # of jobs, which `@after` does not read as lists

    @property
    def name(self) -> str:
        return self.listing.name

    @property
    def zone(self) -> Zone:
        return get_zone(self.listing.zone)

    @property
    def options(self) -> Options:
        return restore_options(self.listing.options)

    @property
    def written_options(self) -> dict[str, Any]:
        """Return the options that are not at their defaults, as a user would write them."""
        written: dict[str, Any] = _from_json(self.listing.options)
        return written

    @property
    def schedule(self) -> Schedule:
        """Return the job's parsed schedule, before its calendar leaves out or moves any slot."""
        listing = self.listing
        parsed = _parse(listing.trigger, self.zone, listing.name, listing.dialect)
        return aligned_to_delay_end(parsed, self.stored.hold)

    @property
    def has_schedule(self) -> bool:
        """Say whether the clock makes the job due, unlike one that is @reboot or @after another."""
        return self.schedule.next_after(0) is not None

    @property
    def calendar(self) -> Calendar:
        return self.listing.calendar

    @property
    def run_times(self) -> Schedule:
        """Return the times at which the job really runs, once its calendar is applied."""
        return self.calendar.run_times(self.schedule)

    @property
    def in_words(self) -> str:
        """Return the job's schedule in English."""
        trigger = self.listing.trigger
        # The name matters only if it picks values for H or ~. Otherwise leave it out, so that jobs
        # with the same schedule share one entry in the cache.
        seed = self.name if has_spread(trigger) else ""
        dialect = self.listing.dialect
        return _in_words(trigger, self.zone, seed, dialect, self.options.after_on, self.comma_names)

    @property
    def is_enabled(self) -> bool:
        return self.options.enabled

    @property
    def pause_end(self) -> float:
        """Return when the job's own pause, or the pause of all jobs, ends."""
        return pause.pause_end(self.stored, self.global_pause)

    @property
    def is_paused(self) -> bool:
        return self.pause_end > self.now

    @property
    def has_open_runs(self) -> bool:
        return bool(self.open_runs)

    @property
    def running(self) -> int:
        """Return how many of the job's runs are running."""
        return sum(run.state == RUNNING for run in self.open_runs)

    @property
    def states(self) -> list[str]:
        """List every state that holds: a job may be paused or disabled, and still have a run."""
        states = ["paused"] if self.is_paused else []
        if self.open_runs:
            waiting = [run for run in self.open_runs if run.state == QUEUED]
            if self.running:
                states.append("running")
            elif any(run.attempt > 1 for run in waiting):
                states.append("retrying")
            elif waiting:
                states.append("queued")
        if not self.is_enabled:
            states.append("disabled")
        return states or ["idle"]

    @property
    def conditions(self) -> list[str]:
        """List the labels to show for the job: its states, and then its problems.

        An idle job that has a problem is labelled with the problem alone, as "failing" and not as
        "idle, failing".
        """
        states = self.states
        kinds = [concern.label for concern in self.concerns]
        if states != ["idle"]:
            return states + kinds
        # An idle job gets "failing" from its latest results, and not from its concerns.
        problems = [kind for kind in kinds if kind != Trouble.FAILING]
        was_interrupted = self.last is not None and self.last.state == INTERRUPTED
        if self.is_failing or was_interrupted:
            problems.insert(0, "failing")
        return problems or states

    @property
    def sources(self) -> dict[str, str]:
        """Map each option to where it was set: job, file, flags or dialect."""
        sources: dict[str, str] = _from_json(self.listing.sources)
        return sources

    @property
    def next(self) -> float | None:
        """Return when the job will next run, or None if no run is planned."""
        if self.is_all_stopping or not self.is_enabled:
            return None
        return next_slot(self, self.stored.due, self.stored.hold, self.pause_end, self.now)

    @property
    def success_rate(self) -> float | None:
        return success_rate_of(self.stored)

    @property
    def shown_success_rate(self) -> float | None:
        """Return the success rate, or None while the job's guard is saying no.

        Each run that the guard stops is stored as a failure, so the rate would mislead.
        """
        return None if guard_said_no(self.stored) else self.success_rate

    @property
    def is_failing(self) -> bool:
        return self.failures_in_a_row > 0 and not guard_said_no(self.stored)

    @property
    def totals(self) -> dict[str, int]:
        return totals_of(self.stored)

    @property
    def failures_in_a_row(self) -> int:
        return self.stored.streak

    @property
    def letters(self) -> str:
        """Return a letter for each of the latest results, oldest first."""
        return self.stored.recent

    @property
    def recent(self) -> list[str]:
        """Return the states of the latest results, oldest first."""
        return [_STATE_OF_LETTER[letter] for letter in self.stored.recent]

    def to_json(self) -> dict[str, Any]:
        listing = self.listing
        zone = self.zone
        upcoming = self.next
        paused_until = self.pause_end
        states = self.states
        return {
            "name": listing.name,
            "schedule": listing.trigger,
            "command": listing.command or None,  # Redis does not carry it
            "state": states[0],
            "states": states,
            "next": None if upcoming is None else _iso(zone, upcoming),
            "last": self.last and self.last.to_json(zone),
            "description": self.in_words,
            "timezone": listing.zone,
            "file": listing.file,
            "line": listing.line,
            "options": self.written_options,
            "paused_until": zone.iso(paused_until) if self.now < paused_until < FOREVER else None,
            "failures_in_a_row": self.stored.streak,
            "success_rate": self.success_rate,
            "recent": self.recent,
            "concerns": [each.to_json() for each in self.concerns],
        }


def totals_of(job_state: JobState) -> dict[str, int]:
    """Return how often the job has had each outcome."""
    # `LETTERS` has every outcome as a key, and the state has a counter of the same name for each.
    return {state: getattr(job_state, state) for state in LETTERS}


def success_rate_of(job_state: JobState) -> float | None:
    """Return the share of finished runs that succeeded, or None if none has finished.

    Runs that were killed do not count.
    """
    finished = job_state.succeeded + job_state.failed + job_state.timed_out + job_state.interrupted
    return job_state.succeeded / finished if finished else None


def view_jobs(connection: Connection, listings: Sequence[Listing]) -> list[JobView]:
    """Build a view of each listed job, with its state, open runs, last run and concerns.

    Each kind of data is read for all the jobs at once, since the list may have thousands.
    """
    journal = connection.journal
    now = time.time()
    reads_all_states = len(listings) >= _MANY_JOBS
    names = None if reads_all_states else [listing.name for listing in listings]
    job_states = {job_state.job: job_state for job_state in journal.job_states(names)}
    last_ids = [job_state.last_run for job_state in job_states.values() if job_state.last_run]
    last_runs = {run.job: view_of(connection, run) for run in journal.runs_by_id(last_ids)}
    global_pause = journal.global_pause()
    is_all_stopping = connection.is_all_stopping()
    comma_names = journal.jobs.names_with_commas()
    open_runs = defaultdict(list)
    for run in journal.open_runs():
        open_runs[run.job].append(run)
        if _is_shown_as_last(run, last_runs.get(run.job)):
            last_runs[run.job] = view_of(connection, run)
    concerns = _open_concerns_by_job(connection, job_states.values())
    return [
        JobView(
            listing=listing,
            stored=job_states.get(listing.name) or JobState(listing.name),
            open_runs=open_runs.get(listing.name, ()),
            last=last_runs.get(listing.name),
            concerns=concerns.get(listing.name, ()),
            global_pause=global_pause,
            now=now,
            is_all_stopping=is_all_stopping,
            comma_names=comma_names,
        )
        for listing in listings
    ]


def _is_shown_as_last(open_run: Run, last: RunView | None) -> bool:
    """Say whether to show an open run as its job's last run, in place of the recorded `last`.

    An interrupted run is always shown, since it is the job's latest result. A running run is shown
    only if `last` is not a finished run, since a result tells the user more.
    """
    if open_run.is_trial:
        return False
    if open_run.state == INTERRUPTED:  # its scheduler died, and could not record that
        return True
    has_finished_run = last is not None and last.state not in NOT_RUN
    return open_run.state == RUNNING and not has_finished_run


def _open_concerns_by_job(
    connection: Connection, job_states: Collection[JobState]
) -> dict[str, list[ConcernView]]:
    """Group the open concerns in these states by job, each job's most urgent first."""
    concerns = [each for state in job_states for each in state.concerns if each.is_open]
    by_job = defaultdict(list)
    for view in view_concerns(connection, concerns, Ledgers(connection.journal, job_states)):
        # `family` is the job's name, or one shared name for tasks and the scheduler itself.
        by_job[view.stored.family].append(view)
    return by_job


def view_named_jobs(connection: Connection, names: Iterable[str]) -> list[JobView]:
    """Return a view of each of these jobs that is loaded, in the same order."""
    listings = map(connection.journal.jobs.get, names)
    return view_jobs(connection, [listing for listing in listings if listing])


def view_file(connection: Connection, listings: Sequence[Listing]) -> list[JobView]:
    """Build views of jobs that were read from a crontab file, with any history in the journal.

    The file may differ from what the scheduler has loaded. The stored timer of a new or changed
    job does not apply, so its next run is worked out as if it were loaded now.
    """
    loaded = set(map(_without_location, connection.journal.jobs.find()))
    views = []
    for view in view_jobs(connection, listings):
        if _without_location(view.listing) in loaded:
            views.append(view)
        else:
            delay_end = initial_delay_end(view.options.initial_delay, view.now)
            without_timer = view.stored._replace(due=None, hold=delay_end)
            views.append(view._replace(stored=without_timer))
    return views


def _without_location(listing: Listing) -> Listing:
    """Blank out where a job and its options were written, so that definitions can be compared."""
    return listing._replace(file="", line=0, sources="")


def view_job(connection: Connection, name: str) -> JobView | None:
    """Return the loaded job that has exactly this name, or None."""
    listing = connection.journal.jobs.get(name)
    return view_jobs(connection, [listing])[0] if listing else None


def get_job(connection: Connection, name: str) -> JobView:
    """Return the loaded job that has exactly this name, or raise `NotFoundError`."""
    job = view_job(connection, name)
    if job is None:
        raise NotFoundError(f"no job is named '{name}'")
    return job


def list_jobs(
    connection: Connection, search: str = "", offset: int = 0, limit: int = -1
) -> list[JobView]:
    """Return the loaded jobs that match `search`. A `limit` of -1 means all of them."""
    return view_jobs(connection, connection.journal.jobs.find(search, offset, limit))


def find_listing(connection: Connection, name: str) -> Listing | None:
    """Return a job's definition without its state, if it is loaded."""
    return connection.journal.jobs.get(name)


def removed_jobs(connection: Connection, limit: int) -> list[tuple[str, float]]:
    """List the jobs that are no longer loaded, each with when it was removed."""
    return connection.journal.browsing.removed_jobs(limit)


def scheduler_dialect(connection: Connection) -> str:
    """Return the dialect (which cron's rules) that the scheduler reads its crontabs in."""
    recorded = connection.scheduler.reading.get("dialect")  # among its settings for reading files
    if recorded:
        return str(recorded)
    # A client outside a cluster lacks those settings, so infer it from the jobs. A job from a TOML
    # file has the dialect "pycron" whatever the setting is, so prefer any other dialect that a job
    # has.
    dialects = (job.dialect for job in connection.journal.jobs.find(limit=200))
    return next((name for name in dialects if name != "pycron"), "pycron")
