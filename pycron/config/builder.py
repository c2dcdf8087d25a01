"""Builds jobs from what the crontab and TOML readers found: names each, and checks that it can run.

A job's trigger is the text of its schedule, and a slot is a time at which it is due. A calendar
holds the times that the job leaves out. A load is one reading of all of a scheduler's files. A
dialect is the way in which one cron reads a crontab.

A private crontab belongs to a user who is neither root nor the scheduler's own: the names of its
jobs and locks get the prefix `USER:`.
"""

import os
import re
import zlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account
from pycron.config.calendar_files import CalendarFiles
from pycron.config.calendars import build_calendar, warn_if_no_slot
from pycron.config.dates import Dates
from pycron.config.dialects import PYCRON
from pycron.config.machine import MachineChecks
from pycron.config.moves import with_own_moves
from pycron.config.option_sources import sources_of
from pycron.config.problems import Report
from pycron.config.source import Context, Source
from pycron.errors import PycronError
from pycron.masking.spans import without_secrets
from pycron.model.job import Job, Origin
from pycron.model.options import NO_JOB, CatchUp, IfLeftOut, Nodes, Options
from pycron.model.pairing import traits_of
from pycron.model.secrets import masked_command
from pycron.schedule.calendar import NO_CALENDAR, Calendar
from pycron.schedule.cron import Cron
from pycron.schedule.fields import has_spread
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import After, At, Schedule
from pycron.schedule.zones import Zone, get_zone
from pycron.text import valid

MAX_JOBS = 200_000
MAX_PRIVATE_JOBS = 10_000  # so that one user cannot use up the limit for all

# Skips the words before the real program, and captures its name: `cd /app && nice ./backup.sh`
# gives `backup.sh`. That goes into a job's generated name, under which its history is stored. So
# this pattern must never change. It does not use `pycron.shell`, because that package may change.
_MAIN_PROGRAM = re.compile(
    r"(?:[({\s]+|\w+=\S*\s|(?:if\s)?(?:cd|test|\[|sleep|source|\.|export)\s[^;&|]*[;&|]+"
    r"|(?:then|exec|env|nice|nohup|sudo|time|(?:\S*/)?(?:ba)?sh|(?:\S*/)?python[\d.]*)\s+(?!-))*+"
    r"[\"']?(?:[^\s/;&|]*/)*+([\w.-]{0,20})",
    re.ASCII,
)


class _ParsedTrigger(NamedTuple):
    """Holds a trigger's text, and the schedule that it stands for in one zone."""

    text: str
    zone: Zone
    schedule: Schedule


