"""The file in which a run leaves values for the jobs that follow it, and the reading of it.

The file is named after the run's marker, which is a text unique to that run.
"""

import contextlib
import errno
import fcntl
import os
import re
import stat
from itertools import filterfalse

from pycron.errors import PycronError
from pycron.masking import SHORTEST
from pycron.masking.masker import compile_secrets
from pycron.masking.names import is_surely_secret
from pycron.masking.spans import has_url_password
from pycron.model.handover import SavedValuesFile
from pycron.model.options import Options
from pycron.model.process import Identity, Process
from pycron.process.memory_files import HAS_MEMORY_FILES, create_memory_file
from pycron.process.spawn import SHORTAGES

_MOST_BYTES = 64 << 10
_SHARED_FOLDERS = ("/tmp", "/dev/shm")
_FIRST_UNUSED = 10  # scripts take the descriptors below this for their own
_ORDINARY_WORD = re.compile("[a-z]{1,11}|[0-9]{1,11}")
_LINE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=([^\0]*)")


class ValuesFile:
    """The file that PYCRON_OUTPUT names, in which a run leaves values for its followers.

    Normally it is a real file in a temporary folder. If no folder can be written, it is kept in
    memory, its `path` is None, and the job reaches it through an inherited descriptor. That is the
    second choice, since not every program passes descriptors on to its children.
    """

    def __init__(self, descriptor: int, path: str | None) -> None:
        self._descriptor = descriptor
        self._path = path

    @classmethod
    def create(cls, marker: str, identity: Identity | None) -> "ValuesFile":
        """Create the file in the first temporary folder that allows it, or else in memory."""
        for path in _paths(marker):
            try:
                return cls(_create(path, identity), path)
            except OSError as error:
                if error.errno in SHORTAGES:  # of descriptors or memory, so no folder would do
                    raise
        return cls(_create_nameless(), None)

    def save(self) -> SavedValuesFile:
        return SavedValuesFile(self._descriptor, self._path)

    def given_to(self, process: Process) -> Process:
        """Return the process with PYCRON_OUTPUT set to this file."""
        path = os.fsencode(self._path or f"/proc/self/fd/{self._descriptor}")
        return process._replace(
            variables={**process.variables, b"PYCRON_OUTPUT": path},
            descriptors=() if self._path else (self._descriptor,),
        )

    def read(self) -> bytes:
        """Return the file's contents, or raise an error if the job has removed or replaced it.

        It is read by its descriptor, since the job could have put a link to any file at its path.
        """
        try:
            is_unlinked = self._path and os.fstat(self._descriptor).st_nlink == 0
            if is_unlinked:
                raise PycronError("it was removed or replaced; write to it in place, as with >>")
            return os.pread(self._descriptor, _MOST_BYTES + 1, 0)  # a byte over shows it is too big
        except OSError as error:
            raise PycronError(f"it cannot be read: {error.strerror}") from None

    def close(self) -> None:
        os.close(self._descriptor)
        if self._path:
            _remove(self._path)


def remove_leftover(marker: str) -> None:
    """Remove the values file of a run whose scheduler died."""
    for path in _paths(marker):
        _remove(path)


def parse_values(data: bytes, secrets: frozenset[str], options: Options) -> dict[str, str]:
    """Parse the NAME=value lines that a run wrote for its followers. The last for a name wins.

    Values are stored unmasked, so it is an error for a value to hold any of the run's `secrets`, or
    to look like a secret. Errors are stored too, so they never quote a line.
    """
    if len(data) > _MOST_BYTES:
        raise PycronError(f"it holds more than {_MOST_BYTES >> 10} KiB; hand on a path instead")
    # A password such as "postgres" is in many a path, so finding it there proves nothing.
    distinctive = compile_secrets(frozenset(filterfalse(_ORDINARY_WORD.fullmatch, secrets)))
    values = {}
    for number, raw in enumerate(data.split(b"\n"), 1):
        try:
            line = raw.removesuffix(b"\r").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise PycronError(f"line {number} is not UTF-8") from None
        if not line.strip():
            continue
        found = _LINE.fullmatch(line)
        if not found:
            raise PycronError(f"line {number} is not NAME=value")
        name, value = found.groups()
        holds_secret = distinctive.masked(line) != line
        if holds_secret:
            raise PycronError(f"line {number} holds a secret, and values are stored")
        if _is_named_secret(name, value, options):
            hint = f"if it is none, set secrets=-{name}"
            raise PycronError(f"{name} looks like a secret, and values are stored; {hint}")
        values[name] = value
    return values


def _is_named_secret(name: str, value: str, options: Options) -> bool:
    """Tell whether a value is a secret beyond doubt, by its name or by a URL's password in it."""
    is_declared_harmless = f"-{name}" in options.secrets
    if len(value) < SHORTEST or is_declared_harmless:
        return False
    return is_surely_secret(name, value, options.secrets) or has_url_password(value)


def _paths(marker: str) -> list[str]:
    """Return the places where a run's file may be, best first."""
    name = "pycron-output-" + re.sub(r"[^\w-]", "_", marker)
    folders = filter(os.path.isabs, (os.environ.get("TMPDIR", ""), *_SHARED_FOLDERS))
    return [os.path.join(folder, name) for folder in folders]


def _create(path: str, identity: Identity | None) -> int:
    """Create a new file that only the job's user can open, and return its descriptor."""
    # Refuse a private folder if the job runs as another user, who could not reach the file there.
    if identity and not _is_open_to_all(os.path.realpath(os.path.dirname(path))):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.fchmod(descriptor, 0o600)  # whatever the umask
        if identity:
            os.fchown(descriptor, identity.uid, identity.gid)
    except OSError:
        os.close(descriptor)
        _remove(path)
        raise
    return descriptor


def _is_open_to_all(folder: str) -> bool:
    """Return whether any user may pass through this folder and all those above it."""
    if not os.stat(folder).st_mode & stat.S_IXOTH:
        return False
    return folder == "/" or _is_open_to_all(os.path.dirname(folder))


def _create_nameless() -> int:
    """Create the file in memory, for a system with no writable folder. Return its descriptor.

    The job inherits the descriptor, and reaches the file as /proc/self/fd/N.
    """
    if not (HAS_MEMORY_FILES and os.path.isdir("/proc/self/fd")):
        raise PycronError("no folder can hold PYCRON_OUTPUT; set TMPDIR to one that can be written")
    original = create_memory_file("pycron-output")
    try:  # move it to a number that the job's script will leave alone
        return fcntl.fcntl(original, fcntl.F_DUPFD_CLOEXEC, _FIRST_UNUSED)
    finally:
        os.close(original)


def _remove(path: str) -> None:
    """Remove the file, or an empty folder that the job has put in its place."""
    try:
        os.unlink(path)
    except OSError:
        with contextlib.suppress(OSError):
            os.rmdir(path)
