"""Looks up the users that jobs run as, and tells a user's name from a program's.

A system crontab has a "user column": the word between a job's schedule and its command.
"""

import contextlib
import os
import pwd
import re
from collections.abc import Mapping
from functools import lru_cache, partial

from pycron.runtime.file_timeout import with_timeout

_USER_NAME = re.compile(r"[\w.@][\w.@$-]{0,63}")


def find_account(user: str) -> pwd.struct_passwd | None:
    """Return the account with that name or UID, or None if there is none."""
    if not _USER_NAME.fullmatch(user):
        return None
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        return None


def current_user() -> str:
    """Return the user's name, or the UID where a container gives it none."""
    account = find_account(str(os.geteuid()))
    return account.pw_name if account else str(os.geteuid())


def could_be_user(word: str) -> bool:
    """Tell whether a word has the form of a user's name or UID, whether or not the user exists."""
    return _USER_NAME.fullmatch(word) is not None


# A load asks about the same few words on every line. Each load clears the cache first.
@lru_cache(maxsize=256)
def is_account(user: str) -> bool:
    return find_account(user) is not None


def is_user_column(word: str, variables: Mapping[str, str]) -> bool:
    """Tell whether a command's first word is really a user: an account's name, and no program's."""
    if word == "root":
        return True
    if word.isdecimal():  # a number is not taken for a UID here
        return False
    return is_account(word) and not is_program(word, variables)


def is_program(word: str, variables: Mapping[str, str]) -> bool:
    """Tell whether the job's PATH holds an executable of that name."""
    for folder in os.get_exec_path({**os.environ, **variables}):
        with contextlib.suppress(TimeoutError):  # skip a folder that hangs, as on a dead mount
            if with_timeout(folder, partial(os.access, os.path.join(folder, word), os.X_OK)):
                return True
    return False


def busybox_shell() -> str:
    """Return the shell that BusyBox's crond uses for a crontab that sets no SHELL.

    That is the daemon's own shell, whichever user the job runs as.
    """
    account = find_account(current_user())
    login_shell = account.pw_shell if account else ""
    shell = os.environ.get("SHELL") or login_shell
    runs_nothing = os.path.basename(shell) in ("", "nologin", "false", "true")
    return "/bin/sh" if runs_nothing else shell
