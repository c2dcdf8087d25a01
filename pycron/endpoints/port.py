"""A TCP port that the scheduler holds. Nothing here blocks, whatever a client does."""

import contextlib
import socket
from collections.abc import Callable
from functools import partial

from pycron.daemon.launch import listen_on
from pycron.errors import PycronError
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller

_MOST_SILENT = 8  # a browser opens six at once; the descriptors are the jobs'
LONGEST_HEAD = 32 << 10
_LEAST_TO_WAKE = socket.SOL_SOCKET, socket.SO_RCVLOWAT


def http_head(status: str, *headers: str) -> bytes:
    lines = f"HTTP/1.1 {status}", "Connection: close", *headers
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


def http_reply(status: str, text: str) -> bytes:
    body, kind = text.encode(errors="replace"), "Content-Type: text/plain; charset=utf-8"
    return http_head(status, kind, f"Content-Length: {len(body)}") + body


def turn_away(client: socket.socket, why: str) -> None:
    with client, contextlib.suppress(OSError):
        client.recv(65536)  # closing with the request unread would reset the connection
        client.send(http_reply("503 Service Unavailable", f"{why}\n"))


class Port(EverySecond):
    """Passes on a connection, unread, once it has made a request. A probe or a scan ends here."""

    def __init__(
        self,
        address: str,
        poller: Poller,
        warn: Callable[[str, str], None],
        on_request: Callable[[socket.socket], None],
    ) -> None:
        super().__init__(self._listen)
        self._address, self._poller, self._warn = address, poller, warn
        self._on_request = on_request
        self._listener: socket.socket | None = None
        self._silent: list[socket.socket] = []
        self._is_accepting = self._is_held = False
        self._listen()

    def lend(self) -> tuple[socket.socket, list[socket.socket]]:
        """The listener, until `take_back`, and the connections that have asked nothing yet."""
        assert self._listener
        self.hold()
        return self._listener, [self._release(client) for client in list(self._silent)]

    def hold(self) -> None:
        """Until `take_back`, new callers wait in the kernel, where they cost no descriptor."""
        self._is_held = True
        self._stop_accepting()

    def take_back(self) -> None:
        self._is_held = False
        self._listen()

    def _listen(self) -> None:
        if self._is_held or self._is_accepting:
            return
        try:
            self._listener = self._listener or listen_on(self._address)
        except PycronError as error:
            self._warn(self._address, f"{error.message}; trying again each second")
            return
        self._listener.setblocking(False)
        self._poller.watch(self._listener.fileno(), self._accept)
        self._is_accepting = True

    def _stop_accepting(self) -> None:
        if self._listener and self._is_accepting:
            self._is_accepting = False
            self._poller.forget(self._listener.fileno())

    def _accept(self) -> None:
        if not (self._listener and self._is_accepting):  # held earlier in this round
            return
        try:
            client, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors; trying again before the next second would spin
            self._stop_accepting()
            return
        if len(self._silent) >= _MOST_SILENT:
            self._release(self._silent[0]).close()
        client.setblocking(False)
        self._silent.append(client)
        self._poller.watch(client.fileno(), partial(self._peek, client))

    def _release(self, client: socket.socket) -> socket.socket:
        self._silent.remove(client)
        self._poller.forget(client.fileno())
        with contextlib.suppress(OSError):
            client.setsockopt(*_LEAST_TO_WAKE, 1)
        return client

    def _peek(self, client: socket.socket) -> None:
        if client not in self._silent:  # released earlier in this round
            return
        try:
            is_whole = _has_asked(client)
        except OSError:
            self._release(client).close()
            return
        if is_whole:
            self._on_request(self._release(client))


def _has_asked(client: socket.socket) -> bool:
    """If not yet, it wakes the loop only when there is more. One that never will is an error."""
    head = client.recv(LONGEST_HEAD, socket.MSG_PEEK)
    if not (head[:3].isalpha() and head[:3].isupper()):  # as every HTTP method begins
        raise ConnectionAbortedError
    if b"\n\r\n" in head or b"\n\n" in head or len(head) == LONGEST_HEAD:
        return True
    if len(head) < client.getsockopt(*_LEAST_TO_WAKE):  # what woke the loop was its hanging up
        raise ConnectionAbortedError
    client.setsockopt(*_LEAST_TO_WAKE, len(head) + 1)
    return False
