"""Explains why a job does not run at a time that its calendar, such as `skip-on`, leaves out."""

from pycron.model.reason import Reason, Why
from pycron.schedule.calendar import LeftOut


def why_left_out(interval: LeftOut) -> Reason:
    """Return the reason to record for a slot in this interval, by the rule that made it."""
    match interval.rule:
        case "starts":
            return Why.BEFORE_STARTS(at=interval.source)
        case "ends":
            return Why.AFTER_ENDS(at=interval.source)
        case "skip-on":
            return Why.SKIP_ON(file=interval.source, event=interval.event)
        case "only-on":
            return Why.ONLY_ON(file=interval.source)
        case "unread":
            return Why.CALENDAR_UNREAD(file=interval.source)
