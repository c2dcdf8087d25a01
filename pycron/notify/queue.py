"""The messages that wait for one target, and the rule for which is tried next, and when."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from pycron.model.job import Job
from pycron.model.notice import Notice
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
    # What a restart can compose it from again. An alert needs none, since the journal has it.
    source: tuple[Notice, Job] | None = None


class Queue:
    """Hands out one target's messages in order, one at a time, and times the retries.

    The oldest is retried while the others wait, so that a recovery does not overtake its failure.
    But a target may refuse one message for good, and that must not silence it for days. So once
    the oldest has failed three times, each failure of it lets one other message try to pass: a new
    one, or else the next in rotation. A new message does not wait for the oldest's retry.
    """

    def __init__(self) -> None:
        self._waiting: deque[Message] = deque()  # oldest first
        self.under_way: Message | None = None  # it is not among those
        self.size = 0  # in bytes, of those that wait
        self._untried = 0  # how many of the newest have yet to get a try
        self._turn = 0  # the place of the message that goes next, or that is under way
        self._rotation = 0  # the place of the last one that had its turn by rotation
        self.tries = 0  # this and the next two are about the oldest message
        self.retry_at = 0.0
        self._last_try: int | None = None  # set once a later message has been delivered

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[Message]:
        return iter(self._waiting)

    def add(self, message: Message) -> None:
        self._waiting.append(message)
        self._untried += 1
        self.size += message.delivery.size

    def is_due(self, now: float) -> bool:
        if self.under_way or not self._waiting:
            return False
        has_news = self._untried > 0 and self.tries >= _TRIES_BEFORE_PASSING
        return now >= self.retry_at or has_news or self._turn > 0

    def peek(self) -> Message:
        return self._waiting[self._turn]

    def take(self) -> Message:
        """Return the message whose turn it is, which is under way until its result is recorded."""
        if self._turn >= len(self._waiting) - self._untried:
            self._untried -= 1
        self.under_way = self._remove(self._turn)
        return self.under_way

    def record_success(self) -> None:
        self.under_way = None
        if self._turn:
            # The target works, so the fault is with the oldest, and all the others may try again.
            self._last_try = self._last_try or self.tries + _TRIES_AFTER_BEING_PASSED
            self._untried = max(0, len(self._waiting) - 1)
            self._turn = 0
        else:
            self._start_afresh()

    def record_failure(self, now: float, max_tries: int) -> bool:
        """Put the message back and return True, unless it has had its last try."""
        message, self.under_way = self.under_way, None
        assert message
        is_oldest = self._turn == 0
        # An early try for a new message's sake does not count, or a burst would use up all.
        counts = is_oldest and now >= self.retry_at
        if counts:
            self.tries += 1
            self.retry_at = now + min(2**self.tries, _MAX_RETRY_DELAY)
        if is_oldest and self.tries >= min(max_tries, self._last_try or max_tries):
            self._start_afresh()
            return False
        self._waiting.insert(self._turn, message)
        self.size += message.delivery.size
        self._turn = self._next_to_pass(may_rotate=counts)
        return True

    def drop_oldest(self) -> Message:
        message = self._remove(0)
        self._untried = min(self._untried, len(self._waiting))
        self._turn = max(0, self._turn - 1)
        if not self.under_way:
            self._start_afresh()
        return message

    def _remove(self, place: int) -> Message:
        message = self._waiting[place]
        del self._waiting[place]
        self.size -= message.delivery.size
        return message

    def _next_to_pass(self, *, may_rotate: bool) -> int:
        """Return the place of the message that may now try to pass the oldest, or 0 if none may."""
        others = len(self._waiting) - 1
        if self.tries < _TRIES_BEFORE_PASSING or not others:
            return 0
        if self._untried:
            return len(self._waiting) - self._untried
        if not may_rotate:
            return 0
        self._rotation = self._rotation % others + 1
        return self._rotation

    def _start_afresh(self) -> None:
        """Reset what is known about the oldest message, for the one that takes its place."""
        self._turn = 0
        self.tries = 0
        self.retry_at = 0.0
        self._last_try = None
