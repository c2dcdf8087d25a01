"""Decides a follower's slot by what became of the same slot in the jobs above it.

Whenever a job's slots end, in any way, the jobs that follow it are looked at, from the top of the
pipeline down. `verdicts` says what each follower should do, and this module does it.

A slot is one time at which a job is due. A follower is a job that runs after others. A join follows
several, and a clean-up runs however they ended. A piece is a series of consecutive slots that one
decision covers. A replay is a rerun, backfill or catch-up of past slots. A job's ledger
(`standings`) holds what became of its slots, as stretches.
"""

import heapq

from pycron.core import admission, needs, outcomes, pieces, replays, standings, verdicts
from pycron.core.core import Core, EndedSlots
from pycron.core.pieces import Piece
from pycron.core.verdicts import Verdict
from pycron.model.job import Job
from pycron.model.ledger import Span, Stretch, merged_values
from pycron.model.reason import Reason, Why
from pycron.model.run import REPLAYS, SKIPPED, Cause
from pycron.model.slot import Slot
from pycron.model.standing import Standing


class _Agenda:
    """The followers to look at, each with its slots. A job comes after all that are above it."""

    def __init__(self, core: Core) -> None:
        self._graph = core.graph
        self._order: list[tuple[int, str]] = []  # a heap of (rank in the pipeline, job's name)
        self._slots: dict[str, dict[Span, Piece]] = {}  # by job, then by span to avoid repeats

    def __bool__(self) -> bool:
        return bool(self._order)

    def add(self, name: str, piece: Piece) -> None:
        """Add some slots of a job, unless the same ones are there already."""
        if name not in self._slots:
            self._slots[name] = {}
            heapq.heappush(self._order, (self._graph.rank(name), name))
        self._slots[name].setdefault(Span(piece.first, piece.last), piece)

    def add_followers(self, name: str, piece: Piece) -> None:
        for follower in self._graph.followers(name):
            self.add(follower, piece)

    def pop(self) -> tuple[str, list[Piece]]:
        """Remove the job that is highest in its pipeline, and return it with its slots."""
        _, name = heapq.heappop(self._order)
        return name, sorted(self._slots.pop(name).values())


def decide_followers(core: Core) -> None:
    """Decide the followers of every slot that has ended, and their followers in turn."""
    has_crontab_in_force = core.view.claims
    if not has_crontab_in_force:
        _leave_for_another_node(core)
    elif core.ended_slots or core.released_joins or core.index.unfollowed:
        _work_through(core, _Agenda(core))
    standings.trim_ledgers(core)


def reconsider_waiting(core: Core) -> None:
    """Decide again each slot that a ledger shows as open, such as a join's that is waiting.

    Call it after a load, which may have added or removed the steps that the slot waits for.
    """
    agenda = _Agenda(core)
    for name in core.jobs:
        for each in core.state.of(name).ledger_or_empty.stretches:
            if each.standing is Standing.OPEN:
                agenda.add(name, Piece(each.first, each.last, each.size))
    _work_through(core, agenda)


def _work_through(core: Core, agenda: _Agenda) -> None:
    """Decide every follower on the agenda or below an ended slot, and so on down the pipelines."""
    _take_up_unfollowed(core)
    while core.released_joins:  # the replay that these joins waited for has stopped
        name, at = core.released_joins.pop()
        agenda.add(name, Piece(at, at))
    # Endings are taken in first, so that a join is decided only after all its branches.
    while core.ended_slots or agenda:
        if core.ended_slots:
            _take_in(core, core.ended_slots.popleft(), agenda)
            continue
        name, spans = agenda.pop()
        for span in spans:
            for piece in pieces.split(core, core.jobs[name], span):
                _carry_out(core, core.jobs[name], piece, agenda)


def _take_in(core: Core, ended: EndedSlots, agenda: _Agenda) -> None:
    """Pass on the news that a job's slots have ended, to the jobs that follow it or need it.

    The job's followers go on the agenda. Each job that `needs` it has its waiting runs released or
    skipped, and may now run slots that it skipped while the need was unmet.
    """
    agenda.add_followers(ended.job, Piece(ended.span.first, ended.span.last, ended.size))
    if ended.has_run and core.index.replaying:
        _reopen_clean_ups(core, ended.job, ended.span.first)
    for needer in core.graph.needers(ended.job):
        needs.reconsider_waiting(core, core.jobs[needer])
        if ended.has_run:
            replays.resume_after_need(core, core.jobs[needer])


