"""The way in. It imports nothing that a module on the application's PYTHONPATH could shadow."""

import gc
import os
import sys

from pycron.process.interpreter import REHEARSAL_FLAG, STARTED_AS, needs_pythonpath, own_python
from pycron.runtime import early_signals

_MAY_BECOME_SCHEDULER = ("run", "compat")

# First of all, since a service manager may ask for a reload as soon as the process exists.
if sys.argv[1:] and sys.argv[1] in _MAY_BECOME_SCHEDULER:
    early_signals.block_orders()


def run() -> None:
    """Load the CLI and run it."""
    gc.set_threshold(100_000)  # imports and long listings make many objects, and no garbage
    if sys.argv[1:] == [REHEARSAL_FLAG]:
        from pycron.daemon import rehearsal

        rehearsal.main()
    try:
        from pycron.cli.app import main  # only once PYTHONPATH is known to be harmless

        main()
    except KeyboardInterrupt:
        sys.exit(130)


def script() -> None:
    """Run the `pycron` command, ignoring the application's PYTHONPATH and PYTHONHOME.

    `python -m pycron` goes by the flags that Python was given instead.
    """
    is_set = os.environ.get("PYTHONPATH") or os.environ.get("PYTHONHOME")
    if is_set and not sys.flags.ignore_environment and not needs_pythonpath():
        python, *words = own_python("pycron", ignores_environment=True)
        argv = [python, "-X", f"{STARTED_AS}={sys.argv[0]}", *words, *sys.argv[1:]]
        os.execve(python, argv, _at_exec())
    sys._xoptions[STARTED_AS] = sys.argv[0]
    run()


def _at_exec() -> dict[str, str]:
    """Return the environment without the LC_CTYPE that Python may have set.

    `given_variables` does that too, but imports modules that PYTHONPATH could shadow.
    """
    from pycron.process import procfs

    try:
        return procfs.variables("self")
    except OSError:
        return dict(os.environ)


if __name__ == "__main__":
    run()
