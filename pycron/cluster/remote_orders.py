"""Receives the orders that come to a node through Redis, and sends their replies back.

An order is a user's command, such as `kill`, and its ticket says whom to answer. A token identifies
a node. The core gives its reply the order's ticket. Tickets given here are negative, unlike those
of the local socket, which shows that the reply must go back through Redis.
"""

import itertools
import json
from typing import Any, NamedTuple

from pycron.clock import NEVER
from pycron.cluster.connection import LogEntry
from pycron.cluster.store import Store
from pycron.control import protocol
from pycron.core import actions
from pycron.errors import PycronError
from pycron.model.orders import Order
from pycron.model.requests import Refusal, Request

_REQUEST_LIFETIME = 10  # seconds, after which its sender has given up


class RemoteOrders:
    """Picks one node's orders out of Redis's log, and holds their replies until they are sent."""

    def __init__(self, store: Store, token: str) -> None:
        self._store = store
        self._token = token
        self._first_beat_at = NEVER  # by Redis's clock
        self._remote_tickets: dict[int, str] = {}  # the sender's ticket, by the one given here
        self._tickets = itertools.count(-1, -1)
        self._replies: list[tuple[str, NamedTuple]] = []

    def note_beat(self, redis_time: float) -> None:
        """Note the time of one of this scheduler's heartbeats, of which the first is kept."""
        self._first_beat_at = min(self._first_beat_at, redis_time)

    def receive(
        self, entry: LogEntry, redis_time: float, *, is_replayed: bool
    ) -> Order[Any] | None:
        """Return the order in a log entry, if this node is to carry it out.

        `is_replayed` says that the node is rereading old entries. A bad request gets a refusal.
        """
        message = json.loads(entry.body)
        is_for_this_node = entry.kind == "request" and message["to"] == self._token
        if is_for_this_node and self._should_answer(entry, redis_time, is_replayed=is_replayed):
            try:
                return self._as_order(
                    message["ticket"], protocol.decode_request(message["request"])
                )
            except PycronError as error:
                self._replies.append((message["ticket"], Refusal.of(error)))
        return None

    def _should_answer(self, request: LogEntry, redis_time: float, *, is_replayed: bool) -> bool:
        """Return whether to act on a user's request that was found in Redis's log.

        A request is ignored if it is so old that its sender has stopped waiting for a reply.

        It is also ignored if it may have been carried out already. A restarted scheduler keeps the
        token of the one before it, and rereads old entries of the log as it catches up. So a reread
        request that was sent before this scheduler's first heartbeat may have been answered by the
        scheduler before it.
        """
        milliseconds, _sequence = request.id  # an entry's id begins with the time it was added
        sent_at = (milliseconds + 1) / 1000  # rounded up
        is_fresh = redis_time - sent_at < _REQUEST_LIFETIME
        may_be_done = is_replayed and sent_at < self._first_beat_at
        return is_fresh and not may_be_done

    def _as_order(self, remote_ticket: str, request: Request[Any]) -> Order[Any]:
        """Return an order with a new ticket, or raise an error for any other request."""
        if not isinstance(request, Order):
            raise PycronError(f"{request.command} works only on the scheduler's own machine")
        ticket = next(self._tickets)
        self._remote_tickets[ticket] = remote_ticket
        return request.replace(ticket=ticket)

    def queue_reply(self, reply: actions.Reply) -> None:
        """Hold the core's reply to an order that was received here, until `send_replies`."""
        self._replies.append((self._remote_tickets.pop(reply.ticket), reply.body))

    def send_replies(self) -> None:
        """Send each held reply to whoever waits for it."""
        while self._replies:
            ticket, body = self._replies.pop()
            self._store.reply(ticket, protocol.encode_reply(body))
