"""Examining jobs, each with the rights of its user. Never in the scheduler's own process."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from pycron.config.accounts import current_user
from pycron.config.shells import shell_of
from pycron.doctor.commands import check_command
from pycron.doctor.finding import Finding
from pycron.doctor.programs import Place, check_directory, check_found, check_program
from pycron.doctor.scope import starting_scope
from pycron.environment import Environments, call_argv
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.process import Identity, Process
from pycron.notify.mail import find_sendmail
from pycron.shell.programs import programs_of


def examine(
    jobs: Iterable[Job], *, keep_env: bool, has_mailer: bool, resolves_calls: bool
) -> Iterator[Finding]:
    environments = Environments(keep_env)
    mailless = set()  # files that have been warned about
    calls = []  # the jobs whose function is all that is left to check
    for job in jobs:
        findings = _examine(job, environments)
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


def _examine(job: Job, environments: Environments) -> list[Finding]:
    try:
        prepared = environments.prepare_command(job, job.program or job.command)
        process = prepared.process
        if job.options.pipefail and not job.program:
            process = process._replace(argv=[shell_of(job)[0], *process.argv[1:]])
    except PycronError as error:
        return [Finding("error", error.message, error.hint)]
    if process.identity and os.geteuid():
        return [Finding("warning", f"not checked: only root can act as {job.options.user}")]
    secrets = prepared.secrets()
    try:
        with _rights_of(process.identity):
            return [each.masked(secrets) for each in _check_process(job, process, secrets) if each]
    except OSError as error:
        return [Finding("warning", f"not checked: {error.strerror}")]


def _check_process(job: Job, process: Process, secrets: frozenset[str]) -> Iterator[Finding | None]:
    scope = starting_scope(process, None, secrets)
    variables = scope.variables
    user = job.options.user or current_user()
    place = Place(os.getcwd(), variables.get("PATH"), variables.get("HOME"), user)
    if process.directory:
        directory = os.path.join(os.getcwd(), process.directory)
        fault = check_directory(directory, "cwd" if job.options.cwd else "HOME", place)
        yield fault
        place = place._replace(directory=None if fault else directory)
    if job.call:
        yield check_program(call_argv(job.call, job.options)[0], place)
        return
    scope = scope.entering(place.directory)
    if job.program:
        yield from (check_found(each, place) for each in programs_of(job.program, scope))
        return
    yield check_program(process.argv[0], place)
    yield from check_command(job.command, process.argv[0], scope, user)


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
