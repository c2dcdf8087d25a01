"""Installs pycron in place of cron, for `pycron install-shims`.

A stand-in is a small script with another cron's name, which runs `pycron compat NAME`. This also
writes what else a cron package would, such as the spool: the folder of users' crontabs. The
argument `crond` says which crond to imitate: "busybox", "cronie", or None for the one that this
Linux distribution has. Functions yield a sentence for each path that they write or skip. `rooted`
puts a system path under PYCRON_ROOT, if that is set.
"""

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

_RESTORE_ENVIRONMENT = r"""# Jobs read /proc/1/environ, so take back what this shell added to it.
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


def _pycron_command() -> list[str]:
    """Return the words with which a script starts this installation of pycron."""
    return own_python("pycron", ignores_environment=not needs_pythonpath())


def install(folder: str, crond: str | None, force: bool) -> Iterator[str]:
    """Write the stand-ins into `folder`, and then the system's files where that is allowed."""
    if crond not in (None, *CRONDS):
        raise UsageError(f"--crond: '{crond}' is not busybox or cronie")
    paths = [os.path.join(folder, name) for name in NAMES]
    taken = [path for path in paths if os.path.lexists(path)]
    if taken and not force:
        raise PycronError(
            f"{', '.join(taken)} would be replaced; nothing was written", "pass --force"
        )
    os.makedirs(folder, exist_ok=True)
    for path in paths:
        # Replace the file by a rename. On Alpine, crond is a link to BusyBox itself, so writing
        # into the file would overwrite BusyBox.
        write_atomically(path, _stand_in(path, crond), 0o755)
        yield f"Wrote {path}"
    pycron_path = os.path.join(folder, "pycron")
    has_pycron = shutil.which("pycron") or os.path.lexists(pycron_path)
    if not has_pycron:  # as when the bundle has been copied into an image
        write_atomically(pycron_path, _script([]), 0o755)
        yield f"Wrote {pycron_path}"
    yield from _install_system_programs(folder, crond, force)
    yield from _make_system_folders(crond or distribution_dialect())


def _install_system_programs(folder: str, crond: str | None, force: bool) -> Iterator[str]:
    """Write the init script, and stand-ins at cron's usual absolute paths."""
    scripts = {}
    for path in _USUAL_PATHS:
        usual_folder = os.path.realpath(rooted(os.path.dirname(path)))
        if usual_folder != os.path.realpath(folder):  # `install` has filled `folder` already
            scripts[rooted(path)] = _stand_in(path, crond)
    scripts[rooted("/etc/init.d/cron")] = _init_script(crond)
    for path, script in scripts.items():
        if os.path.lexists(path) and not force:
            yield f"Kept {path}, which is there already; --force replaces it"
        else:
            yield _attempt(path, partial(write_atomically, path, script, 0o755))


def _make_system_folders(dialect: str) -> Iterator[str]:
    """Create the spool, /etc/cron.d and /etc/crontab, as the imitated cron's package would.

    `dialect` names that cron. Whatever exists already is left alone.
    """
    spool = SPOOLS[dialect][0]  # the main one, of the spools that this cron reads
    is_root = os.geteuid() == 0
    modes = {spool: _DROP_BOX}
    if dialect != "busybox":
        modes["/etc/cron.d"] = 0o755
    # Anyone may write to cronie's spool, and Debian's spool is a folder inside it. Create Debian's
    # too, so that no ordinary user can create it first and own it.
    if dialect == "cronie" and is_root:
        modes[DEBIAN_SPOOL] = 0o755
    for name, mode in modes.items():
        path = rooted(name)
        if os.path.lexists(path):
            continue
        if name == spool and not is_root:
            yield f"Skipped {path}: it must be root's"
        else:
            yield _attempt(path, partial(_make_folder, path, mode))
    table = rooted("/etc/crontab")
    if dialect == "debian" and not os.path.lexists(table):
        yield _attempt(table, partial(write_atomically, table, EMPTY_TABLE, 0o644))


def _attempt(path: str, write: Callable[[], None]) -> str:
    """Make the path's parent folders, call `write`, and return a sentence on how that went."""
    try:
        _make_folder(os.path.dirname(path))
        write()
    except OSError as error:
        return f"Skipped {path}: {error.strerror}"
    return f"Wrote {path}"


def _make_folder(path: str, mode: int = 0o755) -> None:
    """Create a folder and its parents, ignoring the umask. An existing folder keeps its mode."""
    if path and not os.path.lexists(path):
        _make_folder(os.path.dirname(path))
        os.mkdir(path, 0o700)
        os.chmod(path, mode)


def _stand_in(path: str, crond: str | None) -> str:
    """Return the stand-in script to install at this path, which runs `pycron compat NAME`.

    NAME is the file's name. If `crond` is given, the scripts for crond and crontab add it to NAME,
    as in `crond:busybox`.
    """
    name = os.path.basename(path)
    varies_with_crond = name in ("crond", "crontab")
    target = f"{name}:{crond}" if crond and varies_with_crond else name
    words = ["compat", target]
    if name == "crontab":  # it starts no scheduler, so it needs none of what follows
        return _script(words)
    # People who start /usr/sbin/cron look for that path in `ps`, so pass it to the scheduler to
    # show.
    if os.path.dirname(os.path.abspath(path)) == "/usr/sbin":
        words.append(f"{PATH_FLAG}/usr/sbin/{name}")
    return _script(words, _RESTORE_ENVIRONMENT)


def _init_script(crond: str | None) -> str:
    """Return the text of /etc/init.d/cron."""
    preamble = _INIT_INFO
    root = rooted("")  # the value of PYCRON_ROOT, if it is set
    # The `service` command runs init scripts in an empty environment. So write PYCRON_ROOT into the
    # script, which would otherwise act on the real /etc.
    if root:
        preamble += f"export PYCRON_ROOT={shlex.quote(os.path.abspath(root))}\n"
    return _script(["compat", f"{SERVICE}:{crond}" if crond else SERVICE], preamble)


def _script(words: list[str], preamble: str = "") -> str:
    """Return a shell script that runs `preamble`, and then pycron with these words first."""
    command = shlex.join([*_pycron_command(), *words])
    return f'#!/bin/sh\n{_SIGNATURE}\n{preamble}exec {command} "$@"\n'
