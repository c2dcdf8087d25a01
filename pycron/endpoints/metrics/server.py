"""`/metrics`, `/health` and `/live`. Each request has a thread, which gives way to the loop."""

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
_TIMEOUT = 5.0  # with a caller, and with the loop
_MOST_EARNED = 0.05
_PIECE = 32 << 10
_FORMAT = "Content-Type: text/plain; version=0.0.4; charset=utf-8"
_UNAVAILABLE = "503 Service Unavailable"


class MetricsServer(Port):
    """The port of `run --metrics`, with the requests that are being served or wait their turn."""

    def __init__(
        self,
        address: str,
        exposition: Exposition,
        state_dir: str | None,
        poller: Poller,
        warn: Callable[[str, str], None],
    ) -> None:
        super().__init__(address, poller, warn, self._begin)
        self._exposition = exposition
        self._folder = state_dir
        self._waiting: deque[socket.socket] = deque()
        self._being_served = 0

    def is_answering(self) -> bool:
        return self._being_served > 0 or super().is_answering()

    def _begin(self, client: socket.socket) -> None:
        self._waiting.append(client)
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        """Serve as many as may be. The rest wait: a refused probe would have us restarted."""
        while self._waiting and self._being_served < _MOST_AT_ONCE:
            client = self._waiting.popleft()
            try:
                start_thread("metrics", partial(self._serve, client))
                self._being_served += 1
            except RuntimeError:  # out of processes, which threads count against
                turn_away(client, "the scheduler cannot start a thread")
        if self._being_served < _MOST_AT_ONCE:
            self.resume()
        else:
            self.pause()

    def _served(self) -> None:
        self._being_served -= 1
        self._serve_waiting()

    def _serve(self, client: socket.socket) -> None:
        # A reply that is cut short lacks its last chunk, so no scraper takes it for a whole one.
        try:
            with client, contextlib.suppress(OSError, PycronError):
                client.settimeout(_TIMEOUT)
                for data in self._reply(*_read_request(client)):
                    client.sendall(data)
        finally:
            self._poller.post(self._served)

    def _reply(self, method: bytes, path: bytes, version: bytes) -> Iterator[bytes]:
        if method == b"GET":
            yield from self._get(path, version)
        elif method == b"HEAD":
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
        with Connection(self._folder, None, None) as connection:
            problems = "\n".join(check(connection).problems)
        return http_reply(_UNAVAILABLE, problems) if problems else http_reply("200 OK", "OK")

    def _metrics(self, is_chunked: bool) -> Iterator[bytes]:
        pieces = self._giving_way(_gathered(self._exposition.text()))
        try:
            first = next(pieces)
        except PycronError as error:
            yield http_reply(_UNAVAILABLE, f"{error.message}\n")
            return
        headers = [_FORMAT, "Transfer-Encoding: chunked"] if is_chunked else [_FORMAT]
        yield http_head("200 OK", *headers)
        for piece in chain([first], pieces, [b""]):
            yield b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece

    def _giving_way(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Yield one piece for each turn of the loop.

        So a run waits for no more than one piece, and a stuck scheduler gives none. A loop that is
        always busy must not starve the reply, so time spent waiting earns as much time to work.
        """
        turn = threading.Lock()
        turn.acquire()
        self._poller.post(turn.release)
        earned_until = 0.0
        for piece in pieces:
            if (asked_at := time.monotonic()) > earned_until:
                if not turn.acquire(timeout=_TIMEOUT):
                    raise PycronError(f"the scheduler is stalled: no answer in {_TIMEOUT:g}s")
                now = time.monotonic()
                earned_until = now + min(now - asked_at, _MOST_EARNED)
                self._poller.post(turn.release)
            if piece:
                yield piece


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join small pieces, since each wakes the loop and the caller. An empty one is passed on."""
    held = b""
    for piece in pieces:
        held += piece
        if not held or len(held) >= _PIECE:
            yield held
            held = b""
    yield held


def _read_request(client: socket.socket) -> tuple[bytes, bytes, bytes]:
    """Return a request's method, path and version. The port has seen its whole head arrive."""
    head = client.recv(LONGEST_HEAD)
    method, target, version, *_ = *head.partition(b"\n")[0].split(), b"", b"", b""
    return method, target.partition(b"?")[0], version
