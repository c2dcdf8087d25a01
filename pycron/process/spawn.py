"""Starting one process."""

import contextlib
import errno
import math
import os
import resource
import shlex
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from pycron.model.output import STDERR, STDOUT
from pycron.model.process import Process
from pycron.process.marker import VARIABLE, Tagger

# The streams besides STDOUT and STDERR. RESULT carries what a Python function returns.
STDIN, RESULT = 0, 3
_MARKER = VARIABLE.encode()
# The errors that say that descriptors, processes or memory have run out, perhaps only briefly.
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
# Descriptors that children may not use up: for the journal, the control socket, reloads and Redis.
_SPARE_DESCRIPTORS = 48


class Started(NamedTuple):
    pid: int
    pipes: dict[int, int]  # our end of each, by stream


class Launcher:
    """Starts each process in a session of its own, with its pipes and its limits."""

    def __init__(self) -> None:
        """Read the limit on open descriptors, and work out the ceiling to which it may be raised.

        Each child takes two descriptors, so the usual soft limit of 1,024 can run out.
        """
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._tagger = Tagger()
        self._limit, self._hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.limit_for_jobs = self._limit  # jobs keep the original, even once ours is raised
        has_real_hard_limit = 0 < self._hard_limit <= 1 << 20
        if has_real_hard_limit:
            self._ceiling = self._hard_limit
        else:  # "unlimited", to which the system would refuse to raise the limit
            self._ceiling = max(self._limit, 10240 if sys.platform == "darwin" else 1 << 20)

    @property
    def capacity(self) -> int:
        """Return how many children the limit on descriptors allows at once, at two pipes each."""
        return max(1, (self._ceiling - _SPARE_DESCRIPTORS) // 2)

    def launch(self, process: Process, marker: str) -> Started:
        """Start a process with new pipes, and return its pid and our ends of them.

        Its descendants inherit `marker`, by which they can be found later.
        """
        ours: dict[int, int] = {}
        theirs: dict[int, int] = {}
        try:
            ours[STDOUT], theirs[STDOUT] = os.pipe()
            ours[STDERR], theirs[STDERR] = os.pipe()
            if process.stdin:
                theirs[STDIN], ours[STDIN] = os.pipe()
            if process.has_result:
                ours[RESULT], theirs[RESULT] = os.pipe()
            self._keep_spare_descriptors(newest=theirs[STDERR])
            if process.identity:
                for descriptor in theirs.values():
                    _give_pipe_to(descriptor, process.identity.uid)
            self._tagger.put_on(marker)  # on ourselves, for the child to inherit
            return Started(self._start(process, marker, theirs), ours)
        except BaseException:
            for descriptor in ours.values():
                os.close(descriptor)
            raise
        finally:
            self._tagger.take_off()
            for descriptor in theirs.values():
                os.close(descriptor)

    def _keep_spare_descriptors(self, newest: int) -> None:
        """Raise the limit on descriptors if few are left, or fail if it can go no higher.

        A new descriptor gets the lowest free number, so `newest` tells how many are in use. The
        limit is raised only when needed, since from then on each child needs an extra shell to
        lower it again.
        """
        if newest > self._limit - _SPARE_DESCRIPTORS // 2:
            if self._limit >= self._ceiling:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._ceiling, self._hard_limit))
            self._limit = self._ceiling

    def _start(self, process: Process, marker: str, pipes: dict[int, int]) -> int:
        """Start the process on these ends of its pipes, and return its pid."""
        identity = process.identity
        # The child is told this descriptor's number in its last argument.
        result_pipe = [pipes[RESULT]] if process.has_result else []
        child = subprocess.Popen(
            [*self._argv_with_limits(process), *map(str, result_pipe)],
            stdin=pipes.get(STDIN, self._null),
            stdout=pipes[STDOUT],
            stderr=pipes[STDERR],
            pass_fds=[*result_pipe, *process.descriptors],
            env={**process.variables, _MARKER: marker.encode()},
            # For another user, `_argv_with_limits` adds a `cd`, which runs with that user's rights.
            cwd=None if identity else process.directory,
            start_new_session=True,
            user=identity.uid if identity else None,
            group=identity.gid if identity else None,
            extra_groups=identity.groups if identity else None,
        )
        child.returncode = 0  # the supervisor reaps it, so Popen must never try to
        if process.nice and not _has_nice_program():  # so set it from here, a moment late
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.setpriority(os.PRIO_PGRP, child.pid, os.nice(0) + process.nice)
        return child.pid

    def _argv_with_limits(self, process: Process) -> Sequence[str]:
        """Return the process's command line, wrapped in a shell that sets its limits if it has any.

        For example: `sh -c 'ulimit -d 1024 && exec "$@"' sh PROGRAM ...`. A shell does this because
        running Python between fork and exec is unsafe.
        """
        argv = process.argv
        steps = []
        if self._limit != self.limit_for_jobs:  # ours was raised, which the job must not inherit
            steps.append(f"ulimit -S -n {self.limit_for_jobs}")
        if process.max_memory:
            # Data, not address space: Go, Java and Node reserve far more than they use.
            steps.append(f"ulimit -d {math.ceil(process.max_memory / 1024)}")
        if process.max_cpu_time:
            seconds = math.ceil(process.max_cpu_time)  # XCPU comes then, and KILL a second later
            steps += [f"ulimit -S -t {seconds}", f"ulimit -H -t {seconds + 1}"]
        # Popen would enter the directory with root's rights, before it changes to the job's user.
        if process.directory and process.identity:
            steps.append(f"cd -- {shlex.quote(process.directory)}")
        if process.nice and _has_nice_program():
            argv = [_system_program("nice"), "-n", str(process.nice), *argv]
        if not steps:
            return argv
        return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh", *argv]


def _give_pipe_to(pipe: int, uid: int) -> None:
    """Give a pipe to a job's user, who otherwise could not open /dev/stdout."""
    try:
        os.fchown(pipe, uid, -1)
    except PermissionError:  # no CAP_CHOWN; a pipe has no path that a third user can reach
        os.fchmod(pipe, 0o666)


def discard_from(pipe: int) -> None:
    """Start a `cat` that reads a pipe and throws the data away, so that we can close our end.

    With no reader at all, the pipe's writers would die of SIGPIPE.
    """
    os.set_blocking(pipe, True)
    reader = subprocess.Popen(
        [_system_program("cat")],
        stdin=pipe,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        cwd="/",
        start_new_session=True,
    )
    reader.returncode = 0  # the supervisor reaps it


def _has_nice_program() -> bool:
    return os.path.isabs(_system_program("nice"))


@cache
def _system_program(name: str) -> str:
    """Return a system program's full path, since a crontab may set any PATH, or else its name."""
    paths = (f"/usr/bin/{name}", f"/bin/{name}", *(f"{each}/{name}" for each in os.get_exec_path()))
    return next(filter(os.path.exists, paths), name)
