"""Loads every file that a scheduler was given, and returns their jobs and problems.

A `Source` is a file's path, and how to read it. A system crontab has a user column: a user's name
between each schedule and its command. A spool here means a user's own crontab, which has no such
column. A dialect is the way in which one cron reads a crontab.
"""

import errno
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pycron.config import accounts, doubts, links
from pycron.config.builder import Builder
from pycron.config.calendar_losses import check_holidays
from pycron.config.crontab import CrontabReader
from pycron.config.dialects import get_dialect
from pycron.config.discover import Found, Skipped
from pycron.config.files import Files
from pycron.config.moves import pass_moves_down
from pycron.config.problems import Problem, Report
from pycron.config.source import Context, Source
from pycron.errors import PycronError
from pycron.model.graph import parents_of
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, read_options
from pycron.model.settings import Settings
from pycron.schedule.fields import spread
from pycron.schedule.zones import default_zone


class Loaded(NamedTuple):
    """Holds the result of a load: the valid jobs by name, the problems, and the files skipped."""

    jobs: dict[str, Job]
    problems: list[Problem]
    skipped: list[Skipped]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


class Loader:
    """Loads a scheduler's files. A reload falls back to the last good text of a broken file."""

    def __init__(
        self,
        settings: Settings,
        *,
        running: bool = False,
        check_alerts: Callable[[Job, Report, bool], None] | None = None,
        elsewhere: bool = False,
    ) -> None:
        """Take the settings, and what the jobs are loaded for.

        `running` means that the jobs are about to run here, and `elsewhere` that they are for
        another machine. `check_alerts` checks each job's alert and ping URLs.
        """
        self.files = Files(settings)
        self.dialect = get_dialect(settings.dialect)
        self.zone = default_zone(settings.tz)
        dialect_defaults = DEFAULTS._replace(overlap=self.dialect.overlap)
        self.defaults = read_options(settings.defaults, dialect_defaults)
        self.context = Context(
            zone=self.zone,
            now=0,  # each load fills this in
            dialect=self.dialect,
            defaults=self.defaults,
            running=running,
            check_alerts=check_alerts,
            pairs_edits=running,  # only a scheduler must recognise a job after an edit
            elsewhere=elsewhere,
        )

    @property
    def last_seen(self) -> list[Found]:
        return self.files.last_seen

    def load(self, now: int) -> Loaded:
        """Return the valid jobs and every problem, and remember the texts as the last good ones."""
        loaded, texts = self.read(now)
        self.files.remember(texts)
        return loaded

    def reload(self, now: int) -> tuple[dict[str, Job] | None, Loaded]:
        """Read the files again. Return the jobs to run from now on, and the load to report on.

        If a file is broken, the load has its errors, but the jobs to run come from its last good
        text. That older text may clash with the other files, as when both use one job's name. Then
        None is returned in place of the jobs, and the caller should keep the jobs that it has.
        """
        loaded, texts = self.read(now)
        jobs = loaded.jobs
        broken_files = self._broken_files(loaded)
        if broken_files:
            texts = self.files.with_last_good(texts, broken_files)
            repaired = parse_texts(texts, self._context_at(now))
            if repaired.errors and not self.dialect.survives_bad_lines:
                return None, loaded
            jobs = repaired.jobs
        self.files.remember(texts)
        return jobs, loaded

    def _broken_files(self, loaded: Loaded) -> set[str]:
        """Return the paths of the files whose new text cannot be used at all."""
        if self.dialect.survives_bad_lines:
            # A bad line costs only its own job. An error with no line is about the whole file.
            return {error.file for error in loaded.errors if not error.line}
        return {error.file for error in loaded.errors}

    def read(self, now: int) -> tuple[Loaded, dict[Source, str]]:
        """Return what the files hold now, and their texts."""
        accounts.is_account.cache_clear()  # users may have been added or removed
        reading = self.files.read()
        texts = reading.texts
        context = self._context_at(now)
        skipped = reading.skipped + _remove_duplicates(texts, context)
        loaded = parse_texts(texts, context)
        problems = reading.problems + loaded.problems + self.files.calendars.problems
        return Loaded(loaded.jobs, problems, skipped), texts

    def _context_at(self, now: int) -> Context:
        files = self.files
        return self.context._replace(
            now=now, environment=files.environment, calendars=files.calendars
        )


def unexpected(path: str, error: Exception) -> Problem:
    """Turn an exception that no reader expected into an error of that file."""
    if isinstance(error, RecursionError):
        return Problem(path, 0, "error", "cannot load the file: it is nested too deeply")
    # EAGAIN makes the scheduler retry: memory may come free, and an upgrade may be under way.
    is_temporary = isinstance(error, MemoryError | ImportError)
    error_number = errno.EAGAIN if is_temporary else getattr(error, "errno", None)
    return Problem(path, 0, "error", f"cannot load the file: {error!r}", errno=error_number)


