"""Reads the texts of a scheduler's files of jobs, and remembers the last good text of each.

A file that cannot be read keeps that text, so that its jobs go on running. A `Source` is a file's
path, and how to read it. A path is "named" if the user gave it, and "discovered" if it is one of
the system's usual places. `with_timeout` raises TimeoutError if a call on the file system hangs.
"""

import errno
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TextIO

from pycron.config.accounts import busybox_shell
from pycron.config.calendar_files import CalendarFiles, Version
from pycron.config.discover import (
    File,
    Finder,
    Folder,
    Found,
    Missing,
    Skipped,
    missing,
    mount_of,
)
from pycron.config.periodic import ANACRONTAB, Supplied, from_anacrontab, is_already_run
from pycron.config.problems import Problem
from pycron.config.source import Source
from pycron.config.trust import reason_to_distrust
from pycron.config.variables import read_system_environment
from pycron.errors import PycronError
from pycron.model.settings import Settings
from pycron.root import rooted
from pycron.runtime.file_timeout import FILE_TIMEOUT, with_timeout

MAX_FILE = 32 << 20
_CHUNK = 16 << 10
_TIMEOUT_AT_START = 20.0  # long, since no job is held up yet and an automounter may be slow
# `printenv > /etc/environment` also records these. They are dropped, since each user has their own.
_PERSONAL_VARIABLES = ("HOME", "SHELL", "USER", "LOGNAME", "PWD")


class Reading:
    """Collects the texts and the problems of one pass over the files."""

    def __init__(self, found: list[Found]) -> None:
        self.found = found
        self.texts: dict[Source, str] = {}
        self.problems: list[Problem] = []
        self.skipped: list[Skipped] = []
        self.fallen_back: list[Source] = []  # those whose text is the last good one
        # The real path and owner of each file so far, so that no file is read by two paths.
        self.identities: set[tuple[str, str | None]] = set()


