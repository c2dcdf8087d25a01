"""Giving old job states their ledgers and replays.

Only what was already `failing` or `late` becomes owed. What was on its way down a pipeline is
written where today's core looks for it. Old records are given by name, as their JSON had them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.journal.conversion.slots import MISHAPS
from pycron.model import named
from pycron.model.concern import Concern, Trouble, Watch
from pycron.model.history import Entry
from pycron.model.ledger import NO_LEDGER, Ledger, Span, Stretch, Values
from pycron.model.reason import Why
from pycron.model.replay import NO_REPLAYS, History, Replay, Replays, Timing
from pycron.model.run import (
    FAILED,
    FAILURES,
    KILLED,
    NOT_RUN,
    OPEN,
    REPLAYS,
    SKIPPED,
    SUCCEEDED,
    TASKS,
    Cause,
    Run,
    RunState,
)
from pycron.model.standing import UNKNOWN_OUTCOMES, Standing
from pycron.model.state import NO_WATCH, JobState

Old = Mapping[str, Any]


class OldState(NamedTuple):
    """What a store holds that bears on its job states."""

    job_states: Sequence[Old]
    open_slots: Sequence[Old]
    runs: Sequence[Run]  # the open ones, and of each job's others its first and its last failure
    done: Mapping[str, float]  # by job, the latest slot that succeeded or had nothing to do
    has_concerns: bool = True  # 0.1 had only a streak of failures


class _Ending(NamedTuple):
    """What 0.2 told a follower of a job's slots from `first` to `last`."""

    job: str
    first: float
    last: float
    state: RunState
    # If the job did not run, the step that stopped it, and `state` is that step's.
    # It is empty where the job had no such slot.
    culprit: str | None = None
    values: Values | None = None


class _Journey(NamedTuple):
    """What 0.2 sent down a pipeline with a slot that was run again."""

    origin: str
    is_alone: bool = False
    already_ran: tuple[str, ...] = ()  # followers that were not to run again
    beside: tuple[_Ending, ...] = ()  # of the other jobs that its joins wait for
    last_success: float | None = None


class _Passage(NamedTuple):
    """An ending that was parked until a node with the crontab in force could hand it on."""

    ending: _Ending
    cause: Cause
    journey: _Journey | None = None


class _Pipeline(NamedTuple):
    endings: tuple[_Ending, ...] = ()  # that a join had received
    backfill: Old | None = None
    parked: tuple[_Passage, ...] = ()


def convert_job_states(old: OldState) -> list[JobState]:
    """Convert all at once, since a join held what now belongs to the jobs that it follows."""
    pipelines = {
        each["job"]: named.from_named(_Pipeline, each["pipeline"])
        for each in old.job_states
        if each.get("pipeline")
    }
    ended = _by_job(ending for each in pipelines.values() for ending in _endings_in(each))
    reruns = _reruns(old.open_slots, pipelines.values())
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in old.runs:
        runs[run.job].append(run)

    converted = []
    for fields in old.job_states:
        job_state = _with_watch(named.from_named(JobState, fields), old.has_concerns)
        name = job_state.job
        if name != TASKS:
            pipeline = pipelines.get(name, _Pipeline())
            owed = [*_failing(job_state, runs[name]), *_missed(fields)]
            ledger = _ledger(owed, ended.get(name, ()), pipeline)
            backfill = _backfill(name, pipeline.backfill) if pipeline.backfill else None
            replays = Replays(backfill, tuple(reruns.get(name, ())))
            job_state = job_state._replace(
                done_through=_done_through(job_state, old.done.get(name, 0), owed),
                created=_created(job_state, ledger, runs[name]),
                ledger=None if ledger == NO_LEDGER else ledger,
                replays=None if replays == NO_REPLAYS else replays,
            )
        converted.append(job_state)
    return converted


def _with_watch(job_state: JobState, has_concerns: bool) -> JobState:
    """Turn a streak of 0.1 into a concern. What that release has alerted is not news again."""
    if job_state.streak and job_state.signature and not has_concerns:
        since = job_state.alerted_at or job_state.mark
        failing = Concern(Trouble.FAILING, job_state.job, Why.FAILED_BEFORE(), since)
        failing = failing._replace(alerted_at=job_state.alerted_at)
        return job_state._replace(watch=Watch(concerns=(failing,)))
    return job_state._replace(watch=None) if job_state.watch == NO_WATCH else job_state


def _done_through(job_state: JobState, done: float, owed: Sequence[Stretch]) -> float:
    """Return the latest slot that is done, short of settling a concern that is still open."""
    would_settle = any(each.first <= done for each in owed)
    return max(job_state.succeeded_through, 0 if would_settle else done)


def _created(job_state: JobState, ledger: Ledger, runs: Sequence[Run]) -> int:
    """Return the last second before any sign of the job."""
    # A backfill may have gone back to before the job existed.
    slots = [run.scheduled_at for run in runs if run.state in OPEN or run.cause not in REPLAYS]
    slots += [each.first for each in ledger.stretches]
    return min([job_state.since, *(math.ceil(at) - 1 for at in slots)])


def _failing(job_state: JobState, runs: Sequence[Run]) -> Iterator[Stretch]:
    """Yield the slot that an open `failing` concern is about."""
    for concern in job_state.concerns:
        if concern.kind is not Trouble.FAILING or concern.cleared_at or concern.is_guard:
            continue
        failures = (run for run in runs if run.state in FAILURES)
        run = concern.entry.run if concern.entry else max(failures, default=None)
        at = run.scheduled_at if run else concern.since
        stretch = Stretch(at, at, Standing.OWED, FAILED, has_started=True)
        if run:
            is_unknown = run.reason is not None and run.reason.why in UNKNOWN_OUTCOMES
            stretch = stretch._replace(
                outcome=run.state if run.state in FAILURES else FAILED,
                record=run.slot,
                reason=run.reason if is_unknown else None,
            )
        yield stretch


