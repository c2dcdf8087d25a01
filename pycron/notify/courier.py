"""Delivering messages through a few short-lived children, with retries."""

import itertools
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pycron.core.events import Ended
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.run import RUNNING, TIMED_OUT, Run
from pycron.process.supervisor import Child, Supervisor
from pycron.text import decode

TIMEOUT = 30
MAX_WAITING = 1000
_MAX_WAITING_BYTES = 16 << 20
_AT_ONCE = 4
_LONGEST_WAIT = 600
helper_ids = itertools.count(-1, -1)


class Parcel(NamedTuple):
    """Parcels of one lane go in order, so that a recovery never overtakes its failure."""

    lane: tuple[str, str, int]  # kind, job, channel
    carrier: Job
    max_tries: int
    when_done: Callable[[], None] = lambda: None


class _Lane:
    def __init__(self) -> None:
        self.parcels: deque[Parcel] = deque()
        self.tries = 0
        self.not_before = 0.0
        self.child: Child | None = None


def failure_of(ended: Ended) -> str | None:
    if ended.exit_code == 0 and not ended.verdict:
        return None
    last_line = decode(ended.tail).strip().rpartition("\n")[2][:200]
    return ended.reason or last_line or f"exit {ended.exit_code}"


class Courier:
    def __init__(self, supervisor: Supervisor, token: str, warn: Callable[[str, str], None]):
        self._supervisor, self._token, self._warn = supervisor, token, warn
        self._lanes: dict[tuple[str, str, int], _Lane] = {}
        self._busy: Counter[str] = Counter()
        self._waiting: Counter[str] = Counter()
        self._waiting_bytes: Counter[str] = Counter()
        self._has_news = False

    @property
    def is_busy(self) -> bool:
        return self._has_news or self._busy.total() > 0

    def send(self, parcel: Parcel) -> None:
        kind = parcel.lane[0]
        if self._waiting[kind] >= MAX_WAITING or self._waiting_bytes[kind] > _MAX_WAITING_BYTES:
            fullest = max((key for key in self._lanes if key[0] == kind), key=self._length)
            self._warn(f"{kind} overflow", f"too many undelivered {kind}s; dropping old ones")
            lane = self._lanes[fullest]
            if len(lane.parcels) <= bool(lane.child):
                parcel.when_done()
                return
            self._remove(lane, 1 if lane.child else 0)
        self._lanes.setdefault(parcel.lane, _Lane()).parcels.append(parcel)
        self._waiting[kind] += 1
        self._waiting_bytes[kind] += len(parcel.carrier.stdin or "")
        self._has_news = True

    def work(self, *, on_tick: bool) -> None:
        if not (self._has_news or on_tick):
            return
        self._has_news, now = False, time.monotonic()
        for key, lane in list(self._lanes.items()):
            if not lane.parcels:
                del self._lanes[key]
            elif lane.child and now >= lane.not_before:
                self._supervisor.stop(lane.child.run.id, TIMED_OUT, f"no answer in {TIMEOUT}s")
            elif not lane.child and now >= lane.not_before and self._busy[key[0]] < _AT_ONCE:
                self._lanes[key] = self._lanes.pop(key)  # to the back, so that all get a turn
                self._start(lane, now)

    def _length(self, key: tuple[str, str, int]) -> int:
        return len(self._lanes[key].parcels)

    def _start(self, lane: _Lane, now: float) -> None:
        parcel = lane.parcels[0]
        run = Run(next(helper_ids), parcel.carrier.name, RUNNING, 0, owner=self._token)
        try:
            lane.child = self._supervisor.start(run, parcel.carrier, {}, partial(self._ended, lane))
        except (OSError, PycronError) as error:
            self._settle(lane, f"it could not be started: {getattr(error, 'strerror', error)}")
            return
        lane.child.is_logged = False
        lane.not_before = now + TIMEOUT
        self._busy[parcel.lane[0]] += 1

    def _ended(self, lane: _Lane, ended: Ended, _: Child) -> None:
        lane.child = None
        self._busy[lane.parcels[0].lane[0]] -= 1
        self._settle(lane, failure_of(ended))

    def _settle(self, lane: _Lane, failure: str | None) -> None:
        parcel, self._has_news = lane.parcels[0], True
        kind, job, _ = parcel.lane
        lane.tries += 1
        if failure and lane.tries < parcel.max_tries:
            lane.not_before = time.monotonic() + min(2.0 ** min(lane.tries, 20), _LONGEST_WAIT)
            self._warn(kind, f"{kind} for {job} not delivered, and will be retried: {failure}")
            return
        if failure:
            self._warn(f"{kind} lost", f"gave up on the {kind} for {job}: {failure}")
        lane.tries, lane.not_before = 0, 0.0
        self._remove(lane, 0)

    def _remove(self, lane: _Lane, index: int) -> None:
        parcel = lane.parcels[index]
        del lane.parcels[index]
        self._waiting[parcel.lane[0]] -= 1
        self._waiting_bytes[parcel.lane[0]] -= len(parcel.carrier.stdin or "")
        parcel.when_done()
