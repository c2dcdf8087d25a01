"""Finding crontabs: in folders that the user names, and where other crons keep theirs."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account
from pycron.config.builder import Source
from pycron.errors import PycronError

_LEFTOVER = re.compile(r"[.#].*|.*(~|\.(bak|old|orig|swp|tmp|md|rpm\w+|dpkg-\w+))|README.*")
_DEBIAN_NAME = re.compile(r"[A-Za-z0-9_-]+")
_SPOOLS = {
    "debian": ["/var/spool/cron/crontabs"],
    "cronie": ["/var/spool/cron", "/var/spool/cron/crontabs"],
    "busybox": ["/var/spool/cron/crontabs", "/etc/crontabs"],
}


class Skipped(NamedTuple):
    path: str
    reason: str


def rooted(path: str) -> str:
    return os.environ.get("PYCRON_ROOT", "").rstrip("/") + path


def spool_folders(dialect: str, state_dir: str | None) -> list[str]:
    """Where users' crontabs are. `crontab` writes to the first."""
    folders = [rooted(folder) for folder in _SPOOLS[dialect]]
    folders.sort(key=lambda folder: not os.path.isdir(folder))
    if os.geteuid() != 0 and state_dir:
        folders.insert(0, os.path.join(state_dir, "crontabs"))
    return folders


def expand_paths(paths: Sequence[str], system: bool) -> Iterator[Source | Skipped]:
    for path in paths:
        is_folder = os.path.isdir(path)
        for file in _entries(path) if is_folder else [path]:
            if is_folder and _LEFTOVER.fullmatch(os.path.basename(file)):
                yield Skipped(file, "it is hidden, a backup or a read-me")
            elif is_folder and not os.path.isfile(file):
                yield Skipped(file, "it is not a regular file")
            else:
                yield Source(file, system or _is_system_path(os.path.abspath(file)))


def _is_system_path(path: str) -> bool:
    return path == rooted("/etc/crontab") or os.path.dirname(path) == rooted("/etc/cron.d")


def discover(dialect: str, spools: Sequence[str]) -> Iterator[Source | Skipped]:
    if dialect != "busybox":
        if os.path.lexists(path := rooted("/etc/crontab")):
            yield _vet(Source(path, system=True, discovered=True))
        for path in _entries(rooted("/etc/cron.d")):
            name = os.path.basename(path)
            if dialect == "debian" and not _DEBIAN_NAME.fullmatch(name):
                yield Skipped(path, "Debian's cron reads only names of letters, digits, _ and -")
            elif re.fullmatch(r"[.#].*|.*(~|\.rpm(save|orig|new))", name):
                yield Skipped(path, "it is hidden or a backup")
            else:
                yield _vet(Source(path, system=True, discovered=True))
    # Root's spool goes first, so that no other user can take one of its names.
    files = [path for folder in spools for path in _entries(folder)]
    for path in sorted(files, key=lambda path: not path.endswith("/root")):
        user = os.path.basename(path)
        if user.startswith(".") or user == "cron.update" or os.path.isdir(path):
            continue
        if user == current_user() or (os.geteuid() == 0 and find_account(user)):
            yield _vet(Source(path, owner=user, discovered=True))
        else:
            yield Skipped(path, f"this scheduler cannot run jobs as a user named {user}")


def _entries(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        if isinstance(error, PermissionError) and "/spool/" in folder:
            # Only root may list the system's spool, but it may have put our crontab there.
            return list(filter(os.path.exists, [os.path.join(folder, current_user())]))
        raise PycronError(f"cannot list {folder}: {error.strerror}") from None
    # A Kubernetes volume keeps its versions in `..data` and the like.
    return [os.path.join(folder, name) for name in names if not name.startswith("..")]


def _vet(source: Source) -> Source | Skipped:
    try:
        reason = distrust(source, os.stat(source.path))
    except OSError as error:
        reason = str(error.strerror)
    return Skipped(source.path, reason) if reason else source


def distrust(source: Source, status: os.stat_result) -> str | None:
    """Why a discovered file must not be obeyed, if anyone but its rightful owner can write it."""
    if not stat.S_ISREG(status.st_mode):
        return "it is not a regular file"
    if os.geteuid() != 0:
        return None
    account = find_account(source.owner or "root")
    rightful = (0, account.pw_uid if account else 0)
    link = os.lstat(source.path)
    if status.st_uid not in rightful or link.st_uid not in rightful:
        return f"it does not belong to {source.owner or 'root'} (fix: chown)"
    if status.st_mode & 0o022:
        return "others can write to it (fix: chmod go-w)"
    # Through a link, a user could have root's files quoted back in errors, or run as a crontab.
    if link.st_uid != status.st_uid or (rightful[1] and status.st_nlink > 1):
        return "it is a link to a file that is not the user's own"
    return None
