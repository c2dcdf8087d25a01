"""Who goes next? A slot's ending travels to its followers, and a join waits for all of its own."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from pycron.core import admission, backfills, needs, outcomes
from pycron.core.core import Core
from pycron.model.graph import parents_of
from pycron.model.history import FAILURE_VERBS
from pycron.model.job import Job
from pycron.model.options import AfterOn
from pycron.model.pipeline import NO_PIPELINE, Ending, Journey, Passage, Pipeline, merged_values
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILURES, KILLED, MISSED, REPLAYS, SKIPPED, SUCCEEDED, Cause
from pycron.model.slot import Slot
from pycron.schedule.triggers import Schedule

MAX_WAITING = 100  # endings of each job that a join follows
_NO_SUCH_SLOT = ""  # the culprit in the ending of a job that never had the slot
# What waits at a join is kept in this order, so that no arrival has to read all the others.
_IN_ORDER, _SPAN = attrgetter("first", "last", "job"), attrgetter("first", "last")
_WORDS = {KILLED: "was killed", MISSED: "missed this slot", SKIPPED: "was skipped"}


def travel(core: Core) -> None:
    """A skipped follower's ending joins the queue, so a long chain needs no deep stack."""
    while core.endings:
        slot, ending = core.endings.popleft()
        if slot.cause is Cause.BACKFILL:
            backfills.note_ending(core, slot)
        passage = Passage(ending, slot.cause, slot.size, slot.journey)
        if core.view.claims:
            _pass_on(core, passage)
        else:  # only the crontab in force knows who follows
            core.state.put_pipeline(slot.job, parked=(*_pipeline(core, slot.job).parked, passage))


def take_up_parked(core: Core) -> None:
    if not core.view.claims:
        return
    for name in sorted(core.index.parking):
        while parked := _pipeline(core, name).parked:  # the rest still count as on their way
            core.state.put_pipeline(name, parked=parked[1:])
            _pass_on(core, parked[0])
    core.index.parking.clear()
    travel(core)


def _pass_on(core: Core, passage: Passage) -> None:
    ending, journey = passage.ending, passage.journey
    needs.reconsider(core, ending.job)
    is_in_vain = passage.cause is Cause.RERUN and journey and journey.origin == ending.job
    if journey and (journey.is_alone or (is_in_vain and ending.state is not SUCCEEDED)):
        return
    ran = set(journey.already_ran) if journey else set()
    for name in core.graph.followers(ending.job):
        follower = core.jobs[name]
        if follower.options.enabled and follower.name not in ran:
            _arrive(core, follower, passage)


def ended_since_planning(core: Core, journey: Journey, at: float) -> str | None:
    """A job whose ending a rerun counts on meeting, and which now only the journal knows."""
    able = (name for name in journey.awaited if name in core.jobs)
    able = (name for name in able if not core.graph.disabled_above(name))
    return next((name for name in able if not _is_on_its_way(core, name, at)), None)


def reconsider_joins(core: Core) -> None:
    """After a load, a half-finished join may be waiting for an ending that will never come."""
    take_up_parked(core)
    for name in [name for name in core.state.job_states if _waiting_at(core, name)]:
        job, stored = core.jobs.get(name), _waiting_at(core, name)
        core.state.put_pipeline(name, endings=())
        if job is None or not job.options.enabled:
            continue
        parents = parents_of(job)
        waiting = [each for each in stored if each.job in parents]
        for first, last in sorted({(each.first, each.last) for each in waiting}):
            if not (present := _present(waiting, first)):
                continue
            waiting += [
                Ending(parent, first, last, SKIPPED, _NO_SUCH_SLOT)
                for parent in parents
                if parent not in present and not _is_on_its_way(core, parent, last)
            ]
            source = Passage(Ending(name, first, last, SKIPPED), Cause.AFTER)
            waiting = _join(core, job, source, waiting)
        core.state.put_pipeline(name, endings=tuple(sorted(waiting, key=_IN_ORDER)))
        travel(core)


def _pipeline(core: Core, name: str) -> Pipeline:
    return core.state.of(name).pipeline or NO_PIPELINE


def _waiting_at(core: Core, join: str) -> tuple[Ending, ...]:
    return _pipeline(core, join).endings


def _present(endings: Iterable[Ending], at: float) -> set[str]:
    return {each.job for each in endings if each.first <= at <= each.last}


