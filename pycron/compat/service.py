"""Implements `/etc/init.d/cron`, which `service cron start` and its like run.

The daemon is a pycron scheduler that stands in for cron. The dialect names the cron that it
imitates. The exit statuses are those of an LSB init script. The state directory is where a
scheduler keeps its history, its lock and its socket.
"""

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
_DIED = 1  # the exit status of `status` if only the pid file is left
_NOT_RUNNING = 3
_TIMEOUT = 60


def service(words: list[str], dialect: str) -> dict[str, Any]:
    """Carry out `start`, `stop`, `status` or a reload, and exit.

    If a daemon must be started, do not exit, but return the settings for the caller to start it
    with. Their `title` is what `ps` will show.
    """
    action = words[0] if words else ""
    if action not in _ACTIONS:
        raise UsageError(f"usage: service cron {'|'.join(_ACTIONS)}")
    _recover_own_variables()
    daemon = _find_daemon()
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
    """Copy HOME and pycron's variables from PID 1, if the `service` command has removed them.

    That command empties the environment, but in a container PID 1 still has the image's variables.
    Without them, the daemon would keep its history where `pycron ls` does not look.
    """
    if "HOME" in os.environ:  # so the environment has not been emptied
        return
    with contextlib.suppress(psutil.Error, OSError):
        init = psutil.Process(1)
        variables = init.environ()
        if init.uids().effective != os.geteuid():  # another user's HOME would be wrong for us
            return
        if variables.get("HOME") == "/":  # the kernel's default for a host's init: no real home
            del variables["HOME"]
        for name, value in variables.items():
            if name.startswith("PYCRON_") or name in ("HOME", "XDG_STATE_HOME"):
                os.environ.setdefault(name, value)


def _find_daemon() -> psutil.Process | None:
    """Return the running daemon's process, or None if there is none.

    It is normally the process that holds cron's pid file. A daemon that could not write to /var/run
    has no pid file, so then look for a daemon of this user's that holds the state directory's lock.
    """
    daemon = _daemon_holding(pidfile.path())
    if daemon:
        return daemon
    with contextlib.suppress(PycronError, psutil.Error):
        state_dir = location.locate(named=None)
        if not state_dir:
            return None
        daemon = _daemon_holding(os.path.join(state_dir, location.LOCK))
        if daemon and daemon.uids().effective == os.geteuid():
            return daemon
    return None


def _daemon_holding(lock: str) -> psutil.Process | None:
    """Return the process that has this file locked, if it has the name of a cron daemon."""
    with contextlib.suppress(psutil.Error):
        pid = pidfile.holder(lock)
        if pid and psutil.Process(pid).name() in pidfile.DAEMONS:
            return psutil.Process(pid)
    return None


def _stop(daemon: psutil.Process) -> None:
    """Send the daemon SIGTERM, and wait until it has exited. Raise if that takes too long."""

    def is_zombie() -> bool:
        # A process looks like a zombie once its main thread has ended, even if other threads run.
        return daemon.status() == psutil.STATUS_ZOMBIE and daemon.num_threads() <= 1

    daemon.terminate()
    # `daemon.wait` would hang under a PID 1 such as tail, which never reaps a zombie.
    with contextlib.suppress(psutil.NoSuchProcess):  # it has exited, and has been reaped
        if not wait_until(is_zombie, _TIMEOUT):
            hint = "stop it again to end them now"
            raise PycronError(f"cron (pid {daemon.pid}) is still waiting for its jobs", hint)
    print("Stopped cron.")


def _reload(daemon: psutil.Process) -> None:
    """Make the daemon read its crontabs again.

    If the daemon is this user's and its state directory is known, ask through its socket, and print
    the crontabs' problems from the reply. Otherwise send SIGHUP. `service cron restart` also comes
    here instead of restarting, so that running jobs go on and `@reboot` jobs do not repeat.
    """
    state_dirs_by_pid = dict(location.announced())  # of every running stand-in for cron
    state_dir = state_dirs_by_pid.get(daemon.pid)
    can_use_socket = state_dir and daemon.uids().effective == os.geteuid()
    if can_use_socket:
        for problem in ask(state_dir, Reload()).problems:
            print(*map(one_line, problem.splitlines()), sep="\n", file=sys.stderr)
    else:
        daemon.send_signal(signal.SIGHUP)
    print("Reloaded cron.")
