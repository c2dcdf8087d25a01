"""Accepting connections without blocking, whatever a client does."""

import socket
from collections.abc import Callable, Iterator
from typing import Protocol


class Watcher(Protocol):
    """Whatever calls back when a descriptor can be read: the scheduler's poller, or asyncio."""

    def watch(self, descriptor: int, callback: Callable[[], object], /) -> None: ...

    def forget(self, descriptor: int, /) -> None: ...


class Listener:
    """A listening socket that hands on each connection that it accepts.

    It starts paused. It also pauses itself when descriptors run out, since trying again at once
    would spin. Its owner must therefore call `resume` from time to time.
    """

    def __init__(
        self, bound: socket.socket, watcher: Watcher, on_accept: Callable[[socket.socket], None]
    ) -> None:
        self.socket = bound
        self._watcher = watcher
        self._on_accept = on_accept
        self.is_accepting = False

    def resume(self) -> None:
        if not self.is_accepting:
            self.socket.setblocking(False)
            self._watcher.watch(self.socket.fileno(), self._accept)
            self.is_accepting = True

    def pause(self) -> None:
        """Leave new clients waiting in the kernel, where they cost no descriptor."""
        if self.is_accepting:
            self._watcher.forget(self.socket.fileno())
            self.is_accepting = False

    def close(self) -> None:
        self.pause()
        self.socket.close()

    def _accept(self) -> None:
        if not self.is_accepting:  # paused since the watcher found it ready
            return
        try:
            client, _ = self.socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # most likely out of descriptors
            self.pause()
            return
        client.setblocking(False)
        self._on_accept(client)


class PendingClients:
    """The clients that have connected, but have not sent a whole request yet.

    Past the limit, the oldest is closed, so that silent clients cannot use up the descriptors.
    """

    def __init__(self, watcher: Watcher, limit: int) -> None:
        self._watcher = watcher
        self._limit = limit
        self._clients: list[socket.socket] = []  # oldest first

    def __iter__(self) -> Iterator[socket.socket]:
        return iter(self._clients[:])  # a copy, so that the caller may remove them

    def add(self, client: socket.socket, on_readable: Callable[[], None]) -> None:
        """Call `on_readable` whenever this client has sent more, until it is removed."""

        def if_still_pending() -> None:
            if client in self._clients:  # it may have been removed since the watcher found it ready
                on_readable()

        if len(self._clients) >= self._limit:
            self.remove(self._clients[0]).close()
        self._clients.append(client)
        self._watcher.watch(client.fileno(), if_still_pending)

    def remove(self, client: socket.socket) -> socket.socket:
        """Stop watching a client, and return it still open."""
        self._clients.remove(client)
        self._watcher.forget(client.fileno())
        return client
