"""What the core asks for. Its records must be stored before any of these is carried out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pycron.core.events import Ended
from pycron.model.job import Job
from pycron.model.output import Chunk, Trim
from pycron.model.run import Run, Standing


class Start(NamedTuple):
    run: Run
    job: Job
    overlapping: int = 0


class Stop(NamedTuple):
    run: int
    verdict: str
    reason: str

    def as_ending(self, job: Job, at: float) -> Ended:
        return Ended(run=self.run, job=job, at=at, verdict=self.verdict, reason=self.reason)


class Waiting(NamedTuple):
    """A run has begun to wait."""

    run: Run


class Report(NamedTuple):
    """A run has reached its last state, or a stretch of slots that did not run has begun."""

    run: Run
    job: Job | None


class Alert(NamedTuple):
    event: str
    run: Run
    job: Job
    failures: int = 0
    tail: bytes = b""


class Announce(NamedTuple):
    text: str
    level: str = "warning"


class Reply(NamedTuple):
    ticket: int
    body: dict[str, Any]


class WantTasks(NamedTuple):
    """The queue has room for more of the inbox."""

    shared: bool


class Admitted(NamedTuple):
    """Every task taken so far is recorded, so the inbox can be read."""

    shared: bool


class Drained(NamedTuple):
    """No `Start` comes after this."""


Action = Start | Stop | Waiting | Report | Alert | Announce | Reply | WantTasks | Admitted | Drained


class Decision(NamedTuple):
    """Records for the journal, and the actions that follow them."""

    runs: Sequence[Run] = ()
    standings: Sequence[Standing] = ()
    actions: Sequence[Action] = ()
    output: Sequence[Chunk | Trim] = ()  # from other nodes
    facts: Mapping[str, Any] = {}
