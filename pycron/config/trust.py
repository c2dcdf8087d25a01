"""Decides which users may have a crontab, and whether a file can be trusted to be its owner's.

A file is "discovered" if pycron found it in one of the system's usual places. If it is a user's own
crontab, `Source.owner` names that user, and its jobs run as them. Otherwise it has root's
authority. Either way, the file is trusted only if nobody else can write or replace it.
"""

import os
import stat

from pycron.config.accounts import find_account
from pycron.config.source import Source
from pycron.root import rooted

WRITABLE_BY_OTHERS = "others can write to it (fix: chmod go-w)"


def is_shared(folder: str) -> bool:
    """Tell whether other users can put files in a folder."""
    # The sticky bit marks a folder that a group shares, as Debian's spool is.
    has_open_mode = os.stat(folder).st_mode & (stat.S_IWOTH | stat.S_ISVTX)
    if not has_open_mode:
        return False
    is_read_only = os.statvfs(folder).f_flag & os.ST_RDONLY  # as a Kubernetes volume is
    return not is_read_only


def could_be_planted(path: str) -> bool:
    """Tell whether another user has created that path in a shared folder, or still could."""
    try:
        if not is_shared(os.path.dirname(path)):
            return False
        if not os.path.lexists(path):
            return True
        is_roots_or_ours = os.lstat(path).st_uid in (0, os.geteuid())
        return not is_roots_or_ours
    except OSError:
        return False


def reason_to_distrust(source: Source, status: os.stat_result) -> str | None:
    """Return a reason not to run a discovered file's jobs, or None if it can be trusted.

    `status` is what `os.stat` gave for the file.
    """
    if not stat.S_ISREG(status.st_mode):
        return "it is not a regular file"
    is_in_shared_spool = bool(source.owner) and is_shared(os.path.dirname(source.path) or ".")
    # A scheduler that runs as root checks every file. Any other scheduler checks only the crontabs
    # in a folder where other users can add files.
    if os.geteuid() != 0 and not is_in_shared_spool:
        return None
    account = find_account(source.owner or "root")
    owner_uid = account.pw_uid if account else os.geteuid()
    link_status = os.lstat(source.path)
    trusted_uids = (0, owner_uid)
    if status.st_uid not in trusted_uids or link_status.st_uid not in trusted_uids:
        return f"it does not belong to {source.owner or 'root'} (fix: chown)"
    # Through a link, a user could have root's files quoted back in errors, or run as a crontab.
    links_to_other_owner = link_status.st_uid != status.st_uid
    is_users_hard_link = owner_uid != 0 and status.st_nlink > 1
    if links_to_other_owner or is_users_hard_link:
        return "it is a link to a file that is not the user's own"
    is_link = stat.S_ISLNK(link_status.st_mode) or status.st_nlink != 1
    if is_in_shared_spool and is_link:
        return "it is a link, in a folder that others can write to"
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return WRITABLE_BY_OTHERS if others_can_write else None


def reason_for_ban(user: str) -> str | None:
    """Return why a user may not have a crontab, or None if they may.

    If there is a cron.allow, it alone decides. If not, cron.deny does.
    """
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
            return None  # only root may read the list, so leave any ban to root's scheduler
        if is_listed == must_be_listed:
            return None
        return f"{user} is {'in' if is_listed else 'not in'} {name}"
    return None
