"""Finds crontabs: at the paths that the user names, and where other crons keep theirs.

A spool is a folder of users' crontabs, each named after its user. A path is "named" if the user
gave it, and "discovered" if it is one of the system's usual places. A dialect names the cron that
pycron stands in for. `rooted` gives a system path's real location. `with_timeout` makes a call on
the file system, and raises TimeoutError if it hangs, as on a dead NFS mount.

What is yielded decides the fate of jobs that are already loaded. A path that is yielded as
`Missing` keeps its jobs, since it may come back. A path that is `Skipped`, or is not yielded at
all, loses its jobs.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from pycron.config import periodic
from pycron.config.accounts import current_user, find_account
from pycron.config.places import SPOOLS
from pycron.config.source import Source
from pycron.config.trust import could_be_planted, reason_for_ban, reason_to_distrust
from pycron.model.settings import Settings
from pycron.root import rooted
from pycron.runtime.file_timeout import FILE_TIMEOUT, with_timeout

_IGNORED_NAME = re.compile(r"[.#].*|.*(~|\.(bak|old|orig|swp|tmp|md|rpm\w+|dpkg-\w+))|README.*")
_HIDDEN_OR_BACKUP = re.compile(r"[.#].*|.*(~|\.rpm(save|orig|new))")  # as cronie judges them
_DEBIAN_NAME = re.compile(r"[A-Za-z0-9_-]+")


class Skipped(NamedTuple):
    """Names a file that is passed over, and says why."""

    path: str
    reason: str
    is_harmless: bool = False  # skipping it loses no job
    is_temporary: bool = False  # the reason may go away even if no file changes


class File(NamedTuple):
    """Describes a file of jobs that was found."""

    source: Source
    version: tuple[int, ...]  # it changes whenever the file does, however that was changed
    is_regular: bool


class Folder(NamedTuple):
    """Describes a folder that could be listed. Hidden files, backups and read-mes don't count."""

    path: str
    is_empty: bool


class Missing(NamedTuple):
    """Describes a file or a folder that could not be looked at, for whatever reason."""

    path: str
    errno: int | None
    cause: str
    kind: str = "file"


Found = File | Folder | Missing | Skipped | periodic.Supplied


def missing(path: str, error: OSError, kind: str = "file") -> Missing:
    return Missing(path, error.errno, str(error.strerror), kind)


def absolute(path: str) -> str:
    """Make a path absolute, or leave it if the working directory has been deleted."""
    with contextlib.suppress(OSError):
        return path if path == "-" else os.path.abspath(path)
    return path


def spool_folders(dialect: str) -> list[str]:
    """List the spools that a dialect reads. Those that exist come first.

    The dialect's usual spool is always listed. Any other spool is left out if another user could
    have created it, since that user could fill it with crontabs of their own choosing.
    """
    usual, *others = map(rooted, SPOOLS[dialect])
    folders = [usual, *(folder for folder in others if not could_be_planted(folder))]
    return sorted(folders, key=lambda folder: not os.path.isdir(folder))


def private_spool(state_dir: str) -> str:
    """Return the spool for a user who cannot write to the system's."""
    return os.path.join(state_dir, "crontabs")


