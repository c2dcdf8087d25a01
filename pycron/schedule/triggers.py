"""Defines `Schedule`, and every kind of schedule other than a cron expression.

A slot is a time at which a schedule fires, in Unix seconds.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

# In the year 9000. Dates end at 9999, and the search for a next slot needs room.
_HORIZON = 222_000_000_000


class Schedule:
    """Says when a job is due. This base class never fires by the clock."""

    __slots__ = ()

    @property
    def is_fixed_time(self) -> bool:
        """Tell whether it names times of day, as `30 2 * * *` does and `*/5 * * * *` does not.

        Such a job runs once even if a clock change skips or repeats its time.
        """
        return False

    def next_after(self, instant: int) -> int | None:
        """Return the first slot after the instant, or None if there is none."""
        return None

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until]. A subclass with more than one slot overrides this."""
        first = self.next_after(after)
        return int(first is not None and first <= until)

    def times_after(self, instant: int) -> Iterator[int]:
        """Yield every slot after the instant, in order."""
        slot = self.next_after(instant)
        while slot is not None and slot < _HORIZON:
            yield slot
            slot = self.next_after(slot)

    def latest(self, after: int, until: int) -> int | None:
        """Return the last slot in (after, until], or None if there is none.

        A schedule can only search forwards, so this bisects the range with `next_after`.
        """
        found = None
        ceiling = until  # there is no slot in (ceiling, until]
        while after < ceiling:
            middle = (after + ceiling) // 2
            slot = self.next_after(middle)
            if slot is not None and slot <= until:
                found = slot
                after = slot
            else:
                ceiling = middle
        return found


class Every(Schedule):
    """Fires at each multiple of the period since the epoch, or since `start` (`@every`)."""

    __slots__ = ("period", "start")

    def __init__(self, period: int, start: int = 0) -> None:
        self.period = period
        self.start = start

    def next_after(self, instant: int) -> int:
        """Return the first slot after the instant. `start` is the very first."""
        since_last_slot = (instant - self.start) % self.period
        return max(self.start, instant - since_last_slot + self.period)

    def count(self, after: int, until: int) -> int:
        return max(0, (until - self.next_after(after)) // self.period + 1)


class At(Schedule):
    """Fires once, at one instant (`@at`)."""

    __slots__ = ("instant",)

    def __init__(self, instant: int) -> None:
        self.instant = instant

    @property
    def is_fixed_time(self) -> bool:
        return True

    def next_after(self, instant: int) -> int | None:
        return self.instant if instant < self.instant else None


class Delay(Schedule):
    """Starts a job some seconds after its previous run ends (`@delay`)."""

    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class After(Schedule):
    """Starts a job when the named jobs have ended (`@after`)."""

    __slots__ = ("jobs",)

    def __init__(self, *jobs: str) -> None:
        self.jobs = jobs


class Shared(Schedule):
    """The slots that several schedules have in common."""

    __slots__ = ("_schedules",)
    _MOST_LEAPS = 2000
    _MOST_COUNTED = 2000

    def __init__(self, schedules: Sequence[Schedule]) -> None:
        self._schedules = schedules

    def next_after(self, instant: int) -> int | None:
        """Return the next slot that all the schedules have, or None after `_MOST_LEAPS` tries.

        Each try asks every schedule for its next slot. If the answers differ, no shared slot can
        come before the latest answer, so the next try starts just before that.
        """
        for _ in range(self._MOST_LEAPS):
            slots = {schedule.next_after(instant) for schedule in self._schedules}
            if None in slots:
                return None
            if len(slots) == 1:
                return slots.pop()
            instant = max(filter(None, slots)) - 1
        return None

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until]. Above `_MOST_COUNTED`, the result is an estimate.

        Each slot must be searched for, which is slow. So only the first `_MOST_COUNTED` are found,
        and the rest are assumed to come at the same rate.
        """
        in_range = takewhile(lambda slot: slot <= until, self.times_after(after))
        visited = list(islice(in_range, self._MOST_COUNTED))
        if len(visited) < self._MOST_COUNTED:
            return len(visited)
        return round(len(visited) * (until - after) / (visited[-1] - after))


class Without(Schedule):
    """All the slots of a schedule but one, such as one that has already run ahead of its time."""

    __slots__ = ("_schedule", "_slot")

    def __init__(self, schedule: Schedule, slot: int) -> None:
        self._schedule = schedule
        self._slot = slot

    @property
    def is_fixed_time(self) -> bool:
        return self._schedule.is_fixed_time

    def next_after(self, instant: int) -> int | None:
        slot = self._schedule.next_after(instant)
        return self._schedule.next_after(self._slot) if slot == self._slot else slot

    def count(self, after: int, until: int) -> int:
        """Count the slots in (after, until] on each side of the one that is left out."""
        earlier = after, min(until, self._slot - 1)
        later = max(after, self._slot), until
        return sum(
            self._schedule.count(start, end) for start, end in (earlier, later) if start < end
        )


class Reboot(Schedule):
    """Starts a job when the scheduler starts (`@reboot`)."""

    __slots__ = ()


class Manual(Schedule):
    """Starts a job only when it is triggered (`@manual`)."""

    __slots__ = ()


class Never(Schedule):
    """Never fires. It comes from an expression with a field that another cron reads as empty."""

    __slots__ = ()


def aligned_to_delay_end(schedule: Schedule, delay_end: int) -> Schedule:
    """Return the schedule, with an `@every` counted from the end of its job's `initial-delay`.

    `delay_end` is 0 for a job with no such delay. No other kind of schedule is changed.
    """
    if delay_end and isinstance(schedule, Every):
        return Every(schedule.period, start=delay_end)
    return schedule


def shared_schedule(schedules: list[Schedule]) -> Schedule:
    """Return the slots that these have in common, as for an `@after` job with several parents."""
    # Jobs with the same schedule mostly share one object, and then no search is needed.
    distinct = list({id(schedule): schedule for schedule in schedules}.values())
    return distinct[0] if len(distinct) == 1 else Shared(distinct)
