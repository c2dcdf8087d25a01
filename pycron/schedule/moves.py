"""Finds when a slot runs instead, if a job's calendar leaves it out and `if-left-out` is set.

A slot is a time at which a job is due. `step` is 1 to move to a later day, and -1 to an earlier
one. Unless `any_day` is set, a slot moves only to a day from Monday to Friday.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from typing import Literal

from pycron.schedule.calendar import Calendar, LeftOut, Move
from pycron.schedule.cron import Cron
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone, get_zone
from pycron.units import DAY

_FRIDAY = 5
_LAST_MOVE = 7_258_118_400  # the year 2200; an interval that ends later counts as endless


def find_moves(
    schedule: Schedule, calendar: Calendar, zone: Zone, step: Literal[1, -1], *, any_day: bool
) -> Iterator[Move]:
    """Yield a `Move` for each left-out slot that can run on an allowed day, in order.

    A slot never moves onto or past another slot. So only one slot of each left-out interval can
    move: the last when moving later, and the first when moving earlier.
    """
    for interval in calendar.intervals:
        if interval.rule not in ("skip-on", "only-on"):
            continue
        slot = _outermost_slot(schedule, interval, step)
        if slot is None:
            continue
        run_time = _nearest_allowed(_wall_time(schedule, slot, zone), calendar, zone, step, any_day)
        if run_time is None:
            continue
        earlier, later = sorted((slot, run_time))
        meets_no_other_slot = schedule.count(earlier - 1, later) == 1
        if meets_no_other_slot:
            yield Move(slot, run_time)


def _outermost_slot(schedule: Schedule, interval: LeftOut, step: int) -> int | None:
    """Return the interval's last slot when moving later, and its first when moving earlier.

    Return None if the interval has no slot, or if the last slot is wanted and it never ends.
    """
    before = max(0, interval.first - 1)
    first = schedule.next_after(before)
    if first is None or first > interval.last:
        return None
    if step < 0:
        return first
    return None if interval.last > _LAST_MOVE else schedule.latest(before, interval.last)


def _wall_time(schedule: Schedule, slot: int, zone: Zone) -> datetime:
    """Return the local time that a slot was meant for, even if daylight saving skipped that.

    A job for 02:30 fires at 03:00 on the day that skips 02:30, but should move to 02:30.
    """
    change = zone.change_near(slot // DAY)
    is_at_jump_forward = slot == change.at and change.before < change.after
    if is_at_jump_forward and isinstance(schedule, Cron):
        # Find the skipped time by evaluating the expression on a clock that never jumps, UTC.
        utc = get_zone("UTC")
        fields = schedule.seconds, schedule.minutes, schedule.hours, schedule.days
        without_jumps = Cron(*fields, utc, schedule.is_fixed_time)
        first_skipped_time = slot + change.before  # on the wall clock
        meant = without_jumps.next_after(first_skipped_time - 1)
        if meant and schedule.is_fixed_time:
            return utc.local(meant).replace(tzinfo=None)
    return zone.local(slot).replace(tzinfo=None)


def _nearest_allowed(
    wall: datetime, calendar: Calendar, zone: Zone, step: int, any_day: bool
) -> int | None:
    """Step day by day from the local time `wall`, and return the first instant that is allowed.

    `step` is 1 to go forward and -1 to go back. Weekends are passed over unless `any_day` is set.
    Return None if the calendar leaves out all the time in that direction.
    """
    for days in count(step, step):
        moment = wall + timedelta(days)
        at = int(zone.instant_of(moment))
        interval = calendar.at(at)
        if interval:
            far_end = interval.last if step > 0 else interval.first
            is_endless = not 0 < far_end < _LAST_MOVE
            if is_endless:
                break
        elif any_day or moment.isoweekday() <= _FRIDAY:
            return at
    return None
