"""The way in. It imports nothing that a module on the application's PYTHONPATH could shadow."""

import os
import sys

from pycron.process.interpreter import needs_pythonpath, own_python


def run() -> None:
    from pycron.cli.app import main  # only once PYTHONPATH is known to be harmless

    main()


def script() -> None:
    """The `pycron` command. `python -m pycron` goes by the flags that Python was given."""
    is_set = os.environ.get("PYTHONPATH") or os.environ.get("PYTHONHOME")
    if is_set and not sys.flags.ignore_environment and not needs_pythonpath():
        os.execve(sys.executable, own_python("pycron", is_deaf=True) + sys.argv[1:], _at_exec())
    run()


def _at_exec() -> dict[str, str]:
    """Without the LC_CTYPE that Python may have set. `given_variables` imports too much."""
    from pycron.process import procfs

    try:
        return procfs.variables("self")
    except OSError:
        return dict(os.environ)


if __name__ == "__main__":
    run()
