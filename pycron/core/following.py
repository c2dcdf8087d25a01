"""Who goes next? A slot's ending travels to its followers, and a join waits for all of its own."""

from collections.abc import Iterator, Sequence

from pycron.config.graph import parents_of
from pycron.core import admission, backfills, needs, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.options import AfterOn
from pycron.model.pipeline import NO_PIPELINE, Ending, merged_values
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILURES, KILLED, MISSED, REPLAYS, SKIPPED, SUCCEEDED, Cause
from pycron.model.slot import Slot
from pycron.schedule.triggers import Schedule

MAX_WAITING = 100  # endings of each job that a join follows
_WORDS = {KILLED: "was killed", MISSED: "missed this slot", SKIPPED: "was skipped"}


def travel(core: Core) -> None:
    """A skipped follower's ending joins the queue, so a long chain needs no deep stack."""
    while core.endings:
        slot, ending = core.endings.popleft()
        if slot.cause is Cause.BACKFILL:
            backfills.note_ending(core, slot)
        needs.reconsider(core, ending.job)
        journey = slot.journey
        is_in_vain = slot.cause is Cause.RERUN and journey and journey.origin == slot.job
        if journey and (journey.is_alone or (is_in_vain and ending.state is not SUCCEEDED)):
            continue
        ran = set(journey.already_ran) if journey else set()
        for follower in core.graph.followers.get(ending.job, ()):
            if follower.options.enabled and follower.name not in ran:
                _arrive(core, follower, slot, ending)


def _arrive(core: Core, job: Job, slot: Slot, ending: Ending) -> None:
    parents = parents_of(job)
    if len(parents) == 1:
        _decide(core, job, slot, [ending], slot.size)
        return
    is_timed = slot.journey is None and core.is_timed(job)
    schedule = core.schedule_of(job) if is_timed else None
    if schedule and not (ending := _within(schedule, ending, ending.first, ending.last)).job:
        return  # only some of the jobs that it follows have this slot
    stored = (core.state.of(job.name).pipeline or NO_PIPELINE).endings
    waiting = [each for each in stored if each[:3] != ending[:3]] + [ending]
    waiting += _from_elsewhere(core, job, slot, ending, waiting)
    while cell := _complete(parents, waiting, ending):
        first, last = max(each.first for each in cell), min(each.last for each in cell)
        size = schedule.count(int(first) - 1, int(last)) if schedule and first < last else 1
        _decide(core, job, slot, [each._replace(first=first, last=last) for each in cell], size)
        waiting = [each for each in waiting if each not in cell]
        waiting += _remainders(schedule, cell, first, last)
    core.state.put_pipeline(job.name, endings=tuple(_bounded(core, job, waiting)))


def _within(schedule: Schedule, ending: Ending, first: float, last: float) -> Ending:
    """The part of it that has slots between those times, or else an ending of no job."""
    start = schedule.next_after(int(first) - 1)
    if start is None or start > last:
        return ending._replace(job="")
    end = schedule.latest(start, int(last)) if start < last else None
    return ending._replace(first=start, last=end or start)


def _remainders(
    schedule: Schedule | None, cell: Sequence[Ending], first: float, last: float
) -> Iterator[Ending]:
    for each in cell if schedule else ():
        for span in (each.first, first - 1), (last + 1, each.last):
            if schedule and span[0] <= span[1] and (rest := _within(schedule, each, *span)).job:
                yield rest


def _from_elsewhere(
    core: Core, job: Job, slot: Slot, ending: Ending, waiting: Sequence[Ending]
) -> Iterator[Ending]:
    """For the jobs that will send no ending of their own."""
    at, journey = ending.first, slot.journey
    present = {each.job for each in waiting if each.first <= at <= each.last}
    known = {each.job: each for each in journey.beside} if journey else {}
    for parent in (each for each in parents_of(job) if each not in present):
        if parent in known:
            yield known[parent]._replace(first=at, last=at)
        elif not _is_to_come(core, parent, slot):
            yield Ending(parent, at, ending.last, SKIPPED, culprit="")


