"""Defines what `pycron doctor` reports, and how jobs are sent to the process that checks them.

A scheduler starts a child process to check its jobs, and both jobs and findings cross the pipe as
JSON. A job's essentials are the parts of it that the checks look at.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from pycron.config.problems import Problem
from pycron.doctor.scope import masked_in_paths
from pycron.model.job import Call, Job, Origin
from pycron.model.options import Options
from pycron.model.requests import Request
from pycron.model.secrets import secret_values
from pycron.schedule.triggers import Reboot
from pycron.schedule.zones import get_zone
from pycron.shell.expansion import variables_named

MOST_FINDINGS = 200  # a scheduler reports no more than this
_JOBS_A_LINE = 200  # jobs are sent in batches, so that neither side holds all their JSON
# The variables and the options that the checks read.
_VARIABLES = ("PATH", "SHELL", "HOME", "MAILTO", "CDPATH", "BASH_ENV", "RANDOM")
_OPTIONS = ("cwd", "user", "env_file", "python", "secrets_dir", "secrets")
_options_of = attrgetter(*_OPTIONS)


class Finding(NamedTuple):
    """Describes one error, warning or note, and the job that it is about, if any."""

    severity: Literal["error", "warning", "note"]
    message: str
    hint: str | None = None
    job: str | None = None
    file: str = ""
    line: int = 0

    def rank(self) -> int:
        """Return a sort key that puts the gravest findings first."""
        return ("error", "warning", "note").index(self.severity)

    def about(self, job: Job) -> "Finding":
        """Return a copy that names this job, and the place where it is defined."""
        return Finding(self.severity, self.message, self.hint, job.name, job.origin.path, job.line)

    def masked(self, secrets: Collection[str]) -> "Finding":
        """Return a copy in which these secrets are hidden."""
        hint = self.hint and masked_in_paths(self.hint, secrets)
        return self._replace(message=masked_in_paths(self.message, secrets), hint=hint)

    def as_problem(self) -> Problem:
        """Convert it to the form in which a file's problems are printed."""
        message = f"{self.job}: {self.message}" if self.job else self.message
        severity = "warning" if self.severity == "note" else self.severity
        return Problem(self.file or "pycron", self.line, severity, message, self.hint)


class Findings(NamedTuple):
    """Holds the scheduler's reply to a `Checkup`."""

    findings: list[Finding]


class Checkup(Request[Findings], command="doctor"):
    """Ask a running scheduler to check its jobs, in its own surroundings."""

    resolves_calls: bool = False  # also import each `call` job's module, to find its function

    timeout = 120


def essentials(job: Job) -> tuple[Any, ...]:
    """Return the parts of a job that the checks read. If they change, it is checked again."""
    return job.command, _surroundings(job)


def _surroundings(job: Job) -> tuple[Any, ...]:
    """Return the parts of a job that the checks read, apart from its command.

    They are usually the same for consecutive jobs of a file.
    """
    return job.program, job.call, job.origin, _options_of(job.options), _variables_needed(job)


def _variables_needed(job: Job) -> dict[str, str]:
    """Return only those of a job's variables that the checks need, to keep what is sent small.

    They are `_VARIABLES`, and those that the command expands. A `call` job keeps them all, since
    its Python function may read any.
    """
    used = list(job.variables) if job.call else variables_named(job.command)
    if used:
        # A used variable may have a secret inside its value. To mask that in a finding, the checks
        # need the variables that hold the secrets too.
        secrets = secret_values(job.variables, job.options)
        used += [name for name, value in job.variables.items() if value in secrets]
    return {name: job.variables[name] for name in (*_VARIABLES, *used) if name in job.variables}


def pack_jobs(jobs: Iterable[Job]) -> Iterator[str]:
    """Yield the jobs as lines of JSON, for the process that checks them to read by `unpack_jobs`.

    A line is `[surroundings, [[name, line, command], ...]]`, so that consecutive jobs with the same
    surroundings (file, options and variables) need only one copy of them.
    """
    for surroundings, group in groupby(jobs, _surroundings):
        commands = ((job.name, job.line, job.command) for job in group)
        while True:
            batch = list(islice(commands, _JOBS_A_LINE))
            if not batch:
                break
            yield json.dumps((surroundings, batch))


def unpack_jobs(lines: Iterable[str]) -> Iterator[Job]:
    """Rebuild jobs from the lines of `pack_jobs`, with a dummy schedule, which no check reads."""
    schedule = Reboot()
    zone = get_zone("UTC")
    for surroundings, commands in map(json.loads, lines):
        program, call, origin, option_values, variables = surroundings
        given = Options(**dict(zip(_OPTIONS, option_values, strict=True)))
        # JSON has turned the tuples into lists.
        options = given._replace(secrets=tuple(given.secrets), env_file=tuple(given.env_file))
        shared = {
            "options": options,
            "variables": variables,
            "origin": Origin(*origin),
            "program": program and tuple(program),
            "call": call and Call(*call),
        }
        for name, line, command in commands:
            yield Job(name, "@reboot", schedule, zone, command, line=line, **shared)


def missing_alert_target(jobs: Iterable[Job]) -> list[Finding]:
    """Return a warning if none of the jobs tells anyone of a failure, and else an empty list."""
    if any(map(_has_alert_target, jobs)):
        return []
    hint = "set notify, notify-command, ping or MAILTO"
    return [Finding("warning", "there is no alert target, so nobody hears of a failure", hint)]


def _has_alert_target(job: Job) -> bool:
    options = job.options
    return bool(
        options.notify or options.notify_command or options.ping or job.variables.get("MAILTO")
    )
