"""Where decisions are made: right here, or in agreement with other nodes through Redis."""

from collections.abc import Sequence
from typing import Protocol

from pycron.clock import NEVER, Now, read_clocks, read_time_asleep
from pycron.core.actions import Decision
from pycron.core.clock_watch import ClockWatch
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.journal.restart import Recovered
from pycron.model.concern import Fault
from pycron.model.history import Note
from pycron.model.output import Chunk, Trim


class Backend(Protocol):
    """Takes events to the core, which holds the scheduling rules, and gives back its decisions."""

    fault: str | None  # why jobs may not be running, such as Redis being out of reach

    @property
    def lease_end(self) -> float:
        """Return when other nodes may take this one for dead. For a lone scheduler, never."""

    @property
    def displacement(self) -> Fault | None:
        """Return a fault while another node's crontab keeps all of this one's jobs from running."""

    def last_beats(self) -> dict[str, float]:
        """Return the time of each live node's last heartbeat, by its token."""

    def exchange(self, events: list[Event]) -> list[Decision]:
        """Take these events, and give back whatever has been decided. It never blocks."""

    def deadline(self, now: Now) -> float:
        """Return the monotonic time by which `exchange` must be called again."""

    def share(self, output: Sequence[Chunk | Trim]) -> None:
        """Send runs' output to the other nodes, if there are any."""

    def share_note(self, note: Note) -> None:
        """Tell the other nodes of one of this scheduler's events, if it concerns them."""

    def restate(self) -> None:
        """Make the next decision carry the whole state, since the journal is new and empty."""

    def freeze(self, timeout: float) -> bool:
        """Decide all that has been sent, and then no more. Return whether that was done in time."""

    def thaw(self) -> None:
        """Go on deciding after a `freeze`."""

    def close(self, deadline: float) -> list[Decision]:
        """Return the last decisions, waiting no longer than this monotonic time."""


class LocalBackend:
    """The backend of a scheduler on its own, which calls the core directly."""

    fault: str | None = None
    displacement: Fault | None = None
    lease_end = NEVER

    def __init__(self, scheduler: Scheduler, recovered: Recovered) -> None:
        self._scheduler = scheduler
        scheduler.state.absorb(recovered.records)
        scheduler.state.next_id = recovered.next_id
        self._clock = ClockWatch(read_clocks(), read_time_asleep)
        self._must_send_whole_state = False  # true from `restate` until the next `exchange`

    def last_beats(self) -> dict[str, float]:
        return {}

    def exchange(self, events: list[Event]) -> list[Decision]:
        """Ask the core to decide on these events and on whatever is due, and return the result.

        If the wall clock has jumped, the core is told that first. A decision holds the records that
        changed, for the journal, and the actions to carry out.
        """
        now = read_clocks()
        state = self._scheduler.state
        clock_steps = self._clock.check(now)
        actions = self._scheduler.handle([*clock_steps, *events], now)
        decision = Decision(
            records=state.changes(),
            actions=actions,
            claimed_through=self._scheduler.claimed_through,
        )
        decisions = [decision]
        state.commit()  # so that the next `changes` starts from here
        if self._must_send_whole_state:  # since the journal is new and empty
            self._must_send_whole_state = False
            decisions.append(Decision(records=state.everything()))
        return decisions

    def deadline(self, now: Now) -> float:
        if self._must_send_whole_state or self._clock.has_stepped(now):
            return 0
        return now.monotonic_of(self._scheduler.deadline())

    def share(self, output: Sequence[Chunk | Trim]) -> None:
        pass

    def share_note(self, note: Note) -> None:
        pass

    def restate(self) -> None:
        self._must_send_whole_state = True

    def freeze(self, timeout: float) -> bool:
        return True

    def thaw(self) -> None:
        pass

    def close(self, deadline: float) -> list[Decision]:
        return []