def _carry_out(core: Core, job: Job, piece: Piece, agenda: _Agenda) -> None:
    """Ask what a follower does about these slots, and do it."""
    match verdicts.decide(core, job, piece.first):
        case Verdict.WAIT:
            _note_that_a_join_waits(core, job, piece)
        case Verdict.RUN:
            _open(core, job, piece)
        case Verdict.KEEP:  # nothing changes here, but a clean-up further down may be due
            agenda.add_followers(job.name, piece)
        case reason:
            _pass_over(core, job, piece, reason)


def _reopen_clean_ups(core: Core, name: str, at: float) -> None:
    """Mark a slot as open again in the clean-ups below a step that a replay has just run again.

    The clean-ups have already done this slot once, and would otherwise not run after the new run.
    """
    for clean_up in core.graph.clean_ups_below(name):
        record = standings.at(core, clean_up, at)
        is_done = record is not None and record.standing is Standing.DONE
        replays_above = replays.going_above(core, clean_up, at)
        runs_followers = any(not replay.is_alone for replay in replays_above)  # not `rerun --only`
        if runs_followers and is_done and pieces.is_own_slot(core, core.jobs[clean_up], at):
            standings.record(core, clean_up, Stretch(at, at, Standing.OPEN))


def _note_that_a_join_waits(core: Core, job: Job, piece: Piece) -> None:
    """Record a join's slots as open while it waits for its other branches.

    Ledgers forget old slots, except those that a follower has open. So this keeps the results of
    the finished branches on record until the join needs them.
    """
    if not core.graph.is_join(job.name) or core.predates_following(job, piece.first):
        return
    if standings.at(core, job.name, piece.first) is None:
        waiting = Stretch(piece.first, piece.last, Standing.OPEN, size=piece.size)
        standings.record(core, job.name, waiting)


def _open(core: Core, job: Job, piece: Piece) -> None:
    """Queue a follower's run for the last of these slots, with the values that its parents gave.

    Only a clean-up can be due for several slots at once. One run is enough for them all, so the
    earlier slots are recorded as skipped, with a reason that names that run.
    """
    first, last, size = piece
    if first < last:
        next_to_last = core.schedule_of(job).latest(int(first), int(last) - 1) or first
        skipped = Piece(first, next_to_last, size=max(1, size - 1))
        coming_run = core.state.next_id + 1  # the record of the skipped slots takes an id first
        _pass_over(core, job, skipped, Why.LATER_SLOT(run=coming_run))
    above = (standings.at(core, parent, last) for parent in core.graph.parents(job.name))
    inputs = merged_values(each.values for each in above if each)
    admission.open_slot(core, job, last, _cause(core, job, first), inputs=inputs, heeds_needs=True)


def _pass_over(core: Core, job: Job, piece: Piece, reason: Reason) -> None:
    """Record these slots of a follower as skipped for that reason."""
    first, last, size = piece
    slot = Slot(
        core.state.next_id, job.name, first, _cause(core, job, first), size=size, until=last
    )
    outcomes.pass_over(core, job, slot, SKIPPED, reason)


def _cause(core: Core, job: Job, at: float) -> Cause:
    """Return the cause of a follower's slot: that of a rerun or backfill above it, if any."""
    causes = (each.cause for each in replays.going_above(core, job.name, at))
    return next((cause for cause in causes if cause in REPLAYS), Cause.AFTER)


def _leave_for_another_node(core: Core) -> None:
    """Store which slots have ended, so that a node with the newest crontab decides their followers.

    This node's crontab is out of date, so it cannot tell which jobs follow them.
    """
    core.released_joins.clear()
    while core.ended_slots:
        ended = core.ended_slots.popleft()
        spans = core.state.of(ended.job).ledger_or_empty.unfollowed
        core.state.put_ledger(ended.job, unfollowed=(*spans, ended.span))


def _take_up_unfollowed(core: Core) -> None:
    """Queue the ended slots that `_leave_for_another_node` stored, to decide their followers."""
    for name in sorted(core.index.unfollowed):
        for span in core.state.of(name).ledger_or_empty.unfollowed:
            # Only the span was stored, so the rest is read from the job's ledger.
            stretch = standings.at(core, name, span.first)
            is_same_span = stretch is not None and (stretch.first, stretch.last) == span
            size = stretch.size if stretch and is_same_span else 1
            has_run = stretch is not None and stretch.has_started
            core.ended_slots.append(EndedSlots(name, span, size, has_run))
        core.state.put_ledger(name, unfollowed=())
        core.trim_later(name)
    core.index.unfollowed.clear()
