"""Delivering messages through a few short-lived children, with retries."""

import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pycron.clock import Now
from pycron.errors import PycronError
from pycron.model.process import Exit, Process
from pycron.part import EverySecond
from pycron.process.capture import Capture, failure_of
from pycron.process.supervisor import Child, Supervisor

_TIMEOUT = 30
_MAX_WAITING = 1000
_MAX_WAITING_BYTES = 16 << 20
_AT_ONCE = 4
_LONGEST_WAIT = 600
_KILL_AFTER = 1.0


class Address(NamedTuple):
    """Messages to one address go in order, so that a recovery never overtakes its failure."""

    kind: str
    job: str
    channel: int = 0


class Delivery(NamedTuple):
    """A text, and the process that takes it as input. That is described anew for each try."""

    text: bytes
    describe: Callable[[], Process]


class Message(NamedTuple):
    address: Address
    delivery: Delivery
    max_tries: int
    when_done: Callable[[str | None], None] = lambda failure: None


class _Queue:
    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self.tries = 0
        self.wait_until = 0.0  # for the next try, or for the one that is under way
        self.child: Child | None = None


class Outbox(EverySecond):
    def __init__(self, supervisor: Supervisor, warn: Callable[[str, str], None]) -> None:
        super().__init__(self._deliver)
        self._supervisor, self.warn = supervisor, warn
        self._queues: dict[Address, _Queue] = {}
        self._busy: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()
        self._waiting_bytes: Counter[str] = Counter()
        self._has_news = False

    def send(self, message: Message) -> None:
        kind = message.address.kind
        is_full = self._waiting[kind] >= _MAX_WAITING
        is_full = is_full or self._waiting_bytes[kind] > _MAX_WAITING_BYTES
        if is_full and not self._make_room(kind):
            message.when_done("too many were waiting")
            return
        self._queues.setdefault(message.address, _Queue()).messages.append(message)
        self._waiting[kind] += 1
        self._waiting_bytes[kind] += len(message.delivery.text)
        self._has_news = True

    def deadline(self, now: Now) -> float:
        return 0 if self._has_news else self._due

    def is_sending(self) -> bool:
        return self._has_news or self._busy.total() > 0

    def _make_room(self, kind: str) -> bool:
        self.warn(f"{kind} overflow", f"too many undelivered {kind}s; dropping old ones")
        queues = (queue for address, queue in self._queues.items() if address.kind == kind)
        fullest = max(queues, key=lambda queue: len(queue.messages))
        oldest = 1 if fullest.child else 0
        if has_spare := len(fullest.messages) > oldest:
            self._remove(fullest, oldest, "too many were waiting")
        return has_spare

    def _deliver(self) -> None:
        self._has_news, now = False, time.monotonic()
        for address, queue in list(self._queues.items()):
            if not queue.messages:
                del self._queues[address]
            elif now < queue.wait_until:
                continue
            elif queue.child:
                self._supervisor.end(queue.child, _KILL_AFTER)
            elif self._busy[address.kind] < _AT_ONCE:
                self._queues[address] = self._queues.pop(address)  # so that all get a turn
                self._start(queue, now)

    def _start(self, queue: _Queue, now: float) -> None:
        message, capture = queue.messages[0], Capture()
        try:
            process = message.delivery.describe()._replace(stdin=message.delivery.text, nice=10)
            on_exit = partial(self._ended, queue, capture)
            queue.child = self._supervisor.start(process, capture.add, on_exit)
        except (OSError, PycronError) as error:
            self._settle(queue, f"it could not be started: {getattr(error, 'strerror', error)}")
            return
        queue.wait_until = now + _TIMEOUT
        self._busy[message.address.kind] += 1

    def _ended(self, queue: _Queue, capture: Capture, ending: Exit) -> None:
        queue.child = None
        self._busy[queue.messages[0].address.kind] -= 1
        failure = failure_of(ending, capture.tail)
        is_late = failure and time.monotonic() >= queue.wait_until
        self._settle(queue, f"no answer in {_TIMEOUT}s" if is_late else failure)

    def _settle(self, queue: _Queue, failure: str | None) -> None:
        message, self._has_news = queue.messages[0], True
        kind, job, _ = message.address
        queue.tries += 1
        if failure and queue.tries < message.max_tries:
            queue.wait_until = time.monotonic() + min(2.0 ** min(queue.tries, 20), _LONGEST_WAIT)
            self.warn(kind, f"{kind} for {job} not delivered, and will be retried: {failure}")
            return
        if failure:
            self.warn(f"{kind} lost", f"gave up on the {kind} for {job}: {failure}")
        queue.tries, queue.wait_until = 0, 0.0
        self._remove(queue, 0, failure)

    def _remove(self, queue: _Queue, index: int, failure: str | None) -> None:
        message = queue.messages[index]
        del queue.messages[index]
        self._waiting[message.address.kind] -= 1
        self._waiting_bytes[message.address.kind] -= len(message.delivery.text)
        message.when_done(failure)