def _missed(fields: Old) -> Iterator[Stretch]:
    """Yield the slots that had made the job `late`, or were about to."""
    if missed := (fields.get("watch") or {}).get("missed"):
        entry = named.from_named(Entry, missed)
        run = entry.run
        stretch = _spanning(run.scheduled_at, entry.until or run.scheduled_at, Standing.OWED)
        yield stretch._replace(
            outcome=run.state,
            size=max(entry.size, stretch.size),
            record=run.slot,
            reason=run.reason,
        )


def _spanning(first: float, last: float, standing: Standing) -> Stretch:
    """Make a stretch of the least size that it can have, since 0.2 did not always count."""
    return Stretch(first, last, standing, size=1 if first == last else 2)


def _ledger(owed: Sequence[Stretch], ended: Sequence[Stretch], pipeline: _Pipeline) -> Ledger:
    stretches = {(each.first, each.last): each for each in owed}
    for each in ended:
        span = each.first, each.last
        if span in stretches:
            stretches[span] = stretches[span]._replace(values=each.values)
        elif each.has_succeeded or not any(other.covers(each.first) for other in owed):
            stretches[span] = each
    for ending in pipeline.endings:
        waiting = _spanning(ending.first, ending.last, Standing.OPEN)
        stretches.setdefault((ending.first, ending.last), waiting)
    parked = (Span(each.ending.first, each.ending.last) for each in pipeline.parked)
    return Ledger(stretches=tuple(stretches.values()), unfollowed=tuple(parked))


def _endings_in(pipeline: _Pipeline) -> list[_Ending]:
    return [*pipeline.endings, *(each.ending for each in pipeline.parked)]


def _by_job(endings: Iterable[_Ending]) -> dict[str, list[Stretch]]:
    """Return what these endings tell of each job's slots, oldest first."""
    found: dict[str, dict[Span, Stretch]] = defaultdict(dict)
    for ending in endings:
        span = Span(ending.first, ending.last)
        if ending.culprit is None:
            found[ending.job][span] = _as_stretch(ending)
        elif ending.culprit:
            found[ending.job][span] = _as_stopped(ending)
            # A clean-up goes by whether any step above it has started.
            found[ending.culprit].setdefault(span, _as_stretch(ending._replace(values=None)))
    return {job: [each[span] for span in sorted(each)] for job, each in found.items()}


def _as_stretch(ending: _Ending) -> Stretch:
    """Describe a job's own ending. Whether it is owed is for the job's concerns to say."""
    standing = Standing.SETTLED if ending.state in MISHAPS else Standing.EXCUSED
    if ending.state is SUCCEEDED:
        standing = Standing.DONE
    return _spanning(ending.first, ending.last, standing)._replace(
        outcome=ending.state, has_started=ending.state not in NOT_RUN, values=ending.values or None
    )


def _as_stopped(ending: _Ending) -> Stretch:
    """Describe slots that a step above had kept from running."""
    culprit = ending.culprit or ""
    if ending.state in MISHAPS:
        standing, reason = Standing.SETTLED, Why.HELD_UP(job=culprit, mishap=MISHAPS[ending.state])
    else:
        words = {KILLED: "was killed", SKIPPED: "was skipped"}.get(ending.state, "succeeded")
        standing, reason = Standing.EXCUSED, Why.STOPPED_BY(job=culprit, ending=words)
    return _spanning(ending.first, ending.last, standing)._replace(outcome=SKIPPED, reason=reason)


def _history(
    job: str, last_success: float | None, known: Mapping[str, Sequence[Stretch]]
) -> tuple[History, ...]:
    others = (History(name, tuple(stretches)) for name, stretches in known.items() if name != job)
    return History(job, last_success=last_success), *others


def _backfill(job: str, old: Old) -> Replay:
    """Convert a backfill. 0.2 left out what was done as it planned, and ran all the rest."""
    beside = _by_job(named.from_named(_Ending, each) for each in old.get("beside", ()))
    return named.from_named(Replay, old)._replace(
        timings=(named.from_named(Timing, {**old, "job": job}),),
        history=_history(job, old.get("last_success"), beside),
        repeats_job=True,
        repeats_followers=True,
    )


def _reruns(open_slots: Sequence[Old], pipelines: Iterable[_Pipeline]) -> dict[str, list[Replay]]:
    """Return the reruns that are under way, by the job at which each began."""
    going = [
        (slot["scheduled_at"], named.from_named(_Journey, slot["journey"]))
        for slot in open_slots
        if slot.get("cause") == Cause.RERUN and slot.get("journey")
    ]
    going += [
        (passage.ending.first, passage.journey)
        for pipeline in pipelines
        for passage in pipeline.parked
        if passage.cause is Cause.RERUN and passage.journey
    ]
    journeys = {(journey.origin, at): journey for at, journey in going}
    reruns = defaultdict(list)
    for (origin, at), journey in journeys.items():
        reruns[origin].append(_rerun(journey, at))
    return reruns


def _rerun(journey: _Journey, at: float) -> Replay:
    # How these ended was not kept. Having had nothing to do, they neither run nor start others.
    spent = Stretch(at, at, Standing.DONE, SKIPPED, has_started=True)
    known = {name: [spent] for name in journey.already_ran} | _by_job(journey.beside)
    return Replay(
        spans=(),
        total=1,
        cause=Cause.RERUN,
        history=_history(journey.origin, journey.last_success, known),
        repeats_job=True,
        is_alone=journey.is_alone,
        going=(at,),
    )
