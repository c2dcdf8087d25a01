"""Replacing the CLI with the scheduler: the same pid, without the CLI's imports or its flags."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from pycron.clock import wait_until
from pycron.daemon.replacing import exec_scheduler
from pycron.endpoints.port import listen_on
from pycron.errors import PycronError, UsageError, require_extra
from pycron.journal import location
from pycron.model.settings import Settings, check_cluster
from pycron.process.host import given_directory, given_variables
from pycron.process.interpreter import own_command, own_python
from pycron.runtime import early_signals

_LONGEST_ANNOUNCED = 90  # bytes of a folder that fit in a socket's name, after the pid
_PORT_TIMEOUT = 2.0  # a killed scheduler's dashboard takes a moment to let go of its port


def become_scheduler(settings: Settings, before_exec: Callable[[Settings], None]) -> NoReturn:
    """Check the settings, choose the state directory, and replace this process with the scheduler.

    The `exec` keeps the pid, and sheds the CLI's imports. `before_exec` is called with the final
    settings.
    """
    check_settings(settings)
    _check_ports([address for address in (settings.metrics, settings.web) if address])
    variables = given_variables()
    directory = given_directory()
    if directory:
        os.chdir(directory)
    folder, warning = location.prepare(settings.state_dir)
    needs_journal = settings.metrics or settings.web or settings.fleet
    if needs_journal and not folder:
        raise PycronError(
            "the dashboard, the metrics and a fleet need a journal", "pass --state-dir"
        )
    settings = settings._replace(state_dir=folder, state_warning=warning, directory=directory)
    settings = settings._replace(title=settings.title or _default_title(settings))
    settings = settings._replace(command=own_command(directory))  # for `pycron restart` to run
    before_exec(settings)
    # Hold TERM back until the scheduler has set up its handlers. The exception is a crontab on
    # stdin: reading that may block for ever, and TERM must be able to end the wait.
    reads_stdin = "-" in settings.paths
    if not reads_stdin:
        early_signals.block_stops()
    sys.stdout.flush()
    exec_scheduler(own_python(location.SCHEDULER_MODULE), settings, variables)


def check_settings(settings: Settings) -> None:
    """Refuse settings that contradict each other, or need packages that are not installed."""
    if settings.redis:
        check_cluster(settings.cluster)
        if settings.shard:
            raise UsageError("--shard is for nodes without Redis", "use the shards option instead")
    elif settings.cluster:
        message = f"cluster {settings.cluster} has no Redis, so every node would run every slot"
        raise UsageError(message, "give --redis or PYCRON_REDIS")
    if settings.fleet:
        require_extra("cluster", "--fleet", "redis")
    if settings.sentry:
        require_extra("notify", "Sentry", "sentry_sdk")
    if settings.web:
        require_extra("web", "the dashboard", "starlette", "uvicorn", "jinja2")


def _default_title(settings: Settings) -> list[str]:
    """Return the command line for `ps` to show. It has no flags, since they may hold secrets.

    A title overwrites the real command line, where other commands look for the state directory. The
    scheduler then publishes the directory in a socket's name instead. If the directory's path is
    too long for a socket's name, this returns an empty title, and the real command line stays.
    """
    if len(os.fsencode(settings.state_dir or "")) > _LONGEST_ANNOUNCED:
        return []
    typed_paths = [path for path in settings.paths if path in sys.argv]  # and not the implied ones
    return ["pycron", "run", *typed_paths]


def _check_ports(addresses: list[str]) -> None:
    """Raise an error if one of these addresses stays in use, or two of them clash."""
    for address in addresses:
        if not wait_until(partial(_are_free, address), _PORT_TIMEOUT):
            listen_on(address).close()  # raises the error that says why
    if not _are_free(*addresses):
        raise UsageError("--web and --metrics cannot have the same port")


def _are_free(*addresses: str) -> bool:
    """Return whether all these addresses can be listened on at once."""
    with contextlib.suppress(PycronError), contextlib.ExitStack() as held:
        for address in addresses:
            held.enter_context(listen_on(address))
        return True
    return False
