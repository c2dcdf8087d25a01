"""Finds out whether a run on a cut-off node overlapped another run, when it should not have.

Such a run's rivals are its own retry, the next holder of its lock, and later runs of its job. A
`Reclaim` is the node's claim to the run, made when the node is back. A run's siblings are the other
open runs of its job for the same share, which is its shard or node. A slot owns a run and its
retries.
"""

from collections.abc import Iterable

from pycron.clock import NEVER
from pycron.core import concerns
from pycron.core.actions import Alert
from pycron.core.core import Core
from pycron.core.events import Reclaim
from pycron.model.concern import Concern, Trouble
from pycron.model.history import Entry, Topic
from pycron.model.options import AlertEvent, Overlap
from pycron.model.reason import Why
from pycron.model.run import Run

_RETRY = "its retry"
_NEXT_LOCK_HOLDER = "the next holder of its lock"
_LATER_RUN = "a later run of its job"


def with_rivals(claim: Reclaim, runs: Iterable[Run]) -> Reclaim:
    """Return the claim, adding as rivals any of `runs` that may have overlapped the claimed run.

    The first of each kind is enough: one retry, one holder of the lock, one later run. The claim
    keeps its own copies, because the rivals may have ended and left the state by the time that the
    claim is judged.
    """
    by_kind = {_relation(claim.run, rival): rival for rival in claim.rivals}
    for other in runs:
        ended_before_it_began = (other.ended_at or NEVER) <= (claim.run.started_at or 0)
        if not other.started_at or ended_before_it_began:
            continue
        kind = _relation(claim.run, other)
        if kind:
            by_kind.setdefault(kind, other)
    return claim._replace(rivals=tuple(by_kind.values()))


def mark_if_overlapped(core: Core, claim: Reclaim) -> Run:
    """Return the claimed run with `overlapped` set, if it ran beside a rival.

    The first such finding is logged and alerted.
    """
    run = claim.run
    if run.overlapped:
        return run
    rival = _first_overlapped(core, claim)
    if rival is None:
        return run
    run = run._replace(overlapped=rival.id)
    kind = _relation(run, rival) or ""
    node = run.node or core.node.name
    reason = Why.OVERLAPPED(run=run.id, node=node, other=rival.id, relation=kind)
    core.note(Topic.OVERLAP, str(reason), run.job, "warning")
    job = core.jobs.get(run.job) or claim.job
    if job:
        entry = Entry(run, claim.slot.task)
        # This concern only words the alert. It is not stored, since there is nothing to clear.
        concern = Concern(Trouble.SCHEDULER, run.job, reason, core.now, entry)
        concerns.alert(core, Alert(AlertEvent.SCHEDULER, entry, job, concern=concern))
    return run


def _first_overlapped(core: Core, claim: Reclaim) -> Run | None:
    """Return the first rival that ran beside the claimed run and should not have, or None.

    The rivals are those that the claim has kept, and those that are open now. Under `overlap=allow`
    a later run of the job does no harm, but a retry or a second holder of the lock still does.
    """
    run = claim.run
    open_now = core.index.siblings(run)
    holder_id = core.index.lock_holders.get(run.lock or "")
    if holder_id in core.state.runs:
        open_now.append(core.state.runs[holder_id])
    job = core.jobs.get(run.job)
    may_overlap = job is None or job.options.overlap is Overlap.ALLOW
    for rival in with_rivals(claim, open_now).rivals:
        started_before_the_end = claim.ended is None or (rival.started_at or 0) < claim.ended.at
        was_allowed = may_overlap and _relation(run, rival) == _LATER_RUN
        if started_before_the_end and not was_allowed:
            return rival
    return None


def _relation(run: Run, other: Run) -> str | None:
    """Return words for the kind of rival that `other` is to a run, or None if it is none."""
    is_sibling = (other.job, other.share) == (run.job, run.share)
    if other.id == run.id:
        return None
    if is_sibling and other.slot == run.slot:
        is_earlier_attempt = other.id < run.id
        return None if is_earlier_attempt else _RETRY
    if run.lock and other.lock == run.lock:
        return _NEXT_LOCK_HOLDER
    return _LATER_RUN if is_sibling else None
