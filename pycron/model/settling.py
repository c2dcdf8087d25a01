"""Says what can be done about owed slots. The core and the readers both go by these rules.

A slot is one time at which a job is due. It is owed while its work is undone, and to settle it is
to run it or let it go. A job's ledger holds its slots as stretches of those that fared alike. A
follower runs after the steps above it, of which its parents are the nearest. Under `catch-up=all`
every slot matters, and otherwise only the latest does.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from pycron.model.graph import Graph
from pycron.model.ledger import Ledger, Stretch
from pycron.model.options import AfterOn
from pycron.model.reason import Why
from pycron.model.standing import UNKNOWN_OUTCOMES

# These slots can run only once the step that their reason names has run.
_STOPPED_FROM_ABOVE = (Why.HELD_UP, Why.JOIN_LOST_TO_OVERLAP, Why.BRANCH_DISABLED)


class Settlement(NamedTuple):
    """The command that settles a job's owed slots. It names times only if `first` is set."""

    order: Literal["rerun", "backfill", "let-go"]
    job: str  # this may be a step above
    first: float | None = None
    last: float | None = None


def is_after_on_met(graph: Graph, name: str, stretch_of: Callable[[str], Stretch | None]) -> bool:
    """Return whether a follower should run for one slot, by its `after-on` option.

    `stretch_of` gives what became of that slot in a step above.
    """
    parents = (stretch_of(parent) for parent in graph.parents(name))
    match graph.after_on(name):
        case AfterOn.SUCCESS:
            return all(each is not None and each.has_succeeded for each in parents)
        case AfterOn.FAILURE:
            return any(each is not None and each.has_failed for each in parents)
        case AfterOn.ANY:  # a clean-up, which has work once any step above has started
            above = (stretch_of(step) for step in graph.above(name))
            return any(each is not None and each.has_started for each in above)


def slots_to_rerun(graph: Graph, name: str, ledger: Ledger) -> Sequence[Stretch]:
    """Return what `rerun JOB` runs: the latest owed slot, or under `catch-up=all` all of them.

    Slots that could not run because of a step above are left out, since that step must run first.
    """
    own = [each for each in ledger.owed if each.why not in _STOPPED_FROM_ABOVE]
    if not own or graph.catches_up_all(name):
        return own
    latest = max(own, key=lambda each: each.last)
    only_its_last_slot = latest._replace(first=latest.last, size=1)
    return [only_its_last_slot]


def settlement(graph: Graph, name: str, ledger: Ledger, now: float) -> Settlement | None:
    """Return the command to suggest for a job's owed slots.

    - If the job can run them itself, rerun it.
    - If a step above stopped them, rerun or backfill that step.
    - If nothing can run them any more, let them go.

    Return None if nothing is owed. Also return None if a slot's outcome is unknown, since a rerun
    might then do its work twice.
    """
    runnable = slots_to_rerun(graph, name, ledger)
    if runnable:
        may_have_run = any(each.why in UNKNOWN_OUTCOMES for each in runnable)
        return None if may_have_run else Settlement("rerun", name)
    if not ledger.owed:  # `older_owed` counts slots whose times are lost, so they cannot be rerun
        return Settlement("let-go", name) if ledger.older_owed else None
    stopped = max(ledger.owed, key=lambda each: each.last)
    blocker = stopped.blamed or name
    is_still_followed = blocker in graph.above(name)  # the pipeline may have been edited since
    if not is_still_followed or graph.disabled_above(name):
        return Settlement("let-go", name)
    can_be_backfilled = stopped.last <= now  # the clock may have been put back
    if stopped.size > 1 and graph.catches_up_all(name) and can_be_backfilled:
        return Settlement("backfill", blocker, stopped.first, stopped.last)
    return Settlement("rerun", blocker, first=stopped.last, last=stopped.last)
