"""Loading every file that a scheduler was given."""

import os
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pycron.config import accounts
from pycron.config.builder import Builder, Context, Source
from pycron.config.crontab import CrontabReader
from pycron.config.dialects import get_dialect
from pycron.config.discover import Skipped, discover, distrust, expand_paths, rooted, spool_folders
from pycron.config.problems import Problem, Report
from pycron.config.variables import read_env_file
from pycron.errors import PycronError, suggest
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, read_options
from pycron.model.settings import Settings
from pycron.schedule.fields import spread
from pycron.schedule.triggers import After
from pycron.schedule.zones import default_zone

MAX_FILE = 32 << 20
# `printenv > /etc/environment` also records these, which are each user's own.
_PERSONAL = ("HOME", "SHELL", "USER", "LOGNAME", "PWD")


class Loaded(NamedTuple):
    jobs: dict[str, Job]
    problems: list[Problem]
    skipped: list[Skipped]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


class Loader:
    """Loads, and on later loads falls back to the last good text of each broken file."""

    def __init__(
        self,
        settings: Settings,
        *,
        running: bool = False,
        check_alerts: Callable[[Job, Report], None] | None = None,
    ) -> None:
        self._settings = settings
        self.dialect = get_dialect(settings.dialect)
        self.zone = default_zone(settings.tz)
        defaults = read_options(settings.defaults, DEFAULTS._replace(overlap=self.dialect.overlap))
        self.defaults = defaults
        self.context = Context(self.zone, 0, self.dialect, defaults, running, {}, check_alerts)
        self._last_good: dict[Source, bytes] = {}
        self._read_once: dict[str, str] = {}

    def fingerprint(self) -> object:
        """A value that changes whenever a file does, however it was changed."""
        try:
            paths = [found.path for found in self._find() if found.path not in self._read_once]
        except PycronError as error:
            return error.message
        return [(path, _identity(path)) for path in [*paths, *self._environment_files()]]

    def load(self, now: int) -> Loaded:
        """Everything that reads well, beside every problem."""
        loaded, texts = self.read(now)
        self._remember(texts)
        return loaded

    def reload(self, now: int) -> tuple[dict[str, Job] | None, Loaded]:
        """The jobs to run from now on (None for no change), and what the files hold."""
        loaded, texts = self.read(now)
        usable = loaded
        is_tolerant = self.dialect.survives_bad_lines
        if broken := {error.file for error in loaded.errors if not (is_tolerant and error.line)}:
            texts = {source: text for source, text in texts.items() if source.path not in broken}
            for source, packed in self._last_good.items():
                if source.path in broken:
                    texts[source] = zlib.decompress(packed).decode(errors="surrogateescape")
            order = {source: index for index, source in enumerate(self._last_good)}
            texts = dict(sorted(texts.items(), key=lambda item: order.get(item[0], len(order))))
            usable = parse_texts(texts, self.context._replace(now=now))
            if usable.errors and not is_tolerant:
                return None, loaded
        self._remember(texts)
        return usable.jobs, loaded

    def _remember(self, texts: Mapping[Source, str]) -> None:
        self._last_good = {
            source: zlib.compress(text.encode(errors="surrogateescape"), 1)
            for source, text in texts.items()
        }

    def read(self, now: int) -> tuple[Loaded, dict[Source, str]]:
        """What the files hold now, and their texts."""
        accounts.is_account.cache_clear()
        texts, problems, skipped = {}, [], []
        for found in self._find():
            if isinstance(found, Skipped):
                skipped.append(found)
                continue
            try:
                texts[found] = self._read(found)
            except PycronError as error:
                problems.append(Problem(found.path, 0, "error", error.message, error.hint))
        context = self.context._replace(now=now, environment=self._read_environment(skipped))
        skipped += _resolve_twins(texts, context)
        loaded = parse_texts(texts, context)
        return Loaded(loaded.jobs, problems + loaded.problems, skipped), texts

    def _find(self) -> Iterator[Source | Skipped]:
        settings, seen = self._settings, set()
        found = list(expand_paths(settings.paths, settings.system))
        if settings.discover:
            spools = spool_folders(settings.dialect, settings.state_dir)
            found += discover(settings.dialect, [settings.spool] if settings.spool else spools)
        for source in found:
            # The same file by two paths would run every job twice.
            identity = (os.path.realpath(source.path), getattr(source, "owner", None))
            if isinstance(source, Skipped) or identity not in seen:
                yield source
            if isinstance(source, Source):
                seen.add(identity)

    def _environment_files(self) -> list[str]:
        is_debian = self._settings.discover and self.dialect.name == "debian"
        return [rooted("/etc/environment")] if is_debian else []

    def _read_environment(self, skipped: list[Skipped]) -> dict[str, str]:
        variables = {}
        for path in filter(os.path.exists, self._environment_files()):
            try:
                if reason := distrust(Source(path), os.stat(path)):
                    raise PycronError(reason)
                variables = read_env_file(path, strict=False)
            except PycronError as error:
                skipped.append(Skipped(path, error.message))
        return {name: value for name, value in variables.items() if name not in _PERSONAL}

    def _read(self, source: Source) -> str:
        if source.path in self._read_once:
            return self._read_once[source.path]
        text, is_regular = read_text(source)
        if not is_regular:
            self._read_once[source.path] = text
        return text


