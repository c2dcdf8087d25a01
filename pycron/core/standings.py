"""Keeps each job's ledger: records what became of a slot, and settles what the job owes.

A slot is one time at which a job is due. A ledger is a list of stretches, each of consecutive slots
that fared alike. A stretch's standing is open, done, excused, owed (its work is undone) or settled
(undone, but no longer wanted). Owed slots that no longer fit are kept only as a count,
`older_owed`. A step is a job in a pipeline, and its followers run after it. A replay is a rerun or
backfill, and its `going` slots are those that it has open. Scheduled slots fall on whole seconds,
and triggered ones do not. A `schedule` of None means that the clock does not give the job's slots.
"""

import math
from collections.abc import Iterator, Sequence

from pycron.clock import NEVER
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import NO_LEDGER, Span, Stretch, find, is_scheduled
from pycron.model.reason import Why
from pycron.model.standing import Standing
from pycron.schedule.triggers import Schedule

MAX_OWED_STRETCHES = 100
_RECENT_STRETCHES = 8  # of those that are not owed, and that nothing is waiting for
_MAX_AWAITED_STRETCHES = 200


def at(core: Core, name: str, slot: float) -> Stretch | None:
    """Return what became of a job's slot, or None if that is not known.

    A ledger forgets old slots. If the slot is not in the ledger, it is looked up in the history
    that is kept by any replay which has the slot open.
    """
    in_ledger = find(core.state.of(name).ledger_or_empty.stretches, slot)
    if in_ledger or not core.index.replaying:
        return in_ledger
    for origin, replay in core.replays():
        if name in core.graph.involved_in_rerun(origin) and slot in replay.going:
            in_history = find(replay.history_of(name).stretches, slot)
            if in_history:
                return in_history
    return None


def record(core: Core, name: str, new: Stretch) -> None:
    """Enter in a job's ledger what became of some slots, replacing what it knew of them.

    Owed slots that the job's successes have made needless are then settled.
    """
    job = core.jobs.get(name)
    job_state = core.state.of(name)
    if not (job_state.ledger or new.is_owed or _keeps_every_outcome(core, name)):
        return  # a healthy job outside any pipeline needs no ledger
    schedule = core.schedule_of(job) if job and core.is_timed(job) else None
    stretches = job_state.ledger_or_empty.stretches
    _keep_count_of_old_schedule(core, name, schedule, new)
    for piece in _sparing_failures(schedule, new, stretches):
        others = _cut_from_all(schedule, stretches, piece)
        stretches = _merged_in(schedule, others, piece)
    core.state.put_ledger(name, stretches=stretches)
    core.trim_later(name)
    if job:
        settle(core, job)


def _keep_count_of_old_schedule(
    core: Core, name: str, schedule: Schedule | None, new: Stretch
) -> None:
    """Keep the number of owed slots right when one is rerun after an edit to the schedule.

    Say that a job owes one stretch of 24 hourly slots, and is then made daily. Rerunning one slot
    cuts the stretch, and the parts that remain are counted again by the daily schedule. Most of the
    other 23 slots would vanish from the count, so the difference is added to `older_owed`.
    """
    ledger = core.state.of(name).ledger_or_empty
    old = find(ledger.stretches, new.first)
    is_one_run = new.size == 1 and new.has_started
    if old is None or not is_one_run:
        return
    owes_several = old.is_owed and old.size > 1
    if not owes_several:
        return
    is_rescheduled = any(core.state.of(head).since >= old.first for head in core.graph.roots(name))
    still_owed = old.size - 1
    by_new_schedule = sum(rest.size for rest in _without(schedule, old, new))
    vanished = still_owed - by_new_schedule
    if is_rescheduled and vanished > 0:
        through = max(ledger.older_through, old.last - 1)
        core.state.put_ledger(name, older_owed=ledger.older_owed + vanished, older_through=through)


def settle(core: Core, job: Job) -> float:
    """Settle the owed slots that a later success has made needless. Return when to look again.

    Under `catch-up=all` such a slot stays owed until it is too old to catch up. The time returned
    is when the oldest such slot becomes too old, or NEVER if there is no such slot.
    """
    job_state = core.state.of(job.name)
    if not job_state.ledger_or_empty.owed_count:
        return NEVER
    # A success that is dated in the future came before the clock was put back, and settles nothing.
    latest_done = 0 if core.is_ahead(job_state.done_through) else core.done_through(job.name)
    stays_owed_for = core.catch_up_window(job)  # minus infinity without `catch-up=all`
    _settle_before(core, job, min(latest_done, core.now - stays_owed_for))
    still_owed = core.state.of(job.name).ledger_or_empty.owed
    first_owed = min((each.first for each in still_owed), default=NEVER)
    has_later_success = first_owed < latest_done
    return first_owed + stays_owed_for + 1 if has_later_success else NEVER


def let_go(core: Core, job: Job) -> None:
    """Settle every slot that a job owes, without running it."""
    _settle_before(core, job, NEVER)


