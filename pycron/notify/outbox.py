"""Delivering messages through short-lived children, with retries. None waits for a dead server."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

from pycron.clock import NEVER, Now
from pycron.errors import PycronError
from pycron.model.output import STDOUT
from pycron.model.process import Exit
from pycron.notify.backlog import Message, Queue, excess
from pycron.process.capture import Capture, failure_of
from pycron.process.supervisor import Child, Supervisor
from pycron.runtime.part import EverySecond
from pycron.text import decode, plural

_TIMEOUT = 30
_LONGEST_WAIT = 600
_KILL_AFTER = 1.0
# When pycron's own program cannot run, as in an upgrade, a message gets about four minutes.
_TRIES_WITHOUT_PROGRAM = 8
_TRIES_BEFORE_SCOUT = 2
_TRIES_ASIDE = 8  # it may only have met a rate limit

_MAX_CARRIERS = 64  # of each pool
_MAX_STARTING, _STARTING_SECONDS = 8, 0.25  # one that takes longer is waiting, not working
_GIVES_WAY_AFTER = 5.0
_MAX_REQUESTS = 100  # for one process
# Each process on a route holds the next back this much longer, so that requests gather.
_GATHER_SECONDS = 0.1


class _Carrier:
    """A process, and the queues whose first messages it has yet to answer for."""

    child: Child

    def __init__(self, queues: list[Queue], now: float) -> None:
        self.queues = dict(enumerate(queues))
        self.route = queues[0].current.delivery.route
        self.started_at = now
        self.capture = Capture()
        self.unread = b""


class Outbox(EverySecond):
    """Hooks, mailers and each kind of request have a bounded pool of processes of their own."""

    def __init__(self, supervisor: Supervisor, warn: Callable[[str, str], None]) -> None:
        super().__init__(self._deliver)
        self._supervisor, self.warn = supervisor, warn
        # Jobs need descriptors too.
        self._pool_size = max(4, min(_MAX_CARRIERS, supervisor.capacity // 8))
        self._queues: dict[Hashable, Queue] = {}
        self._pools: dict[tuple[str, bool], list[_Carrier]] = {}
        self._look_at = NEVER

    def send(self, message: Message) -> None:
        queue = self._queues.setdefault(message.queue or message.address, Queue())
        queue.messages.append(message)
        if message.queue and queue.tries > _TRIES_BEFORE_SCOUT and not queue.is_under_way:
            if queue.next_try:  # news does not sit out a long wait, nor use up the first's tries
                queue.tries -= 1
            queue.next_try, queue.scouted = 0, len(queue.messages) - 2
        self._look_at = 0

    def deadline(self, now: Now) -> float:
        return min(self._look_at, self._due)

    def is_sending(self) -> bool:
        return self._look_at != NEVER or any(self._pools.values())

    def close(self, deadline: float) -> None:
        left = Counter(m.address.kind for queue in self._queues.values() for m in queue.messages)
        for kind, count in left.items():
            self.warn(f"{kind} left", f"stopping with {plural(count, kind)} undelivered")

    def _deliver(self) -> None:
        self._look_at, now = NEVER, time.monotonic()
        for queue, message in excess(self._queues.values()):
            kind, job, _ = message.address
            self.warn(f"{kind} {job} dropped", f"too many {kind}s wait: dropping {job}'s oldest")
            queue.remove(message, "too many were waiting")
        due: dict[tuple[str, bool], list[Queue]] = {}
        for address, queue in list(self._queues.items()):
            if not queue.messages:
                del self._queues[address]
            elif (queue.scout or now >= queue.next_try) and not queue.is_under_way:
                is_request = bool(queue.current.delivery.request)
                due.setdefault((queue.current.address.kind, is_request), []).append(queue)
        for pool in self._pools.values():
            for carrier in pool:
                if now >= carrier.started_at + _TIMEOUT:
                    self._supervisor.end(carrier.child, _KILL_AFTER)
        for key, queues in due.items():
            self._fill(self._pools.setdefault(key, []), queues, now)

    def _fill(self, pool: list[_Carrier], due: list[Queue], now: float) -> None:
        """First tries go first, and a quarter of the pool is kept for those on an idle route."""
        by_route: dict[Hashable, list[Queue]] = {}
        for queue in sorted(due, key=lambda queue: (queue.tries, queue.next_try)):
            by_route.setdefault(queue.current.delivery.route, []).append(queue)
        busy = Counter(carrier.route for carrier in pool)
        while by_route:
            route = min(by_route, key=lambda route: (by_route[route][0].tries, busy[route]))
            queues = by_route.pop(route)
            is_request = bool(queues[0].current.delivery.request)
            is_favoured = not (queues[0].tries or busy[route])
            if len(pool) >= (self._pool_size if is_favoured else self._pool_size * 3 // 4):
                if is_favoured:
                    others = sum(not (q[0].tries or busy[way]) for way, q in by_route.items())
                    self._make_room(pool, 1 + others, now)
                return
            if (start_at := _earliest_start(pool, route if is_request else None)) > now:
                self._look_at = min(self._look_at, start_at)
                if is_request:
                    continue
                return
            count = _MAX_REQUESTS if is_request else 1
            self._start(pool, _Carrier(queues[:count], now))
            busy[route] += 1
            if queues[count:]:
                by_route[route] = queues[count:]

    def _make_room(self, pool: list[_Carrier], places: int, now: float) -> None:
        for carrier in pool[:places]:
            if now >= carrier.started_at + _GIVES_WAY_AFTER:
                self._supervisor.end(carrier.child, _KILL_AFTER)

    def _start(self, pool: list[_Carrier], carrier: _Carrier) -> None:
        deliveries = [queue.current.delivery for queue in carrier.queues.values()]
        requests = b"".join(delivery.request for delivery in deliveries)
        on_output = partial(self._heard, carrier) if requests else carrier.capture.add
        try:
            process = deliveries[0].describe()
            process = process._replace(stdin=process.stdin + requests, nice=10)
            on_exit = partial(self._ended, pool, carrier)
            carrier.child = self._supervisor.start(process, on_output, on_exit)
        except (OSError, PycronError, ImportError, ValueError) as error:
            if isinstance(error, ImportError):  # or Python remembers its folders as missing
                sys.path_importer_cache.clear()  # invalidate_caches has imports of its own
            cause = getattr(error, "strerror", None) or error
            for queue in carrier.queues.values():
                self._settle(queue, f"it could not be started: {cause}", was_tried=False)
            return
        pool.append(carrier)
        for queue in carrier.queues.values():
            queue.is_under_way = True

    def _heard(self, carrier: _Carrier, stream: int, data: bytes) -> None:
        """Each answer is a line: the request's number, and why it failed, if it did."""
        if stream != STDOUT:
            carrier.capture.add(stream, data)
            return
        *lines, carrier.unread = (carrier.unread + data).split(b"\n")
        for line in lines:
            number, _, failure = decode(line).partition(" ")
            if number.isdecimal() and (queue := carrier.queues.pop(int(number), None)):
                self._settle(queue, failure or None)

    def _ended(self, pool: list[_Carrier], carrier: _Carrier, ending: Exit) -> None:
        pool.remove(carrier)
        del carrier.child  # they hold each other, and the collector comes seldom
        self._look_at, seconds = 0, time.monotonic() - carrier.started_at
        failure = failure_of(ending, carrier.capture.tail)
        if is_late := bool(failure and ending.code is None and seconds >= _GIVES_WAY_AFTER):
            failure = f"no answer in {seconds:.0f}s"
        for queue in carrier.queues.values():
            if queue.current.delivery.request:
                self._settle(queue, failure or "there was no answer", was_tried=is_late)
            else:
                self._settle(queue, failure)

    def _settle(self, queue: Queue, failure: str | None, *, was_tried: bool = True) -> None:
        message, self._look_at = queue.current, 0
        (kind, job, _), max_tries = message.address, message.max_tries
        if max_tries > 1 and not was_tried:
            max_tries = max(max_tries, _TRIES_WITHOUT_PROGRAM)
        queue.is_under_way = False
        if failure:
            message.when_failed(failure)
        if queue.scout:
            queue.scout = None
            if not failure:  # so the target works, and the first message steps aside
                queue.remove(message, None)
                self.send(queue.take_first()._replace(queue=None, max_tries=_TRIES_ASIDE))
            return
        queue.tries += 1
        if failure and queue.tries < max_tries:
            if was_tried and queue.tries >= _TRIES_BEFORE_SCOUT:
                queue.pick_scout()
            queue.next_try = time.monotonic() + min(2.0 ** min(queue.tries, 20), _LONGEST_WAIT)
            news = f"{kind} for {job} not delivered, and will be retried: {failure}"
            self.warn(f"{kind} {job} retried", news)
            return
        if failure:
            self.warn(f"{kind} {job} lost", f"gave up on the {kind} for {job}: {failure}")
        queue.remove(message, failure)


def _earliest_start(pool: list[_Carrier], shared_route: Hashable) -> float:
    """A burst must not swamp the machine."""
    earliest = 0.0
    if len(pool) >= _MAX_STARTING:
        earliest = pool[-_MAX_STARTING].started_at + _STARTING_SECONDS
    if ahead := [carrier for carrier in pool if carrier.route == shared_route]:
        earliest = max(earliest, ahead[-1].started_at + _GATHER_SECONDS * len(ahead))
    return earliest
