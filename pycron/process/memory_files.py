"""Makes files that have no path and never reach a disk."""

import ctypes
import os

# Python's own `os.memfd_create` is missing from builds for old systems, such as conda's, even when
# they run on a new one.
_memfd_create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

HAS_MEMORY_FILES = _memfd_create is not None


def create_memory_file(label: str) -> int:
    """Return the descriptor of a new file in memory. Check `HAS_MEMORY_FILES` first."""
    assert _memfd_create
    descriptor: int = _memfd_create(label.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor
