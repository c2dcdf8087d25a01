"""Starting pycron's own Python again. PYTHONPATH and PYTHONHOME are the application's."""

import os
import sys


def own_python(
    module: str, *, ignores_environment: bool = bool(sys.flags.ignore_environment)
) -> list[str]:
    """Return the words that run a module of ours. By default it ignores PYTHON* if we do."""
    return [sys.executable, "-EP" if ignores_environment else "-P", "-X", "utf8", "-m", module]


def needs_pythonpath() -> bool:
    """Return whether pycron itself was found by PYTHONPATH, as after `pip install --target`."""
    if sys.flags.ignore_environment:
        return False
    import site

    ours = os.path.realpath(os.path.join(__file__, "../../.."))
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    usual = map(os.path.realpath, site.getsitepackages())
    return ours in map(os.path.realpath, named) and ours not in usual
