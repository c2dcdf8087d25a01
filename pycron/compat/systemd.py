"""Writes, enables and starts a systemd unit for the scheduler, for the system or for one user."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pycron.clock import wait_until
from pycron.compat.files import write_atomically
from pycron.config.accounts import current_user
from pycron.config.places import config_home
from pycron.errors import PycronError
from pycron.journal import location
from pycron.process.interpreter import STARTED_AS
from pycron.root import rooted
from pycron.schedule.zones import default_zone

_NAME = "pycron.service"
_START_TIMEOUT = 15
_AFTER = "network.target nss-user-lookup.target remote-fs.target time-sync.target"
_UNIT = """\
# Written by `pycron service install`. Add settings with `{systemctl} edit pycron`.
[Unit]
Description=pycron, a cron with a journal of every run
Documentation=man:pycron(1) man:pycron(5)
{after}StartLimitIntervalSec=0

[Service]
Type=exec
{user}WorkingDirectory=-~
Environment={variables}
ExecStart={command}
ExecReload=/bin/sh -c "kill -HUP $$MAINPID"
# After `pycron stop` it stays stopped.
Restart=on-failure
RestartSec=5
# A reload while Python itself is still starting kills it, which would count as a clean exit.
RestartForceExitStatus=SIGHUP
# TERM goes to pycron alone, which gives its jobs time and records how they ended.
KillMode=mixed
TimeoutStopSec=70
# A job that runs out of memory must not take the scheduler with it.
OOMPolicy=continue

[Install]
WantedBy={target}
"""


class Unit:
    """Holds the path and the text of pycron's unit file, and installs it."""

    def __init__(self, words: Sequence[str], state_dir: str | None, for_user: bool) -> None:
        """Choose the unit's path, and build its text. Nothing is written until `install`.

        `words` are the arguments for `pycron run`. With `for_user` the unit is for this user's own
        systemd (`systemctl --user`), and otherwise for the system's.
        """
        self._for_user = for_user
        self._systemctl = ["systemctl", "--user"] if for_user else ["systemctl"]
        self._target = "default.target" if for_user else "multi-user.target"
        self._folder = (
            f"{config_home()}/systemd/user" if for_user else rooted("/etc/systemd/system")
        )
        self.path = os.path.join(self._folder, _NAME)
        folder = location.preferred_folder(state_dir)
        if not folder:
            raise PycronError("there is no home directory for the journal", "pass --state-dir")
        self._state_dir = folder
        self.text = self._build_text(words)

    def _build_text(self, words: Sequence[str]) -> str:
        """Return a unit file that runs `pycron run` with these arguments, and our PATH and TZ."""
        arguments = ["run", *words, "--state-dir", self._state_dir, "--grace", "60s"]
        escaped = [word.replace("$", "$$") for word in arguments]  # systemd expands a single $
        command = [installed_program(), *escaped]
        variables = {"PATH": os.environ.get("PATH") or os.defpath}
        if os.environ.get("TZ"):  # jobs get it, even where --tz sets the schedules' zone
            variables["TZ"] = os.environ["TZ"]
            default_zone(variables["TZ"])  # raises if it is not a zone
        return _UNIT.format(
            systemctl=" ".join(self._systemctl),
            after="" if self._for_user else f"After={_AFTER}\n",
            user="" if self._for_user else f"User={current_user()}\n",
            variables=" ".join(_quoted(f"{name}={value}") for name, value in variables.items()),
            command=" ".join(map(_quoted, command)),
            target=self._target,
        )

    def check_can_install(self, force: bool) -> None:
        """Raise if we lack the rights, or if a different unit file exists and `force` is off."""
        if not self._for_user and os.geteuid() != 0:
            raise PycronError("only root may install the system's service", "pass --user")
        if force or not os.path.lexists(self.path):
            return
        ours = os.fsencode(self.text)
        is_same = os.path.isfile(self.path) and Path(self.path).read_bytes() == ours
        if not is_same:
            raise PycronError(
                f"{self.path} exists, and differs; nothing was written", "pass --force"
            )

    def install(self) -> Iterator[str]:
        """Write, enable and start the unit, yielding a line for the user after each step."""
        # Make the link that `systemctl enable` would, so that this works without systemd running,
        # as in an image or a chroot.
        link = os.path.join(self._folder, f"{self._target}.wants", _NAME)
        os.makedirs(os.path.dirname(link), exist_ok=True)
        write_atomically(self.path, self.text, 0o644)
        if os.path.lexists(link):
            os.unlink(link)
        os.symlink(os.path.join("..", _NAME), link)
        yield f"Wrote and enabled {self.path}"
        user = current_user()
        if self._for_user and not os.path.exists(rooted(f"/var/lib/systemd/linger/{user}")):
            yield "It runs only while you are logged in. To run it from boot, turn lingering on:"
            yield f"    loginctl enable-linger {user}"
        yield self._start()

    def _start(self) -> str:
        """Start the service, and return a line for the user on what happened.

        Nothing is started if systemd is not running, or if a scheduler is running already.
        """
        systemctl = " ".join(self._systemctl)
        if not os.path.isdir(rooted("/run/systemd/system")):
            return "Not started, because systemd is not running here"
        self._run_systemctl("daemon-reload")
        if self._has_scheduler():
            swap = f"pycron stop && {systemctl} restart pycron"
            return f"A scheduler is already running. To replace it: {swap}"
        self._run_systemctl("restart", _NAME)
        if not wait_until(self._has_scheduler, _START_TIMEOUT):
            raise PycronError("the scheduler has not started", f"see `{systemctl} status pycron`")
        return "Started"

    def _has_scheduler(self) -> bool:
        """Say whether a scheduler is running in the unit's state directory."""
        return location.is_owned(self._state_dir)

    def _run_systemctl(self, *words: str) -> None:
        argv = [*self._systemctl, *words]
        status = subprocess.call(argv)
        if status != 0:
            raise PycronError(f"`{' '.join(argv)}` exited with {status}, so it has not started")


def installed_program() -> str:
    """Return the path of this installation's `pycron`, which need not be the one on PATH.

    It tries the path that this command was run by, then `bin/pycron` under Python's prefix and
    under the folders above this file, and last PATH. Links are not followed, since a deploy may
    point one at a new release.
    """
    started_as = sys._xoptions.get(STARTED_AS, sys.argv[0])  # a launcher passes its path with -X
    python_prefix = Path(sys.executable).parent.parent
    above_this_file = Path(__file__).parents[:-2]  # without / and the top folder, such as /usr
    prefixes = [python_prefix, *above_this_file]
    candidates = [started_as, *(str(prefix / "bin/pycron") for prefix in prefixes)]
    for path in [*candidates, shutil.which("pycron") or ""]:
        if os.path.basename(path) == "pycron" and os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise PycronError("cannot find the installed `pycron` program", "put it on PATH")


def _quoted(word: str) -> str:
    """Quote a word for a unit file, in which % and the backslash are special."""
    if not word.isprintable():
        raise PycronError(f"a unit cannot hold {word!r}, which has an unprintable character")
    word = word.replace("%", "%%")
    if set(word).isdisjoint(" \"'\\;"):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
