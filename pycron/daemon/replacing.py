"""Replacing this process with a scheduler, which reads what it needs from a file with no name."""

import os
from collections.abc import Mapping, Sequence
from typing import NoReturn

from pycron.daemon import title
from pycron.model import named
from pycron.model.settings import Settings
from pycron.process.memory_files import HAS_MEMORY_FILES, create_memory_file


def exec_scheduler(
    argv: Sequence[str], settings: Settings, variables: Mapping[str, str], handover: str = ""
) -> NoReturn:
    """Become the scheduler that `argv` starts, or raise OSError.

    The settings go in a nameless file, since they hold secrets, and jobs can read the scheduler's
    command line and /proc/1/environ.
    """
    with open(_nameless_file(), "w") as file:
        file.write(f"{named.dumps(settings)}\n{handover}")
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        # The scheduler overwrites its own command line with a title for `ps`. Padding this number
        # with zeros makes the line long enough for that.
        title_length = len(title.encode(settings.title))
        descriptor = str(file.fileno()).zfill(title_length)
        state_dir = settings.state_dir or "-"  # for other commands, which look for it in /proc
        os.execve(argv[0], [*argv, descriptor, state_dir], variables)


def read_given(descriptor: int) -> tuple[Settings, str]:
    """Return the settings and any handover that `exec_scheduler` left for this process."""
    with open(descriptor) as file:
        return named.loads(Settings, file.readline()), file.read()


def _nameless_file() -> int:
    """Return the descriptor of a new file with no path, in memory where the system allows."""
    if HAS_MEMORY_FILES:
        return create_memory_file("settings")
    import tempfile

    with tempfile.TemporaryFile() as nameless:
        return os.dup(nameless.fileno())
