"""The scheduler's side of the control socket. Nothing here blocks, whatever a client does.

A restart replaces the program within the same process. The descriptor store carries the listening
socket across it, so that clients wait and are not refused.
"""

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
from pycron.runtime import descriptor_store
from pycron.runtime.listener import Listener, PendingClients
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller

_MAX_CLIENTS = 16
_KEPT_AS = "control socket"
Respond = Callable[[NamedTuple], None]


class Caller:
    """Stands for a client that has made its request. Calling it sends the reply, and hangs up."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client

    def __call__(self, reply: NamedTuple) -> None:
        # A reply fits in the socket's buffer, so one `send` is enough. A client that never reads
        # its reply holds up nobody else.
        with self._client, contextlib.suppress(OSError):
            self._client.send(f"{protocol.encode_reply(reply)}\n".encode())

    def fileno(self) -> int:
        """Return the client's descriptor, which is negative once the client has been answered."""
        return self._client.fileno()


class Server(EverySecond):
    """Reads one request from each client of the control socket, and hands it to `handle`."""

    def __init__(self, folder: str, poller: Poller, handle: Callable[[Request[Any], Caller], None]):
        """Take over the socket if a restart has handed it on. Otherwise `listen` makes one."""
        # A listener pauses itself when descriptors run out, so try each second to resume it.
        super().__init__(
            chore=self._accept_unless_quiescing,
            is_needed=lambda: self._listener and not self._listener.is_accepting,
        )
        self._folder = folder
        self._poller = poller
        self._handle = handle
        self._path = os.path.join(folder, SOCKET)
        self._pending = PendingClients(poller, _MAX_CLIENTS)  # still sending their requests
        self._listener: Listener | None = None
        self._file: tuple[int, int] | None = None  # the device and inode of the socket's file
        self._callers: list[Caller] = []  # those with no reply yet, and some answered since
        self._is_quiescing = False  # a restart is near, so no new client is accepted
        inherited = descriptor_store.take(_KEPT_AS)
        if inherited:
            self._accept_on(socket.socket(fileno=inherited))

    def listen(self) -> None:
        """Create the socket and accept clients on it, unless ours is still in place.

        Any other file at its path is deleted, so the caller must hold the state directory's lock.
        """
        if self._is_in_place():
            return
        with contextlib.ExitStack() as on_error, socket_address(self._folder) as address:
            listener = on_error.enter_context(socket.socket(socket.AF_UNIX))
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address)
            mask = os.umask(0o177)  # so that the socket is private from its first moment
            try:
                listener.bind(address)
            finally:
                os.umask(mask)
            listener.listen(512)
            on_error.pop_all()  # all went well, so leave the socket open
        self._accept_on(listener)

    def _accept_on(self, listener: socket.socket) -> None:
        """Accept clients on this socket instead of the old one, and keep it across a restart."""
        descriptor_store.keep(_KEPT_AS, listener.fileno())
        if self._listener:
            self._listener.close()
        self._listener = Listener(listener, self._poller, self._accepted)
        self._accept_unless_quiescing()
        self._file = identity(self._path)

    def close(self, deadline: float) -> None:
        """Remove the socket's file, if it is still ours. That is too quick to need the deadline."""
        if self._is_in_place():
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def _is_in_place(self) -> bool:
        """Return whether the socket's path still leads to the socket that this server made."""
        return self._file is not None and identity(self._path) == self._file

    def quiesce(self, is_on: bool) -> None:
        """Stop accepting clients, as before a restart, or start again."""
        self._is_quiescing = is_on
        if is_on and self._listener:
            self._listener.pause()
        self._accept_unless_quiescing()

    def is_answering(self) -> bool:
        """Return whether a restart should wait a moment, because a client is still being served.

        One unanswered client is not counted, since the client that asked for the restart is itself
        waiting for a reply.
        """
        return any(self._pending) or len(self._unanswered()) > 1

    def _unanswered(self) -> list[Caller]:
        return [caller for caller in self._callers if caller.fileno() >= 0]

    def _accept_unless_quiescing(self) -> None:
        if self._listener and not self._is_quiescing:
            self._listener.resume()

    def _accepted(self, client: socket.socket) -> None:
        self._pending.add(client, partial(self._read, client, bytearray()))

    def _read(self, client: socket.socket, received: bytearray) -> None:
        """Add what a client has sent to `received`, and handle its request once that is complete.

        A request is one line. If the client hangs up first, or sends too much, what has come is
        decoded as it stands. A request that cannot be decoded is answered with a refusal.
        """
        try:
            data = client.recv(65536)
        except OSError:
            data = b""
        received += data
        has_ended = not data or b"\n" in data
        is_too_long = len(received) > protocol.MAX_MESSAGE
        if not (has_ended or is_too_long):
            return
        respond = Caller(self._pending.remove(client))
        self._callers = [*self._unanswered(), respond]  # a restart waits for their replies
        line, _, _ = received.partition(b"\n")
        try:
            self._handle(protocol.decode_request(bytes(line)), respond)
        except PycronError as error:
            respond(Refusal.of(error))
