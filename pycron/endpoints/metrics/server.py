"""Serves `/metrics`, `/health` and `/live`.

Each request has a thread, which gives way to the scheduler's loop so that no job starts late. The
head of a request or a reply is its first line and its headers.
"""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

# All that /health needs is loaded now: by its first request, an upgrade may have replaced it.
from pycron.client.connection import Connection
from pycron.client.queries.health import Health, check_liveness, check_scheduler_and_jobs
from pycron.control import client as _control  # noqa: F401
from pycron.endpoints.metrics.exposition import Exposition
from pycron.endpoints.port import LONGEST_HEAD, Port, http_head, http_reply, turn_away
from pycron.errors import PycronError
from pycron.runtime.poller import Poller
from pycron.runtime.worker import start_thread

_MOST_AT_ONCE = 4
_TIMEOUT = 5.0  # seconds to wait for a client, and for the loop
_LONGEST_CREDIT = 0.05  # seconds that a thread may work without waiting for the loop
_PIECE_BYTES = 32 << 10
_CONTENT_TYPE = "Content-Type: text/plain; version=0.0.4; charset=utf-8"
_UNAVAILABLE = "503 Service Unavailable"


class MetricsServer(Port):
    """Answers requests on the port of `run --metrics`, a few at a time, and queues the rest."""

    def __init__(
        self,
        address: str,
        exposition: Exposition,
        state_dir: str | None,
        poller: Poller,
        warn: Callable[[str, str], None],
    ) -> None:
        super().__init__(address, poller, warn, self._enqueue)
        self._exposition = exposition
        self._state_dir = state_dir
        self._waiting: deque[socket.socket] = deque()  # clients that have no thread yet
        self._being_served = 0  # how many clients have a thread

    def is_answering(self) -> bool:
        return self._being_served > 0 or super().is_answering()

    def _enqueue(self, client: socket.socket) -> None:
        self._waiting.append(client)
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        """Start a thread for each waiting client, up to the limit.

        The rest are not refused, since a refused health probe would get the scheduler restarted.
        """
        while self._waiting and self._being_served < _MOST_AT_ONCE:
            client = self._waiting.popleft()
            try:
                start_thread("metrics", partial(self._serve, client))
                self._being_served += 1
            except RuntimeError:  # out of processes, which threads count against
                turn_away(client, "the scheduler cannot start a thread")
        if self._being_served < _MOST_AT_ONCE:  # new connections are accepted only if there is room
            self.resume()
        else:
            self.pause()

    def _on_served(self) -> None:
        self._being_served -= 1
        self._serve_waiting()

    def _serve(self, client: socket.socket) -> None:
        """Answer one client, on a thread of its own, and then tell the loop that there is room.

        On an error it just hangs up. A chunked reply then lacks its last chunk, so the scraper can
        tell that it is incomplete.
        """
        try:
            with client, contextlib.suppress(OSError, PycronError):
                client.settimeout(_TIMEOUT)
                for data in self._reply(*_read_request(client)):
                    client.sendall(data)
        finally:
            self._poller.post(self._on_served)

    def _reply(self, method: bytes, path: bytes, version: bytes) -> Iterator[bytes]:
        """Yield the reply to a request, in pieces."""
        if method == b"GET":
            yield from self._get(path, version)
        elif method == b"HEAD":  # the first piece of the reply to GET, without any body
            head, blank_line, _ = next(self._get(path, version)).partition(b"\r\n\r\n")
            yield head + blank_line
        else:
            yield http_reply("501 Not Implemented", "Only GET and HEAD are served.\n")

    def _get(self, path: bytes, version: bytes) -> Iterator[bytes]:
        """Yield a reply in pieces, of which the first holds the whole head."""
        if path == b"/metrics":
            yield from self._metrics(is_chunked=version != b"HTTP/1.0")
        elif path == b"/health":
            yield self._probe(check_scheduler_and_jobs)
        elif path == b"/live":
            yield self._probe(check_liveness)
        else:
            yield http_reply("404 Not Found", "There are /metrics, /health and /live.\n")

    def _probe(self, check: Callable[[Connection], Health]) -> bytes:
        """Run a health check, and return a reply of 200, or of 503 with its problems."""
        with Connection(self._state_dir) as connection:
            problems = "\n".join(check(connection).problems)
        return http_reply(_UNAVAILABLE, problems) if problems else http_reply("200 OK", "OK")

    def _metrics(self, is_chunked: bool) -> Iterator[bytes]:
        """Yield the reply to `/metrics`, or a 503 if even its first piece cannot be made."""
        pieces = self._paced_by_loop(_coalesced(self._exposition.text()))
        try:
            first = next(pieces)  # before the head is sent, while the status can still be chosen
        except PycronError as error:
            yield http_reply(_UNAVAILABLE, f"{error.message}\n")
            return
        headers = [_CONTENT_TYPE, "Transfer-Encoding: chunked"] if is_chunked else [_CONTENT_TYPE]
        yield http_head("200 OK", *headers)
        for piece in chain([first], pieces, [b""]):  # an empty chunk ends the body
            yield b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece

    def _paced_by_loop(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Pass on the non-empty pieces, letting the scheduler's loop take a turn between them.

        This thread competes with the loop for the GIL, so making the whole reply in one go would
        start jobs late. Raise if the loop takes no turn in `_TIMEOUT`, since it is then stuck.
        """
        loop_has_turned = threading.Lock()  # used as a signal: the loop releases it
        loop_has_turned.acquire()
        self._poller.post(loop_has_turned.release)
        no_wait_until = 0.0
        for piece in pieces:
            wait_began = time.monotonic()
            if wait_began > no_wait_until:
                if not loop_has_turned.acquire(timeout=_TIMEOUT):
                    raise PycronError(f"the scheduler is stalled: no answer in {_TIMEOUT:g}s")
                # A busy loop must not starve the reply, so go on without waiting again for as long
                # as this wait took, up to `_LONGEST_CREDIT`.
                now = time.monotonic()
                no_wait_until = now + min(now - wait_began, _LONGEST_CREDIT)
                self._poller.post(loop_has_turned.release)
            if piece:
                yield piece


def _coalesced(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join small pieces into ones of `_PIECE_BYTES`, since each wakes the loop and the client.

    An empty piece marks a point at which to let the loop run. It is passed on only if no text is
    waiting in the buffer.
    """
    buffer = b""
    for piece in pieces:
        buffer += piece
        if not buffer or len(buffer) >= _PIECE_BYTES:
            yield buffer
            buffer = b""
    yield buffer


def _read_request(client: socket.socket) -> tuple[bytes, bytes, bytes]:
    """Return a request's method, path and version. The port has seen its whole head arrive."""
    head = client.recv(LONGEST_HEAD)
    first_line, _, _ = head.partition(b"\n")
    padded_words = [*first_line.split(), b"", b"", b""]
    method, target, version = padded_words[:3]
    path, _, _ = target.partition(b"?")
    return method, path, version
