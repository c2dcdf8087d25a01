"""Examining jobs, each with the rights of its user. Never in the scheduler's own process."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pycron.config.accounts import current_user
from pycron.config.shells import shell_of
from pycron.doctor.commands import check_command
from pycron.doctor.finding import Finding
from pycron.doctor.looks import forget_looks, looks_once
from pycron.doctor.programs import Place, check_directory, check_found, check_program
from pycron.doctor.scope import starting_scope
from pycron.environment import Environments, call_argv
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.process import Identity, Process
from pycron.notify.mail import find_sendmail
from pycron.shell.expansion import Scope
from pycron.shell.programs import programs_of


class _Start(NamedTuple):
    """What a command starts with, which is the same for most jobs of a file."""

    shell: str
    identity: Identity | None
    secrets: frozenset[str]
    scope: Scope
    place: Place
    fault: Finding | None  # of its directory


def examine(
    jobs: Iterable[Job], *, keep_env: bool, has_mailer: bool, resolves_calls: bool
) -> Iterator[Finding]:
    forget_looks()
    environments = Environments(keep_env)
    examiner = _Examiner(environments)
    mailless = set()  # files that have been warned about
    calls = []  # the jobs whose function is all that is left to check
    for job in jobs:
        findings = examiner.examine(job)
        if resolves_calls and job.call and not findings:
            calls.append(job)
        wants_mail = job.variables.get("MAILTO") and job.origin.dialect != "supercronic"
        is_new = wants_mail and not has_mailer and job.origin.path not in mailless
        if is_new and not find_sendmail(job):
            mailless.add(job.origin.path)
            hint = "install one, or send alerts with the notify option"
            findings.append(Finding("warning", "MAILTO needs sendmail, which is missing", hint))
        for finding in dict.fromkeys(findings):
            yield finding.about(job)
    if calls:
        from pycron.doctor.calls import check_calls  # its libraries are slow to load

        yield from check_calls(calls, environments)


class _Examiner:
    """Examines one job after another, and keeps the last one's start for those that share it."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        self._last: tuple[Job, _Start] | None = None

    def examine(self, job: Job) -> list[Finding]:
        try:
            if not (self._last and _start_alike(job, self._last[0])):
                prepared = self._environments.prepare_command(job, job.command)
                if prepared.process.identity and os.geteuid():
                    message = f"not checked: only root can act as {job.options.user}"
                    return [Finding("warning", message)]
                self._last = job, _start_of(job, prepared.process, prepared.secrets())
            start = self._last[1]
            shell = shell_of(job)[0] if job.options.pipefail and not job.program else start.shell
            with _rights_of(start.identity) if start.identity else contextlib.nullcontext():
                findings = [start.fault, *_check_job(job, shell, start)]
        except PycronError as error:
            return [Finding("error", error.message, error.hint)]
        except OSError as error:
            return [Finding("warning", f"not checked: {error.strerror}")]
        return [_masked(each, start.secrets) for each in findings if each]


_masked = looks_once(Finding.masked)


def _start_alike(job: Job, other: Job) -> bool:
    return (
        job.variables is other.variables
        and job.options == other.options
        and job.origin == other.origin
        and job.written_secrets == other.written_secrets
    )


def _start_of(job: Job, process: Process, secrets: frozenset[str]) -> _Start:
    scope = starting_scope(process, None, secrets)
    variables = scope.variables
    user = job.options.user or current_user()
    place = Place(os.getcwd(), variables.get("PATH"), variables.get("HOME"), user)
    fault = None
    if process.directory:
        directory = os.path.join(os.getcwd(), process.directory)
        with _rights_of(process.identity):
            fault = check_directory(directory, "cwd" if job.options.cwd else "HOME", place)
        place = place._replace(directory=None if fault else directory)
    scope = scope.entering(place.directory)
    return _Start(process.argv[0], process.identity, secrets, scope, place, fault)


def _check_job(job: Job, shell: str, start: _Start) -> Iterator[Finding | None]:
    scope, place = start.scope, start.place
    if job.call:
        yield check_program(call_argv(job.call, job.options)[0], place)
    elif job.program:
        yield from (check_found(each, place) for each in programs_of(job.program, scope))
    else:
        yield check_program(shell, place)
        yield from check_command(job.command, shell, scope, place.user)


@contextlib.contextmanager
def _rights_of(identity: Identity | None) -> Iterator[None]:
    """Act as that user, so that the kernel judges, and they learn nothing of closed files."""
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
