"""Replacing the CLI with the scheduler: the same pid, without the CLI's imports."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from pycron.daemon import title
from pycron.errors import PycronError, UsageError, require_extra
from pycron.journal import location
from pycron.model.settings import Settings, check_cluster, parse_address
from pycron.process.host import given_directory, given_variables
from pycron.process.interpreter import own_python

if TYPE_CHECKING:
    import socket


def become_scheduler(settings: Settings, once_checked: Callable[[Settings], None]) -> NoReturn:
    if settings.redis:
        check_cluster(settings.cluster)
        if settings.shard:
            raise UsageError("--shard is for nodes without Redis", "use the shards option instead")
    if settings.sentry:
        require_extra("notify", "Sentry", "sentry_sdk")
    if settings.web:
        require_extra("web", "the dashboard", "starlette", "uvicorn", "jinja2")
    for address in filter(None, (settings.metrics, settings.web)):
        listen_on(address).close()
    variables = given_variables()
    if directory := given_directory():
        os.chdir(directory)
    folder, warning = location.prepare(settings.state_dir)
    if not folder and (settings.metrics or settings.web):
        raise PycronError("the dashboard and the metrics need a journal", "pass --state-dir")
    settings = settings._replace(state_dir=folder, state_warning=warning, directory=directory)
    once_checked(settings)
    # Held until the scheduler has its handlers; PID 1 would otherwise lose an early TERM.
    early = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2, signal.SIGQUIT)
    signal.pthread_sigmask(signal.SIG_BLOCK, early if "-" not in settings.paths else [])
    sys.stdout.flush()
    # The zeros make room for the title, which is written over these words.
    descriptor = str(_hand_over(settings)).zfill(len(title.encode(settings.title)))
    argv = [*own_python(location.SCHEDULER_MODULE), descriptor, folder or "-"]
    os.execve(argv[0], argv, variables)


def _hand_over(settings: Settings) -> int:
    """In a file with no name: they hold secrets, and jobs read /proc/1/environ."""
    try:
        descriptor = os.memfd_create("settings")
    except (AttributeError, OSError):
        import tempfile

        with tempfile.TemporaryFile() as nameless:
            descriptor = os.dup(nameless.fileno())
    with open(descriptor, "w", closefd=False) as file:
        json.dump(settings, file)
        file.seek(0)
    os.set_inheritable(descriptor, True)
    return descriptor


def listen_on(address: str) -> "socket.socket":
    import socket

    host, port = parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=128)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise PycronError(f"cannot listen on {address}: {cause}", "pick another port") from None
