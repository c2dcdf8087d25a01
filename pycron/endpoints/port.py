"""Listens on a TCP port for HTTP requests. Nothing here blocks, whatever a client does.

The head of a request or a reply is its first line and its headers. A client is pending from when it
connects until its whole head has arrived.
"""

import contextlib
import socket
from collections.abc import Callable
from functools import partial

from pycron.errors import PycronError
from pycron.model.settings import parse_address
from pycron.runtime import descriptor_store
from pycron.runtime.listener import Listener, PendingClients
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller

_MOST_PENDING = 8  # a browser opens six at once, and jobs need the other descriptors
LONGEST_HEAD = 32 << 10
# The socket option for how many bytes must be waiting before a socket counts as readable.
_LOW_WATER_MARK = socket.SOL_SOCKET, socket.SO_RCVLOWAT


def listen_on(address: str) -> socket.socket:
    """Return a socket that listens on `HOST:PORT`. `[::]` takes IPv4 too."""
    host, port = parse_address(address)
    try:
        is_ipv6 = ":" in host
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        return socket.create_server(
            (host, port), family=family, backlog=128, dualstack_ipv6=is_ipv6
        )
    except (OSError, ValueError, TypeError) as error:
        message = str(getattr(error, "strerror", error))
        cause, _, _ = message.partition(" (")  # the rest repeats the address
        raise PycronError(f"cannot listen on {address}: {cause}", "pick another port") from None


def http_head(status: str, *headers: str) -> bytes:
    """Return the head of a reply, with the blank line that ends it."""
    lines = f"HTTP/1.1 {status}", "Connection: close", *headers
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


def http_reply(status: str, text: str) -> bytes:
    """Return a whole reply with this plain text as its body."""
    body = text.encode(errors="replace")
    content_type = "Content-Type: text/plain; charset=utf-8"
    return http_head(status, content_type, f"Content-Length: {len(body)}") + body


def turn_away(client: socket.socket, why: str) -> None:
    """Answer a request with 503, and hang up."""
    with client, contextlib.suppress(OSError):
        client.recv(65536)  # closing with the request unread would reset the connection
        client.send(http_reply("503 Service Unavailable", f"{why}\n"))


class Port(EverySecond):
    """Accepts clients, and passes each to `on_request`, unread, once it has made a request.

    A client that sends no HTTP, such as a port scanner, is disconnected. If the port cannot be
    opened, or descriptors have run out, listening is tried again each second.
    """

    def __init__(
        self,
        address: str,
        poller: Poller,
        warn: Callable[[str, str], None],  # takes a key that limits repeats, and the text
        on_request: Callable[[socket.socket], None],
    ) -> None:
        super().__init__(self._listen, self._needs_retry)
        self._address = address
        self._poller = poller
        self._warn = warn
        self._on_request = on_request
        self._listener: Listener | None = None
        self._pending = PendingClients(poller, _MOST_PENDING)
        # Two separate reasons to accept no connections. Both must be false for accepting to resume.
        self._is_paused = False  # between `pause` and `resume`
        self._is_quiescing = False  # the scheduler is about to restart
        self._listen()

    def quiesce(self, is_on: bool) -> None:
        """Stop accepting connections before the scheduler restarts, or with False accept again."""
        self._is_quiescing = is_on
        if self._listener:
            self._listener.pause()
        self._listen()  # resumes the listener, unless the port is quiescing or paused

    def is_answering(self) -> bool:
        """Return whether a client is pending, for which a restart should wait a moment."""
        return any(self._pending)

    def pause(self) -> None:
        """Accept no more connections until `resume`."""
        self._is_paused = True
        if self._listener:
            self._listener.pause()

    def resume(self) -> None:
        self._is_paused = False
        self._listen()

    def lend(self) -> tuple[socket.socket, list[socket.socket]]:
        """Pause, and return the listening socket and the pending clients, for a child to serve."""
        assert self._listener
        self.pause()
        return self._listener.socket, [self._release(client) for client in self._pending]

    def _needs_retry(self) -> bool:
        """Return whether it should be accepting, but lacks its port or a descriptor."""
        is_accepting = self._listener and self._listener.is_accepting
        return not self._is_paused and not is_accepting

    def _listen(self) -> None:
        """Start accepting unless told not to, and open the port first if need be."""
        if self._is_paused or self._is_quiescing:
            return
        if not self._listener:
            try:
                self._listener = Listener(self._open(), self._poller, self._on_accept)
            except PycronError as error:
                self._warn(self._address, f"{error.message}; trying again each second")
                return
        self._listener.resume()

    def _open(self) -> socket.socket:
        """Return the listening socket: the one inherited across a restart, or else a new one.

        The scheduler restarts by `exec`. The descriptor store keeps the socket open through that,
        so that no connection is refused meanwhile.
        """
        name = f"port {self._address}"
        inherited = descriptor_store.take(name)
        bound = socket.socket(fileno=inherited) if inherited else listen_on(self._address)
        descriptor_store.keep(name, bound.fileno())
        return bound

    def _on_accept(self, client: socket.socket) -> None:
        self._pending.add(client, partial(self._peek, client))

    def _release(self, client: socket.socket) -> socket.socket:
        """Stop watching a pending client, and return it with its low-water mark reset."""
        with contextlib.suppress(OSError):
            client.setsockopt(*_LOW_WATER_MARK, 1)
        return self._pending.remove(client)

    def _peek(self, client: socket.socket) -> None:
        """Pass a client on if its whole head has arrived. Close it if the head can never arrive."""
        try:
            is_whole = _has_whole_head(client)
        except OSError:
            self._release(client).close()
            return
        if is_whole:
            self._on_request(self._release(client))


def _has_whole_head(client: socket.socket) -> bool:
    """Return whether a request's head has arrived, or raise OSError if it never will.

    It only peeks, so that whoever serves the request can read it from the start.
    """
    head = client.recv(LONGEST_HEAD, socket.MSG_PEEK)
    starts_like_a_method = head[:3].isalpha() and head[:3].isupper()  # such as GET
    if not starts_like_a_method:
        raise ConnectionAbortedError
    has_blank_line = b"\n\r\n" in head or b"\n\n" in head
    if has_blank_line or len(head) == LONGEST_HEAD:
        return True
    # Unread bytes would keep the socket readable, and the loop spinning. So the low-water mark is
    # set to one byte more than has arrived. If the socket then turns readable with fewer bytes
    # than that mark, the client has hung up.
    bytes_awaited = client.getsockopt(*_LOW_WATER_MARK)
    if len(head) < bytes_awaited:
        raise ConnectionAbortedError
    client.setsockopt(*_LOW_WATER_MARK, len(head) + 1)
    return False