def _arrive(core: Core, job: Job, source: Passage) -> None:
    ending, width = source.ending, len(parents_of(job))
    if width == 1:
        _decide(core, job, source, [ending], source.size)
        return
    waiting = list(_waiting_at(core, job.name))
    counts = _counts_by_span(waiting)
    if _SPAN(ending) not in counts and source.journey is None and core.is_timed(job):
        shared = _within(core.schedule_of(job), ending, ending.first, ending.last)
        if shared is None:
            return  # only some of the jobs that it follows have this slot
        source = source._replace(ending=(ending := shared))
    place = bisect_left(waiting, _IN_ORDER(ending), key=_IN_ORDER)
    waiting[place : bisect_right(waiting, _IN_ORDER(ending), key=_IN_ORDER)] = [ending]
    near = sum(n for (a, b), n in counts.items() if a <= ending.last and ending.first <= b) + 1
    # The first to arrive asks who else will, and the last decides. The rest only take a place.
    if is_first := source.cause in REPLAYS or _SPAN(ending) not in counts:
        waiting += _from_elsewhere(core, job, source, waiting)
    if is_first or near >= width:
        waiting = _bounded(core, job, _join(core, job, source, waiting))
    core.state.put_pipeline(job.name, endings=tuple(waiting))


def _counts_by_span(waiting: Sequence[Ending]) -> dict[tuple[float, float], int]:
    counts, start = {}, 0
    while start < len(waiting):
        end = bisect_right(waiting, span := _SPAN(waiting[start]), start, key=_SPAN)
        counts[span], start = end - start, end
    return counts


def _join(core: Core, job: Job, source: Passage, waiting: list[Ending]) -> list[Ending]:
    """Decide the source's slots that every parent has ended, and return what still waits."""
    while cell := _complete(parents_of(job), waiting, *_SPAN(source.ending)):
        first, last = max(each.first for each in cell), min(each.last for each in cell)
        used, size = {id(each) for each in cell}, 1
        waiting = [each for each in waiting if id(each) not in used]
        has_stretch = any(each.first < each.last for each in cell)
        if has_stretch and source.journey is None and core.is_timed(job):
            schedule = core.schedule_of(job)
            size = schedule.count(int(first) - 1, int(last)) if first < last else 1
            waiting += _remainders(schedule, cell, first, last)
        _decide(core, job, source, [each._replace(first=first, last=last) for each in cell], size)
    return waiting


def _within(schedule: Schedule, ending: Ending, first: float, last: float) -> Ending | None:
    """The part of it that has slots between those times."""
    start = schedule.next_after(int(first) - 1)
    if start is None or start > last:
        return None
    end = schedule.latest(start, int(last)) if start < last else None
    return ending._replace(first=start, last=end or start)


def _remainders(
    schedule: Schedule, cell: Sequence[Ending], first: float, last: float
) -> Iterator[Ending]:
    for each in cell:
        for start, end in (each.first, first - 1), (last + 1, each.last):
            if start <= end and (rest := _within(schedule, each, start, end)):
                yield rest


def _from_elsewhere(
    core: Core, job: Job, source: Passage, waiting: Sequence[Ending]
) -> Iterator[Ending]:
    """For the jobs that will send no ending of their own."""
    at, journey = source.ending.first, source.journey
    present = _present(waiting, at)
    known = {each.job: each for each in journey.beside} if journey else {}
    for parent in (each for each in parents_of(job) if each not in present):
        if parent in known:
            yield known[parent]._replace(first=at, last=at)
        elif not _is_to_come(core, job, parent, source):
            yield Ending(parent, at, source.ending.last, SKIPPED, _NO_SUCH_SLOT)


def _is_to_come(core: Core, join: Job, parent: str, source: Passage) -> bool:
    if parent not in core.jobs:
        return False
    at, journey = source.ending.last, source.journey
    if journey and core.graph.descends_from(parent, journey.origin):
        return core.graph.disabled_above(parent) in (None, journey.origin)
    if journey:  # only a rerun can meet the same slot, still on its way through the other branch
        return source.cause is Cause.RERUN and _is_on_its_way(core, parent, at)
    is_edited = max(core.since_of(parent), core.state.of(join.name).since) >= at
    if is_edited or core.graph.disabled_above(parent):
        return _is_on_its_way(core, parent, at, sender=source.ending.job)
    return True


def _is_on_its_way(core: Core, name: str, at: float, sender: str | None = None) -> bool:
    """Whether that job has the slot open, or will get it. `sender` is handing it on just now."""
    travelling = _present((ending for _, ending in core.endings), at)
    for each in core.graph.upstream(name, past_disabled=False):
        due = core.state.of(each).due
        if (
            each == sender
            or each in travelling
            or any(run.scheduled_at == at for run in core.index.runs_of(each))
            or (due is not None and due <= at)
            or _present(_waiting_at(core, each), at)
            or _present((parked.ending for parked in _pipeline(core, each).parked), at)
        ):
            return True
    return False


