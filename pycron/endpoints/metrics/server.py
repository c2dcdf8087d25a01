"""`/metrics` and `/health`. Each request has a thread, which gives way to the loop."""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain

# All that /health needs is loaded now: by its first request, an upgrade may have replaced it.
from pycron.client.connection import Connection
from pycron.client.health import vital_signs
from pycron.control import client as _control  # noqa: F401
from pycron.daemon.service import Service
from pycron.endpoints.metrics.exposition import Exposition
from pycron.endpoints.port import LONGEST_HEAD, Port, http_head, http_reply, turn_away
from pycron.errors import PycronError

_MOST_AT_ONCE = 4
_PATIENCE = 5.0  # with a caller, and with the loop
_MOST_EARNED = 0.05
_PIECE = 32 << 10
_FORMAT = "Content-Type: text/plain; version=0.0.4; charset=utf-8"
_UNAVAILABLE = "503 Service Unavailable"


class MetricsServer(Port):
    def __init__(self, service: Service, address: str) -> None:
        super().__init__(address, service.poller, service.recorder.warn, self._begin)
        self._folder, kind = service.settings.state_dir, Exposition
        if service.settings.log_style == "supercronic":
            from pycron.endpoints.metrics.supercronic import SupercronicExposition

            kind = SupercronicExposition
        self._exposition = kind(service)
        self._waiting: deque[socket.socket] = deque()
        self._being_served = 0

    def _begin(self, client: socket.socket) -> None:
        self._waiting.append(client)
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        """A caller waits for its turn, since a probe that is refused would have us restarted."""
        while self._waiting and self._being_served < _MOST_AT_ONCE:
            client = self._waiting.popleft()
            try:
                threading.Thread(target=self._serve, args=[client], daemon=True).start()
                self._being_served += 1
            except RuntimeError:  # out of processes, which threads count against
                turn_away(client, "the scheduler cannot start a thread")
        if self._being_served < _MOST_AT_ONCE:
            self.take_back()
        else:
            self.hold()

    def _served(self) -> None:
        self._being_served -= 1
        self._serve_waiting()

    def _serve(self, client: socket.socket) -> None:
        # A reply that is cut short lacks its last chunk, so no scraper takes it for a whole one.
        try:
            with client, contextlib.suppress(OSError, PycronError):
                client.settimeout(_PATIENCE)
                for data in self._reply(*_read_request(client)):
                    client.sendall(data)
        finally:
            self._poller.post(self._served)

    def _reply(self, method: bytes, path: bytes, version: bytes) -> Iterator[bytes]:
        if method != b"GET":
            yield http_reply("501 Not Implemented", "Only GET is served.\n")
        elif path == b"/metrics":
            yield from self._metrics(is_chunked=version != b"HTTP/1.0")
        elif path == b"/health":
            yield self._health()
        else:
            yield http_reply("404 Not Found", "There are /metrics and /health.\n")

    def _health(self) -> bytes:
        with Connection(self._folder, None, None) as connection:
            problems = "\n".join(vital_signs(connection).problems)
        return http_reply(_UNAVAILABLE, problems) if problems else http_reply("200 OK", "OK")

    def _metrics(self, is_chunked: bool) -> Iterator[bytes]:
        pieces = self._giving_way(_gathered(self._exposition.text()))
        try:
            first = next(pieces)
        except PycronError as error:
            yield http_reply(_UNAVAILABLE, f"{error.message}\n")
            return
        yield http_head("200 OK", _FORMAT, *["Transfer-Encoding: chunked"] * is_chunked)
        for piece in chain([first], pieces, [b""]):
            yield b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece

    def _giving_way(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """One for each turn of the loop, so that a run waits for no more than one, and a stuck
        scheduler gives none. A loop that is always busy must not starve it: a wait earns time."""
        (turn := threading.Lock()).acquire()
        self._poller.post(turn.release)
        earned_until = 0.0
        for piece in pieces:
            if (asked_at := time.monotonic()) > earned_until:
                if not turn.acquire(timeout=_PATIENCE):
                    raise PycronError(f"the scheduler is stalled: no answer in {_PATIENCE:g}s")
                now = time.monotonic()
                earned_until = now + min(now - asked_at, _MOST_EARNED)
                self._poller.post(turn.release)
            if piece:
                yield piece


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Small ones together, since each wakes the loop and the caller. An empty one is passed on."""
    held = b""
    for piece in pieces:
        held += piece
        if not held or len(held) >= _PIECE:
            yield held
            held = b""
    yield held


def _read_request(client: socket.socket) -> tuple[bytes, bytes, bytes]:
    """Its method, path and version. The port has seen all of it arrive."""
    head = client.recv(LONGEST_HEAD)
    method, target, version, *_ = *head.partition(b"\n")[0].split(), b"", b"", b""
    return method, target.partition(b"?")[0], version
