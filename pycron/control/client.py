"""Asking the running scheduler."""

import json
import socket
from typing import Any

from pycron.control.protocol import Message, encode, raise_if_refused, socket_address
from pycron.errors import NoSchedulerError, PycronError


def ask(folder: str | None, command: str, *, timeout: float = 10, **arguments: Any) -> Message:
    if folder is None:
        raise NoSchedulerError(None)
    try:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(folder) as address:
            connection.settimeout(timeout)
            connection.connect(address)
            connection.sendall(encode({"command": command, **arguments}))
            with connection.makefile("rb") as replies:
                return raise_if_refused(json.loads(replies.readline()))
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NoSchedulerError(folder) from None
    except (TimeoutError, BlockingIOError):
        raise PycronError(f"the scheduler is stalled: no answer in {timeout:g}s") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it hung up"
        raise PycronError(f"cannot talk to the scheduler in {folder}: {cause}") from None