class Finder:
    """Looks at every place that a scheduler reads, and goes on if one of them fails or hangs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.timeout = FILE_TIMEOUT
        # Each path as the user gave it, with its absolute form.
        self.named = {path: absolute(path) for path in settings.paths}
        self._spools = [settings.spool] if settings.spool else []
        if settings.discover and not settings.spool:
            self._spools = spool_folders(settings.dialect)
            if os.geteuid() != 0 and settings.state_dir:
                self._spools.append(private_spool(settings.state_dir))

    def find(self) -> Iterator[Found]:
        """Yield what is at each named path, and then at the system's places if discovery is on."""
        for path in self.named:
            yield from self._find_named(path)
        if self._settings.discover:
            if self._settings.dialect != "busybox":  # its crond reads only a spool
                yield from self._find_etc_crontab()
                yield from self._find_cron_d()
            yield from self._find_spools()
            replaces_system_cron = os.geteuid() == 0 and not self._settings.spool
            if replaces_system_cron:
                yield from self._find_periodic()
                if self._settings.dialect == "cronie":
                    yield from self._find_anacrontab()

    def other_paths(self) -> set[str]:
        """Return the other paths to watch, such as /etc/cron.allow: they affect what is found."""
        if not self._settings.discover:
            return set()
        paths = {"/etc/crontab", "/etc/cron.allow", "/etc/cron.deny", periodic.ANACRONTAB}
        for period in periodic.PERIODS.get(self._settings.dialect, ()):
            paths |= {period.folder, *period.overridden_by}
        return {*map(rooted, paths), "/etc/passwd"}

    def look_at(self, source: Source, *, is_named: bool = False) -> File | Missing | Skipped:
        """Stat a file, and return it as usable, missing or skipped.

        Only a named file may be a pipe. A discovered file is skipped if others could write to it.
        """
        path = source.path
        try:
            status = with_timeout(path, partial(os.stat, path), self.timeout)
            if source.discovered:
                reason = with_timeout(
                    path, partial(reason_to_distrust, source, status), self.timeout
                )
                if reason:
                    return Skipped(path, reason)
        except OSError as error:
            return missing(path, error)
        if stat.S_ISREG(status.st_mode):
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return File(source, version, is_regular=True)
        if is_named and not stat.S_ISDIR(status.st_mode):
            return File(source, (), is_regular=False)
        return Skipped(path, "it is not a regular file")

    def _find_named(self, path: str) -> Iterator[Found]:
        """Yield a named file, or a named folder and then each of its files."""
        is_system = self._settings.system or is_system_path(self.named[path])
        source = Source(path, is_system)
        if path == "-":  # standard input
            yield File(source, (), is_regular=False)
            return
        found = self.look_at(source, is_named=True)
        is_folder = isinstance(found, Skipped)  # `look_at` skips a named path for no other reason
        if is_folder:
            yield from self._find_in_named_folder(path)
        else:
            yield found

    def _find_in_named_folder(self, path: str) -> Iterator[Found]:
        """Yield a folder that the user named, and then each of its files."""
        folder, files = self._list(path)
        yield folder
        is_system = self._settings.system or self.named[path] == rooted("/etc/cron.d")
        for file in files:
            name = os.path.basename(file)
            if _IGNORED_NAME.fullmatch(name):
                yield Skipped(file, "it is hidden, a backup or a read-me", is_harmless=True)
            else:
                whole_path = os.path.join(self.named[path], name)
                yield self.look_at(Source(file, is_system or is_system_path(whole_path)))

    def _find_etc_crontab(self) -> Iterator[Found]:
        """Yield /etc/crontab, or nothing if it was deleted: many systems have none.

        If the file cannot be looked at but may still exist, yield it as `Missing`, so that its jobs
        are kept.
        """
        path = rooted("/etc/crontab")
        found = self.look_at(Source(path, system=True, discovered=True))
        if isinstance(found, Missing):
            is_etc_missing = not self._is_folder(rooted("/etc"))
            if is_etc_missing:
                found = found._replace(kind="folder")  # an error then blames the folder
            elif self.was_deleted(path):
                return
        yield found

    def _find_cron_d(self) -> Iterator[Found]:
        """Yield /etc/cron.d, and then each file in it.

        A file is `Skipped` if the cron that pycron stands in for would ignore a file of that name.
        """
        folder, files = self._list(rooted("/etc/cron.d"))
        yield folder
        for path in files:
            name = os.path.basename(path)
            if self._settings.dialect == "debian" and not _DEBIAN_NAME.fullmatch(name):
                rule = "Debian's cron reads only names of letters, digits, _ and -"
                yield Skipped(path, rule, is_harmless=bool(_IGNORED_NAME.fullmatch(name)))
            elif _HIDDEN_OR_BACKUP.fullmatch(name):
                yield Skipped(path, "it is hidden or a backup", is_harmless=True)
            else:
                yield self.look_at(Source(path, system=True, discovered=True))

    def _find_spools(self) -> Iterator[Found]:
        """Yield each spool, and then the users' crontabs in them.

        A user may have a crontab in several spools. Only the first, which `crontab -l` shows, runs.
        """
        paths = []
        for spool in self._spools:
            folder, paths_in_spool = self._list(spool, is_spool=True)
            yield folder
            paths += paths_in_spool
        # Root's crontab goes first, so that no other user can take one of its jobs' names.
        paths.sort(key=lambda path: not path.endswith("/root"))
        first_by_user: dict[str, File] = {}
        for path in paths:
            user = os.path.basename(path)
            # BusyBox's `crontab` leaves cron.update in the spool, as a note to its daemon.
            if user.startswith(".") or user == "cron.update" or self._is_folder(path):
                continue
            found = self._look_at_user_crontab(path, user)
            if not isinstance(found, File):
                yield found
                continue
            first = first_by_user.get(user)
            if first is None:
                first_by_user[user] = found
                yield found
                continue
            is_same_file = found.version == first.version  # one spool may be a link to another
            if not is_same_file:
                yield Skipped(path, f"{user}'s crontab is now {first.source.path}; remove this one")

    def _look_at_user_crontab(self, path: str, user: str) -> Found:
        """Stat a user's crontab. Skip it if we cannot run jobs as that user, or they are banned."""
        is_root = os.geteuid() == 0
        can_run_as_user = user == current_user() or (is_root and find_account(user))
        if not can_run_as_user:
            reason = f"this scheduler cannot run jobs as a user named {user}"
            # Root gets here only if the user is unknown, which may change, as when LDAP comes up.
            return Skipped(path, reason, is_temporary=is_root)
        try:
            ban = with_timeout(rooted("/etc"), partial(reason_for_ban, user), self.timeout)
        except OSError as error:
            # We cannot tell whether they are banned, so keep their old jobs and load no new ones.
            return Missing(path, error.errno, f"cron.allow or cron.deny: {error.strerror}")
        if ban:
            return Skipped(path, ban)
        return self.look_at(Source(path, owner=user, discovered=True))

    def _find_periodic(self) -> Iterator[Found]:
        """Yield a generated crontab for each folder such as /etc/cron.daily that nothing else runs.

        The old cron's package ran those folders, and they would stop when it is uninstalled.
        """
        dialect = self._settings.dialect
        root = rooted("")
        for period in periodic.PERIODS.get(dialect, ()):
            folder = rooted(period.folder)
            generate = partial(periodic.supply, period, root, dialect)
            try:
                crontab = with_timeout(folder, generate, self.timeout)
                if crontab:
                    yield crontab
            except OSError as error:
                yield missing(folder, error, "folder")

    def _find_anacrontab(self) -> Iterator[Found]:
        """Yield /etc/anacrontab if anacron is not installed, so that pycron runs its jobs."""
        path = rooted(periodic.ANACRONTAB)
        try:
            if with_timeout(path, partial(periodic.lacks_anacron, rooted("")), self.timeout):
                yield self.look_at(Source(path, system=True, discovered=True))
        except OSError as error:
            yield missing(path, error)

    def was_deleted(self, path: str) -> bool:
        """Tell whether a file is gone while its folder is still there.

        That means that someone removed the file. If the folder is gone too, or hangs, a mount may
        be down instead, so the answer is False.
        """
        with contextlib.suppress(TimeoutError):
            is_there = with_timeout(path, partial(os.path.lexists, path), self.timeout)
            return not is_there and self._is_folder(os.path.dirname(path))
        return False

    def _is_folder(self, path: str) -> bool:
        with contextlib.suppress(TimeoutError):
            return with_timeout(path, partial(os.path.isdir, path), self.timeout)
        return False

    def _list(self, folder: str, is_spool: bool = False) -> tuple[Folder | Missing, list[str]]:
        """Return a `Folder` and the paths in it, or `Missing` and no paths if listing fails."""
        try:
            files = with_timeout(folder, partial(_entries, folder, is_spool), self.timeout)
        except OSError as error:
            return missing(folder, error, "folder"), []
        is_empty = all(_IGNORED_NAME.fullmatch(os.path.basename(file)) for file in files)
        return Folder(folder, is_empty), files


