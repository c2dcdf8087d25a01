"""The shell of a crontab that names none."""

import os

from pycron.config.accounts import current_user, find_account


def busybox_shell() -> str:
    """It goes by the daemon's own account, whoever the job runs as."""
    account = find_account(current_user())
    shell = os.environ.get("SHELL") or (account.pw_shell if account else "")
    # Under these, BusyBox would run nothing at all.
    return "/bin/sh" if os.path.basename(shell) in ("", "nologin", "false", "true") else shell
