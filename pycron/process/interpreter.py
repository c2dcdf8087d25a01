"""The command lines that start pycron's own Python again.

PYTHONPATH and PYTHONHOME are usually meant for the jobs, and must not change what pycron imports.
"""

import os
import sys

REHEARSAL_FLAG = "--rehearse-restart"  # every later release must know it
STARTED_AS = "pycron_command"  # the -X option with the path by which pycron was started


def own_command(directory: str | None) -> list[str]:
    """Return the command line that `pycron restart` uses to start the newly installed pycron.

    That is the path by which this one was started, which may be relative to `directory`. Links are
    not followed, since a deploy may point one at a new release.
    """
    path = sys._xoptions.get(STARTED_AS)
    return [os.path.join(directory or "", path)] if path else own_python("pycron")


def own_python(
    module: str, *, ignores_environment: bool = bool(sys.flags.ignore_environment)
) -> list[str]:
    """Return the command line that runs one of pycron's modules in this same Python.

    By default, it ignores variables such as PYTHONPATH if this process does.
    """
    # -E ignores those variables, and -P keeps the working directory out of `sys.path`.
    return [sys.executable, "-EP" if ignores_environment else "-P", "-X", "utf8", "-m", module]


def needs_pythonpath() -> bool:
    """Return whether pycron itself was found by PYTHONPATH, as after `pip install --target`."""
    if sys.flags.ignore_environment:
        return False
    import site

    installed_in = os.path.realpath(os.path.join(__file__, "../../.."))
    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    on_python_path = [os.path.realpath(folder) for folder in python_path if folder]
    site_packages = [os.path.realpath(folder) for folder in site.getsitepackages()]
    return installed_in in on_python_path and installed_in not in site_packages
