"""Working out whether a slot that pycron 0.1 or 0.2 stored left any work undone.

Those releases stored how a slot ended, but not what that meant. A slot is one time at which a job
was due, and it has a share for each shard or node. A share that did not succeed is a shortfall. A
shortfall is excused if somebody chose that it should not run, as with a pause. Any other
shortfall's work is owed, unless the share ran and found nothing to do.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from pycron.model.history import FAILURE_VERBS
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILURES, KILLED, OPEN, SKIPPED, SUCCEEDED, Run, RunState
from pycron.model.slot import Slot
from pycron.model.standing import is_excuse

# 0.2's words for how an earlier job of a pipeline had left its work undone.
MISHAPS = {**FAILURE_VERBS, RunState.MISSED: "missed this slot"}
# The excuses that 0.1 gave. 0.1 had no codes for reasons, and stored only their words. Those words
# are still the same today.
_UNCODED_EXCUSES = (
    *(Why.PAUSED, Why.INITIAL_DELAY, Why.DOWN_AND_RESCHEDULED, Why.REMOVED, Why.DISABLED),
    *(Why.STILL_RUNNING, Why.STILL_WAITING, Why.ALREADY_QUEUED, Why.STILL_UNTAGGED),
    *(Why.LATER_SLOT, Why.TOO_MANY_RUNS, Why.REPLACED),
)


class Shares(NamedTuple):
    """How many of a slot's shares ended with their work owed, and how many were excused."""

    owed: int
    excused: int


def convert_slot(slot: Slot, runs: Iterable[Run]) -> Slot:
    """Return an old slot with the fields that it lacks filled in, from its outcome and its runs.

    The new fields say whether the slot started, and how many of its shares succeeded, are owed or
    were excused. `runs` need not have all of this slot's runs, and may include runs of other slots.
    """
    if slot.reason:  # it was skipped or missed, and had no runs
        return slot._replace(reason=convert_reason(slot.reason))
    own = [run for run in runs if run.slot == slot.id]
    last_attempts = [run for run in own if run.state not in OPEN and run.retry_at is None]
    has_started = (
        slot.outcome in (SUCCEEDED, *FAILURES)
        or any(state in FAILURES for state in slot.shortfalls or ())
        or any(run.started_at is not None or run.attempt > 1 for run in own)
    )
    has_excuse = any(is_old_excuse(run.reason) for run in last_attempts)
    has_success = slot.outcome is SUCCEEDED or any(run.state is SUCCEEDED for run in last_attempts)
    shares = count_shares(slot.outcome, slot.shortfalls, has_started, has_excuse)
    return slot._replace(
        successes=int(has_success),
        owed_shares=shares.owed,
        excused_shares=shares.excused,
        has_started=has_started,
    )


def count_shares(
    outcome: str | None, shortfalls: Mapping[str, int] | None, has_started: bool, has_excuse: bool
) -> Shares:
    """Count how many of a slot's shortfalls are owed, and how many are excused.

    `shortfalls` has the number of shortfalls in each state. `has_excuse` says that a run's reason
    was an excuse.
    """
    if not shortfalls and outcome and outcome != SUCCEEDED:
        shortfalls = {outcome: 1}  # 0.1 kept no count
    owed = excused = 0
    for state, count in (shortfalls or {}).items():
        had_nothing_to_do = state == SKIPPED and has_started and not has_excuse
        was_killed_running = state == KILLED and has_started
        is_excused = state not in FAILURES and (has_excuse or was_killed_running)
        if is_excused:
            excused += count
        elif not had_nothing_to_do:
            owed += count
    return Shares(owed, excused)


def is_old_excuse(reason: Reason | None) -> bool:
    return reason is not None and is_excuse(convert_reason(reason))


def convert_reason(reason: Reason) -> Reason:
    """Return an old reason under today's code, since the code decides whether it is an excuse.

    0.2 used `STOPPED_BY` for every slot that an earlier job of a pipeline had stopped. Today that
    code is an excuse. So if the earlier job had failed or was missed, the reason becomes `HELD_UP`.
    0.1 had no codes, so its excuses are recognised by their words.
    """
    details = reason.details
    if reason.why is Why.STOPPED_BY and details["ending"] in MISHAPS.values():
        return Why.HELD_UP(job=details["job"], mishap=details["ending"])
    if reason.why is Why.UNCODED:
        for why in _UNCODED_EXCUSES:
            if match := _pattern_of(why).fullmatch(str(details["text"])):
                return why(**match.groupdict())
    return reason


@cache
def _pattern_of(why: Why) -> re.Pattern[str]:
    """Return a pattern that matches a code's words, with a named group for each `{field}`."""
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+)", re.escape(why.value)))
