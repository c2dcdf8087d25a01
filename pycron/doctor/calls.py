"""Checks that the function of each `call` job can be found, for `pycron doctor`.

A `call` job runs a Python function instead of a shell command. The check starts the job's own
Python and imports the user's module there. That runs the module's code, but not the function.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from pycron.clock import scaled
from pycron.doctor.finding import Finding
from pycron.environment import Environments, call_argv
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.process import Process
from pycron.text import decode, one_line

_TIMEOUT = scaled(15)
_TIMEOUT_OF_ALL = scaled(24)  # below the 30 seconds that a scheduler allows this process
_AT_ONCE = 4
_LONGEST_ANSWER = 300


def check_calls(jobs: Iterable[Job], environments: Environments) -> Iterator[Finding]:
    """Yield a finding for each job whose function cannot be imported, or was not checked.

    Jobs that would start the same process share one check.
    """
    give_up_at = time.monotonic() + _TIMEOUT_OF_ALL
    check_by_process: dict[str, Future[Finding | None]] = {}
    checks = []  # (job, its secrets, its check)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for job in jobs:
            if not job.call:
                continue
            try:
                prepared = environments.prepare_command(job, call_argv(job.call, job.options))
            except PycronError:  # `doctor.jobs` reports a job whose process cannot be built
                continue
            key = repr(prepared.process)  # a process holds a dict, so it cannot be a key itself
            if key not in check_by_process:
                check_by_process[key] = pool.submit(
                    _check_function, job.call.target, prepared.process, give_up_at
                )
            checks.append((job, prepared.secrets(), check_by_process[key]))
    for job, secrets, check in checks:
        finding = check.result()
        if finding:
            finding = finding.masked(secrets)  # before it is cut, which could split a secret
            message = one_line(finding.message)[:_LONGEST_ANSWER]
            yield finding._replace(message=message).about(job)


def _check_function(target: str, process: Process, give_up_at: float) -> Finding | None:
    """Look up the function `target` in the job's Python. Return a finding, or None if it exists."""
    timeout = min(_TIMEOUT, give_up_at - time.monotonic())
    if timeout <= 0:
        return Finding("warning", f"not checked: there was no time left to import {target}")
    # The child writes any problem to a file. With a pipe, a process that the module starts could
    # hold it open, and the read would never end.
    with tempfile.TemporaryFile() as answer:
        try:
            status = _run_lookup(process, answer.fileno(), timeout)
        except subprocess.TimeoutExpired:
            return Finding("warning", f"not checked: importing {target} took too long")
        except (OSError, ValueError) as error:
            return Finding("warning", f"not checked: the job's Python did not start: {error}")
        answer.seek(0)
        problem = decode(answer.read(1 << 16))
    if status == 0:
        return None
    problem = problem or f"its Python ended with status {status}"
    return Finding("error", f"{target} cannot be called: {problem}")


def _run_lookup(process: Process, answer: int, timeout: float) -> int:
    """Run the job's Python as the job's user to look up the function. Return its exit status.

    That Python writes any problem to the file descriptor `answer`. Afterwards its whole process
    group is killed, since importing the module may have started other processes.
    """
    identity = process.identity
    argv = [*process.argv, str(answer), "resolve"]  # "resolve" finds it without calling it
    # `identity` is the user to switch to, if any. Popen would enter `cwd` before that switch, with
    # root's rights, so use a shell to enter the directory after the switch.
    if identity and process.directory:
        argv = ["/bin/sh", "-c", 'cd -- "$0" && exec "$@"', process.directory, *argv]
    child = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[answer],
        env=process.variables,
        cwd=None if identity else process.directory,
        start_new_session=True,
        user=identity.uid if identity else None,
        group=identity.gid if identity else None,
        extra_groups=identity.groups if identity else None,
    )
    try:
        return child.wait(timeout)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)
