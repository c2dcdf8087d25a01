"""A user's one crontab, in the place where it is whoever installed it."""

import contextlib
import os
import shutil
import sys

from pycron.compat.files import overwrite, write_atomically
from pycron.config.accounts import current_user, find_account
from pycron.config.builder import Source
from pycron.config.discover import private_spool, spool_folders
from pycron.config.files import read_text
from pycron.config.trust import LOOSE, ban_on, distrust, is_shared
from pycron.errors import PycronError, UsageError
from pycron.journal import location


class Spool:
    """The system's spool comes first. The state directory serves a user who is shut out of it."""

    def __init__(self, user: str | None, folder: str | None, dialect: str) -> None:
        if user == "":  # an unset variable must not stand for the caller's own crontab
            raise UsageError("-u needs a user's name")
        self._account = find_account(user or current_user())
        self.user = self._account.pw_name if self._account else user or current_user()
        self._is_root = os.geteuid() == 0
        if self.user != current_user() and not self._is_root:
            raise PycronError("only root may use -u for another user")
        if self.user != current_user() and not self._account:
            raise PycronError(f"unknown user '{user}'")
        self._folders = [folder] if folder else spool_folders(dialect)
        self._paths = [os.path.join(each, self.user) for each in self._folders]
        self._may_be_private = not (self._is_root or folder)
        state_dir = location.prepare(None)[0] if self._may_be_private else None
        self._state_dir = state_dir
        self._private = state_dir and os.path.join(private_spool(state_dir), self.user)

    def require_allowed(self) -> None:
        if ban := ban_on(self.user):
            raise PycronError(f"{self.user} is not allowed to have a crontab: {ban}")

    def source(self, path: str) -> Source:
        return Source(path, owner=self.user, discovered=True)

    def read(self) -> str | None:
        for path in self._present():
            if reason := self._squatting(path):
                print(f"crontab: ignoring {path}: {reason}", file=sys.stderr)
            elif is_shared(os.path.dirname(path)):
                return read_text(self.source(path), despite=LOOSE)
            else:
                return read_text(Source(path))
        return None

    def install(self, text: str) -> None:
        text = text and text.removesuffix("\n") + "\n"
        if path := self._system_path():
            self._write(path, text)
            if self._private:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._private)
            return
        if not (self._private and self._state_dir):
            raise PycronError("there is nowhere to keep a crontab", "set PYCRON_STATE_DIR")
        self._write(self._private, text)
        if not location.is_owned(self._state_dir):
            notice = f"saved, but only a scheduler run by {self.user} reads it, and none is running"
            cause = f"{self.user} cannot write to {self._folders[0]}"
            hint = f"{cause}; start `cron`, or have root run `crontab -u {self.user} FILE`"
            print(f"crontab: {notice}\n    hint: {hint}", file=sys.stderr)

    def remove(self) -> None:
        """Every copy, or one that was hidden by another would start to run."""
        for path in self._present():
            if not os.path.lexists(path) or self._squatting(path):  # two folders may be one
                continue
            try:
                os.unlink(path)
            except PermissionError:  # the file may be the user's, though the folder is not
                overwrite(path, "")

    def _present(self) -> list[str]:
        return [path for path in (*self._paths, self._private) if path and os.path.lexists(path)]

    def _squatting(self, path: str) -> str | None:
        if not is_shared(os.path.dirname(path)):
            return None
        if not os.path.exists(path):
            return "it is a link to nothing"
        reason = distrust(self.source(path), os.stat(path))
        return None if reason == LOOSE else reason

    def _system_path(self) -> str | None:
        if taken := next(filter(os.path.lexists, self._paths), None):
            return taken
        if not self._may_be_private:
            return self._paths[0]
        for folder, path in zip(self._folders, self._paths, strict=True):
            if os.access(folder, os.W_OK | os.X_OK):
                return path
        return None

    def _write(self, path: str, text: str) -> None:
        # Others may pass through, so that a scheduler run by this user can read its own file.
        os.makedirs(os.path.dirname(path), 0o711, exist_ok=True)
        account = self._account if self._is_root else None
        owner = (account.pw_uid, account.pw_gid) if account else None
        try:
            write_atomically(path, text, 0o600, owner)
        except IsADirectoryError:
            if not self._squatting(path):
                raise PycronError(f"{path} is a folder") from None
            shutil.rmtree(path)
            write_atomically(path, text, 0o600, owner)
        except PermissionError as error:
            if self._is_root or self._squatting_or_closed(path):
                hint = None if self._is_root else f"have root run `crontab -u {self.user} FILE`"
                raise PycronError(f"cannot replace {path}: {error.strerror}", hint) from None
            overwrite(path, text)

    def _squatting_or_closed(self, path: str) -> bool:
        return not os.access(path, os.W_OK) or bool(self._squatting(path))
