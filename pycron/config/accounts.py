"""The users that jobs run as."""

import contextlib
import os
import pwd
import re
from collections.abc import Mapping
from functools import lru_cache, partial

from pycron.runtime.file_timeout import with_timeout

_PLAUSIBLE = re.compile(r"[\w.@][\w.@$-]{0,63}")


def find_account(user: str) -> pwd.struct_passwd | None:
    """Return the account with that name or UID, or None if there is none."""
    if not _PLAUSIBLE.fullmatch(user):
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
    return _PLAUSIBLE.fullmatch(word) is not None


# A load asks about the same few words on every line. `load` clears this first.
is_account = lru_cache(maxsize=256)(lambda word: find_account(word) is not None)


def is_user_column(word: str, variables: Mapping[str, str]) -> bool:
    """Tell whether a command's first word names an account and no program."""
    if word == "root" or word.isdecimal() or not is_account(word):
        return word == "root"
    return not is_program(word, variables)


def is_program(word: str, variables: Mapping[str, str]) -> bool:
    """Tell whether the job's PATH holds an executable of that name."""
    for folder in os.get_exec_path({**os.environ, **variables}):
        with contextlib.suppress(TimeoutError):
            if with_timeout(folder, partial(os.access, os.path.join(folder, word), os.X_OK)):
                return True
    return False


def busybox_shell() -> str:
    """Return the shell for a crontab that names none: the daemon's, whoever the job runs as."""
    account = find_account(current_user())
    shell = os.environ.get("SHELL") or (account.pw_shell if account else "")
    # Under these, BusyBox would run nothing at all.
    return "/bin/sh" if os.path.basename(shell) in ("", "nologin", "false", "true") else shell