def _is_to_come(core: Core, parent: str, slot: Slot) -> bool:
    if parent not in core.jobs:
        return False
    at, journey = slot.until or slot.scheduled_at, slot.journey
    if journey and core.graph.descends_from(parent, journey.origin):
        return core.graph.disabled_above(parent) in (None, journey.origin)
    if journey:  # only a rerun can meet the same slot, still on its way through the other branch
        is_open = any(run.scheduled_at == at for run in core.index.runs_of(parent))
        is_due = slot.cause is Cause.RERUN and core.state.of(parent).ended_through < at
        return is_open or (is_due and not core.graph.disabled_above(parent))
    is_new = core.is_timed(core.jobs[parent]) and core.since_of(parent) >= at
    return not (is_new or core.graph.disabled_above(parent))


def _complete(parents: Sequence[str], waiting: Sequence[Ending], news: Ending) -> list[Ending]:
    """An ending of each parent, all with a slot in common, if the news has made that so."""
    near = [each for each in waiting if each.first <= news.last and news.first <= each.last]
    for at in sorted({max(each.first, news.first) for each in near}):
        cell = {each.job: each for each in near if each.first <= at <= each.last}
        if all(parent in cell for parent in parents):
            return [cell[parent] for parent in parents]
    return []


def _bounded(core: Core, job: Job, waiting: list[Ending]) -> list[Ending]:
    parents = parents_of(job)
    waiting = sorted((each for each in waiting if each.job in parents), key=lambda each: each.first)
    while len({each.first for each in waiting}) > MAX_WAITING:
        oldest = [each for each in waiting if each.first == waiting[0].first]
        absent = next(name for name in parents if name not in {each.job for each in oldest})
        waiting = waiting[len(oldest) :]
        reason = Why.JOIN_GIVEN_UP(job=absent, limit=MAX_WAITING)
        slot = Slot(core.state.next_id, job.name, oldest[0].first, Cause.AFTER)
        outcomes.pass_over(core, job, slot._replace(until=oldest[0].last), SKIPPED, reason)
    return waiting


def _decide(core: Core, job: Job, source: Slot, cell: Sequence[Ending], size: int) -> None:
    at, until = cell[0].first, cell[0].last
    cause = source.cause if source.cause in REPLAYS else Cause.AFTER
    if cause in REPLAYS and any(run.scheduled_at == at for run in core.index.runs_of(job.name)):
        return
    stopper = _stopper(job.options.after_on, cell)
    if stopper is None and size == 1:
        admission.open_slot(
            core, job, at, cause, inputs=merged_values(cell), journey=source.journey
        )
        return
    stopper = stopper or cell[0]
    slot = Slot(core.state.next_id, job.name, at, cause, size=size, until=until)
    slot = slot._replace(journey=source.journey)
    blame = stopper._replace(culprit=stopper.culprit or stopper.job)
    outcomes.pass_over(core, job, slot, SKIPPED, _why_stopped(stopper), blame)


def _stopper(after_on: AfterOn, cell: Sequence[Ending]) -> Ending | None:
    """The ending that keeps it from running, if one does."""
    short = [each for each in cell if each.state is not SUCCEEDED or each.culprit is not None]
    worst = min(short or cell, key=lambda each: each.state not in FAILURES)
    match after_on:
        case AfterOn.SUCCESS:
            may_run = not short
        case AfterOn.FAILURE:
            may_run = any(each.state in FAILURES and each.culprit is None for each in cell)
        case AfterOn.ANY:
            may_run = any(each.state not in (SKIPPED, MISSED) for each in cell)
    is_unjoined = any(each.culprit == "" for each in cell) and after_on is AfterOn.ANY
    return None if may_run and not is_unjoined else worst


def _why_stopped(ending: Ending) -> Reason:
    if ending.culprit == "":
        return Why.NOT_JOINED(job=ending.job)
    if ending.state is SUCCEEDED and ending.culprit is None:
        return Why.NOTHING_FAILED()
    words = _WORDS.get(ending.state) or outcomes.FAILURE_VERBS.get(ending.state, "succeeded")
    return Why.STOPPED_BY(job=ending.culprit or ending.job, ending=words)
