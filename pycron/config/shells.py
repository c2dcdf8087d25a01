"""Says which shell runs a job's command."""

import os
from functools import lru_cache

from pycron.config.pipefail import pipefail_shell
from pycron.model.job import Job

_BOURNE_SHELLS = ("sh", "dash", "ash", "bash", "ksh", "mksh", "zsh")


def shell_of(job: Job) -> tuple[str, str]:
    """Return the shell that runs a job, and the command that it is given.

    A job with a list of arguments has a shell only if the list is like `sh -c COMMAND`. A Python
    call has none. With no shell, both are empty.
    """
    match job.program:
        case None if not job.call:  # a plain command line
            shell = job.variables.get("SHELL") or "/bin/sh"
            if job.options.pipefail:
                shell = pipefail_shell(shell)
            return shell, job.command
        case (shell, "-c", command) if shell.endswith("sh"):
            return shell, command
    return "", ""


@lru_cache(maxsize=16)
def is_bourne_shell(shell: str) -> bool:
    """Tell whether a shell has the syntax that `pycron.shell` reads. csh and fish do not."""
    return os.path.basename(shell) in _BOURNE_SHELLS


@lru_cache(maxsize=16)
def is_dash(shell: str) -> bool:
    """Tell whether a shell is dash, or is `sh` on a machine where /bin/sh links to dash."""
    name = os.path.basename(shell)
    return (os.path.basename(os.path.realpath("/bin/sh")) if name == "sh" else name) == "dash"