def is_system_path(path: str) -> bool:
    """Tell whether a path is /etc/crontab or is in /etc/cron.d, and so has a user column."""
    return path == rooted("/etc/crontab") or os.path.dirname(path) == rooted("/etc/cron.d")


def _entries(folder: str, is_spool: bool) -> list[str]:
    """Return the paths in a folder, sorted.

    A spool may forbid listing on purpose. Then return only our own crontab, if there is one.
    """
    try:
        names = sorted(os.listdir(folder))
    except PermissionError:
        if not (is_spool and _is_closed_on_purpose(folder)):
            raise
        ours = os.path.join(folder, current_user())
        return [ours] if os.path.exists(ours) else []
    # A deleted folder that is still our working directory lists as empty, and has no links.
    is_deleted = not names and os.stat(folder).st_nlink == 0
    if is_deleted:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    # A Kubernetes volume keeps its own bookkeeping in entries such as `..data`.
    return [os.path.join(folder, name) for name in names if not name.startswith("..")]


def _is_closed_on_purpose(spool: str) -> bool:
    """Tell whether it is normal, and so no error, that we may not list this spool.

    The system's spools hide users' crontabs from each other. So does any folder that we may enter
    but not list.
    """
    return "/spool/" in spool or os.access(spool, os.X_OK)


def mount_of(folder: str) -> str:
    """Return an ID of the mount that a folder is on: Linux's mount ID, or else the device's.

    If a folder has become empty and its ID has changed, then it was unmounted. Its files were not
    deleted.
    """
    descriptor = os.open(folder, getattr(os, "O_PATH", os.O_RDONLY))
    try:
        # The mount ID is better, since a bind mount may be on the same device as what it covers.
        with (
            contextlib.suppress(FileNotFoundError),
            open(f"/proc/self/fdinfo/{descriptor}") as info,
        ):
            for line in info:
                if line.startswith("mnt_id"):
                    return line
        return str(os.fstat(descriptor).st_dev)
    finally:
        os.close(descriptor)
