"""Reads, installs and removes one user's crontab, for the `crontab` command.

A spool is a folder with a file for each user, such as /var/spool/cron/crontabs. A user who cannot
write to the system's spool gets a private one, in their state directory. A shared spool is one that
others can write to, so a file there with the user's name may have been planted by someone else.
"""

import contextlib
import os
import shutil
import sys

from pycron.compat.files import overwrite, write_atomically
from pycron.config.accounts import current_user, find_account
from pycron.config.discover import private_spool, spool_folders
from pycron.config.files import read_text
from pycron.config.source import Source
from pycron.config.trust import WRITABLE_BY_OTHERS, is_shared, reason_for_ban, reason_to_distrust
from pycron.errors import PycronError, UsageError
from pycron.journal import location


class Spool:
    """Finds and changes one user's crontab: in the system's spool, or else in their private one."""

    def __init__(self, user: str | None, folder: str | None, dialect: str) -> None:
        """Work out where the user's crontab may be. Raise if the caller may not act for that user.

        `user` is the value of `crontab -u`, and None means the caller. `folder` is the value of
        `-c`, and None means the spools of the cron that `dialect` names.
        """
        if user == "":  # `-u "$UNSET"` in a script must not act on the caller's own crontab
            raise UsageError("-u needs a user's name")
        self._account = find_account(user or current_user())
        self.user = self._account.pw_name if self._account else user or current_user()
        self._is_root = os.geteuid() == 0
        if self.user != current_user() and not self._is_root:
            raise PycronError("only root may use -u for another user")
        if self.user != current_user() and not self._account:
            raise PycronError(f"unknown user '{user}'")

        self._folders = [folder] if folder else spool_folders(dialect)
        self._system_paths = [os.path.join(each, self.user) for each in self._folders]
        # The private spool is only a fallback. Root never needs it, since root can write to the
        # system's spool. With -c, only the named folder may be used.
        self._may_be_private = not self._is_root and not folder
        self._state_dir = None
        self._private_path = None
        if self._may_be_private:
            self._state_dir, _warning = location.prepare(named=None)
        if self._state_dir:
            self._private_path = os.path.join(private_spool(self._state_dir), self.user)

    def require_allowed(self) -> None:
        """Raise if cron.allow or cron.deny forbids this user a crontab."""
        ban = reason_for_ban(self.user)
        if ban:
            raise PycronError(f"{self.user} is not allowed to have a crontab: {ban}")

    def source(self, path: str) -> Source:
        """Describe a file as this user's crontab, for reading or parsing it."""
        return Source(path, owner=self.user, discovered=True)

    def read(self) -> str | None:
        """Return the user's crontab, or None. A planted file is reported and skipped."""
        for path in self._existing_paths():
            reason = self._why_untrusted(path)
            if reason:
                print(f"crontab: ignoring {path}: {reason}", file=sys.stderr)
            elif is_shared(os.path.dirname(path)):
                # Given `self.source(path)`, `read_text` checks the file again after opening it, in
                # case it was swapped meanwhile. As in `_why_untrusted`, the file is accepted if its
                # only fault is that others can write to it.
                return read_text(self.source(path), despite=WRITABLE_BY_OTHERS)
            else:
                return read_text(Source(path))
        return None

    def install(self, text: str) -> None:
        """Save the text as the user's crontab, in the system's spool if that is possible."""
        if text and not text.endswith("\n"):
            text += "\n"
        path = self._choose_system_path()
        if path:
            self._write(path, text)
            if self._private_path:  # an older copy may be there
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._private_path)
            return
        if not (self._private_path and self._state_dir):
            raise PycronError("there is nowhere to keep a crontab", "set PYCRON_STATE_DIR")
        self._write(self._private_path, text)
        has_scheduler = location.is_owned(self._state_dir)
        if not has_scheduler:
            self._warn_that_nothing_reads_it()

    def _warn_that_nothing_reads_it(self) -> None:
        """Tell the user that their crontab is in the private spool, which no scheduler reads."""
        notice = f"saved, but only a scheduler run by {self.user} reads it, and none is running"
        cause = f"{self.user} cannot write to {self._folders[0]}"
        hint = f"{cause}; start `cron`, or have root run `crontab -u {self.user} FILE`"
        print(f"crontab: {notice}\n    hint: {hint}", file=sys.stderr)

    def remove(self) -> None:
        """Remove the user's crontab from every spool, so that no forgotten copy starts to run.

        A planted file is left alone. A file that cannot be deleted is emptied instead.
        """
        for path in self._existing_paths():
            is_gone = not os.path.lexists(path)  # two of the folders may be the same one
            if is_gone or self._why_untrusted(path):
                continue
            try:
                os.unlink(path)
            except PermissionError:  # the file may be the user's, though the folder is not
                overwrite(path, "")

    def _existing_paths(self) -> list[str]:
        """List the places that hold a file with the user's name, the system's first."""
        return [
            path
            for path in (*self._system_paths, self._private_path)
            if path and os.path.lexists(path)
        ]

    def _why_untrusted(self, path: str) -> str | None:
        """Return why a file in a shared spool may have been planted, or else None."""
        if not is_shared(os.path.dirname(path)):
            return None
        if not os.path.exists(path):
            return "it is a link to nothing"
        reason = reason_to_distrust(self.source(path), os.stat(path))
        # A file whose only fault is its mode is still the user's own, and was not planted.
        return None if reason == WRITABLE_BY_OTHERS else reason

    def _choose_system_path(self) -> str | None:
        """Return where in the system's spools to save, or None to use the private spool.

        Prefer the path of an existing crontab, so that it is replaced. Otherwise take the first
        spool that the user can write to.
        """
        for path in self._system_paths:
            if os.path.lexists(path):
                return path
        if not self._may_be_private:
            return self._system_paths[0]
        for folder, path in zip(self._folders, self._system_paths, strict=True):
            if os.access(folder, os.W_OK | os.X_OK):
                return path
        return None

    def _write(self, path: str, text: str) -> None:
        """Write the crontab at this path, owned by the user and closed to others.

        If someone else has planted a folder at the path, it is removed. If the user may not create
        files in the spool, their existing file is overwritten in place.
        """
        # Mode 711 lets anyone reach a file in the spool by name, so that a scheduler run by this
        # user can read the user's crontab.
        os.makedirs(os.path.dirname(path), 0o711, exist_ok=True)
        owner = None
        if self._is_root and self._account:  # root hands the file over to its user
            owner = self._account.pw_uid, self._account.pw_gid
        try:
            write_atomically(path, text, 0o600, owner)
        except IsADirectoryError:
            if not self._why_untrusted(path):
                raise PycronError(f"{path} is a folder") from None
            shutil.rmtree(path)
            write_atomically(path, text, 0o600, owner)
        except PermissionError as error:
            if self._is_root or not self._may_overwrite(path):
                hint = None if self._is_root else f"have root run `crontab -u {self.user} FILE`"
                raise PycronError(f"cannot replace {path}: {error.strerror}", hint) from None
            overwrite(path, text)

    def _may_overwrite(self, path: str) -> bool:
        """Say whether a file is writable, and was not planted by someone else."""
        return os.access(path, os.W_OK) and not self._why_untrusted(path)
