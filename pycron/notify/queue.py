"""The messages that wait for one target, and the rule for which is tried next, and when.

A target is a place that messages go to: a URL, a mailer, or a hook, which is a user's command.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from pycron.model.job import Job
from pycron.model.notice import Notice
from pycron.model.process import Process

_MAX_RETRY_DELAY = 600
_TRIES_BEFORE_OVERTAKING = 3
_TRIES_AFTER_BEING_OVERTAKEN = 8  # several, in case the oldest message only met a rate limit


class Delivery(NamedTuple):
    """How a message is sent: by a hook or a mailer, or as a request to pycron's own program."""

    describe_process: Callable[[], Process]  # called anew for each try
    size: int  # roughly how many bytes of memory the waiting message takes
    request: bytes = b""  # a line of JSON, or nothing for a hook or a mailer
    route: Hashable = None  # the user and proxy; requests with the same route can share a process


class Message(NamedTuple):
    """An alert, a ping, a mail or a Sentry event, on its way to one target."""

    kind: str
    job: str  # the name to use for the job in warnings
    target: Hashable  # equal for messages that share a queue; it may hold secrets
    delivery: Delivery
    max_tries: int
    # `on_done` is called once: with None if the message was delivered, or else with the reason for
    # giving up. `on_failed_try` is called with the reason after each try that fails.
    on_done: Callable[[str | None], None] = lambda failure: None
    on_failed_try: Callable[[str], None] = lambda failure: None
    # The facts from which to compose this message again after a restart. It is None for an alert,
    # since alerts are kept in the journal.
    source: tuple[Notice, Job] | None = None


class Queue:
    """Hands out one target's messages in order, one at a time, and times the retries.

    The oldest message is retried while the others wait, so that "recovered" cannot arrive before
    "failed". But a target may refuse one particular message for good, and that must not hold up the
    others for days.

    So once the oldest has failed three times, each of its failures lets one other message try to
    overtake it. New messages, which have not had a try yet, go first. After that the others take
    turns. A new message need not wait for the oldest's next retry: the oldest is tried early, and
    if it fails again, the new message is tried straight after.
    """

    def __init__(self) -> None:
        self._waiting: deque[Message] = deque()  # oldest first
        self.under_way: Message | None = None  # it is out of `_waiting` while it is tried
        self.size = 0  # the bytes of all the messages in `_waiting`
        # How many messages at the end of `_waiting` count as new, and so are each owed a try.
        self._untried = 0
        # The index in `_waiting` of the message to try next, or from which `under_way` was taken.
        # 0 is the oldest message, and any other index is one that is trying to overtake it.
        self._next_index = 0
        self._rotation_index = 0  # the index of the message that last had a turn at overtaking
        self.tries = 0  # how often the oldest message has failed
        self.retry_at = 0.0  # when the oldest message is due to be tried again
        # A lower limit on the oldest message's tries. It is set once another message has overtaken
        # the oldest, which shows that the target works and refuses only that one message.
        self._reduced_max_tries: int | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[Message]:
        return iter(self._waiting)

    def add(self, message: Message) -> None:
        self._waiting.append(message)
        self._untried += 1
        self.size += message.delivery.size

    def is_due(self, now: float) -> bool:
        """Return whether a message should be tried now. Only one may be under way at a time.

        There are three reasons to try. The oldest message's retry is due. Or the oldest has failed
        often and a new message waits, so the oldest is tried early. Or the oldest has just failed
        again, and another message has been picked to overtake it.
        """
        if self.under_way or not self._waiting:
            return False
        is_retry_due = now >= self.retry_at
        new_one_may_overtake = self._untried > 0 and self.tries >= _TRIES_BEFORE_OVERTAKING
        is_overtaker_picked = self._next_index > 0
        return is_retry_due or new_one_may_overtake or is_overtaker_picked

    def peek(self) -> Message:
        """Return the message that `take` would, and leave it in the queue."""
        return self._waiting[self._next_index]

    def take(self) -> Message:
        """Remove and return the next message, which stays `under_way` until it has a result."""
        first_new_index = len(self._waiting) - self._untried  # the new ones are at the end
        if self._next_index >= first_new_index:  # a new one is getting its try
            self._untried -= 1
        self.under_way = self._remove(self._next_index)
        return self.under_way

    def record_success(self) -> None:
        """Note that the message under way was delivered.

        If it was sent ahead of the oldest, which keeps failing, then the target works and the
        oldest is itself at fault. So limit the oldest to a few more tries, and count all the others
        as new again, which lets each of them try to overtake too.
        """
        self.under_way = None
        has_overtaken = self._next_index > 0
        if has_overtaken:
            if self._reduced_max_tries is None:
                self._reduced_max_tries = self.tries + _TRIES_AFTER_BEING_OVERTAKEN
            self._untried = max(0, len(self._waiting) - 1)
            self._next_index = 0
        else:
            self._reset_for_new_oldest()

    def record_failure(self, now: float, max_tries: int) -> bool:
        """Note that the message under way has failed, and return whether it will be tried again.

        Only the oldest message uses up tries. Its delay doubles after each failure, and it is
        dropped after `max_tries`. Any other message was trying to overtake the oldest, and just
        returns to its place in the queue.
        """
        message = self.under_way
        assert message
        self.under_way = None
        is_oldest = self._next_index == 0
        # A new message can cause the oldest to be tried before its retry is due. Do not count such
        # a try, or a burst of new messages would use up all of the oldest's tries in a moment.
        is_early = now < self.retry_at
        is_counted = is_oldest and not is_early
        if is_counted:
            self.tries += 1
            self.retry_at = now + min(2**self.tries, _MAX_RETRY_DELAY)
        if self._reduced_max_tries is not None:
            max_tries = min(max_tries, self._reduced_max_tries)
        if is_oldest and self.tries >= max_tries:
            self._reset_for_new_oldest()
            return False
        self._waiting.insert(self._next_index, message)
        self.size += message.delivery.size
        self._next_index = self._pick_overtaker(may_rotate=is_counted)
        return True

    def drop_oldest(self) -> Message:
        """Remove and return the oldest waiting message, to make room."""
        message = self._remove(0)
        self._untried = min(self._untried, len(self._waiting))
        self._next_index = max(0, self._next_index - 1)  # the rest have moved up by one
        # While a try is under way, keep the count of tries: its result will need that.
        if not self.under_way:
            self._reset_for_new_oldest()
        return message

    def _remove(self, index: int) -> Message:
        message = self._waiting[index]
        del self._waiting[index]
        self.size -= message.delivery.size
        return message

    def _pick_overtaker(self, *, may_rotate: bool) -> int:
        """After a failure, return the index of the message to try next. 0 means the oldest again.

        Once the oldest has failed often enough, another may try to overtake it: the first of the
        new messages. If none is new and `may_rotate` is set, the others take turns.
        """
        others = len(self._waiting) - 1
        if self.tries < _TRIES_BEFORE_OVERTAKING or not others:
            return 0
        if self._untried:
            return len(self._waiting) - self._untried  # the new ones are at the end
        if not may_rotate:
            return 0
        self._rotation_index = self._rotation_index % others + 1  # 1 to `others`, then 1 again
        return self._rotation_index

    def _reset_for_new_oldest(self) -> None:
        """Reset what is known about the oldest message, for the one that takes its place."""
        self._next_index = 0
        self.tries = 0
        self.retry_at = 0.0
        self._reduced_max_tries = None
