"""Starting pycron's own Python again. PYTHONPATH and PYTHONHOME are the application's."""

import os
import sys


def own_python(module: str, *, is_deaf: bool = bool(sys.flags.ignore_environment)) -> list[str]:
    """The words that run a module of ours. By default, as deaf to PYTHON* as this process is."""
    return [sys.executable, "-EP" if is_deaf else "-P", "-X", "utf8", "-m", module]


def needs_pythonpath() -> bool:
    """Whether that is how pycron itself was found, as after `pip install --target`."""
    if sys.flags.ignore_environment:
        return False
    import site

    ours = os.path.realpath(os.path.join(__file__, "../../.."))
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    usual = map(os.path.realpath, site.getsitepackages())
    return ours in map(os.path.realpath, named) and ours not in usual
