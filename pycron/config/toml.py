"""Reads jobs from TOML, and writes them as TOML."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from typing import Any

from pycron.config import doubts
from pycron.config.builder import Builder
from pycron.config.problems import MAX_ERRORS, Report
from pycron.errors import PycronError, suggest
from pycron.model.job import Call, Job
from pycron.model.option_kinds import NAME
from pycron.model.options import OPTIONS, Options, as_text, read_options, write_options

_JOB_KEYS = ("schedule", "command", "call", "params", "stdin", "env")
_HEADER = re.compile(r"""\s*\[\s*(?:jobs\s*\.\s*["']?(.{1,400}?)["']?|defaults)\s*\]""")
_CALL = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class _Decimal(float):
    """A number that keeps its spelling, so that the version 3.10 does not become 3.1."""

    def __init__(self, written: str) -> None:
        self._written = written.replace("_", "")

    def __str__(self) -> str:
        return self._written


class TomlReader:
    """Reads a TOML file's tables into a `Builder`."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._report = builder.report
        self._defaults = builder.defaults
        self._env: dict[str, str] = {}

    def read(self, text: str) -> None:
        """Add every job of the text to the builder. A bad job is reported, and reading goes on."""
        document = self._parse(text)
        header_lines = _header_lines(text)
        for key in document.keys() - {"defaults", "jobs"}:
            self._report.error(
                PycronError(f"unknown table '{key}'", "use [defaults] or [jobs.NAME]")
            )
        self._report.line = header_lines.get(None, 1)
        self._report.text = "[defaults]"
        defaults = _table(document, "defaults")
        self._env = _read_env(defaults, self._report)
        self._defaults = self._read_options(defaults, other_keys=("env",))
        jobs = _table(document, "jobs")
        self._builder.check_count(more=len(jobs))
        for name in jobs:
            self._report.line = header_lines.get(name, 1)
            self._report.text = f"[jobs.{name}]"
            self._report.secret_names = self._defaults.secrets
            self._report.variables = {}
            self._builder.expect(name)
            try:
                self._read_job(NAME.read(name), _table(jobs, name))
            except PycronError as error:
                # Point at no word, since the text that is quoted is only the table's header.
                self._report.error(PycronError(error.message, error.hint))
            if self._report.errors >= MAX_ERRORS:
                raise PycronError(f"gave up after {MAX_ERRORS} errors")

    def _parse(self, text: str) -> dict[str, Any]:
        """Parse the TOML. If it is not valid, point the report at the bad line, and raise."""
        try:
            return tomllib.loads(text, parse_float=_Decimal)
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            self._report.line = int(line[1]) if line else 1
            raise PycronError(f"this is not valid TOML: {error}") from None

    def _read_options(self, table: dict[str, Any], other_keys: tuple[str, ...]) -> Options:
        """Return the defaults with a table's options applied. A bad option is reported.

        `other_keys` are the keys that the table may hold besides options. They are skipped here.
        """
        options = self._defaults
        for key in [key for key in table if key not in other_keys]:
            try:
                if key == "name":
                    raise PycronError("a job's name goes in its header", "write [jobs.NAME]")
                if key.replace("_", "-") not in OPTIONS:
                    raise PycronError(f"unknown key '{key}'", suggest(key, [*OPTIONS, *other_keys]))
                options = read_options({key: table[key]}, options)
                _refuse_backspace(key, as_text(table[key]))
            except PycronError as error:
                self._report.error(error)
        return options

    def _read_job(self, name: str, table: dict[str, Any]) -> None:
        """Build the job of one table, and add it unless it has an error."""
        errors_before = self._report.errors
        options = self._read_options(table, _JOB_KEYS)
        if "schedule" not in table:
            raise PycronError("the job has no schedule", 'for none, write schedule = "@manual"')
        trigger = " ".join(_string(table, "schedule").split())
        command, program, call = _read_work(table)
        stdin = _string(table, "stdin") if "stdin" in table else None
        variables = self._env
        if "env" in table:
            variables = self._env | _read_env(table, self._report)
        self._report.secret_names = options.secrets
        self._report.variables = variables
        job = self._builder.build(name, trigger, command, options, variables, stdin, own_keys=table)
        if not command.isascii():  # it may hold curly quotes or the like, from a paste
            self._report.text = command
            doubts.check_command(command, self._report)
        if self._report.errors == errors_before:
            self._builder.add(job._replace(program=program, call=call), is_named=True)


def _header_lines(text: str) -> dict[str | None, int]:
    """Return the line number of each `[jobs.NAME]` by its name, and of `[defaults]` under None."""
    numbers: dict[str | None, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        header = _HEADER.match(line)
        if header:
            numbers[header[1]] = number
    return numbers


def _read_work(table: dict[str, Any]) -> tuple[str, tuple[str, ...] | None, Call | None]:
    """Return what a job runs: its command as text, its argument list, and its Python call.

    The last two are None unless the job is written in that form.
    """
    if ("command" in table) == ("call" in table):
        raise PycronError("a job needs either command or call, and not both")
    if "call" in table:
        target = _string(table, "call")
        if not _CALL.fullmatch(target):
            raise PycronError(f"call '{target}' is not like package.module:function")
        # TOML has dates and times, which JSON lacks.
        params = json.dumps(_table(table, "params"), default=lambda moment: moment.isoformat())
        return f"call {target}", None, Call(target, params)
    if "params" in table:
        raise PycronError("params goes with call, not with command")
    words = table["command"]
    program = tuple(map(as_text, words)) if isinstance(words, list) else None
    command = _string(table, "command") if program is None else shlex.join(program)
    if not command.strip() or "\0" in command:
        raise PycronError("the command is empty or holds a NUL byte")
    _refuse_backspace("command", command)
    return command, program, None


def _refuse_backspace(key: str, text: str) -> None:
    r"""Raise if the text holds a backspace.

    The author surely wrote `\b` for a regular expression's word boundary. Between double quotes,
    TOML turns that into a backspace.
    """
    if "\b" in text:
        hint = "write \\\\b, or put the text in single quotes"
        raise PycronError(f"{key}: in double quotes, TOML reads \\b as a backspace", hint)


def _read_env(table: dict[str, Any], report: Report) -> dict[str, str]:
    """Return the checked variables of a table's `env`."""
    env = {name: as_text(value) for name, value in _table(table, "env").items()}
    for name, value in env.items():
        if isinstance(table["env"][name], list):
            raise PycronError(f"the variable {name} cannot be a list", "write it as a string")
        if not name or "=" in name or "\0" in name + value:
            raise PycronError(f"'{name}' cannot be a variable: it holds = or a NUL byte")
        if name in ("CRON_TZ", "RANDOM_DELAY"):
            raise PycronError(f"{name} has no effect in TOML", "use the tz and jitter options")
        doubts.check_variable(name, value, report)
    return env


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the table under a key, or an empty one if the key is absent."""
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise PycronError(f"'{key}' must be a table", "jobs are written as [jobs.NAME]")
    return table


def _string(table: dict[str, Any], key: str) -> str:
    """Return the value under a key, which must be a string."""
    value = table[key]
    if not isinstance(value, str):
        raise PycronError(f"{key} must be a string", "put it in quotes")
    return value


def write_toml(jobs: Iterable[Job]) -> str:
    """Return a TOML document that defines these jobs."""
    import tomli_w

    tables = {}
    for job in jobs:
        table = {"schedule": job.trigger, "command": job.command, **write_options(job.options)}
        if job.stdin:
            table["stdin"] = job.stdin
        env = dict(job.variables)
        for name in ("CRON_TZ", "RANDOM_DELAY"):  # these have become the tz and jitter options
            env.pop(name, None)
        if env:
            table["env"] = env
        has_undecoded_bytes = re.search("[\udc80-\udcff]", json.dumps(table, ensure_ascii=False))
        if has_undecoded_bytes:
            place = f"{job.origin.path}:{job.line}"
            raise PycronError(f"{place} is not UTF-8, which TOML requires", "re-save it as UTF-8")
        tables[job.name] = table
    return tomli_w.dumps({"jobs": tables})