def settle_those_ahead(core: Core, name: str) -> None:
    """Settle the owed slots that are dated in the future, because the clock was put back.

    Call it when the job has just done a slot. That slot is really newer than the owed slots,
    although its time is earlier, so it settles them as any later success would.
    """
    stretches = core.state.of(name).ledger_or_empty.stretches
    if any(each.is_owed and core.is_ahead(each.first) for each in stretches):
        settled = (_settled(each) if core.is_ahead(each.first) else each for each in stretches)
        core.state.put_ledger(name, stretches=tuple(settled))


def forget_after(core: Core, name: str, second: int) -> None:
    """Drop from a job's ledger the scheduled slots after `second`, except those that are owed.

    The clock has been put back to that second, so the job is about to have those slots again.
    """
    job = core.jobs.get(name)
    schedule = core.schedule_of(job) if job and core.is_timed(job) else None
    kept: list[Stretch] = []
    for each in core.state.of(name).ledger_or_empty.stretches:
        comes_again = schedule is not None and is_scheduled(each.first) and each.last > second
        if each.is_owed or not comes_again:
            kept.append(each)
        elif each.first <= second:  # keep the part that is still in the past
            kept.append(_part(schedule, each, each.first, second))
    core.state.put_ledger(name, stretches=tuple(kept))


def trim_ledgers(core: Core) -> None:
    """Trim the ledgers that have changed to a bounded size.

    Call it only after the jobs' followers have been decided, since deciding a follower may need the
    stretches that are dropped here.
    """
    while core.ledgers_to_trim:
        name, _ = core.ledgers_to_trim.popitem()
        ledger = core.state.of(name).ledger_or_empty
        owed = ledger.owed
        latest_owed = owed[-MAX_OWED_STRETCHES:]
        overflow = owed[:-MAX_OWED_STRETCHES]  # these are kept only as a count
        not_owed = [each for each in ledger.stretches if not each.is_owed]
        # Stretches can hold dicts, which cannot be hashed, so the set has their identities.
        kept = {id(each) for each in (*latest_owed, *_still_wanted(core, name, not_owed))}
        if len(kept) < len(ledger.stretches):
            core.state.put_ledger(
                name,
                stretches=tuple(each for each in ledger.stretches if id(each) in kept),
                older_owed=ledger.older_owed + sum(each.size for each in overflow),
                older_through=max([ledger.older_through, *(each.last for each in overflow)]),
            )


def clear(core: Core, name: str) -> None:
    """Empty a job's ledger."""
    core.state.put_ledger(name, **NO_LEDGER._asdict())


def _keeps_every_outcome(core: Core, name: str) -> bool:
    """Return whether a job's ledger must also hold the slots that it does not owe.

    It must for a step of a pipeline, and for a job with a replay under way. Followers and replays
    decide what to run by how each slot ended, including the slots that succeeded.
    """
    is_step = bool(core.graph.followers(name) or core.graph.parents(name))
    may_be_a_step_elsewhere = not core.view.claims  # this node's crontab is not the one in force
    return is_step or may_be_a_step_elsewhere or name in core.index.replaying


def _still_wanted(core: Core, name: str, stretches: Sequence[Stretch]) -> Sequence[Stretch]:
    """Return which of a job's stretches that are not owed are worth keeping in its ledger.

    Outside a pipeline or a replay, none is. Otherwise the latest few are, and any earlier ones that
    are open or that a follower may yet ask about.
    """
    if not _keeps_every_outcome(core, name):
        return []
    has_undecided_followers = core.state.of(name).ledger_or_empty.unfollowed
    if len(stretches) <= _RECENT_STRETCHES or has_undecided_followers:
        return stretches
    awaited = _awaited_slots(core, name)
    earlier = [
        each
        for each in stretches[:-_RECENT_STRETCHES]
        if each.standing is Standing.OPEN or any(_overlap(each, span) for span in awaited)
    ]
    return [*earlier[:_MAX_AWAITED_STRETCHES], *stretches[-_RECENT_STRETCHES:]]


def _awaited_slots(core: Core, name: str) -> list[Span]:
    """Return the slots that this job's ledger must keep, because they may still be looked up.

    They are the slots that any job or replay has open, those that a replay involving this job has
    still to reach, and those that a follower is waiting on or could rerun.
    """
    awaited = [Span(slot, slot) for slot in core.index.open_jobs]
    for origin, replay in core.replays():
        awaited += [Span(slot, slot) for slot in replay.going]
        if name in core.graph.involved_in_rerun(origin):
            awaited += replay.spans  # the replay's history lacks results that came after it began
    for follower in core.graph.followers(name):
        reruns_every_slot = core.graph.catches_up_all(follower)
        for each in core.state.of(follower).ledger_or_empty.stretches:
            if each.standing is Standing.OPEN or (each.is_owed and reruns_every_slot):
                awaited.append(Span(each.first, each.last))
            elif each.is_owed:  # only its latest slot would be rerun
                awaited.append(Span(each.last, each.last))
    return awaited


