"""Says where the system keeps users' crontabs (in a "spool"), and where the default crontab is."""

import os

from pycron.errors import UsageError

CRONIE_SPOOL = "/var/spool/cron"
DEBIAN_SPOOL = f"{CRONIE_SPOOL}/crontabs"
# By dialect, the usual one first.
SPOOLS = {
    "debian": [DEBIAN_SPOOL],
    "cronie": [CRONIE_SPOOL, DEBIAN_SPOOL],
    "busybox": [DEBIAN_SPOOL, "/etc/crontabs"],
}


def config_home() -> str:
    """Return the folder of the user's settings: XDG_CONFIG_HOME, or else ~/.config."""
    for folder in (os.environ.get("XDG_CONFIG_HOME", ""), os.path.expanduser("~/.config")):
        if os.path.isabs(folder):
            return folder
    raise UsageError("there is no home directory", "name a file, or set PYCRON_CRONTAB")


def default_crontab() -> str:
    return os.environ.get("PYCRON_CRONTAB") or os.path.join(config_home(), "pycron", "crontab")


def named_or_default(paths: list[str] | None) -> list[str]:
    """Return the given paths, or else the default crontab, which must exist."""
    if paths:
        return paths
    path = default_crontab()
    if path != "-" and not os.path.lexists(path):
        hint = "write it with `pycron edit`, or name a file"
        raise UsageError(f"there is no {path}, so a file is needed", hint)
    return [path]


def find_program(name: str, search: str) -> str | None:
    """Return the path of the first executable called `name` in `search`, a list like PATH.

    `shutil.which` would do, but importing it loads three libraries for compression.
    """
    if not search:
        return None
    for folder in search.split(os.pathsep):
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None
