"""Hashing a run's environment variables, to detect a change without storing any value.

The hashes are keyed, and the key stays in a file of its own.
"""

import contextlib
import json
import os
from _blake2 import blake2b  # hashlib would load OpenSSL, which costs megabytes
from collections.abc import Collection, Mapping
from functools import lru_cache

from pycron.model.changes import KEY_MARK, SECRETS_MARK

_KEY_FILE = "variables.key"
_KEY_SIZE = 32
# These variables are not hashed. They differ at every start of the scheduler, so a change in them
# means nothing.
_EVER_CHANGING = (
    *(b"INVOCATION_ID", b"JOURNAL_STREAM", b"SYSTEMD_EXEC_PID", b"SHLVL", b"OLDPWD", b"_"),
    *(b"PYCRON_RUN_ID", b"PYCRON_SCHEDULED_AT", b"PYCRON_RUN_MARKER"),  # if run as a job
)


class VariableHasher:
    """Hashes a run's variables, so that a change can be seen without storing any value."""

    def __init__(self, folder: str) -> None:
        self._key = _load_or_create_key(os.path.join(folder, _KEY_FILE))
        self._cached = lru_cache(maxsize=64)(self._hash_all)

    def hashes(self, variables: Mapping[bytes, bytes], secrets: Collection[str] = ()) -> str:
        """Return JSON with each variable's hash.

        The `secrets` in the run's command are hashed together, as if they were one more variable.
        """
        if secrets:
            variables = {**variables, SECRETS_MARK.encode(): ascii(sorted(secrets)).encode()}
        return self._cached(tuple(variables), tuple(variables.values()))  # a dict is no cache key

    def _hash_all(self, names: tuple[bytes, ...], values: tuple[bytes, ...]) -> str:
        """Return a JSON object with each variable's hash, by its name.

        An extra entry, `KEY_MARK`, shows whether two such objects were made with the same key. If
        not, their hashes cannot be compared.
        """
        hashes = {
            name.decode(errors="replace"): self._hash(name + b"=" + value)
            for name, value in zip(names, values, strict=True)
            if name not in _EVER_CHANGING
        }
        return json.dumps(hashes | {KEY_MARK: self._hash(b"")}, sort_keys=True)

    def _hash(self, data: bytes) -> str:
        return blake2b(data, key=self._key, digest_size=8).hexdigest()


def _load_or_create_key(path: str) -> bytes:
    """Return the key in this file, making one if there is none.

    A key that cannot be saved still serves until the next restart.
    """
    key = os.urandom(_KEY_SIZE)
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), open(os.open(path, flags, 0o600), "r+b", 0) as file:
        stored = file.read(_KEY_SIZE)
        if len(stored) == _KEY_SIZE:
            return stored
        file.seek(0)
        file.write(key)
    return key
