"""Finds a shell that has the `pipefail` option, under which a pipe fails if any part does."""

import os
import subprocess
from functools import cache

from pycron.errors import PycronError

_SH = "/bin/sh"
_BASH = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")


@cache
def pipefail_shell(shell: str) -> str:
    """Return a shell with `pipefail` that can run a job whose SHELL is `shell`, or raise.

    That is `shell` itself if it is known to have the option. For sh, dash or ash, it is /bin/sh if
    that has the option, and otherwise bash. `shell` is judged by its name, and never tried out: a
    user chose that program, so it must not run with the scheduler's rights.
    """
    name = os.path.basename(shell)
    if name.startswith(("bash", "zsh", "ksh", "mksh")):
        return shell
    if name not in ("sh", "dash", "ash"):
        raise PycronError(f"pipefail: {shell} is not known to have it", "set SHELL=/bin/bash")
    if _has_pipefail(_SH):
        return _SH
    for bash in _BASH:
        if os.access(bash, os.X_OK):
            return bash
    raise PycronError(f"pipefail: {_SH} lacks it, and there is no bash", "install bash")


@cache
def _has_pipefail(shell: str) -> bool:
    argv = [shell, "-o", "pipefail", "-c", "echo y"]
    try:
        return subprocess.run(argv, capture_output=True, env={}).stdout == b"y\n"
    except OSError as error:
        raise PycronError(f"pipefail: cannot try {shell}: {error.strerror}") from None
