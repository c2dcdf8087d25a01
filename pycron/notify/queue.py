"""The messages that wait for one target, and the rule for which is tried next, and when."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pycron.model.process import Process

_MAX_RETRY_DELAY = 600
_TRIES_BEFORE_PASSING = 3
_TRIES_AFTER_BEING_PASSED = 8  # more than one, since it may only have met a rate limit


class Delivery(NamedTuple):
    """How a message is sent: by a hook or a mailer, or as a request to pycron's own program."""

    describe_process: Callable[[], Process]  # called anew for each try
    size: int
    request: bytes = b""  # a line of JSON, or nothing for a hook or a mailer
    route: Hashable = None  # requests with the same route can share a process


class Message(NamedTuple):
    """An alert, a ping, a mail or a Sentry event, on its way to one target."""

    kind: str
    job: str  # as the log names it
    target: Hashable  # equal for messages that share a queue; it may hold secrets
    delivery: Delivery
    max_tries: int
    # Both get the reason for a failure. `on_done` gets None if the message was delivered.
    on_done: Callable[[str | None], None] = lambda failure: None
    on_failed_try: Callable[[str], None] = lambda failure: None


class Queue:
    """Hands out one target's messages in order, one at a time, and times the retries.

    The oldest is retried while the others wait, so that a recovery does not overtake its failure.
    But a target may refuse one message for good, and that must not silence it for days. So once
    the oldest has failed three times, each new message may pass it: the oldest is tried at once,
    and if it fails again, the new message gets one try.
    """

    def __init__(self) -> None:
        # Each is oldest first, and all that have failed are older than all that are new.
        self._failed: deque[Message] = deque()
        self._new: deque[Message] = deque()
        self.under_way: Message | None = None  # it is in neither of those
        self.size = 0  # in bytes, of those that wait
        self._is_passing = False  # whether the turn is a new message's, ahead of the oldest
        self.tries = 0  # this and the next two are about the oldest message
        self.retry_at = 0.0
        self._last_try: int | None = None  # set once a later message has been delivered

    def __len__(self) -> int:
        return len(self._failed) + len(self._new)

    def add(self, message: Message) -> None:
        self._new.append(message)
        self.size += message.delivery.size

    def is_due(self, now: float) -> bool:
        if self.under_way or not len(self):
            return False
        return now >= self.retry_at or self._may_pass()

    def peek(self) -> Message:
        return self._next_source()[0]

    def take(self) -> Message:
        """Return the message whose turn it is, which is under way until its result is recorded."""
        self.under_way = self._next_source().popleft()
        self.size -= self.under_way.delivery.size
        return self.under_way

    def record_success(self) -> None:
        self.under_way = None
        if self._is_passing:
            # The target works, so the fault is with the oldest message.
            self._last_try = self._last_try or self.tries + _TRIES_AFTER_BEING_PASSED
            self._is_passing = False
        else:
            self._start_afresh()

    def record_failure(self, now: float, max_tries: int) -> bool:
        """Put the message back and return True, unless it has had its last try."""
        message, self.under_way = self.under_way, None
        assert message
        if self._is_passing:
            self._failed.append(message)
        else:
            # An early try for a new message's sake does not count, or a burst would use up all.
            if now >= self.retry_at:
                self.tries += 1
                self.retry_at = now + min(2**self.tries, _MAX_RETRY_DELAY)
            if self.tries >= min(max_tries, self._last_try or max_tries):
                self._start_afresh()
                return False
            self._failed.appendleft(message)
        self.size += message.delivery.size
        self._is_passing = self._may_pass()
        return True

    def drop_oldest(self) -> Message:
        message = (self._failed or self._new).popleft()
        self.size -= message.delivery.size
        if not self.under_way:
            self._is_passing = False
            self._start_afresh()
        return message

    def _may_pass(self) -> bool:
        return bool(self._new) and self.tries >= _TRIES_BEFORE_PASSING

    def _next_source(self) -> deque[Message]:
        return self._new if self._is_passing or not self._failed else self._failed

    def _start_afresh(self) -> None:
        """Reset what is known about the oldest message, for the one that takes its place."""
        self.tries = 0
        self.retry_at = 0.0
        self._last_try = None