class Files:
    """Finds and reads a scheduler's files, and keeps the last good text of each."""

    def __init__(self, settings: Settings) -> None:
        self._finder = Finder(settings)
        self.named = self._finder.named
        is_debian = settings.discover and settings.dialect == "debian"
        self._environment_file = rooted("/etc/environment") if is_debian else None
        self.environment: dict[str, str] = {}
        if settings.discover and settings.dialect == "busybox":
            self.environment["SHELL"] = busybox_shell()
        self._last_good: dict[Source, bytes] = {}  # compressed
        self._pipes: dict[str, tuple[File, str]] = {}  # each with its text, which is read only once
        # The mount that each folder was on when it last held files. If the folder is later empty
        # and on another mount, it was unmounted, and its jobs are kept.
        self._mounts: dict[str, str] = {}
        self._is_first_read = True
        self.calendars = CalendarFiles()
        self._found: list[Found] = []  # what was at every path at the last read
        self._finder.timeout = _TIMEOUT_AT_START

    def look(self) -> list[Found]:
        """List what is at every path now, without reading it. The list changes when a file does."""
        return self._look_with_timeout() + _as_found(self.calendars.current_versions())

    @property
    def last_seen(self) -> list[Found]:
        """Return what was at every path at the last read, to compare with `look` for changes."""
        # A copy, since the thread that watches for changes may ask in the middle of a load.
        return self._found + _as_found(self.calendars.versions_read.copy())

    def paths_that_matter(self) -> set[str]:
        """Return the files and folders to watch: a change in any could change what `look` gives."""
        found = {_path_of(each) for each in self.last_seen} - self._pipes.keys()
        return found | self._finder.other_paths()

    def _look_with_timeout(self) -> list[Found]:
        """List what is at every path, without letting one path that hangs hide the others.

        The usual case is one timeout for all paths, which needs only one thread. If that runs out,
        look again with a timeout for each path.
        """
        try:
            return with_timeout("", self._look, self._finder.timeout)
        except TimeoutError:
            return self._look()

    def _look(self) -> list[Found]:
        """List what is at every path. The system's environment file, if it is used, comes last."""
        # A pipe that has been read keeps its first entry, even if it is gone by now.
        pipes = {path: file for path, (file, _) in self._pipes.items()}
        found = [pipes.get(_path_of(each), each) for each in self._finder.find()]
        if self._environment_file:
            found.append(self._finder.look_at(Source(self._environment_file, discovered=True)))
        return found

    def read(self) -> Reading:
        """Read every file. If one cannot be read, report that and use its last good text."""
        reading = Reading(self._look_with_timeout())
        self._found = reading.found
        self.calendars.begin_load()
        for found in reading.found:
            if self._environment_file and found is reading.found[-1]:  # `_look` puts it last
                self._read_environment(found, reading)
            elif isinstance(found, File):
                self._read_file(found, reading)
            elif isinstance(found, Supplied):  # a made-up crontab, as for /etc/cron.daily
                reading.texts[found.source] = found.text
            elif isinstance(found, Folder):
                self._check_mount(found, reading)
            elif isinstance(found, Missing):
                self._handle_missing(found, reading)
            else:
                reading.skipped.append(found)
        self._drop_moved(reading)
        _drop_needless_supplied(reading)
        self._is_first_read = False
        self._finder.timeout = FILE_TIMEOUT
        return reading

    def remember(self, texts: Mapping[Source, str]) -> None:
        """Keep these texts, compressed, as the last good ones."""
        self._last_good = {
            source: zlib.compress(text.encode(errors="surrogateescape"), 1)
            for source, text in texts.items()
        }

    def last_good(self) -> dict[Source, str]:
        return {source: self._last_good_text(source) for source in self._last_good}

    @property
    def read_from_pipes(self) -> list[str]:
        return list(self._pipes)

    def with_last_good(self, texts: Mapping[Source, str], broken: set[str]) -> dict[Source, str]:
        """Return the texts, but for each path in `broken` give that file's last good text instead.

        A broken file that was never good is left out. Known files keep their old order and new
        ones come last, since the first file to use a job's name gets it.
        """
        known = [source for source in self._last_good if source in texts]
        new = [source for source in texts if source not in self._last_good]
        usable = {}
        for source in known + new:
            if source.path not in broken:
                usable[source] = texts[source]
            elif source in self._last_good:
                usable[source] = self._last_good_text(source)
        return usable

    def _last_good_text(self, source: Source) -> str:
        """Return a file's last good text."""
        return zlib.decompress(self._last_good[source]).decode(errors="surrogateescape")

    def _read_file(self, file: File, reading: Reading) -> None:
        """Add a file's text to the reading, unless it has been read by another path."""
        source = file.source
        path = source.path
        resolve = partial(os.path.realpath, path)
        try:
            # The same file by two paths would run every job twice.
            real = "" if path == "-" else with_timeout(path, resolve, self._finder.timeout)
            if (real, source.owner) in reading.identities:
                return
            reading.identities.add((real, source.owner))
            reading.texts[source] = self._text_of(file)
        except OSError as error:
            self._fall_back(path, f"cannot read the file: {error.strerror}", reading, error.errno)
        except PycronError as error:
            self._fall_back(path, error.message, reading, hint=error.hint)

    def _text_of(self, file: File) -> str:
        """Return a file's text.

        A pipe is read only at the scheduler's start, and later calls return the same text. An
        anacrontab is returned in the form of a crontab.
        """
        source = file.source
        if self._is_first_read and not file.is_regular:
            # A pipe takes as long as its writer does, and cannot be read again.
            self._pipes[source.path] = file, _read_text(source)
        if source.path in self._pipes:
            _, text = self._pipes[source.path]
            return text
        read = partial(_read_text, source, must_be_regular=True)
        text = with_timeout(source.path, read, self._finder.timeout)
        is_anacrontab = source.discovered and source.path == rooted(ANACRONTAB)
        return from_anacrontab(text) if is_anacrontab else text

    def _check_mount(self, folder: Folder, reading: Reading) -> None:
        """Keep a folder's last good texts if it is empty only because it has been unmounted.

        While the folder has files, this records which mount it is on. If it is later empty and on
        another mount, it has been unmounted.
        """
        path = folder.path
        try:
            mount = with_timeout(path, partial(mount_of, path), self._finder.timeout)
        except OSError as error:
            self._handle_missing(missing(path, error, "folder"), reading)
            return
        if not folder.is_empty:
            self._mounts[path] = mount
            return
        was_unmounted = path in self._mounts and self._mounts[path] != mount
        if was_unmounted and any(self._last_good_at(path)):
            hint = "mount it again; to do without its jobs, put an empty file in it"
            self._fall_back(path, "the folder is empty, and its mount is gone", reading, hint=hint)

    def _handle_missing(self, absent: Missing, reading: Reading) -> None:
        """Report a path that could not be looked at, and keep any jobs that it had.

        This is an error if the path was loaded before, if the user named it, or if it is a folder
        that may still exist. Otherwise a file is listed as skipped, and a folder is ignored: many
        systems have no /etc/cron.d, for example.
        """
        path = absent.path
        loaded_before = list(self._last_good_at(path))
        # The finder calls every missing named path a file. It was a folder if we loaded files
        # from inside it.
        held_files = bool(loaded_before) and loaded_before[0].path != path
        kind = "folder" if held_files else absent.kind
        is_surely_gone = absent.errno in (errno.ENOENT, errno.ENOTDIR)
        may_hide_files = kind == "folder" and not is_surely_gone
        if loaded_before or path in self.named or may_hide_files:
            self._fall_back(path, f"cannot read the {kind}: {absent.cause}", reading)
        elif kind == "file":
            reading.skipped.append(Skipped(path, absent.cause))

    def _fall_back(
        self,
        path: str,
        message: str,
        reading: Reading,
        error_number: int | None = None,
        hint: str | None = None,
    ) -> None:
        """Report an error at a path, and use the last good text of that file.

        If the path is a folder, use the last good text of each file that was in it.
        """
        reading.problems.append(Problem(path, 0, "error", message, hint, errno=error_number))
        for source in self._last_good_at(path):
            if source not in reading.texts:
                reading.texts[source] = self._last_good_text(source)
                reading.fallen_back.append(source)

    def _last_good_at(self, path: str) -> Iterator[Source]:
        """Yield each file that has a last good text, and is at `path` or directly inside it."""
        for source in self._last_good:
            is_in_folder = source.path == os.path.join(path, os.path.basename(source.path))
            if source.path == path or is_in_folder:
                yield source

    def _drop_moved(self, reading: Reading) -> None:
        """Drop the last good text of a file that was renamed, or its jobs would run twice.

        A missing file counts as renamed if a new file has the same owner and the same text.
        """
        texts = reading.texts
        new_files = [source for source in texts if source not in self._last_good]
        new_contents = {(source.owner, texts[source]) for source in new_files}
        for source in reading.fallen_back:
            if (source.owner, texts[source]) in new_contents:
                del texts[source]

    def _read_environment(self, found: Found, reading: Reading) -> None:
        """Read /etc/environment into `environment`, as Debian's cron does.

        If the file is deleted or untrusted, there are no variables. If it is merely unreadable, the
        variables from the last read are kept.
        """
        if isinstance(found, File):
            try:
                variables = read_system_environment(found.source.path)
                for name in _PERSONAL_VARIABLES:
                    variables.pop(name, None)
                self.environment = variables
            except PycronError as error:
                reading.skipped.append(Skipped(found.source.path, error.message))
        elif isinstance(found, Skipped):  # untrusted
            self.environment = {}
            reading.skipped.append(found)
        elif self._finder.was_deleted(_path_of(found)):
            self.environment = {}
        elif isinstance(found, Missing) and self.environment:
            reading.skipped.append(Skipped(found.path, f"{found.cause}; its last variables stay"))


