"""The address of the scheduler's control socket."""

import contextlib
import os
from collections.abc import Iterator

from pycron.journal.location import SOCKET


@contextlib.contextmanager
def socket_address(folder: str) -> Iterator[str]:
    """Give an address to bind or connect to, for the socket in this state directory.

    A socket's address is limited to about 100 bytes. If the path is longer, the folder is opened,
    and reached by a short path under Linux's /proc/self/fd.
    """
    path = os.path.join(folder, SOCKET)
    if len(os.fsencode(path)) < 100:
        yield path
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
