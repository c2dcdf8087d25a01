"""Asking Linux to say when a file changes, a mount comes or goes, or the clock is set.

An entry is any step on the way to a watched path: a folder, a link, or the path's own end.
"""

import contextlib
import ctypes
import errno
import os
import re
import select
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from inotify_simple import INotify, flags

from pycron.clock import sleep_briefly
from pycron.runtime.watched import Watched

# On a file system that is not listed here, such as NFS or FUSE, a file may change without this
# kernel's knowing.
_LOCAL_FILE_SYSTEMS = re.compile(
    r"ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|tmpfs|ramfs|rootfs|overlay|squashfs|erofs|vfat|ubifs"
)
_ENTRY_EVENTS = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.ATTRIB
_CONTENT_EVENTS = _ENTRY_EVENTS | flags.MODIFY | flags.DELETE_SELF | flags.MOVE_SELF
_MOST_LINKS = 40
_ITSELF = ""  # the name in an event about a watched folder itself
_ANY_NAME = "/"  # stands for every name in a folder; no real name has a slash
_TIMER_IS_ABSOLUTE_AND_CANCELLED_ON_SET = 3
_FAR_FUTURE = (1 << 31) - 1
_REST_AFTER_NOISE = 0.5  # after events that do not matter, so that a busy folder costs little
_LEAST_STEP = 0.9  # seconds by which the clock must move to count as set


class Subscription:
    """One subscription, which lasts until the first change.

    `subscribe` raises OSError if the kernel cannot be relied on to report changes. It touches
    files, so it may hang.
    """

    def __init__(self) -> None:
        """Open an inotify instance, which watches nothing until `subscribe`."""
        self._resources = contextlib.ExitStack()
        self._inotify = self._resources.enter_context(INotify())
        self._poll = select.poll()
        self._poll.register(self._inotify, select.POLLIN)
        # For each inotify watch, the file names whose events matter.
        self._names: dict[int, set[str]] = defaultdict(set)
        # For each entry's path, whether the entry's contents matter.
        self._entries: dict[str, bool] = {}
        self._seen: object = None  # the entries' versions when the subscription began
        self._is_stale = False  # something changed while the watches were being set
        self._clock_offset = time.time() - time.monotonic()  # changes when the clock is set

    def subscribe(self, watched: Sequence[Watched], interrupt: int) -> None:
        """Begin to listen for changes to these paths, to the mounts and to the clock.

        Each folder and link on the way to a path is watched too, since replacing one changes what
        the path leads to. Another thread can end the `wait` by making `interrupt` readable.
        """
        self._poll.register(interrupt, select.POLLIN)
        self._poll.register(self._open_clock_timer(), select.POLLIN)
        table = self._resources.enter_context(open("/proc/self/mountinfo", "rb"))  # noqa: SIM115
        self._poll.register(table, select.POLLPRI)  # POLLPRI signals that the mounts have changed
        mounts = _file_systems(table)
        for each in watched:
            self._add_entries(each, mounts)
        self._seen = self._look()
        self._watch_entries()
        # An entry that changed before its watch was set has sent no event. To catch that, look at
        # the paths again and compare.
        has_new_steps = any(
            step not in self._entries for each in watched for step in _steps_to(each.path)
        )
        self._is_stale = has_new_steps or self._look() != self._seen

    def _add_entries(self, watched: Watched, mounts: dict[str, str]) -> None:
        """List a path, and each step on the way to it, as entries to be watched.

        Raise OSError if the path is on a file system, such as NFS, that can change with no event.
        """
        *on_the_way, last = _steps_to(watched.path)
        _require_local(last, mounts)
        for step in on_the_way:
            self._entries.setdefault(step, False)  # it must stay, but its contents do not matter
        self._entries[last] = self._entries.get(last) or watched.contents_matter

    def wait(self, look_every: float) -> None:
        """Block until a watched path, a mount or the clock changes, or the wait is interrupted.

        In case the kernel fails to report a change, this also checks the paths and the clock itself
        every `look_every` seconds.
        """
        look_at = time.monotonic() + look_every
        while not self._is_stale:
            ready = dict(self._poll.poll(max(0, look_at - time.monotonic()) * 1000))
            is_mount_clock_or_interrupt = bool(ready.keys() - {self._inotify.fileno()})
            if is_mount_clock_or_interrupt:
                return
            if ready:
                if any(map(self._matters, self._inotify.read(timeout=0))):
                    return
                sleep_briefly(_REST_AFTER_NOISE)
            if time.monotonic() >= look_at:
                clock_step = time.time() - time.monotonic() - self._clock_offset
                if abs(clock_step) > _LEAST_STEP or self._look() != self._seen:
                    return
                look_at = time.monotonic() + look_every

    def close(self) -> None:
        self._resources.close()

    def _matters(self, event: tuple[int, int, int, str]) -> bool:
        """Return whether an inotify event is about a watched name, or says events were lost."""
        watch, mask, _, name = event
        names = self._names[watch]
        is_lost = mask & (flags.Q_OVERFLOW | flags.IGNORED)
        return bool(is_lost) or _ANY_NAME in names or name in names

    def _watch(self, path: str, name: str, mask: int) -> None:
        """Ask for these events on a path, and note which name in it matters."""
        watch = self._inotify.add_watch(path, mask | flags.MASK_ADD)
        self._names[watch].add(name)

    def _watch_entries(self) -> None:
        """Set the inotify watches for every entry.

        An entry is normally watched through its parent folder. The exception is a folder that holds
        another entry. It cannot be deleted until the entry inside has been, which is reported
        anyway. So such a folder is watched directly, and only for a move or (unless it is shared) a
        change of mode. This way, busy parents such as /tmp or /home need no watch on their
        contents, and what others do there wakes nobody.
        """
        parents = {os.path.dirname(path) for path in self._entries if os.path.lexists(path)}
        for path, contents_matter in self._entries.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if path in parents:
                    # ATTRIB reports a change of the folder's mode, but also every `touch` of a file
                    # in it. That would be too noisy in a shared folder.
                    is_shared = os.stat(path).st_mode & stat.S_ISVTX  # sticky, as /tmp is
                    events = flags.MOVE_SELF if is_shared else flags.MOVE_SELF | flags.ATTRIB
                    self._watch(path, _ITSELF, events)
                else:
                    folder, name = os.path.split(path)
                    self._watch(folder, name, _ENTRY_EVENTS)
                if contents_matter:
                    self._watch(path, _ANY_NAME, _CONTENT_EVENTS)

    def _look(self) -> list[object]:
        """Return every entry's present version, to compare with an earlier look."""
        return [_version(path, contents_matter) for path, contents_matter in self._entries.items()]

    def _open_clock_timer(self) -> int:
        """Return a descriptor that can be read once the clock is set, or the machine wakes.

        It is a timerfd, which Linux cancels on either event. Raise OSError under libfaketime, whose
        clock the kernel does not see, so that the caller goes on polling.
        """
        if "faketime" in os.environ.get("LD_PRELOAD", ""):
            raise OSError(errno.ENOTSUP, "the kernel knows nothing of this clock")
        libc = ctypes.CDLL(None, use_errno=True)  # `os` has timerfd only from Python 3.13
        timer: int = libc.timerfd_create(time.CLOCK_REALTIME, os.O_CLOEXEC)
        if timer >= 0:
            self._resources.callback(os.close, timer)
            # An `itimerspec` with no interval. It never expires, and is only there to be cancelled.
            when = (ctypes.c_long * 4)(0, 0, _FAR_FUTURE, 0)
            mode = _TIMER_IS_ABSOLUTE_AND_CANCELLED_ON_SET
            if libc.timerfd_settime(timer, mode, when, None) == 0:
                return timer
        raise OSError(ctypes.get_errno(), "there is no timer for the clock")


