"""Who goes next? A follower's slot is decided by what became of the same slot above it.

Whenever slots get an outcome, whatever gave it to them, the jobs that follow are looked at, from
the top of the pipeline down. Each waits if a step above still has the slot to finish. Otherwise it
runs if its `after-on` is met, or else is passed over with a reason, which says whether it is owed.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise

from pycron.clock import NEVER
from pycron.core import admission, needs, outcomes, replays, standings, stoppage
from pycron.core.core import Core, News
from pycron.model.job import Job
from pycron.model.ledger import Span, Stretch, is_scheduled, merged_values
from pycron.model.options import AfterOn
from pycron.model.reason import Reason, Why
from pycron.model.replay import Replay
from pycron.model.run import REPLAYS, SKIPPED, Cause
from pycron.model.settling import is_due
from pycron.model.slot import Slot
from pycron.model.standing import Standing, is_excuse


class _Agenda:
    """The followers to look at, each with its slots. A job comes after all that are above it."""

    def __init__(self, core: Core) -> None:
        self._graph = core.graph
        self._order: list[tuple[int, str]] = []
        self._slots: dict[str, dict[Span, News]] = {}

    def __bool__(self) -> bool:
        return bool(self._order)

    def add(self, name: str, news: News) -> None:
        if name not in self._slots:
            self._slots[name] = {}
            heapq.heappush(self._order, (self._graph.rank(name), name))
        if news.has_run or news.span not in self._slots[name]:
            self._slots[name][news.span] = news

    def add_followers(self, name: str, news: News) -> None:
        for follower in self._graph.followers(name):
            self.add(follower, news)

    def pop(self) -> tuple[str, list[News]]:
        _, name = heapq.heappop(self._order)
        slots = self._slots.pop(name)
        return name, [slots[span] for span in sorted(slots)]


def follow(core: Core) -> None:
    """Decide the followers of every slot that has ended, and their followers in turn."""
    if not core.view.claims:
        _leave_for_another_node(core)
    elif core.news or core.index.unfollowed:
        _work_through(core, _Agenda(core))
    standings.tidy(core)


def reconsider_waiting(core: Core) -> None:
    """Look again at the slots that wait at joins, since a load may have changed what for."""
    agenda = _Agenda(core)
    for name in core.jobs:
        for each in core.state.of(name).standings.stretches:
            if each.standing is Standing.OPEN:
                agenda.add(name, News(name, Span(each.first, each.last), each.size))
    _work_through(core, agenda)


def _work_through(core: Core, agenda: _Agenda) -> None:
    _take_up_unfollowed(core)
    while core.news or agenda:
        if core.news:
            news = core.news.popleft()
            agenda.add_followers(news.job, news)
            for needer in core.graph.needers(news.job):
                needs.reconsider_waiting(core, core.jobs[needer])
                if news.has_run:
                    replays.resume_needer(core, core.jobs[needer])
            continue
        name, all_news = agenda.pop()
        for news in all_news:
            for piece in _uniform_pieces(core, core.jobs[name], news):
                if _stays_as_it_is(core, core.jobs[name], piece):
                    agenda.add_followers(name, piece)


def _stays_as_it_is(core: Core, job: Job, news: News) -> bool:
    """Decide some of a follower's slots. Return True if it has nothing to do about them.

    The steps below must be looked at all the same, since a clean-up may be due there.
    """
    at = news.span.first
    own = standings.at(core, job.name, at)
    replays_above = replays.going_above(core, job.name, at)
    is_undecided = own is None or own.standing is Standing.OPEN
    if not core.graph.parents(job.name) or not job.options.enabled:
        if own and is_undecided:
            _pass_over(core, job, news, Cause.AFTER, stoppage.why_abandoned(job))
        return True
    if own is None and not replays_above and core.predates(job, at):
        return True
    if _is_still_to_come(core, job, at, own, replays_above):
        if own is None and core.graph.is_join(job.name) and not core.predates(job, at):
            standings.record(core, job.name, Stretch(*news.span, Standing.OPEN, size=news.size))
        return False
    cause = next((each.cause for each in replays_above if each.cause in REPLAYS), Cause.AFTER)
    reason = stoppage.one_sided(core, job, at)
    if not reason and is_due(core.graph, job.name, partial(standings.at, core, slot=at)):
        if not _may_run(job, own, news, replays_above):
            return True
        if not (replays_above and all(each.is_alone for each in replays_above)):
            _open(core, job, news, cause)
            return False
        reason = Why.RERUN_ONLY()
    reason = reason or stoppage.why_not_due(core, job, at)
    if reason is None and own and is_undecided:
        reason = stoppage.why_abandoned(job)
    if reason and is_undecided and (reason.why is Why.OVERLAP_ABOVE or not is_excuse(reason)):
        reason = stoppage.why_unwanted(core, job, at) or reason
    if reason is None or not _is_news(own, reason):
        return True
    _pass_over(core, job, news, cause, reason)
    return False


def _is_still_to_come(
    core: Core, job: Job, at: float, own: Stretch | None, replays_above: Sequence[Replay]
) -> bool:
    """Return whether this job or a step above it has the slot open, or is about to."""
    above = _steps_that_matter(core, job)
    if any(name == job.name or name in above for name in core.index.open_jobs.get(at, ())):
        return True
    if not (core.graph.is_join(job.name) and is_scheduled(at)):
        return False
    if replays_above:
        is_done = own is not None and own.standing is Standing.DONE
        return not is_done and replays.awaits_another(core, at, above)
    return _first_unclaimed(core, job) <= at


def _steps_that_matter(core: Core, job: Job) -> Collection[str]:
    """Return the steps above that bear on a job directly. For most, that is only its parent."""
    if core.graph.is_join(job.name) or job.options.after_on is AfterOn.ANY:
        return core.graph.above(job.name)
    return core.graph.parents(job.name)


def _first_unclaimed(core: Core, job: Job) -> float:
    """Return the earliest slot that a head of this job's pipeline has yet to come to."""
    due = (core.state.of(head).due for head in core.graph.roots(job.name))
    return min(filter(None, due), default=NEVER) if core.is_timed(job) else NEVER


