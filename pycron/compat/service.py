"""What `/etc/init.d/cron` does. Its exit statuses are those of an LSB init script."""

import contextlib
import os
import signal
import sys
from typing import Any

import psutil

from pycron.clock import wait_until
from pycron.compat import daemons
from pycron.control.client import ask
from pycron.daemon import pidfile
from pycron.errors import PycronError, UsageError
from pycron.journal import location
from pycron.model.requests import Reload
from pycron.text import one_line

_RELOADS = ("restart", "reload", "force-reload", "try-restart")
_ACTIONS = ("start", "stop", "status", *_RELOADS)
_DIED, _NOT_RUNNING = 1, 3
_TIMEOUT = 60


def service(words: list[str], dialect: str) -> dict[str, Any]:
    """The settings to start the daemon with. Every other outcome exits."""
    action = words[0] if words else ""
    if action not in _ACTIONS:
        raise UsageError(f"usage: service cron {'|'.join(_ACTIONS)}")
    _recover_own_variables()
    daemon = _running()
    if daemon is None and action in ("start", "restart"):
        print("Starting cron.")
        if dialect == "debian":
            return {**daemons.cron([]), "title": ["/usr/sbin/cron"]}
        return {**daemons.crond([], dialect), "title": ["crond"]}
    if daemon is None:
        print("cron is not running.")
        if action == "status":
            sys.exit(_DIED if os.path.exists(pidfile.path()) else _NOT_RUNNING)
        sys.exit(0)
    try:
        if action == "stop":
            _stop(daemon)
        elif action in _RELOADS:
            _reload(daemon)
        else:
            print(f"cron is running (pid {daemon.pid}).")
    except psutil.AccessDenied:
        raise PycronError(
            f"cron (pid {daemon.pid}) is another user's", "run this as root"
        ) from None
    except psutil.NoSuchProcess:
        print("cron is not running.")
    sys.exit(0)


def _recover_own_variables() -> None:
    """`service` empties the environment, and `pycron ls` would then look in another place."""
    if "HOME" in os.environ:
        return
    with contextlib.suppress(psutil.Error, OSError):
        first = psutil.Process(1)
        given = first.environ()
        is_same_user = first.uids().effective == os.geteuid()
        if given.get("HOME") == "/":  # what the kernel gives a host's init
            del given["HOME"]
        for name in given if is_same_user else ():
            if name.startswith("PYCRON_") or name in ("HOME", "XDG_STATE_HOME"):
                os.environ.setdefault(name, given[name])


def _running() -> psutil.Process | None:
    """Without root or a writable /var/run there is no pid file, but there is the state's lock."""
    if daemon := _stand_in_holding(pidfile.path()):
        return daemon
    with contextlib.suppress(PycronError, psutil.Error):
        folder = location.locate(None)
        daemon = _stand_in_holding(os.path.join(folder, location.LOCK)) if folder else None
        if daemon and daemon.uids().effective == os.geteuid():
            return daemon
    return None


def _stand_in_holding(lock: str) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        if (pid := pidfile.holder(lock)) and psutil.Process(pid).name() in pidfile.DAEMONS:
            return psutil.Process(pid)
    return None


def _stop(daemon: psutil.Process) -> None:
    daemon.terminate()
    # Not `wait`: under a PID 1 such as tail, it stays a zombie.
    with contextlib.suppress(psutil.NoSuchProcess):
        if not wait_until(
            lambda: daemon.status() == psutil.STATUS_ZOMBIE and daemon.num_threads() <= 1, _TIMEOUT
        ):
            hint = "stop it again to end them now"
            raise PycronError(f"cron (pid {daemon.pid}) is still waiting for its jobs", hint)
    print("Stopped cron.")


def _reload(daemon: psutil.Process) -> None:
    """In place, so that runs go on and `@reboot` does not repeat."""
    folder = dict(location.announced()).get(daemon.pid)
    if folder and daemon.uids().effective == os.geteuid():
        for problem in ask(folder, Reload()).problems:
            print(*map(one_line, problem.splitlines()), sep="\n", file=sys.stderr)
    else:
        daemon.send_signal(signal.SIGHUP)
    print("Reloaded cron.")