def _steps_to(path: str) -> Iterator[str]:
    """Resolve an absolute path as the kernel would, and yield each folder and link on the way.

    A change to any of these steps could make the path lead elsewhere. The last step is where the
    path ends, or the first name that is missing. If /a links to /b, then /a/c gives /, /a, /, /b
    and /b/c.
    """
    place = "/"  # the folder reached so far
    ahead = path.split("/")[::-1]  # the names still to follow, with the next one last
    links = 0
    while ahead:
        step = os.path.normpath(os.path.join(place, ahead.pop()))
        yield step
        if os.path.islink(step):
            links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(step)
            place = "/" if target.startswith("/") else place
            ahead += target.split("/")[::-1]
        elif os.path.isdir(step):
            place = step
        else:
            return


def _version(path: str, contents_matter: bool) -> object:
    """Return a value that differs once a path is replaced, or is written to if that matters."""
    try:
        status = os.lstat(path)
    except OSError as error:
        return error.errno
    # A link that was made anew, with another target, may have been given the old one's inode.
    time_matters = contents_matter or stat.S_ISLNK(status.st_mode)
    changed_at = status.st_ctime_ns if time_matters else None
    return status.st_dev, status.st_ino, status.st_mode, changed_at


def _file_systems(table: Iterable[bytes]) -> dict[str, str]:
    """Return the type of file system at each mount point, from the lines of `mountinfo`."""
    mounts = {}
    for line in table:
        # For example: 36 35 98:0 / /mnt/my\040disk rw - ext4 /dev/sda1 rw
        escaped = line.split()[4]  # the mount point, with octal escapes for spaces and the like
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)
        kind = line.partition(b" - ")[2].split()[0]
        mounts[os.fsdecode(point)] = os.fsdecode(kind)
    return mounts


def _require_local(path: str, mounts: dict[str, str]) -> None:
    """Raise OSError unless a path is on a file system whose changes this kernel always sees."""
    # The nearest mount point at or above the path decides. In a chroot there may be none, and the
    # path is then treated as not local.
    kind = next((mounts[each] for each in _with_parents(path) if each in mounts), "")
    if not _LOCAL_FILE_SYSTEMS.fullmatch(kind):
        raise OSError(errno.ENOTSUP, f"{path} may change without the kernel's knowing")


def _with_parents(path: str) -> Iterator[str]:
    while path != "/":
        yield path
        path = os.path.dirname(path)
    yield "/"
