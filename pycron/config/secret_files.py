"""Reads the files that options name, which may hold secrets. No error quotes what is in one.

Given a `user`, a function reads with that user's rights, so that a scheduler that runs as root
hands nobody a file that they could not read themselves.
"""

import errno
import os
import stat
import subprocess
from functools import partial

from pycron.config.accounts import find_account
from pycron.errors import PycronError
from pycron.runtime.file_timeout import with_timeout

_TIMEOUT = 1.0  # short, since other runs cannot start while a file is being read
_KIB = 1 << 10
_MIB = 1 << 20
_MAX_SECRET = 64 * _KIB
_MAX_FILES = 200
_READ_SCRIPT = '[ -f "$1" ] && head -c "$2" < "$1"'
_LIST_SCRIPT = (
    '[ -r "$1" ] && cd -- "$1" && for f in *; do if [ -f "$f" ]; then printf "%s/" "$f"; fi; done'
)


def read_file(label: str, path: str, limit: int, user: str | None = None) -> bytes:
    """Read a regular file of at most `limit` bytes, with the rights of `user` if given.

    `label` is what an error calls the file, such as "the calendar".
    """
    try:
        return with_timeout(path, partial(_read, path, limit, user), _TIMEOUT)
    except OSError as error:
        raise PycronError(f"cannot read {label} {path}: {error.strerror}") from None


def read_secret(path: str, user: str | None = None) -> str:
    """Return a secret file's text, without a byte-order mark or final newlines."""
    data = read_file("the secret file", path, _MAX_SECRET, user)
    if b"\0" in data:
        raise PycronError(f"the secret file {path} holds a NUL byte", "save it as UTF-8 text")
    return os.fsdecode(data).removeprefix("\ufeff").rstrip("\r\n")


def read_credential(path: str, user: str | None = None) -> str:
    """Return the one line of a file that holds a URL or a token."""
    value = read_secret(path, user).strip()
    if len(value.splitlines()) != 1:
        raise PycronError(f"the secret file {path} must hold one line")
    return value


def given_credential(name: str) -> str | None:
    """Return the environment variable NAME, or else what is in the file that NAME_FILE names."""
    value = os.environ.get(name)
    path = os.environ.get(f"{name}_FILE")
    if value or not path:
        return value
    try:
        return read_credential(path)
    except PycronError as error:
        raise PycronError(f"{name}_FILE: {error.message}", error.hint) from None


def read_secrets_dir(path: str, user: str | None = None) -> dict[str, str]:
    """Return the secret in each of a folder's files, by the file's name."""
    try:
        return with_timeout(path, partial(_read_folder, path, user), _TIMEOUT)
    except OSError as error:
        raise PycronError(f"cannot read secrets-dir {path}: {error.strerror}") from None


def _read_folder(path: str, user: str | None) -> dict[str, str]:
    """Return the secret in each of a folder's files, by the file's name.

    Subfolders and hidden files are passed over, since a Kubernetes volume has both.
    """
    if user:  # the script ends each name with a slash, since no name can hold one
        names = os.fsdecode(_as_user(user, _LIST_SCRIPT, path)).split("/")
    else:
        names = [name for name in os.listdir(path) if not os.path.isdir(os.path.join(path, name))]
    # Each file's name becomes the name of a variable, and so cannot hold `=`.
    names = [name for name in names if name and not name.startswith(".") and "=" not in name]
    if len(names) > _MAX_FILES:
        raise PycronError(f"secrets-dir {path} has more than {_MAX_FILES} files")
    return {name: read_secret(os.path.join(path, name), user) for name in names}


def _read(path: str, limit: int, user: str | None) -> bytes:
    """Return a file's bytes. Raise OSError unless it is regular and within the limit."""
    size = f"{limit // _MIB} MiB" if limit >= _MIB else f"{limit // _KIB} KiB"
    unfit = OSError(errno.EINVAL, f"it is not a regular file of at most {size}")
    if user:
        data = _as_user(user, _READ_SCRIPT, path, str(limit + 1))
    elif not stat.S_ISREG(os.stat(path).st_mode):  # merely opening a device can have effects
        raise unfit
    else:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # it may have been swapped since
                raise unfit
            data = file.read(limit + 1)
    if len(data) > limit:
        raise unfit
    return data


def _as_user(user: str, script: str, *arguments: str) -> bytes:
    """Run a shell script as that user, and return its output.

    That way the kernel itself judges links, folders and ACLs. Every failure raises the same
    PermissionError, which gives away nothing about the file.
    """
    refusal = PermissionError(errno.EACCES, "it is not a file of yours, nor one that you may read")
    account = find_account(user)
    if not account:
        raise refusal
    try:
        output = subprocess.run(
            # The scheduler reaps every child, so the exit status may be lost. Print y or n instead.
            ["/bin/sh", "-c", f"{script} && printf y || printf n", "sh", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={"PATH": os.defpath},
            start_new_session=True,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
            timeout=2 * _TIMEOUT,
        ).stdout
    except subprocess.TimeoutExpired:
        raise refusal from None
    if not output.endswith(b"y"):
        raise refusal
    return output[:-1]