def _settle_before(core: Core, job: Job, before: float) -> None:
    """Mark a job's owed slots before that time as settled, splitting a stretch if need be."""
    ledger = core.state.of(job.name).ledger_or_empty
    if ledger.older_owed and ledger.older_through < before:
        core.state.put_ledger(job.name, older_owed=0, older_through=0)
    if not any(each.is_owed and each.first < before for each in ledger.stretches):
        return
    stretches: list[Stretch] = []
    for each in ledger.stretches:
        if not each.is_owed or before <= each.first:
            stretches.append(each)
        elif each.last < before:
            stretches.append(_settled(each))
        else:
            schedule = core.schedule_of(job)
            owed_from = math.ceil(before)
            stretches.append(_settled(_part(schedule, each, each.first, owed_from - 1)))
            stretches.append(_part(schedule, each, owed_from, each.last))
    core.state.put_ledger(job.name, stretches=tuple(stretches))
    core.trim_later(job.name)


def _settled(stretch: Stretch) -> Stretch:
    return stretch._replace(standing=Standing.SETTLED) if stretch.is_owed else stretch


def _overlap(stretch: Stretch, other: Stretch | Span) -> bool:
    """Return whether two stretches have a slot in common.

    A triggered slot is never part of a stretch of scheduled ones, even if it falls within it.
    """
    if is_scheduled(stretch.first) != is_scheduled(other.first):
        return False
    return stretch.first <= other.last and other.first <= stretch.last


def _without(schedule: Schedule | None, stretch: Stretch, cut: Stretch) -> Iterator[Stretch]:
    """Yield what is left of a stretch on either side of another."""
    if not _overlap(stretch, cut):
        yield stretch
        return
    if stretch.first < cut.first:
        yield _part(schedule, stretch, stretch.first, cut.first - 1)
    if cut.last < stretch.last:
        yield _part(schedule, stretch, cut.last + 1, stretch.last)


def _cut_from_all(
    schedule: Schedule | None, stretches: Sequence[Stretch], cut: Stretch
) -> list[Stretch]:
    """Return what is left of these stretches without the slots of `cut`."""
    return [rest for each in stretches for rest in _without(schedule, each, cut)]


def _sparing_failures(
    schedule: Schedule | None, new: Stretch, known: Sequence[Stretch]
) -> list[Stretch]:
    """Return the pieces of a new stretch that may replace what is known.

    If the slots of `new` did not run, any of them that ran earlier, failed and are still owed are
    cut out of `new`. Otherwise a skip would wipe out the record of that failure.
    """
    if new.has_started:
        return [new]
    pieces = [new]
    for each in known:
        if each.is_owed and each.has_failed:
            pieces = _cut_from_all(schedule, pieces, each)
    return pieces


def _part(schedule: Schedule | None, stretch: Stretch, start: float, end: float) -> Stretch:
    """Return the front or the back of a stretch: its slots from `start` to `end`.

    Either `start` must be the stretch's first slot, or `end` must be its last. That slot is kept
    even if the schedule has changed and no longer has it. The other slots are found by the
    schedule.
    """
    schedule = schedule or Schedule()  # which has no slots
    if start == stretch.first:
        first = start
        last = schedule.latest(int(start), int(end)) or start
    else:
        first = min(schedule.next_after(int(start) - 1) or end, end)
        last = end
    return stretch._replace(first=first, last=last, size=1 + schedule.count(int(first), int(last)))


def _merged_in(
    schedule: Schedule | None, others: list[Stretch], new: Stretch
) -> tuple[Stretch, ...]:
    """Return the stretches with the new one added, merged with any neighbour that fared alike."""
    if schedule is None or not is_scheduled(new.first):
        return *others, new
    apart = []
    for each in others:
        earlier, later = (each, new) if each.first < new.first else (new, each)
        if _fared_alike(each, new) and _are_neighbours(schedule, earlier, later, others):
            new = earlier._replace(last=later.last, size=earlier.size + later.size)
        else:
            apart.append(each)
    return *apart, new


def _are_neighbours(
    schedule: Schedule, earlier: Stretch, later: Stretch, others: Sequence[Stretch]
) -> bool:
    """Return whether no slot lies between two stretches, not even one of an earlier schedule."""
    if schedule.next_after(int(earlier.last)) != later.first:
        return False
    gap = Span(earlier.last + 1, later.first - 1)
    return gap.last < gap.first or not any(_overlap(each, gap) for each in others)


def _fared_alike(one: Stretch, other: Stretch) -> bool:
    """Return whether two stretches ended the same way, and so could be stored as one."""
    return (
        is_scheduled(one.first)
        and (one.standing, one.outcome) == (other.standing, other.outcome)
        and (one.has_started, one.values) == (other.has_started, other.values)
        and (one.why, one.blamed) == (other.why, other.blamed)
        # Followers copy the whole reason of a slot that was held up, so its words must match too.
        and (one.why is not Why.HELD_UP or one.reason == other.reason)
    )
