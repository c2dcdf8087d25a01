"""The `crontab` command."""

import os
import shutil
import subprocess
import sys
import tempfile
import time

from pycron.compat.daemons import read_flags
from pycron.compat.files import write_atomically
from pycron.config.accounts import current_user, find_account
from pycron.config.builder import Context, Source
from pycron.config.dialects import get_dialect
from pycron.config.discover import spool_folders
from pycron.config.files import read_text
from pycron.config.load import parse_texts
from pycron.errors import PycronError, UsageError
from pycron.journal import location
from pycron.schedule.zones import default_zone

_USAGE = "crontab [-u USER] [-c DIR] FILE | - | -l | -e | -r [-i] | -n FILE | -T FILE"


class Spool:
    """One user's crontab."""

    def __init__(self, user: str | None, folder: str | None, dialect: str) -> None:
        if user == "":  # an unset variable must not stand for the caller's own crontab
            raise UsageError("-u needs a user's name")
        self.user, self._dialect = user or current_user(), dialect
        self._account = find_account(self.user)
        if self.user != current_user() and os.geteuid() != 0:
            raise PycronError("only root may use -u for another user")
        if user and not self._account and user != current_user():
            raise PycronError(f"unknown user '{user}'")
        self.user = self._account.pw_name if self._account else self.user
        self._state_dir = None
        if os.geteuid() != 0 and not folder:
            self._state_dir, warning = location.prepare(None)
            if self._state_dir is None:
                raise PycronError(
                    f"there is nowhere to keep a crontab: {str(warning).partition(':')[0]}"
                )
        folders = [folder] if folder else spool_folders(dialect, self._state_dir)
        paths = [
            os.path.join(each, self.user) for each in folders[: 1 if self._state_dir else None]
        ]
        self.path = next(filter(os.path.isfile, paths), paths[0])

    def read(self) -> str | None:
        return read_text(Source(self.path)) if os.path.lexists(self.path) else None

    def is_valid(self, text: str, shown_as: str) -> bool:
        context = Context(default_zone(), int(time.time()), get_dialect(self._dialect))
        loaded = parse_texts({Source(shown_as, owner=self.user, discovered=True): text}, context)
        for problem in loaded.problems:
            print(problem, file=sys.stderr)
        return not loaded.errors

    def install(self, text: str) -> None:
        # Others may pass through, so that a scheduler run by this user can read its own file.
        os.makedirs(os.path.dirname(self.path), 0o711, exist_ok=True)
        account = self._account if os.geteuid() == 0 else None
        owner = (account.pw_uid, account.pw_gid) if account else None
        write_atomically(self.path, text and text.removesuffix("\n") + "\n", 0o600, owner)
        if self._state_dir and not location.is_owned(self._state_dir):
            notice = f"saved, but only a scheduler run by {self.user} reads it, and none is running"
            hint = f"start one with `cron`, or have root run `crontab -u {self.user} FILE`"
            print(f"crontab: {notice}\n    hint: {hint}", file=sys.stderr)


def crontab(words: list[str], dialect: str) -> int:
    flags, rest = read_flags(words, "u:c:lerinT", _USAGE)
    modes = [letter for letter in "lernT" if letter in flags]
    takes_file = modes in ([], ["n"], ["T"])
    if len(modes) > 1 or len(rest) > takes_file or (takes_file and not rest and os.isatty(0)):
        raise UsageError("give one file, or one of -l, -e and -r", f"usage: {_USAGE}")
    spool = Spool(flags.get("u"), flags.get("c"), dialect)
    if takes_file:
        return _install(spool, rest[0] if rest else "-", only_check=bool(modes))
    current = spool.read()
    if "e" in flags:
        return _edit(spool, current or "")
    if current is None:
        print(f"no crontab for {spool.user}", file=sys.stderr)
        return 1
    if "l" in flags:
        sys.stdout.buffer.write(current.encode(errors="surrogateescape"))
    elif "i" not in flags or _agrees(f"crontab: really delete {spool.user}'s crontab?"):
        os.unlink(spool.path)
    return 0


def _install(spool: Spool, path: str, only_check: bool) -> int:
    try:
        text = read_text(Source(path))
    except PycronError as error:
        raise PycronError(f"{path}: {error.message}", error.hint) from None
    if not spool.is_valid(text, path):
        print(
            "errors in crontab file" + ("" if only_check else ", can't install."), file=sys.stderr
        )
        return 1
    if only_check:
        print("No syntax issues were found in the crontab file.", file=sys.stderr)
    else:
        spool.install(text)
    return 0


def _edit(spool: Spool, original: str) -> int:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    draft = os.path.join(tempfile.mkdtemp(prefix="crontab."), "crontab")
    write_atomically(draft, original, 0o600)
    try:
        while True:
            if status := subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", draft]):
                raise PycronError(f"the editor ({editor}) exited with {status}")
            text = read_text(Source(draft))
            if text == original:
                print("crontab: no changes made to crontab", file=sys.stderr)
                break
            if spool.is_valid(text, draft):
                if (spool.read() or "") != original:
                    raise PycronError("the crontab was changed by someone else meanwhile")
                print("crontab: installing new crontab", file=sys.stderr)
                spool.install(text)
                break
            if not _agrees("crontab: there are errors; edit it again?"):
                raise PycronError("the crontab has errors, and was not installed")
    except BaseException:
        print(f"crontab: your edits are kept in {draft}", file=sys.stderr)
        raise
    shutil.rmtree(os.path.dirname(draft))
    return 0


def _agrees(question: str) -> bool:
    print(f"{question} (y/n) ", end="", file=sys.stderr, flush=True)
    return bool(sys.stdin) and sys.stdin.readline().strip().lower().startswith("y")
