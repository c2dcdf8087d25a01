"""Starts the `pycron` command.

The user's application may set PYTHONPATH, and so shadow modules that pycron needs. This file
imports as little as it can until it has made sure that PYTHONPATH does no harm.
"""

import gc
import os
import sys

from pycron.process.interpreter import REHEARSAL_FLAG, STARTED_AS, needs_pythonpath, own_python
from pycron.runtime import early_signals

_MAY_BECOME_SCHEDULER = ("run", "compat")

# Block signals such as SIGHUP first of all, since a service manager may send one at once.
if sys.argv[1:] and sys.argv[1] in _MAY_BECOME_SCHEDULER:
    early_signals.block_orders()


def run() -> None:
    """Load the CLI and run it."""
    gc.set_threshold(100_000)  # imports and long listings make many objects, and no garbage
    if sys.argv[1:] == [REHEARSAL_FLAG]:  # `pycron restart` is trying this version out first
        from pycron.daemon import rehearsal

        rehearsal.main()  # exits
    try:
        from pycron.cli.app import main  # only once PYTHONPATH is known to be harmless

        main()
    except KeyboardInterrupt:
        sys.exit(130)


def script() -> None:
    """Run the `pycron` command, ignoring the application's PYTHONPATH and PYTHONHOME.

    This is the installed command's entry point. `python -m pycron` skips it, and goes by the flags
    that Python was given.
    """
    has_python_paths = os.environ.get("PYTHONPATH") or os.environ.get("PYTHONHOME")
    may_be_shadowed = has_python_paths and not sys.flags.ignore_environment
    if may_be_shadowed and not needs_pythonpath():  # start again, in a Python that ignores them
        python, *words = own_python("pycron", ignores_environment=True)
        argv = [python, "-X", f"{STARTED_AS}={sys.argv[0]}", *words, *sys.argv[1:]]
        os.execve(python, argv, _original_environment())
    sys._xoptions[STARTED_AS] = sys.argv[0]  # `pycron restart` runs this path again
    run()


def _original_environment() -> dict[str, str]:
    """Return the environment that this process was given, before Python added LC_CTYPE to it.

    `given_variables` does that too, but imports modules that PYTHONPATH could shadow.
    """
    from pycron.process import procfs

    try:
        return procfs.variables("self")
    except OSError:
        return dict(os.environ)


if __name__ == "__main__":
    run()
