"""Where a left-out slot runs under `if-left-out`: a function of the schedule and the calendar.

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
_LAST_MOVE = 7_258_118_400  # the year 2200, where the dates that can be written end


def find_moves(
    schedule: Schedule, calendar: Calendar, zone: Zone, step: Literal[1, -1], *, any_day: bool
) -> Iterator[Move]:
    """Yield each slot that moves, in order. It goes `step` days at a time.

    No slot reaches its neighbour, so slots keep their order. It follows that only one slot of
    each left-out interval can get out of it: the one at the end that it leaves by.
    """
    for interval in calendar.intervals:
        if interval.rule not in ("skip-on", "only-on"):
            continue
        slot = _outermost_slot(schedule, interval, step)
        if slot is None:
            continue
        at = _nearest_allowed(_wall_time(schedule, slot, zone), calendar, zone, step, any_day)
        if at is not None and schedule.count(min(slot, at) - 1, max(slot, at)) == 1:
            yield Move(slot, at)


def _outermost_slot(schedule: Schedule, interval: LeftOut, step: int) -> int | None:
    """Return the interval's last slot when moving later, and its first when moving earlier."""
    before = max(0, interval.first - 1)
    first = schedule.next_after(before)
    if first is None or first > interval.last:
        return None
    if step < 0:
        return first
    return None if interval.last > _LAST_MOVE else schedule.latest(before, interval.last)


def _wall_time(schedule: Schedule, slot: int, zone: Zone) -> datetime:
    """Return the local time that a slot was meant for, even if daylight saving skipped that."""
    change = zone.change_near(slot // DAY)
    if slot == change.at and change.before < change.after and isinstance(schedule, Cron):
        utc = get_zone("UTC")
        fields = schedule.seconds, schedule.minutes, schedule.hours, schedule.days
        meant = Cron(*fields, utc, schedule.fixed).next_after(slot + change.before - 1)
        if meant and schedule.fixed:
            return utc.local(meant).replace(tzinfo=None)
    return zone.local(slot).replace(tzinfo=None)


def _nearest_allowed(
    wall: datetime, calendar: Calendar, zone: Zone, step: int, any_day: bool
) -> int | None:
    """Return that time of day on the nearest day in one direction that the calendar allows."""
    for days in count(step, step):
        moment = wall + timedelta(days)
        at = int(zone.instant_of(moment))
        interval = calendar.at(at)
        if not interval and (any_day or moment.isoweekday() <= _FRIDAY):
            return at
        if interval and not 0 < (interval.last if step > 0 else interval.first) < _LAST_MOVE:
            break
    return None
