"""Checks that this machine has the users, rights and files that jobs need.

A private crontab belongs to a user who is neither root nor the scheduler's own. A system crontab
has a user column between each schedule and its command.
"""

import os
from collections.abc import Callable
from functools import partial

from pycron.config.accounts import current_user, is_account
from pycron.config.env_files import read_env_files
from pycron.config.pipefail import pipefail_shell
from pycron.config.problems import Report
from pycron.config.secret_files import read_secrets_dir
from pycron.errors import PycronError
from pycron.model.options import Options


class MachineChecks:
    """Checks one file's jobs against this machine."""

    def __init__(
        self,
        report: Report,
        *,
        running: bool,
        elsewhere: bool,
        private_to: str | None,
        has_user_column: bool,
    ) -> None:
        """Set up for one file, whose warnings go to `report`.

        `running` says that the jobs are about to run here, and `elsewhere` that they are for
        another machine. `private_to` is the owner of a private crontab, and None for other files.
        """
        self._report = report
        self._running = running
        self._elsewhere = elsewhere
        self._private_to = private_to
        self._has_user_column = has_user_column

    def check_options(self, options: Options) -> None:
        """Raise or warn if this machine lacks something that the options need."""
        self._run(partial(self._check_needs, options))

    def check_pipefail(self, shell: str) -> None:
        """Raise or warn if this machine has no shell to run a job with `pipefail`."""
        self._run(partial(pipefail_shell, shell))

    def _run(self, check: Callable[[], object]) -> None:
        """Call `check`, which raises if this machine lacks something that a job needs.

        If the jobs are about to run here, the error is raised again. Otherwise it is reported as a
        warning. If the jobs are known to be for another machine, `check` is not called at all.
        """
        if self._elsewhere:
            return
        problems_before = len(self._report.problems)
        try:
            check()
        except PycronError as error:
            if self._running:
                raise
            self._report.warn(error.message, error.hint, error.culprit)
        self._report.drop_repeats(problems_before)  # many jobs may lack the same thing

    def _check_needs(self, options: Options) -> None:
        """Check that this machine has the user, the rights and the files that the options need."""
        is_root = os.geteuid() == 0
        if options.user:
            self._check_user(options.user)
        raises_priority = (options.nice or 0) < 0
        runs_as_root = is_root and options.user in (None, "root")
        if self._running and raises_priority and not runs_as_root:
            raise PycronError("a negative nice needs a job that runs as root")
        can_read_as_owner = is_root or not self._private_to
        if options.secrets_dir and can_read_as_owner:
            read_secrets_dir(options.secrets_dir, self._private_to)  # raises if it cannot
        # Env files are checked with the scheduler's rights. So skip the check for a private
        # crontab, whose user could name a file that they may not read.
        if options.env_file and not self._private_to:
            self._warn_of_bad_env_file(options)

    def _warn_of_bad_env_file(self, options: Options) -> None:
        """Warn if an env file cannot be read.

        This is only a warning, since an error would keep other jobs from loading.
        """
        try:
            read_env_files(options)
        except PycronError as error:
            self._report.warn(error.message, "runs fail until it can be read")

    def _check_user(self, user: str) -> None:
        """Raise if the user does not exist, or if this scheduler cannot run jobs as them."""
        if user in (current_user(), str(os.geteuid())):
            return
        if not is_account(user):
            hint = "in a system crontab, the word after the schedule is the user"
            raise PycronError(
                f"unknown user '{user}'", hint if self._has_user_column else None, user
            )
        if self._running and os.geteuid() != 0:
            raise PycronError(f"running as {user} needs a scheduler started by root", None, user)
