"""Says whether a slot, which is one time that a job was due, leaves any work undone.

A slot that ends without being done is owed, unless its reason is in `EXCUSES`.
"""

from enum import StrEnum

from pycron.model.reason import Reason, Why


class Standing(StrEnum):
    """Whether a slot's work is done, and if not, whether it is still wanted."""

    OPEN = "open"  # waiting or running
    DONE = "done"  # it succeeded, or had nothing to do
    EXCUSED = "excused"  # somebody chose that it should not run
    OWED = "owed"
    SETTLED = "settled"  # not done, but no longer owed: a later slot is done, or it was let go


LEFT_OUT = (Why.BEFORE_STARTS, Why.AFTER_ENDS, Why.SKIP_ON, Why.ONLY_ON, Why.CALENDAR_UNREAD)
# The job's own earlier run was still going, or a later one replaced it. That run is judged instead.
OVERLAPS = (
    Why.STILL_RUNNING,
    Why.STILL_WAITING,
    Why.ALREADY_QUEUED,
    Why.STILL_UNTAGGED,
    Why.LATER_SLOT,
    Why.TOO_MANY_RUNS,
    Why.REPLACED,
)
# This list is complete. A new reason leaves its slot owed, unless it is added here.
EXCUSES = frozenset(
    [
        *(Why.PAUSED, Why.ALL_PAUSED, Why.DISABLED, Why.REMOVED),
        *(*LEFT_OUT, Why.INITIAL_DELAY, Why.RERUN_ONLY),
        *(Why.RESCHEDULED, Why.DOWN_AND_RESCHEDULED),
        *OVERLAPS,
        *(Why.STOPPED_BY, Why.OVERLAP_ABOVE, Why.NOTHING_FAILED, Why.NOT_JOINED),
    ]
)
# The slot may have run, so pycron never suggests running it again.
UNKNOWN_OUTCOMES = (Why.UNRECORDED, Why.LOST_BY_REDIS, Why.FORGOTTEN, Why.SURVIVED)
UNMET_NEEDS = (Why.NEED_UNMET, Why.NEED_IDLE, Why.NEED_TOO_LATE)


def is_excuse(reason: Reason | None) -> bool:
    """Return whether this reason for not running is an excuse, and so leaves nothing owed."""
    return reason is not None and reason.why in EXCUSES
