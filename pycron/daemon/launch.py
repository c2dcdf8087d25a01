"""Turning the CLI's process into the scheduler's: in place, or else by starting Python again."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from pycron.clock import wait_until
from pycron.daemon import title
from pycron.errors import PycronError, UsageError, require_extra
from pycron.journal import location
from pycron.model.settings import Settings, check_cluster, parse_address
from pycron.process.host import given_directory, given_variables
from pycron.process.interpreter import own_python

if TYPE_CHECKING:
    import socket

_LONGEST_ANNOUNCED = 90  # bytes of a folder that fit in a socket's name, after the pid
_PORT_PATIENCE = 2.0  # a killed scheduler's dashboard takes a moment to let go


def become_scheduler(settings: Settings, once_checked: Callable[[Settings], None]) -> Settings:
    """Returns only if the scheduler can run in this interpreter."""
    if settings.redis:
        check_cluster(settings.cluster)
        if settings.shard:
            raise UsageError("--shard is for nodes without Redis", "use the shards option instead")
    elif settings.cluster:
        message = f"cluster {settings.cluster} has no Redis, so every node would run every slot"
        raise UsageError(message, "give --redis or PYCRON_REDIS")
    if settings.sentry:
        require_extra("notify", "Sentry", "sentry_sdk")
    if settings.web:
        require_extra("web", "the dashboard", "starlette", "uvicorn", "jinja2")
    _check_ports([address for address in (settings.metrics, settings.web) if address])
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
    if not settings.title and len(os.fsencode(folder or "")) <= _LONGEST_ANNOUNCED:
        named = [path for path in settings.paths if path in sys.argv]
        settings = settings._replace(title=["pycron", "run", *named])
    # Their checks, and those of `service cron start`, load libraries that would stay for good.
    is_heavy = settings.web or settings.heartbeat or settings.detach
    # The flags may hold secrets, and anyone can read a command line.
    if is_heavy or not title.show(settings.program, settings.title):
        _start_again(settings, variables)
    _tidy(variables)
    return settings


def _check_ports(addresses: list[str]) -> None:
    for address in addresses:
        if not wait_until(partial(_are_free, address), _PORT_PATIENCE):
            listen_on(address).close()  # for its error
    if not _are_free(*addresses):
        raise UsageError("--web and --metrics cannot have the same port")


def _are_free(*addresses: str) -> bool:
    with contextlib.suppress(PycronError), contextlib.ExitStack() as held:
        for address in addresses:
            held.enter_context(listen_on(address))
        return True
    return False


def _tidy(variables: dict[str, str]) -> None:
    """Leaves this interpreter as `_start_again` would have the next one."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
    time.tzset()
    if not sys.flags.safe_path:
        del sys.path[0]


def _start_again(settings: Settings, variables: dict[str, str]) -> NoReturn:
    # The zeros make room for the title, which is written over these words.
    descriptor = str(_hand_over(settings)).zfill(len(title.encode(settings.title)))
    argv = [*own_python(location.SCHEDULER_MODULE), descriptor, settings.state_dir or "-"]
    os.execve(argv[0], argv, variables)


def _hand_over(settings: Settings) -> int:
    """In a file with no name: they hold secrets, and jobs read /proc/1/environ."""
    import json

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