def _complete(
    parents: Sequence[str], waiting: Sequence[Ending], first: float, last: float
) -> list[Ending]:
    """An ending of each parent, if they all have a slot of that span in common."""
    near = [each for each in waiting if each.first <= last and first <= each.last]
    for at in sorted({max(each.first, first) for each in near}):
        cell = {each.job: each for each in near if each.first <= at <= each.last}
        if all(parent in cell for parent in parents):
            return [cell[parent] for parent in parents]
    return []


def _bounded(core: Core, job: Job, waiting: list[Ending]) -> list[Ending]:
    parents = parents_of(job)
    followed = set(parents)
    waiting = sorted((each for each in waiting if each.job in followed), key=_IN_ORDER)
    while len({each.first for each in waiting}) > MAX_WAITING:
        oldest = [each for each in waiting if each.first == waiting[0].first]
        absent = min(followed - {each.job for each in oldest}, default=parents[0])
        waiting = waiting[len(oldest) :]
        reason = Why.JOIN_GIVEN_UP(job=absent, limit=MAX_WAITING)
        slot = Slot(core.state.next_id, job.name, oldest[0].first, Cause.AFTER)
        outcomes.pass_over(core, job, slot._replace(until=oldest[0].last), SKIPPED, reason)
    return waiting


def _decide(core: Core, job: Job, source: Passage, cell: Sequence[Ending], size: int) -> None:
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
    if len(cell) > 1:
        _tell_reruns(core, cell)
    slot = Slot(core.state.next_id, job.name, at, cause, size=size, until=until)
    slot = slot._replace(journey=source.journey)
    blame = stopper._replace(culprit=stopper.culprit or stopper.job)
    reason = _why_never(core, job, source, stopper) or _why_stopped(stopper)
    outcomes.pass_over(core, job, slot, SKIPPED, reason, blame)


def _tell_reruns(core: Core, cell: Sequence[Ending]) -> None:
    """The join has used these up, and a rerun that is under way will need them again."""
    for slot in [slot for slot in core.state.slots.values() if slot.cause is Cause.RERUN]:
        if (journey := slot.journey) and cell[0].first <= slot.scheduled_at <= cell[0].last:
            news = {each.job: each for each in cell if each.job in journey.awaited}
            if news:
                beside = tuple(({each.job: each for each in journey.beside} | news).values())
                core.state.put_slot(slot._replace(journey=journey._replace(beside=beside)))


def _stopper(after_on: AfterOn, cell: Sequence[Ending]) -> Ending | None:
    """The ending that keeps it from running, if one does."""
    short = [each for each in cell if each.state is not SUCCEEDED or each.culprit is not None]
    absent = [each for each in short if each.culprit == _NO_SUCH_SLOT]
    worst = min(short or cell, key=lambda e: (e.state not in FAILURES, e.culprit == _NO_SUCH_SLOT))
    match after_on:
        case AfterOn.SUCCESS:
            may_run = not short
        case AfterOn.FAILURE:
            may_run = any(each.state in FAILURES and each.culprit is None for each in cell)
        case AfterOn.ANY:
            may_run = any(each.state not in (SKIPPED, MISSED) for each in cell)
            if may_run and absent:
                return absent[0]
    return None if may_run else worst


def _why_never(core: Core, job: Job, source: Passage, stopper: Ending) -> Reason | None:
    """All else was ready, and will be in vain at every slot. Nothing else would tell anyone."""
    is_owed = source.journey is None and job.options.after_on is not AfterOn.FAILURE
    if is_owed and stopper.culprit == _NO_SUCH_SLOT and stopper.job in core.jobs:
        disabled = core.graph.disabled_above(stopper.job)
        return Why.BRANCH_DISABLED(job=disabled) if disabled else None
    return None


def _why_stopped(ending: Ending) -> Reason:
    if ending.culprit == _NO_SUCH_SLOT:
        return Why.NOT_JOINED(job=ending.job)
    if ending.state is SUCCEEDED and ending.culprit is None:
        return Why.NOTHING_FAILED()
    words = _WORDS.get(ending.state) or FAILURE_VERBS.get(ending.state, "succeeded")
    return Why.STOPPED_BY(job=ending.culprit or ending.job, ending=words)
