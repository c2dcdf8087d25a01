"""Delivering messages: a queue for each target, and a bounded number of child processes.

A target is a place that messages go to. Each target has at most one try under way, so a dead target
takes up only one process, however many messages wait for it. A hook (a user's command) or a mailer
needs a process for each message. Requests to URLs can share a process if they have the same route,
which means the same user and proxy.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from pycron.clock import NEVER, Now
from pycron.notify.queue import Message, Queue
from pycron.notify.sender import Result, Sender
from pycron.process.helpers import Helpers
from pycron.runtime.part import Part
from pycron.text import plural

# The limits of each pool.
_MAX_PROCESSES = 64
_MAX_WAITING = 10_000
_MAX_WAITING_BYTES = 64 << 20

_MAX_REQUESTS_PER_PROCESS = 100
_BATCHING_SECONDS = 0.1
# When pycron's own program cannot run, as in an upgrade, a message gets about four minutes.
_TRIES_WITHOUT_PROGRAM = 8


class _Pool:
    """Holds the queues and processes of one kind of message, so no other kind crowds it out."""

    def __init__(self) -> None:
        self.queues: defaultdict[Hashable, Queue] = defaultdict(Queue)
        self.senders: list[Sender] = []

    def forget_finished(self) -> None:
        """Drop the processes that have ended, and the queues that have nothing left to send."""
        self.senders = [sender for sender in self.senders if sender.is_running]
        for target, queue in list(self.queues.items()):
            if len(queue) == 0 and not queue.under_way:
                del self.queues[target]

    def drop_excess(self) -> list[Message]:
        """Drop waiting messages until the pool is within its limits, and return those dropped.

        The fullest queue loses its oldest first, so that one dead target does not cost the others
        their messages. Fullest means in bytes if that limit is passed, and otherwise in messages.
        """
        count = sum(len(queue) for queue in self.queues.values())
        size = sum(queue.size for queue in self.queues.values())
        is_too_big = size > _MAX_WAITING_BYTES
        if count <= _MAX_WAITING and not is_too_big:
            return []
        dropped = []

        def fullness(queue: Queue) -> int:
            return queue.size if is_too_big else len(queue)

        for queue in sorted(self.queues.values(), key=fullness, reverse=True):
            while len(queue) and (count > _MAX_WAITING or size > _MAX_WAITING_BYTES):
                message = queue.drop_oldest()
                count -= 1
                size -= message.delivery.size
                dropped.append(message)
        return dropped

    def due_batches(self, now: float) -> list[list[Queue]]:
        """Return the queues that are due, in batches that can each share one process.

        Requests with the same route (user and proxy) go in one batch, up to a limit. A message for
        a hook or a mailer is a batch by itself. Queues with fewer failed tries come first, so that
        healthy targets are served first when processes are scarce.
        """
        due = [queue for queue in self.queues.values() if queue.is_due(now)]
        due.sort(key=lambda queue: (queue.tries, queue.retry_at))
        batches: list[list[Queue]] = []
        open_batch_by_route: dict[Hashable, list[Queue]] = {}
        for queue in due:
            delivery = queue.peek().delivery
            if not delivery.request:  # a hook or a mailer
                batches.append([queue])
                continue
            batch = open_batch_by_route.get(delivery.route)
            if batch is None or len(batch) == _MAX_REQUESTS_PER_PROCESS:
                batch = []
                batches.append(batch)
                open_batch_by_route[delivery.route] = batch
            batch.append(queue)
        return batches

    def earliest_start(self, route: Hashable) -> float:
        """Return when another process may start for requests with this route.

        Each process that still runs for this route adds to the delay. During the delay more
        requests gather, and they then share one new process. With no delay, each request to a dead
        server would hang in a process of its own, and those would fill the pool.
        """
        running = [sender for sender in self.senders if sender.route == route]
        if not running:
            return 0.0
        newest = running[-1]
        return newest.started_at + _BATCHING_SECONDS * len(running)


class Outbox(Part):
    """Owns every message that waits or is under way, and logs those that fail."""

    def __init__(self, helpers: Helpers, capacity: int, warn: Callable[[str, str], None]) -> None:
        """Start with nothing to send.

        `capacity` is how many child processes, jobs included, the limit on open files allows.
        `warn(key, text)` logs a warning, at most once a minute for each key.
        """
        self.warn = warn
        self._helpers = helpers
        share = max(4, capacity // 8)  # for each pool, so that most are left for jobs
        self._max_processes = min(share, _MAX_PROCESSES)
        # A pool's key is the kind of message, and whether its messages are requests to URLs.
        self._pools: defaultdict[tuple[str, bool], _Pool] = defaultdict(_Pool)
        self._wake_at = NEVER  # when `work` must next run, apart from retries; 0 means at once
        self._retry_at = NEVER  # when to look for retries that are due
        self._is_quiescing = False  # a restart is near, so no process may start

    def send(self, message: Message) -> None:
        """Queue a message. Its first try starts at the loop's next turn."""
        is_request = bool(message.delivery.request)
        self._pools[message.kind, is_request].queues[message.target].add(message)
        self._wake_at = 0

    def deadline(self, now: Now) -> float:
        return min(self._wake_at, self._retry_at)

    def is_sending(self) -> bool:
        """Return whether a try is under way or about to start. A later retry does not count."""
        return self._wake_at != NEVER or not self.is_settled()

    def quiesce(self, is_on: bool) -> None:
        """Start no process while `is_on`, since a restart is near."""
        self._is_quiescing = is_on
        self._wake_at = 0

    def is_settled(self) -> bool:
        """Return True if no try is under way, which makes it safe to restart."""
        senders = (sender for pool in self._pools.values() for sender in pool.senders)
        return not any(sender.is_running for sender in senders)

    def waiting(self) -> Iterator[Message]:
        """Yield the messages that are not under way, each target's in order."""
        for pool in self._pools.values():
            for queue in pool.queues.values():
                yield from queue

    def close(self, deadline: float) -> None:
        """Log how many messages of each kind are left undelivered."""
        left: Counter[str] = Counter()
        for (kind, _), pool in self._pools.items():
            for queue in pool.queues.values():
                left[kind] += len(queue) + (1 if queue.under_way else 0)
        for kind, count in left.items():
            if count:
                self.warn(f"{kind} left", f"stopping with {plural(count, kind)} undelivered")

    def work(self, now: Now) -> None:
        """Enforce the limits, start the tries that are due, and plan when to look again."""
        self._wake_at = NEVER
        for pool in list(self._pools.values()):
            for message in pool.drop_excess():
                self._report_dropped(message)
            pool.forget_finished()
            self._start_senders(pool, now.monotonic)
        queues = (queue for pool in self._pools.values() for queue in pool.queues.values())
        soonest = min((each.retry_at for each in queues if len(each)), default=NEVER)
        # A queue may be due already, yet have to wait for a free process. So look no sooner than
        # the next whole second, or the loop would spin.
        next_second = now.monotonic // 1 + 1
        self._retry_at = max(soonest, next_second)

    def _start_senders(self, pool: _Pool, now: float) -> None:
        """Start a process for each batch of queues that is due, as far as the limits allow."""
        for queues in pool.due_batches(now):
            if self._is_quiescing or len(pool.senders) >= self._max_processes:
                return
            first = queues[0].peek().delivery
            start_at = pool.earliest_start(first.route) if first.request else now
            if start_at > now:
                self._wake_at = min(self._wake_at, start_at)
                continue
            deliveries = [queue.take().delivery for queue in queues]
            on_result = partial(self._record_result, queues)
            pool.senders.append(Sender(self._helpers, deliveries, on_result, now))

    def _record_result(self, queues: list[Queue], index: int, result: Result) -> None:
        """Record how a try ended: the message is delivered, will be retried, or is given up.

        `queues` are the queues whose messages shared one process. The result is for
        `queues[index]`.
        """
        self._wake_at = 0  # the queue is free now, so its next message may start at once
        queue = queues[index]
        message = queue.under_way
        assert message
        if result.failure is None:
            queue.record_success()
            message.on_done(None)
            return
        message.on_failed_try(result.failure)
        kind = message.kind
        job = message.job
        will_retry = queue.record_failure(time.monotonic(), _max_tries(message, result))
        if will_retry:
            text = f"{kind} for {job} not delivered, and will be retried: {result.failure}"
            self.warn(f"{kind} {job} retried", text)
        else:
            self.warn(f"{kind} {job} lost", f"gave up on the {kind} for {job}: {result.failure}")
            message.on_done(result.failure)

    def _report_dropped(self, message: Message) -> None:
        kind = message.kind
        job = message.job
        self.warn(f"{kind} {job} dropped", f"too many {kind}s wait: dropping {job}'s oldest")
        message.on_done("too many were waiting")


def _max_tries(message: Message, result: Result) -> int:
    """Return how many tries a message may have in all, given how its latest one failed.

    The process may have failed before it contacted the target, as can happen while pycron is being
    upgraded. Then allow enough tries to outlast the upgrade. The exception is a message whose own
    limit is one try, which is never retried.
    """
    if result.was_tried or message.max_tries <= 1:
        return message.max_tries
    return max(message.max_tries, _TRIES_WITHOUT_PROGRAM)
