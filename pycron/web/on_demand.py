"""Serves on the scheduler's port, for `run --web`, and exits when nobody is asking.

The scheduler owns the listening socket, and starts this process again for the next request. A
caller is one connection to that socket.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable

import uvicorn

from pycron.runtime.listener import Listener

IDLE_SECONDS = 60.0
FIRST_WORD_SECONDS = 10.0  # how long a new caller delays the exit, to send its first request


class _AsyncioWatcher:
    """Lets a `Listener` watch its socket through asyncio's loop."""

    def watch(self, descriptor: int, callback: Callable[[], object]) -> None:
        asyncio.get_running_loop().add_reader(descriptor, callback)

    def forget(self, descriptor: int) -> None:
        asyncio.get_running_loop().remove_reader(descriptor)


class Server(uvicorn.Server):
    """A server that exits when it is idle, without dropping a connection.

    This class accepts connections itself, instead of leaving that to uvicorn. So when it decides to
    exit, it knows of every connection that has been accepted. Connections that are not yet accepted
    stay in the listening socket's backlog, where the scheduler finds them.
    """

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, callers: list[socket.socket]
    ) -> None:
        """`callers` are the connections that the scheduler accepted before this process began."""
        super().__init__(config)
        self._listener = Listener(listener, _AsyncioWatcher(), self._adopt)
        self._first_callers = callers
        # The open connections that are under FIRST_WORD_SECONDS old, each with when it was
        # accepted. The server does not exit while there are any, since they may be about to send a
        # request.
        self._new_callers: dict[socket.socket, float] = {}
        self._requests_seen = 0  # uvicorn's count of requests at the last tick, to notice new ones
        self._used_at = time.monotonic()
        self._adopting: set[asyncio.Task[object]] = set()  # tasks that are handing uvicorn a caller

    async def main_loop(self) -> None:
        for caller in self._first_callers:
            self._adopt(caller)
        await super().main_loop()

    async def on_tick(self, counter: int) -> bool:
        """Exit if idle, and otherwise keep accepting. uvicorn calls this ten times a second."""
        now = time.monotonic()
        self._note_activity(now)
        # A caller that has only just connected may be about to send a request.
        is_idle = now - self._used_at > IDLE_SECONDS and not self._new_callers
        if is_idle:
            os._exit(0)  # at once: a graceful exit would let the loop accept a caller, and drop it
        # The listener starts out paused, and pauses itself when file descriptors run out.
        self._listener.resume()
        return await super().on_tick(counter)

    def _note_activity(self, now: float) -> None:
        """Update when the server was last used, and drop the callers that are no longer new."""
        is_answering = bool(self.server_state.tasks)
        requests = self.server_state.total_requests
        if is_answering or requests != self._requests_seen:
            self._requests_seen = requests
            self._used_at = now
        for caller, accepted_at in list(self._new_callers.items()):
            is_closed = caller.fileno() < 0
            if is_closed or now - accepted_at >= FIRST_WORD_SECONDS:
                del self._new_callers[caller]

    def _adopt(self, caller: socket.socket) -> None:
        """Hand a connection that has been accepted to uvicorn."""
        self._new_callers[caller] = time.monotonic()
        adoption = asyncio.get_running_loop().connect_accepted_socket(self._protocol, caller)
        task = asyncio.create_task(adoption)
        self._adopting.add(task)  # asyncio holds its tasks only weakly
        task.add_done_callback(self._adopting.discard)

    def _protocol(self) -> asyncio.Protocol:
        """Build uvicorn's HTTP handler for one connection, as its own accept loop would."""
        return self.config.http_protocol_class(  # type: ignore[call-arg]
            config=self.config, server_state=self.server_state, app_state=self.lifespan.state
        )