class Builder:
    """Adds one file's jobs to `jobs`, which every file of a load shares."""

    def __init__(
        self, source: Source, context: Context, jobs: dict[str, Job], repeats: dict[str, int]
    ) -> None:
        self.source = source
        self.context = context
        self.jobs = jobs
        self.report = Report(source.path)
        self._repeats = repeats  # for each generated name, how many lines have had it
        self.broken: dict[str, str] = {}  # FILE:LINE of each job that was named, and not added
        self._dialect = PYCRON if source.is_toml else context.dialect
        self.defaults = context.defaults._replace(user=source.owner or context.defaults.user)
        self.max_jobs = MAX_JOBS
        self._prefix = ""  # `USER:` in a private crontab
        self._is_private = source.owner not in (None, "root", current_user())
        if self._is_private:
            self._prefix = f"{source.owner}:"
            self.max_jobs = min(MAX_JOBS, len(jobs) + MAX_PRIVATE_JOBS)
            # The user could read the scheduler's alert URLs from their own processes.
            self.defaults = self.defaults.without_alerts()
        self._origin = Origin(
            source.path,
            self._dialect.name,
            self._dialect.starts_in,
            private_to=source.owner if self._is_private else None,
        )
        self._machine = MachineChecks(
            self.report,
            running=context.running,
            elsewhere=context.elsewhere,
            private_to=self._origin.private_to,
            has_user_column=source.system,
        )
        self._calendar_files = context.calendars or CalendarFiles()
        # Caches, since thousands of jobs may have the same options, schedule or calendar.
        self._checked_options: dict[Options, Options] = {}
        self._options_and_sources: dict[tuple[object, ...], tuple[Options, str]] = {}
        self._parsed_triggers: dict[str, _ParsedTrigger] = {}
        self._calendars: dict[tuple[object, ...], Calendar] = {}

    def expect(self, name: str) -> None:
        """Record a named job as broken until `add` accepts it.

        If the job never loads, the error of any job that names it can then point to its line.
        """
        self.broken[self._prefix + name] = f"{self.source.path}:{self.report.line}"

    def build(
        self,
        name: str | None,
        trigger: str,
        command: str,
        options: Options,
        variables: Mapping[str, str],
        stdin: str | None,
        own_keys: Collection[str] = (),
    ) -> Job:
        """Return a job with its schedule parsed and its options checked. It is not yet added.

        With no `name`, one is generated. `own_keys` are the options that the job itself sets, as
        opposed to those that it inherits.
        """
        if name is None:
            name = self._generate_name(trigger, command, options.user, stdin)
        else:
            name = self._prefix + name
            self._refuse_if_taken(name)
        default_zone = self.context.inherited_zones.get(name, self.context.zone)
        zone = get_zone(options.tz) if options.tz else default_zone
        parsed = self._parsed_triggers.get(trigger)
        if parsed is None or parsed.zone is not zone:
            parsed = self._parse_and_cache(trigger, zone, name)
        checked, sources = self._checked_with_sources(options, own_keys)
        return Job(
            name,
            parsed.text,  # equal to `trigger`, and shared between jobs to save memory
            parsed.schedule,
            zone,
            command,
            checked,
            variables,
            self._origin,
            self.report.line,
            stdin,
            sources=sources,
            calendar=self._calendar_with_moves(checked, zone, parsed.schedule),
        )

    def _parse_and_cache(self, trigger: str, zone: Zone, name: str) -> _ParsedTrigger:
        """Parse a trigger, and cache the result if it would be right for other jobs too."""
        problems_before = len(self.report.problems)
        parsed = _ParsedTrigger(trigger, zone, self._read_schedule(trigger, zone, name))
        # A job that took its trigger from the cache would not get the trigger's warnings.
        has_warnings = len(self.report.problems) > problems_before
        depends_on_name = has_spread(trigger)  # `H` and `~` pick their values by the job's name
        if not has_warnings and not depends_on_name:
            self._parsed_triggers[trigger] = parsed
        return parsed

    def _refuse_if_taken(self, name: str) -> None:
        earlier = self.jobs.get(name)
        if earlier:
            place = f"{earlier.origin.path}:{earlier.line}"
            raise PycronError(f"the name '{name}' is already used at {place}", "rename one of them")

    def _checked_with_sources(
        self, options: Options, own_keys: Collection[str]
    ) -> tuple[Options, str]:
        """Return the checked options, and JSON that says where each was set.

        There are two caches. The whole result is cached by the options and `own_keys`. The check is
        cached by the options alone, so that it warns only once even if one job inherits the options
        and another job sets the same ones itself.
        """
        key = (options, *own_keys)
        cached = self._options_and_sources.get(key)
        if cached:
            return cached
        checked = self._checked_options.get(options)
        if checked is None:
            checked = self._check_options(options)
            self._checked_options[options] = checked
        sources = sources_of(checked, own_keys, self.context.defaults, self.context.dialect.overlap)
        self._options_and_sources[key] = checked, sources
        return checked, sources

    def _read_schedule(self, trigger: str, zone: Zone, name: str) -> Schedule:
        """Parse a trigger, and report its warnings, including that it will never fire."""
        schedule, warnings = parse_schedule(trigger, zone, name, self._dialect.syntax)
        for warning in warnings:
            self.report.warn(warning.message, warning.hint, trigger.split()[warning.position])
        # The search for a next slot is slow, so skip it if the schedule fires every day.
        is_daily = isinstance(schedule, Cron) and schedule.days.daily
        may_never_fire = not is_daily and isinstance(schedule, Cron | At)
        if may_never_fire and schedule.next_after(self.context.now) is None:
            self.report.warn("this schedule will never fire", "its date is past or impossible")
        if isinstance(schedule, After):
            # `@after a,b` is still the one string "a,b". `links.check` splits it after the load.
            return After(self._prefix + schedule.jobs[0])
        return schedule

    def _calendar_with_moves(self, options: Options, zone: Zone, schedule: Schedule) -> Calendar:
        """Return a job's calendar, with the slots that `if-left-out` moves to another day.

        Warn if the calendar leaves the job no slot to run.
        """
        calendar = self._calendar_from_options(options, zone)
        now = self.context.now
        if options.if_left_out is not IfLeftOut.SKIP:
            calendar = with_own_moves(calendar, schedule, zone, options, now, self.report)
        if calendar:
            warn_if_no_slot(schedule, calendar, now, self.report)
        return calendar

    def _calendar_from_options(self, options: Options, zone: Zone) -> Calendar:
        """Return the calendar that the options describe. Jobs with equal options share one."""
        if self.context.elsewhere:
            options = without_absolute_calendars(options)
        calendar_options = options.starts, options.ends, options.skip_on, options.only_on
        if not any(calendar_options):
            return NO_CALENDAR
        key = (*calendar_options, options.skip_on_events, options.only_on_events, zone)
        if key not in self._calendars:
            read = partial(self._read_calendar, zone)
            self._calendars[key] = build_calendar(
                options, zone, self.context.now, read, self.report
            )
        return self._calendars[key]

    def _read_calendar(
        self, zone: Zone, written: str, phrases: tuple[str, ...]
    ) -> tuple[Dates, int]:
        """Return the dates that the phrases pick from a calendar file, and a digest of its text.

        The phrases come from `skip-on-events` or `only-on-events`. In a user's own crontab, a
        relative path starts at that user's home. In any other file, it starts at the file's folder.
        """
        owner = find_account(self.source.owner) if self.source.owner else None
        folder = owner.pw_dir if owner else os.path.dirname(self.source.path)
        path = os.path.join(folder, written)
        # Root reads a private crontab's calendar with the user's rights, to expose no other file.
        read_as = self._origin.private_to if os.geteuid() == 0 else None
        return self._calendar_files.read(path, read_as, zone, self.context.now, phrases)

    def check_count(self, more: int = 0) -> None:
        """Raise if the jobs so far, plus `more`, are over the limit."""
        if len(self.jobs) + more > self.max_jobs:
            has_private_limit = self.max_jobs != MAX_JOBS
            limit = MAX_PRIVATE_JOBS if has_private_limit else MAX_JOBS
            raise PycronError(f"more than the limit of {limit:,} jobs")

    def add(self, job: Job, *, is_named: bool) -> None:
        """Check a built job's alert URLs and its shell, and add it to `jobs`.

        `is_named` is true if the user gave the job its name, and false if the name was generated.
        """
        if job.options.urls and self.context.check_alerts:
            problems_before = len(self.report.problems)
            self.context.check_alerts(job, self.report, is_named)
            self.report.drop_repeats(problems_before)  # many jobs may share one bad URL
        uses_shell = not (job.program or job.call)
        if job.options.pipefail and uses_shell:
            shell = job.variables.get("SHELL") or "/bin/sh"
            self._machine.check_pipefail(shell)
        if self.context.pairs_edits:
            job = job._replace(traits=_traits(job, is_named))
        self.jobs[job.name] = job
        self.broken.pop(job.name, None)

    def _generate_name(
        self, trigger: str, command: str, user: str | None, stdin: str | None
    ) -> str:
        """Return a name such as `backup.sh-1a2b3c4d`: the program, and a digest of the line.

        Identical lines get the suffixes -2, -3 and so on.
        """
        found = _MAIN_PROGRAM.match(without_secrets(command[:500]))
        program = found[1].lstrip(".-") if found else ""
        digest = zlib.crc32(f"{user}\0{trigger}\0{command}\0{stdin}".encode(errors="surrogatepass"))
        stem = f"{self._prefix}{program or 'job'}-{digest:08x}"
        name = stem
        while name in self.jobs:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}-{self._repeats[stem]}"
        return name

    def _check_options(self, options: Options) -> Options:
        """Return the options to run with. Raise if they conflict or cannot work here."""
        if options.nodes is Nodes.ALL and options.shards > 1:
            raise PycronError("nodes=all and shards cannot be combined", "keep one of the two")
        if options.timeout and options.min_duration >= options.timeout:
            raise PycronError("min-duration is not below timeout, so no run could be normal")
        if options.catch_up_within and options.catch_up is CatchUp.NONE:
            self.report.warn(
                "catch-up-within alone catches nothing up", "add catch-up=latest or all"
            )
        if self._is_private:
            options = self._restrict_private(options)
        self._machine.check_options(options)
        return options

    def _restrict_private(self, options: Options) -> Options:
        """Confine a private crontab's options to its owner. Raise if they ask for root's rights.

        The names in `lock` and `was` (the job's former name) get the prefix `USER:`, so that nobody
        can hold another user's lock, or take over another user's job.
        """
        if options.user != self.source.owner:
            raise PycronError(f"{self.source.owner}'s crontab cannot run jobs as another user")
        if (options.nice or 0) < 0 or options.priority > 0:
            raise PycronError("only root's jobs may have a negative nice or a positive priority")
        if options.was and options.was != NO_JOB:  # `was=none` names no job
            options = options._replace(was=self._prefix + options.was.removeprefix(self._prefix))
        if options.lock:
            options = options._replace(lock=self._prefix + options.lock)
        return options


def without_absolute_calendars(options: Options) -> Options:
    """Return the options without `skip-on` or `only-on` if its path is absolute.

    This is for checking jobs that will run on another machine, whose files are not here.
    """
    if os.path.isabs(options.skip_on or ""):
        options = options._replace(skip_on=None)
    if os.path.isabs(options.only_on or ""):
        options = options._replace(only_on=None)
    return options


def _traits(job: Job, is_named: bool) -> str:
    """Return hashes of a job's parts, by which it keeps its history after an edit."""
    job_input = job.call.params if job.call else job.stdin
    # The hashes are stored, so secrets are masked first.
    return traits_of(
        user=job.options.user,
        file=valid(job.origin.path),
        trigger=job.trigger,
        command=job.shown_command,
        given=masked_command(job_input, job.options, job.variables) if job_input else "",
        is_named=is_named,
    )
