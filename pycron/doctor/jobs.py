"""Checks that each job's directory, shell and programs exist, and that its user may use them.

This code switches to each job's user, so it must never run in the scheduler's own process. A job's
start is the shell, user, directory and variables with which its command is started. A `call` job
runs a Python function, and a job with a `program` runs a list of words with no shell. A check
returns a finding, or None if all is well.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pycron.config.accounts import current_user
from pycron.config.shells import shell_of
from pycron.doctor.commands import check_command
from pycron.doctor.finding import Finding
from pycron.doctor.looks import forget_looks, looks_once
from pycron.doctor.programs import Place, check_directory, check_program, check_program_named
from pycron.doctor.scope import starting_scope
from pycron.environment import Environments, call_argv
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.process import Identity, Process
from pycron.notify.mail import find_sendmail
from pycron.shell.expansion import Scope
from pycron.shell.programs import programs_of


class _Start(NamedTuple):
    """Holds what a job's command starts with, which is the same for most jobs of a file."""

    shell: str
    identity: Identity | None  # the user to switch to, if any
    secrets: frozenset[str]
    scope: Scope  # the directory and the variables with which its words are expanded
    place: Place  # the directory, PATH, HOME and user with which its files are looked up
    directory_fault: Finding | None  # why it cannot enter its directory


def examine(
    jobs: Iterable[Job], *, keep_env: bool, has_mailer: bool, resolves_calls: bool
) -> Iterator[Finding]:
    """Yield what would keep each of these jobs from working.

    `has_mailer` says that the scheduler can send mail without sendmail. With `resolves_calls`, the
    module of each `call` job is imported, to see that its function exists.
    """
    forget_looks()  # files may have changed since the checks cached their results
    environments = Environments(keep_env)
    examiner = _Examiner(environments)
    files_warned_of_sendmail = set()
    calls = []  # the `call` jobs that have no other fault, whose functions are looked up last
    for job in jobs:
        findings = examiner.examine(job)
        if resolves_calls and job.call and not findings:
            calls.append(job)
        file = job.origin.path
        if not has_mailer and file not in files_warned_of_sendmail and _lacks_sendmail(job):
            files_warned_of_sendmail.add(file)
            hint = "install one, or send alerts with the notify option"
            findings.append(Finding("warning", "MAILTO needs sendmail, which is missing", hint))
        for finding in dict.fromkeys(findings):  # without repeats
            yield finding.about(job)
    if calls:
        from pycron.doctor.calls import check_calls  # its libraries are slow to load

        yield from check_calls(calls, environments)


def _lacks_sendmail(job: Job) -> bool:
    """Say whether a job asks for mail, although there is no sendmail program to send it."""
    # Supercronic sends no mail, whatever MAILTO says.
    wants_mail = bool(job.variables.get("MAILTO")) and job.origin.dialect != "supercronic"
    return wants_mail and not find_sendmail(job)


class _Examiner:
    """Examines one job after another, and keeps the last one's start for those that share it."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        # A cache of one entry: the last job for which a start was worked out, and that start.
        self._last_job: Job | None = None
        self._last_start: _Start | None = None

    def examine(self, job: Job) -> list[Finding]:
        """Check one job with its own user's rights, and return the findings with secrets masked."""
        try:
            start = self._start_for(job)
            if start is None:
                return [Finding("warning", f"not checked: only root can act as {job.options.user}")]
            shell = start.shell
            # `set -o pipefail` is missing from some shells, so such a job may run in another one.
            if job.options.pipefail and not job.program:
                shell, _ = shell_of(job)
            with _rights_of(start.identity):
                findings = [start.directory_fault, *_check_job(job, shell, start)]
        except PycronError as error:
            return [Finding("error", error.message, error.hint)]
        except OSError as error:
            return [Finding("warning", f"not checked: {error.strerror}")]
        return [_masked(each, start.secrets) for each in findings if each]

    def _start_for(self, job: Job) -> _Start | None:
        """Return the shell, user, directory and variables that the job's command starts with.

        Return None if the job runs as another user and we are not root, since we then cannot switch
        to that user. The answer is slow to work out, so the previous job's is reused if it must be
        the same.
        """
        if self._last_job is not None and _have_same_start(job, self._last_job):
            return self._last_start
        prepared = self._environments.prepare_command(job, job.command)
        runs_as_another_user = prepared.process.identity is not None
        if runs_as_another_user and os.geteuid() != 0:
            return None
        self._last_start = _build_start(job, prepared.process, prepared.secrets())
        self._last_job = job
        return self._last_start


_masked = looks_once(Finding.masked)  # cached, since many jobs may have the same finding


def _have_same_start(job: Job, other: Job) -> bool:
    """Say whether two jobs are sure to start with the same user, directory and variables."""
    return (
        job.variables is other.variables  # neighbours in a file mostly share one mapping
        and job.options == other.options
        and job.origin == other.origin
        and job.inline_secrets == other.inline_secrets
    )


def _build_start(job: Job, process: Process, secrets: frozenset[str]) -> _Start:
    """Work out what a job's process starts with, and check that it can enter its directory.

    If it cannot, the result has that fault in `directory_fault`, and its directory is None.
    Relative paths then go unchecked, instead of each being reported as missing too.
    """
    scope = starting_scope(process, directory=None, secrets=secrets)
    variables = scope.variables
    user = job.options.user or current_user()
    place = Place(os.getcwd(), variables.get("PATH"), variables.get("HOME"), user)
    fault = None
    if process.directory:
        directory = os.path.join(os.getcwd(), process.directory)
        chosen_by = "cwd" if job.options.cwd else "HOME"
        with _rights_of(process.identity):
            fault = check_directory(directory, chosen_by, place)
        place = place._replace(directory=None if fault else directory)
    return _Start(
        shell=process.argv[0],
        identity=process.identity,
        secrets=secrets,
        scope=scope.entering(place.directory),
        place=place,
        directory_fault=fault,
    )


def _check_job(job: Job, shell: str, start: _Start) -> Iterator[Finding | None]:
    """Check what the job runs: its Python, its program, or its shell and its command."""
    scope = start.scope
    place = start.place
    if job.call:
        python, *_ = call_argv(job.call, job.options)
        yield check_program_named(python, place)
    elif job.program:
        yield from (check_program(each, place) for each in programs_of(job.program, scope))
    else:
        yield check_program_named(shell, place)
        yield from check_command(job.command, shell, scope, place.user)


@contextlib.contextmanager
def _rights_of(identity: Identity | None) -> Iterator[None]:
    """Act as that user inside the `with`, or stay as we are for None.

    The kernel then judges every access, so a user learns nothing about files that are closed to
    them.
    """
    with contextlib.ExitStack() as undo:
        if identity:
            groups, group = os.getgroups(), os.getegid()
            os.setgroups(identity.groups)
            undo.callback(os.setgroups, groups)
            os.setegid(identity.gid)
            undo.callback(os.setegid, group)
            os.seteuid(identity.uid)
            undo.callback(os.seteuid, 0)
        yield
