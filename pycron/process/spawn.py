"""Starting one process for a job."""

import errno
import math
import os
import resource
import shlex
import subprocess
import sys
from functools import cache
from typing import NamedTuple

from pycron.config.variables import read_env_file
from pycron.model.job import Job
from pycron.model.run import STDERR, STDOUT
from pycron.process.environment import Environments, Setting

STDIN, RESULT = 0, 3
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
# For the journal, the control socket, reloads and Redis.
_SPARE_DESCRIPTORS = 48


class Spawned(NamedTuple):
    pid: int
    pipes: dict[int, int]  # our end of each, by stream


class Launcher:
    def __init__(self, environments: Environments) -> None:
        self.environments = environments
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._inherited_limit, self._hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = self._inherited_limit
        if not 0 < self._hard_limit <= 1 << 20:
            self._ceiling = max(self._limit, 10240 if sys.platform == "darwin" else 1 << 20)
        else:
            self._ceiling = self._hard_limit

    @property
    def capacity(self) -> int:
        """How many runs the descriptors allow at once."""
        return max(1, (self._ceiling - _SPARE_DESCRIPTORS) // 2)

    def launch(self, job: Job, extra: dict[bytes, bytes]) -> Spawned:
        setting = self.environments.of(job)
        ours: dict[int, int] = {}
        theirs: dict[int, int] = {}
        try:
            ours[STDOUT], theirs[STDOUT] = os.pipe()
            ours[STDERR], theirs[STDERR] = os.pipe()
            if job.stdin:
                theirs[STDIN], ours[STDIN] = os.pipe()
            if job.call:
                ours[RESULT], theirs[RESULT] = os.pipe()
            self._keep_spare_descriptors(theirs[STDERR])
            if setting.identity:
                for descriptor in theirs.values():  # or the job could not open /dev/stdout
                    os.fchown(descriptor, setting.identity.uid, -1)
            return Spawned(self._start(job, setting, extra, theirs), ours)
        except BaseException:
            for descriptor in ours.values():
                os.close(descriptor)
            raise
        finally:
            for descriptor in theirs.values():
                os.close(descriptor)

    def _keep_spare_descriptors(self, newest: int) -> None:
        """The limit is raised only when needed, since each job must then have it lowered again."""
        if newest > self._limit - _SPARE_DESCRIPTORS // 2:
            if self._limit >= self._ceiling:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._ceiling, self._hard_limit))
            self._limit = self._ceiling

    def _start(
        self, job: Job, setting: Setting, extra: dict[bytes, bytes], pipes: dict[int, int]
    ) -> int:
        identity, options = setting.identity, job.options
        variables = setting.variables.copy()
        if options.env_file:
            owner = identity.uid if identity and job.origin.private_to else None
            for name, value in read_env_file(options.env_file, owner).items():
                variables[os.fsencode(name)] = os.fsencode(value)
        variables.update(extra)
        argv = list(job.program or (setting.shell, "-c", job.command))
        if job.call:
            variables[b"PYCRON_PARAMS"] = job.call.params.encode()
            python = options.python or sys.executable
            argv = [python, "-u", "-c", _call_source(), job.call.target, str(pipes[RESULT])]
        directory = options.cwd or setting.home
        child = subprocess.Popen(
            # Popen would enter another user's directory while it is still root.
            self._with_limits(job, argv, directory if identity else None),
            stdin=pipes.get(STDIN, self._null),
            stdout=pipes[STDOUT],
            stderr=pipes[STDERR],
            pass_fds=[pipes[RESULT]] if job.call else (),
            env=variables,
            cwd=None if identity else directory,
            start_new_session=True,
            user=identity.uid if identity else None,
            group=identity.gid if identity else None,
            extra_groups=identity.groups if identity else None,
        )
        child.returncode = 0  # the supervisor reaps it, so Popen must never try to
        return child.pid

    def _with_limits(self, job: Job, argv: list[str], directory: str | None) -> list[str]:
        """A shell sets these, because running Python between fork and exec is unsafe."""
        options, steps = job.options, []
        if self._limit != self._inherited_limit:
            steps.append(f"ulimit -S -n {self._inherited_limit}")
        if options.max_memory:
            # Data, not address space: Go, Java and Node reserve far more than they use.
            steps.append(f"ulimit -d {math.ceil(options.max_memory / 1024)}")
        if options.max_cpu_time:
            seconds = math.ceil(options.max_cpu_time)
            steps += [f"ulimit -S -t {seconds}", f"ulimit -H -t {seconds + 1}"]
        if directory:
            steps.append(f"cd -- {shlex.quote(directory)}")
        if options.nice:
            argv = [_nice_program(), "-n", str(options.nice), *argv]
        return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh", *argv] if steps else argv


@cache
def _nice_program() -> str:
    """By its full path, since a crontab may set any PATH."""
    return next(filter(os.path.exists, ("/usr/bin/nice", "/bin/nice")), "nice")


@cache
def _call_source() -> str:
    with open(os.path.join(os.path.dirname(__file__), "call.py")) as file:
        return file.read()
