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
_TRIES_AFTER_BEING_OVERTAKEN = 8  # more than one, since it may only have met a rate limit


class Delivery(NamedTuple):
    """How a message is sent: by a hook or a mailer, or as a request to pycron's own program."""

    describe_process: Callable[[], Process]  # called anew for each try
    size: int  # about how many bytes it holds while it waits
    request: bytes = b""  # a line of JSON, or nothing for a hook or a mailer
    route: Hashable = None  # the user and proxy; requests with the same route can share a process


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
    the oldest has failed three times, each failure of it lets one other message try to overtake:
    a new one, or else the next in rotation. A new message does not wait for the oldest's retry:
    the oldest is tried early, and if that fails, the new one follows.
    """

    def __init__(self) -> None:
        self._waiting: deque[Message] = deque()  # oldest first
        self.under_way: Message | None = None  # it is out of `_waiting` while it is tried
        self.size = 0  # in bytes, of those that wait
        self._untried = 0  # how many at the end of `_waiting` count as new: each is due a try
        self._next_index = 0  # of the message that goes next, or that is under way; 0 is the oldest
        self._rotation_index = 0  # of the last message that was picked by rotation
        self.tries = 0  # this and the next two are about the oldest message
        self.retry_at = 0.0
        self._reduced_max_tries: int | None = None  # set once a later message has been delivered

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[Message]:
        return iter(self._waiting)

    def add(self, message: Message) -> None:
        self._waiting.append(message)
        self._untried += 1
        self.size += message.delivery.size

    def is_due(self, now: float) -> bool:
        """Return whether a message should be tried now. None is, while another is under way.

        It is time for the oldest when its retry is due. If it has failed often, a new message also
        brings that try forward, and a message that was picked to overtake it goes at once.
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
        """Return the message whose turn it is, which is under way until its result is recorded."""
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

        Only the oldest message uses up tries. It waits twice as long after each, and is dropped
        after the last. Any other message was trying to overtake it, and just returns to its place.
        """
        message = self.under_way
        assert message
        self.under_way = None
        is_oldest = self._next_index == 0
        # Each new message may have the oldest tried early. Such a try is not counted, or a burst of
        # new messages would use up all of its tries in a moment.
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
        if not self.under_way:  # otherwise the count of tries is kept, for that try's result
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
