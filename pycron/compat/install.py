"""Writing the stand-ins, and what else a cron package would have put in the image."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from pycron.compat.files import write_atomically
from pycron.compat.shims import CRONDS, NAMES, PATH_FLAG, SERVICE, distribution_dialect
from pycron.config.periodic import EMPTY_TABLE
from pycron.config.places import DEBIAN_SPOOL, SPOOLS
from pycron.errors import PycronError, UsageError
from pycron.process.interpreter import needs_pythonpath, own_python
from pycron.root import rooted

_SIGNATURE = "# Written by pycron install-shims."
_USUAL_PATHS = ("/usr/bin/crontab", "/usr/sbin/cron", "/usr/sbin/crond")
_DROP_BOX = 0o1733  # anyone may add a file, and nobody may list the rest or replace another's

_AS_GIVEN = r"""# Jobs read /proc/1/environ, so take back what this shell added to it.
if [ $$ = 1 ]; then
    for pycron_name in PWD OLDPWD SHLVL; do
        tr '\0' '\n' </proc/1/environ | grep -q "^$pycron_name=" || unset "$pycron_name"
    done 2>/dev/null
fi
"""
_INIT_INFO = """### BEGIN INIT INFO
# Provides:          cron
# Required-Start:    $remote_fs
# Required-Stop:     $remote_fs
# Default-Start:     2 3 4 5
# Default-Stop:
# Short-Description: pycron, standing in for cron
### END INIT INFO
"""


def own_command() -> list[str]:
    """What a script runs to start this pycron."""
    return own_python("pycron", ignores_environment=not needs_pythonpath())


def install(folder: str, crond: str | None, force: bool) -> Iterator[str]:
    """A sentence for each path."""
    if crond not in (None, *CRONDS):
        raise UsageError(f"--crond: '{crond}' is not busybox or cronie")
    paths = [os.path.join(folder, name) for name in NAMES]
    if not force and (taken := [path for path in paths if os.path.lexists(path)]):
        raise PycronError(
            f"{', '.join(taken)} would be replaced; nothing was written", "pass --force"
        )
    os.makedirs(folder, exist_ok=True)
    for path in paths:
        # Renamed over, never written through: Alpine's crond is a link to BusyBox itself.
        write_atomically(path, _stand_in(path, crond), 0o755)
        yield f"Wrote {path}"
    itself = os.path.join(folder, "pycron")
    if not (shutil.which("pycron") or os.path.lexists(itself)):  # as when the bundle is copied in
        write_atomically(itself, _script([]), 0o755)
        yield f"Wrote {itself}"
    yield from _install_system_programs(folder, crond, force)
    yield from _make_system_folders(crond or distribution_dialect())


def _install_system_programs(folder: str, crond: str | None, force: bool) -> Iterator[str]:
    scripts = {
        rooted(path): _stand_in(path, crond)
        for path in _USUAL_PATHS
        if os.path.realpath(rooted(os.path.dirname(path))) != os.path.realpath(folder)
    }
    scripts[rooted("/etc/init.d/cron")] = _init_script(crond)
    for path, script in scripts.items():
        if os.path.lexists(path) and not force:
            yield f"Kept {path}, which is there already; --force replaces it"
        else:
            yield _attempt(path, partial(write_atomically, path, script, 0o755))


def _make_system_folders(dialect: str) -> Iterator[str]:
    spool = SPOOLS[dialect][0]
    modes = {spool: _DROP_BOX} | ({} if dialect == "busybox" else {"/etc/cron.d": 0o755})
    if dialect == "cronie" and os.geteuid() == 0:  # or any user could make the spool of `cron`
        modes[DEBIAN_SPOOL] = 0o755
    for name, mode in modes.items():
        if os.path.lexists(path := rooted(name)):
            continue
        if name == spool and os.geteuid() != 0:
            yield f"Skipped {path}: it must be root's"
        else:
            yield _attempt(path, partial(_make_folder, path, mode))
    if dialect == "debian" and not os.path.lexists(table := rooted("/etc/crontab")):
        yield _attempt(table, partial(write_atomically, table, EMPTY_TABLE, 0o644))


def _attempt(path: str, write: Callable[[], None]) -> str:
    try:
        _make_folder(os.path.dirname(path))
        write()
    except OSError as error:
        return f"Skipped {path}: {error.strerror}"
    return f"Wrote {path}"


def _make_folder(path: str, mode: int = 0o755) -> None:
    """With its parents, whatever the umask. One that exists keeps its mode."""
    if path and not os.path.lexists(path):
        _make_folder(os.path.dirname(path))
        os.mkdir(path, 0o700)
        os.chmod(path, mode)


def _stand_in(path: str, crond: str | None) -> str:
    name = os.path.basename(path)
    words = ["compat", f"{name}:{crond}" if crond and name in ("crond", "crontab") else name]
    if name == "crontab":
        return _script(words)
    # A script cannot tell how it was called. People who start it by this path also look for it.
    if os.path.dirname(os.path.abspath(path)) == "/usr/sbin":
        words.append(f"{PATH_FLAG}/usr/sbin/{name}")
    return _script(words, _AS_GIVEN)


def _init_script(crond: str | None) -> str:
    preamble = _INIT_INFO
    if root := rooted(""):  # `service` would drop it, and the trial would reach the real /etc
        preamble += f"export PYCRON_ROOT={shlex.quote(os.path.abspath(root))}\n"
    return _script(["compat", f"{SERVICE}:{crond}" if crond else SERVICE], preamble)


def _script(words: list[str], preamble: str = "") -> str:
    command = shlex.join([*own_command(), *words])
    return f'#!/bin/sh\n{_SIGNATURE}\n{preamble}exec {command} "$@"\n'
