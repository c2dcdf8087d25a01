"""Whose crontabs count, and which files can be taken for theirs."""

import os
import stat

from pycron.config.accounts import find_account
from pycron.config.builder import Source
from pycron.root import rooted

LOOSE = "others can write to it (fix: chmod go-w)"


def is_shared(folder: str) -> bool:
    """Tell whether other users can put files in a folder.

    Kubernetes' volumes have such a mode too, but are mounted read-only.
    """
    is_open = os.stat(folder).st_mode & (stat.S_IWOTH | stat.S_ISVTX)
    return bool(is_open) and not os.statvfs(folder).f_flag & os.ST_RDONLY


def could_be_planted(path: str) -> bool:
    """Tell whether another user has taken that name in a shared folder, or still can."""
    try:
        if not is_shared(os.path.dirname(path)):
            return False
        return not os.path.lexists(path) or os.lstat(path).st_uid not in (0, os.geteuid())
    except OSError:
        return False


def distrust(source: Source, status: os.stat_result) -> str | None:
    """Return why a discovered file must not be obeyed, or None if only its owner can write it."""
    if not stat.S_ISREG(status.st_mode):
        return "it is not a regular file"
    is_exposed = bool(source.owner) and is_shared(os.path.dirname(source.path) or ".")
    if os.geteuid() != 0 and not is_exposed:
        return None
    account = find_account(source.owner or "root")
    user = account.pw_uid if account else os.geteuid()
    link = os.lstat(source.path)
    if not {status.st_uid, link.st_uid} <= {0, user}:
        return f"it does not belong to {source.owner or 'root'} (fix: chown)"
    # Through a link, a user could have root's files quoted back in errors, or run as a crontab.
    if link.st_uid != status.st_uid or (user and status.st_nlink > 1):
        return "it is a link to a file that is not the user's own"
    if is_exposed and (stat.S_ISLNK(link.st_mode) or status.st_nlink != 1):
        return "it is a link, in a folder that others can write to"
    return LOOSE if status.st_mode & 0o022 else None


def ban_on(user: str) -> str | None:
    """Say why that user may have no crontab. Where there is a cron.allow, it alone decides."""
    if user == "root":
        return None
    for name, must_be_listed in (("/etc/cron.allow", True), ("/etc/cron.deny", False)):
        try:
            with open(rooted(name), encoding="utf-8-sig", errors="replace") as file:
                is_listed = user in map(str.strip, file)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            if os.geteuid() == 0:
                raise
            return None  # root's scheduler can read it, and has the last word
        if is_listed == must_be_listed:
            return None
        return f"{user} is {'in' if is_listed else 'not in'} {name}"
    return None