def _drop_needless_supplied(reading: Reading) -> None:
    """Drop pycron's own job for a folder like /etc/cron.daily if a crontab already runs the folder.

    Otherwise the folder's scripts would run twice.
    """
    for found in reading.found:
        if isinstance(found, Supplied) and is_already_run(found.source, reading.texts):
            del reading.texts[found.source]


def _as_found(versions: Mapping[str, Version]) -> list[Found]:
    """Return calendar files' versions as `File`s, so that they are watched like crontabs."""
    return [File(Source(path), version, is_regular=True) for path, version in versions.items()]


def _path_of(found: Found) -> str:
    return found.source.path if isinstance(found, File | Supplied) else found.path


def read_text(source: Source, despite: str | None = None) -> str:
    """Read a file of jobs, and raise a PycronError if that fails.

    A discovered file must pass `reason_to_distrust`. `despite` names one reason to overlook, such
    as `WRITABLE_BY_OTHERS` for the `crontab` command, which only shows or edits the file.
    """
    try:
        return _read_text(source, must_be_regular=source.discovered, despite=despite)
    except OSError as error:
        raise PycronError(f"cannot read the file: {error.strerror}") from None


def _read_text(source: Source, *, must_be_regular: bool = False, despite: str | None = None) -> str:
    """Read a file, or stdin for `-`. Refuse one that is untrusted, too large or not text."""
    is_stdin = source.path == "-"
    # Without O_NONBLOCK, opening a pipe would wait for a writer before we could refuse it.
    extra_flags = os.O_NOCTTY | (os.O_NONBLOCK if must_be_regular else 0)
    with open(
        0 if is_stdin else source.path,
        encoding="utf-8-sig",
        errors="surrogateescape",
        closefd=not is_stdin,
        opener=lambda path, flags: os.open(path, flags | extra_flags),
    ) as file:
        status = os.fstat(file.fileno())  # of the open file, which cannot be swapped any more
        if must_be_regular and not stat.S_ISREG(status.st_mode):
            raise PycronError("it is not a regular file", "a pipe is read only at the start")
        reason = reason_to_distrust(source, status) if source.discovered else None
        if reason and reason != despite:
            raise PycronError(reason)
        text = "" if status.st_size > MAX_FILE else _read_just_past_limit(file)
    if max(status.st_size, len(text)) > MAX_FILE:  # a pipe has no size until it is read
        raise PycronError("the file is larger than the limit of 32 MiB")
    if "\0" in text:
        raise PycronError("the file holds NUL bytes", "if it is UTF-16, save it as UTF-8")
    return text


def _read_just_past_limit(file: TextIO) -> str:
    """Read a file to its end, or far enough to show that it is larger than `MAX_FILE`."""
    # Not one `read(MAX_FILE)`: after freeing a buffer so large, glibc stops returning memory.
    chunks = iter(partial(file.read, _CHUNK), "")
    return "".join(islice(chunks, MAX_FILE // _CHUNK + 1))
