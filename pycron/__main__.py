"""The way in. It imports nothing that a module on the application's PYTHONPATH could shadow."""

import gc
import os
import sys

from pycron.process.interpreter import needs_pythonpath, own_python

_ONLY_FOR_THE_CLI = ("pycron.cli", "pycron.compat", "pycron.daemon.launch", "getopt", "gettext")


def run() -> None:
    from pycron.cli.app import main

    if settings := main():
        del main
        _forget_the_cli()
        from pycron.daemon.__main__ import serve

        sys.exit(serve(settings))


def _forget_the_cli() -> None:
    """Half a megabyte, which the scheduler's own imports then reuse."""
    for name in [name for name in sys.modules if name.startswith(_ONLY_FOR_THE_CLI)]:
        package, _, member = name.rpartition(".")
        if package in sys.modules:
            delattr(sys.modules[package], member)
        del sys.modules[name]
    gc.unfreeze()
    gc.collect()
    gc.disable()  # until the jobs are loaded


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
