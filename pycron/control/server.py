"""The listening side. Nothing here blocks, whatever a client does."""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pycron.control import protocol
from pycron.control.address import socket_address
from pycron.errors import PycronError
from pycron.journal.location import SOCKET, identity
from pycron.model.requests import Refusal, Request
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller

_MAX_CLIENTS = 16
Respond = Callable[[NamedTuple], None]


class Server(EverySecond):
    def __init__(
        self, folder: str, poller: Poller, handle: Callable[[Request[Any], Respond], None]
    ):
        super().__init__(self._end_rest)
        self._folder, self._poller, self._handle = folder, poller, handle
        self._path = os.path.join(folder, SOCKET)
        self._reading: dict[socket.socket, bytearray] = {}
        self._is_resting = False
        self._listener: socket.socket | None = None
        self._file: tuple[int, int] | None = None

    def listen(self) -> None:
        """Again, if the socket has gone. The caller must hold the folder's lock."""
        if self._is_in_place():
            return
        with contextlib.ExitStack() as on_error, socket_address(self._folder) as address:
            listener = on_error.enter_context(socket.socket(socket.AF_UNIX))
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address)
            mask = os.umask(0o177)
            try:
                listener.bind(address)
            finally:
                os.umask(mask)
            listener.listen(512)
            on_error.pop_all()
        if self._listener:
            self._end_rest()
            self._poller.forget(self._listener.fileno())
            self._listener.close()
        listener.setblocking(False)
        self._listener, self._file = listener, identity(self._path)
        self._poller.watch(listener.fileno(), self._accept)

    def close(self, deadline: float) -> None:
        if self._is_in_place():
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def _is_in_place(self) -> bool:
        return self._file is not None and identity(self._path) == self._file

    def _end_rest(self) -> None:
        if self._listener and self._is_resting:
            self._is_resting = False
            self._poller.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        assert self._listener
        try:
            client, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors; trying again at once would spin
            self._is_resting = True
            self._poller.forget(self._listener.fileno())
            return
        if len(self._reading) >= _MAX_CLIENTS:
            self._stop_reading(next(iter(self._reading))).close()
        client.setblocking(False)
        self._reading[client] = bytearray()
        self._poller.watch(client.fileno(), partial(self._read, client))

    def _stop_reading(self, client: socket.socket) -> socket.socket:
        del self._reading[client]
        self._poller.forget(client.fileno())
        return client

    def _read(self, client: socket.socket) -> None:
        if (received := self._reading.get(client)) is None:
            return  # dropped earlier in this round
        try:
            data = client.recv(65536)
        except OSError:
            data = b""
        received += data
        if data and b"\n" not in data and len(received) <= protocol.MAX_MESSAGE:
            return
        respond = partial(_send, self._stop_reading(client))
        try:
            self._handle(protocol.decode_request(bytes(received.partition(b"\n")[0])), respond)
        except PycronError as error:
            respond(Refusal.of(error))


def _send(client: socket.socket, reply: NamedTuple) -> None:
    # Replies fit the socket's buffer, so a client that does not read loses only its own.
    with client, contextlib.suppress(OSError):
        client.send(f"{protocol.encode_reply(reply)}\n".encode())
