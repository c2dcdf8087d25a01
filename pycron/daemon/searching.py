"""Looking for a word in a flood of output, which is most of what masking costs."""

import os
from collections.abc import Callable
from functools import cache

_LARGE = 16 << 10


def contains(data: bytes, part: bytes) -> bool:
    if len(data) < _LARGE:
        return part in data
    # One byte is found many times faster than a word, and it may be missing.
    if not all(map(data.__contains__, part[:32])):
        return False
    memmem = _memmem()
    return bool(memmem(data, len(data), part, len(part))) if memmem else data.rfind(part) >= 0


@cache
def _memmem() -> Callable[[bytes, int, bytes, int], int | None] | None:
    """glibc's is three times as fast as Python's search. Only a flood pays for loading it."""
    try:
        if not os.confstr("CS_GNU_LIBC_VERSION"):
            return None
        import ctypes

        text = ctypes.c_char_p, ctypes.c_size_t
        return ctypes.PYFUNCTYPE(ctypes.c_void_p, *text, *text)(("memmem", ctypes.PyDLL(None)))
    except (ValueError, OSError, ImportError, AttributeError):
        return None