def read_text(source: Source) -> tuple[str, bool]:
    """The text, and whether the file can be read a second time."""
    is_stdin = source.path == "-"
    try:
        with open(
            0 if is_stdin else source.path,
            encoding="utf-8-sig",
            errors="surrogateescape",
            closefd=not is_stdin,
        ) as file:
            status = os.fstat(file.fileno())
            if source.discovered and (reason := distrust(source, status)):
                raise PycronError(reason)
            text = "" if status.st_size > MAX_FILE else file.read(MAX_FILE + 1)
    except OSError as error:
        raise PycronError(f"cannot read the file: {error.strerror}") from None
    if max(status.st_size, len(text)) > MAX_FILE:
        raise PycronError("the file is larger than the limit of 32 MiB")
    if "\0" in text:
        raise PycronError("the file holds NUL bytes", "if it is UTF-16, save it as UTF-8")
    return text, stat.S_ISREG(status.st_mode) and not is_stdin


def _identity(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def parse_texts(texts: Mapping[Source, str], context: Context) -> Loaded:
    jobs: dict[str, Job] = {}
    repeats: dict[str, int] = {}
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
        problems += builder.report.problems
    return Loaded(jobs, problems + _drop_broken_chains(jobs), [])


def _parents(jobs: dict[str, Job]) -> dict[str, str]:
    return {n: job.schedule.job for n, job in jobs.items() if isinstance(job.schedule, After)}


def _drop_broken_chains(jobs: dict[str, Job]) -> list[Problem]:
    """`@after` must lead, in the end, to a job that starts by itself."""
    parents = _parents(jobs)
    faults: dict[str, tuple[str, str | None]] = {}
    reached_from: dict[str, str] = {}
    for start, parent in parents.items():
        if parent not in jobs:
            hint = suggest(parent, jobs) if len(faults) < 10 else None
            faults[start] = f"@after names an unknown job '{parent}'", hint
        name = start
        while name in parents and name not in reached_from:
            reached_from[name] = start
            name = parents[name]
        while reached_from.get(name) == start and name not in faults and parents[name] in jobs:
            faults[name] = f"@after makes a cycle: '{name}' ends up waiting for itself", None
            name = parents[name]
    dropped = [(jobs.pop(name), fault) for name, fault in faults.items()]
    return [Problem(job.origin.path, job.line, "error", *fault) for job, fault in dropped]


def _resolve_twins(texts: dict[Source, str], context: Context) -> list[Skipped]:
    """A file that is both a system crontab and a spool runs once, in the reading that is valid."""
    skipped = []
    spools = [source for source in texts if source.owner]
    for system in [source for source in texts if source.system and texts[source].strip()]:
        for spool in spools:
            if system not in texts or texts[system].strip() not in texts[spool]:
                continue
            trial = parse_texts({system: texts[system]}, context)
            if not trial.errors:
                lines = texts[system].split("\n")
                taken = {lines[job.line - 1].strip() for job in trial.jobs.values()}
                texts[spool] = _without_jobs(texts[spool], taken)
                skipped.append(Skipped(spool.path, f"its copies of the jobs in {system.path}"))
            elif spool.owner == "root" or not trial.jobs:
                del texts[system]
                skipped.append(Skipped(system.path, f"its jobs run from {spool.path}"))
    return skipped


def _without_jobs(text: str, job_lines: set[str]) -> str:
    lines, dropping = text.split("\n"), False
    for index in reversed(range(len(lines))):
        line = lines[index].strip()
        dropping = line in job_lines or (dropping and line.startswith("#") and "pycron:" in line)
        if dropping:
            lines[index] = ""
    return "\n".join(lines)


def share_of(jobs: dict[str, Job], index: int, count: int) -> dict[str, Job]:
    """One node's fixed share. A job that follows another stays with it."""
    parents = _parents(jobs)
    roots: dict[str, str] = {}
    for name in jobs:
        chain = []
        while name not in roots and name in parents:
            chain.append(name)
            name = parents[name]
        roots.update(dict.fromkeys([*chain, name], roots.get(name, name)))
    return {name: job for name, job in jobs.items() if spread(roots[name]) % count == index}
