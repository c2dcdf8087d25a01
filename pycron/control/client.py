"""The client of the scheduler's control socket: one line of JSON goes out, and one comes back."""

import socket

from pycron.control.address import socket_address
from pycron.control.protocol import decode_reply, encode_request
from pycron.errors import NoSchedulerError, PycronError
from pycron.model.requests import R_co, Request


def ask(folder: str | None, request: Request[R_co]) -> R_co:
    """Send a request to the scheduler that owns this state directory, and return its reply."""
    if folder is None:
        raise NoSchedulerError(None)
    try:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(folder) as address:
            connection.settimeout(request.timeout)
            connection.connect(address)
            connection.sendall(f"{encode_request(request)}\n".encode())
            with connection.makefile("rb") as replies:
                line = replies.readline()
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NoSchedulerError(folder) from None
    except (TimeoutError, BlockingIOError):
        raise PycronError(f"the scheduler is stalled: no answer in {request.timeout:g}s") from None
    except OSError as error:
        cause = error.strerror or "it hung up"
        raise PycronError(f"cannot talk to the scheduler in {folder}: {cause}") from None
    if not line.endswith(b"\n"):
        raise PycronError(f"cannot talk to the scheduler in {folder}: it hung up")
    return decode_reply(request, line)
