"""Gathering a storm of alerts, so that each URL gets the first at once and then one a minute."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.notify.wording import Body

_SECONDS = 60


class Letter(NamedTuple):
    """One alert for one target."""

    key: str  # in the journal
    job: Job  # whose target it is
    channel: int
    body: Body


class _Storm(NamedTuple):
    until: float
    held: list[Letter]
    first: Letter | None = None


class Storms:
    def __init__(self, send: Callable[[Hashable, list[Letter]], None]) -> None:
        self._send = send
        self._storms: dict[Hashable, _Storm] = {}

    def add(self, target: Hashable, letter: Letter, now: float) -> None:
        storm = self._storms.get(target)
        if storm is None:
            self._storms[target] = _Storm(now + _SECONDS, [], letter)
        elif storm.first and not storm.held and _ends(letter.body, storm.first.body):
            self._storms[target] = storm._replace(first=None)
        else:
            storm.held.append(letter)
            return
        self._send(target, [letter])

    def release(self, now: float, *, everything: bool = False) -> None:
        for target, storm in list(self._storms.items()):
            if everything or now >= storm.until:
                del self._storms[target]
                if storm.held:
                    self._storms[target] = _Storm(now + _SECONDS, [])
                    self._send(target, storm.held)


def _ends(news: Body, first: Body) -> bool:
    """One alert and its recovery are no storm."""
    return bool(news["event"] == AlertEvent.RECOVERY and news["job"] == first["job"])