def _may_run(job: Job, own: Stretch | None, news: News, replays_above: Sequence[Replay]) -> bool:
    """Return whether a slot that is due may start. Old work starts only when it is asked for."""
    if own is None or own.standing is Standing.OPEN:
        return True
    if not replays_above:
        return own.is_owed and not own.has_started
    if own.standing is not Standing.DONE or any(each.repeats_followers for each in replays_above):
        return True
    return job.options.after_on is AfterOn.ANY and news.has_run


def _is_news(own: Stretch | None, reason: Reason) -> bool:
    """Return whether a reason for not running changes what is on record for the slot."""
    if own is None or own.standing is Standing.OPEN:
        return True
    if own.has_started or not own.is_owed:
        return False
    return is_excuse(reason) or reason.details.get("job") != own.blamed


def _open(core: Core, job: Job, news: News, cause: Cause) -> None:
    first, last = news.span
    if first < last:  # only a clean-up can be due for many slots at once, and one run does for all
        earlier = core.schedule_of(job).latest(int(first), int(last) - 1) or first
        skipped = news._replace(span=Span(first, earlier), size=max(1, news.size - 1))
        _pass_over(core, job, skipped, cause, Why.LATER_SLOT(run=core.state.next_id + 1))
    above = (standings.at(core, parent, last) for parent in core.graph.parents(job.name))
    inputs = merged_values(each.values for each in above if each)
    admission.open_slot(core, job, last, cause, inputs=inputs)


def _pass_over(core: Core, job: Job, news: News, cause: Cause, reason: Reason) -> None:
    first, last = news.span
    slot = Slot(core.state.next_id, job.name, first, cause, size=news.size, until=last)
    outcomes.pass_over(core, job, slot, SKIPPED, reason)


def _uniform_pieces(core: Core, job: Job, news: News) -> Iterator[News]:
    """Cut news to this job's own slots, in pieces within which all that bears on them is alike."""
    first, last = news.span
    is_join = core.graph.is_join(job.name)
    if not (is_scheduled(first) and core.is_timed(job)):
        yield news
    elif first == last:
        if not is_join or _is_slot_of_join(core, job, first):
            yield news
    elif not (edges := _edges_within(core, job, news.span)) and not is_join:
        yield news
    else:
        schedule = core.schedule_of(job)
        for start, end in pairwise([int(first), *edges, int(last) + 1]):
            begins = schedule.next_after(start - 1)
            if begins is not None and begins < end:
                ends = schedule.latest(begins, end - 1) or begins
                size = 1 + schedule.count(begins, ends)
                yield news._replace(span=Span(begins, ends), size=size)


def _is_slot_of_join(core: Core, join: Job, at: float) -> bool:
    """Return whether a join's heads share this slot, or did when it came.

    Only the ends of a stretch prove that: it also spans the slots of a more frequent head.
    """
    own = standings.at(core, join.name, at)
    return (own is not None and at in (own.first, own.last)) or core.has_slot(join, at)


def _edges_within(core: Core, job: Job, span: Span) -> list[int]:
    """Return the seconds within a span at which anything that bears on this job changes."""
    above = _steps_that_matter(core, job)
    edges = {core.state.of(job.name).created + 1, _first_unclaimed(core, job)}
    for name in (job.name, *above):
        for each in core.state.of(name).standings.stretches:
            edges.update((each.first, each.last + 1))
    for interval in job.calendar.within(int(span.first), int(span.last)):
        edges.update((interval.first, interval.last + 1))
    for at in core.index.open_jobs:
        edges.update((at, at + 1))
    return sorted(int(at) for at in edges if span.first < at <= span.last and is_scheduled(at))


def _leave_for_another_node(core: Core) -> None:
    """Store which slots have ended, since only the crontab in force says who follows."""
    while core.news:
        news = core.news.popleft()
        spans = core.state.of(news.job).standings.unfollowed
        core.state.put_ledger(news.job, unfollowed=(*spans, news.span))


def _take_up_unfollowed(core: Core) -> None:
    for name in sorted(core.index.unfollowed):
        for span in core.state.of(name).standings.unfollowed:
            known = standings.at(core, name, span.first)
            is_whole = known is not None and (known.first, known.last) == span
            size = known.size if known and is_whole else 1
            core.news.append(News(name, span, size, has_run=bool(known and known.has_started)))
        core.state.put_ledger(name, unfollowed=())
        core.untidy[name] = None
    core.index.unfollowed.clear()