def parse_texts(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Turn the files' texts into jobs and problems."""
    loaded = _parse_once(texts, context)
    # An `@after` job takes its zone from the job that it follows, which may be defined later. So
    # that zone is known only now. The `@after` job's dates and their warnings depend on it, so if
    # any job's zone must change, parse everything again.
    zones = links.inherited_zones(loaded.jobs)
    if zones:
        return _parse_once(texts, context._replace(inherited_zones=zones))
    return loaded


def _parse_once(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Parse each file, and then run the checks that need all of the jobs."""
    jobs: dict[str, Job] = {}
    repeats: dict[str, int] = {}  # for each generated name, how many lines have had it
    broken: dict[str, str] = {}  # FILE:LINE of each named job that has an error
    problems = []
    for source, text in texts.items():
        builder = Builder(source, context, jobs, repeats)
        try:
            if source.is_toml:
                from pycron.config.toml import TomlReader

                TomlReader(builder).read(text)
            else:
                CrontabReader(builder).read(text)
        except PycronError as error:
            builder.report.error(error)
        except Exception as error:
            builder.report.problems.append(unexpected(source.path, error))
        problems += builder.report.problems
        broken |= builder.broken
    problems += links.check(jobs, broken, context.now)
    problems += pass_moves_down(jobs)
    problems += check_holidays(jobs, context.now)
    if not context.elsewhere:  # this check looks at the programs and users of this machine
        problems += doubts.check_after_lists(jobs)
    return Loaded(jobs, problems, [])


def _remove_duplicates(texts: dict[Source, str], context: Context) -> list[Skipped]:
    """Edit `texts` so that a file that was installed twice runs once. Return what was skipped.

    Container images often put one file in /etc/cron.d and also pass it to `crontab`.
    """
    skipped = []
    spools = [source for source in texts if source.owner]
    system_crontabs = [source for source in texts if source.system and texts[source].strip()]
    for system in system_crontabs:
        for spool in spools:
            if system not in texts:  # it was dropped for an earlier spool
                break
            is_copied = texts[system].strip() in texts[spool]
            if not is_copied:
                continue
            dropped = _drop_one_copy(texts, system, spool, context)
            if dropped:
                skipped.append(dropped)
    return skipped


def _drop_one_copy(
    texts: dict[Source, str], system: Source, spool: Source, context: Context
) -> Skipped | None:
    """Remove from `texts` either a system crontab or its copy in a spool, and say which.

    If the system crontab is valid, it stays, and its jobs are blanked out of the spool. If it has
    errors, it was probably written with no user column, so it is removed and the spool stays.

    The exception is a system crontab with both errors and valid jobs, whose copy is not in root's
    spool. An ordinary user must not be able to switch those jobs off, so nothing is removed, and
    the result is None.
    """
    parsed = parse_texts({system: texts[system]}, context)
    if not parsed.errors:
        lines = texts[system].split("\n")
        job_lines = {lines[job.line - 1].strip() for job in parsed.jobs.values()}
        texts[spool] = _without_jobs(texts[spool], job_lines)
        return Skipped(spool.path, f"its copies of the jobs in {system.path}", is_harmless=True)
    if spool.owner == "root" or not parsed.jobs:
        del texts[system]
        return Skipped(system.path, f"its jobs run from {spool.path}", is_harmless=True)
    return None


def _without_jobs(text: str, job_lines: set[str]) -> str:
    """Blank out each of `job_lines`, and the `# pycron:` comments above it.

    The lines are not deleted, so that the other lines keep their numbers.
    """
    lines = text.split("\n")
    is_above_blanked = False  # the line below this one has just been blanked
    for index in reversed(range(len(lines))):  # upwards, to meet each job before its comments
        line = lines[index].strip()
        sets_options = line.startswith("#") and "pycron:" in line
        if line in job_lines or (is_above_blanked and sets_options):
            lines[index] = ""
            is_above_blanked = True
        else:
            is_above_blanked = False
    return "\n".join(lines)


def share_of(jobs: dict[str, Job], index: int, count: int) -> dict[str, Job]:
    """Return the jobs that node number `index` runs, when `count` nodes split them by a hash.

    Jobs that follow or need each other must run on one node. So they are joined into groups, by
    union-find, and each group is placed by the name of one member, its leader.
    """
    toward_leader = {name: name for name in jobs}  # a leader points to itself

    def leader(name: str) -> str:
        while toward_leader[name] != name:
            toward_leader[name] = toward_leader[toward_leader[name]]  # shortens the next search
            name = toward_leader[name]
        return name

    for name, job in jobs.items():
        for linked in parents_of(job) + job.options.needs:
            if linked in jobs:
                toward_leader[leader(name)] = leader(linked)  # merges the two groups
    return {name: job for name, job in jobs.items() if spread(leader(name)) % count == index}
