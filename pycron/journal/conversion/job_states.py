"""Turning the job states of pycron 0.1 and 0.2 into today's, which have ledgers and replays.

A slot is one time at which a job was due. A job's ledger says what became of its slots, in
stretches of slots that fared alike. A slot is owed while its work is undone, excused if somebody
chose that it should not run, and settled if it is undone but no longer matters. Only slots that had
raised a concern (a problem that `status` shows) as `failing` or `late` become owed.

A replay is a rerun or a backfill. In a pipeline, a follower runs after a job above it, and a join
follows several. Slots that were on their way down a pipeline are recorded in the ledgers and
replays, so that today's core carries on with them.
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

Old = Mapping[str, Any]  # an old record's fields by name, as its JSON had them


class OldState(NamedTuple):
    """The records of an old journal, or of Redis, that are needed to convert its job states."""

    job_states: Sequence[Old]
    open_slots: Sequence[Old]
    runs: Sequence[Run]  # all open runs, and each job's first run and latest failure
    done: Mapping[str, float]  # by job, the latest slot that succeeded or had nothing to do
    has_concerns: bool = True  # 0.1 had only a streak of failures


class _Ending(NamedTuple):
    """What 0.2 told a follower of a job's slots from `first` to `last`."""

    job: str
    first: float
    last: float
    state: RunState
    # None if the ending is the job's own. If a job above stopped it, this is that job's name, and
    # `state` is how that job ended. It is "" if the job had no such slot.
    culprit: str | None = None
    values: Values | None = None


class _Journey(NamedTuple):
    """The details of a rerun, which 0.2 passed down a pipeline along with the slot."""

    origin: str  # the job at which the rerun began
    is_alone: bool = False
    already_ran: tuple[str, ...] = ()  # followers that were not to run again
    beside: tuple[_Ending, ...] = ()  # the endings of the other jobs that its joins wait for
    last_success: float | None = None


class _Passage(NamedTuple):
    """An ending that was parked until a node with the crontab in force could hand it on."""

    ending: _Ending
    cause: Cause
    journey: _Journey | None = None


class _Pipeline(NamedTuple):
    """What 0.2 kept in a job's state about the slots that were passing through it."""

    endings: tuple[_Ending, ...] = ()  # those that this job, as a join, had received
    backfill: Old | None = None
    parked: tuple[_Passage, ...] = ()


def convert_job_states(old: OldState) -> list[JobState]:
    """Return every old job state in today's form.

    They cannot be converted one by one. 0.2 stored a job's endings and reruns in the states of the
    followers that they had reached. Today they belong in the job's own state.
    """
    pipelines = {
        each["job"]: named.from_named(_Pipeline, each["pipeline"])
        for each in old.job_states
        if each.get("pipeline")
    }
    endings = [ending for pipeline in pipelines.values() for ending in _endings_in(pipeline)]
    ended = _stretches_by_job(endings)
    reruns = _reruns(old.open_slots, pipelines.values())
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in old.runs:
        runs[run.job].append(run)

    converted = []
    for fields in old.job_states:
        job_state = _with_concerns(named.from_named(JobState, fields), old.has_concerns)
        name = job_state.job
        is_a_job = name != TASKS  # the state that one-off tasks share has no ledger or replays
        if is_a_job:
            pipeline = pipelines.get(name, _Pipeline())
            owed = [*_failed_slots(job_state, runs[name]), *_missed_slots(fields)]
            ledger = _ledger(owed, ended.get(name, ()), pipeline)
            backfill = _backfill(name, pipeline.backfill) if pipeline.backfill else None
            replays = Replays(backfill, tuple(reruns.get(name, ())))
            # An empty ledger, or no replays, is stored as None.
            job_state = job_state._replace(
                done_through=_done_through(job_state, old.done.get(name, 0), owed),
                created=_created(job_state, ledger, runs[name]),
                ledger=None if ledger == NO_LEDGER else ledger,
                replays=None if replays == NO_REPLAYS else replays,
            )
        converted.append(job_state)
    return converted


def _with_concerns(job_state: JobState, has_concerns: bool) -> JobState:
    """Return the state with its concerns in `watch`. An empty `watch` becomes None.

    0.1 had no concerns, and only counted failures in a row. Such a streak becomes a `failing`
    concern. The concern keeps the time of 0.1's alert, so that it is not treated as a new problem.
    """
    if job_state.streak and job_state.is_loaded and not has_concerns:
        since = job_state.alerted_at or job_state.mark  # or else as far as its schedule had got
        failing = Concern(Trouble.FAILING, job_state.job, Why.FAILED_BEFORE(), since)
        failing = failing._replace(alerted_at=job_state.alerted_at)
        return job_state._replace(watch=Watch(concerns=(failing,)))
    return job_state._replace(watch=None) if job_state.watch == NO_WATCH else job_state


def _done_through(job_state: JobState, done: float, owed: Sequence[Stretch]) -> float:
    """Return the time up to which the job's work counts as done.

    This is normally the later of the job's latest success and `done`, which is the latest slot that
    history shows to have succeeded or had nothing to do. But an owed slot at or before the result
    counts as settled, and an upgrade must not clear the warning about such a slot. So `done` is
    ignored if any owed slot is at or before it.
    """
    would_settle = any(each.first <= done for each in owed)
    return max(job_state.succeeded_through, 0 if would_settle else done)


def _created(job_state: JobState, ledger: Ledger, runs: Sequence[Run]) -> int:
    """Estimate when the job was created, which old releases did not store.

    Slots up to a job's creation are never owed, so the estimate must come before every slot that
    the job is known to have had. It is also no later than when the job's schedule was loaded.
    """
    # Ended replays are left out, since a backfill may have gone back to before the job existed.
    slots = [run.scheduled_at for run in runs if run.state in OPEN or run.cause not in REPLAYS]
    slots += [each.first for each in ledger.stretches]
    seconds_before_slots = [math.ceil(at) - 1 for at in slots]
    schedule_loaded_at = job_state.since
    return min([schedule_loaded_at, *seconds_before_slots])


def _failed_slots(job_state: JobState, runs: Sequence[Run]) -> Iterator[Stretch]:
    """Yield the failed slot that a job's ledger must show as owed, if the job is still failing.

    Old releases had no ledger, only an open `failing` concern. The slot is that of the concern's
    own run, or else of the job's latest failure. If there is no such run, the time at which the
    concern began is used as the slot's time.
    """
    for concern in job_state.concerns:
        # Only an open `failing` concern makes a slot owed. A guard's concern does not: a guard is
        # the command's own check, which only said that there was nothing to do.
        if concern.kind is not Trouble.FAILING or concern.cleared_at or concern.is_guard:
            continue
        failures = (run for run in runs if run.state in FAILURES)
        run = concern.entry.run if concern.entry else max(failures, default=None)
        at = run.scheduled_at if run else concern.since
        stretch = Stretch(at, at, Standing.OWED, FAILED, has_started=True)
        if run:
            # The reason is kept only if it says that nobody knows whether the work was done.
            is_unknown = run.reason is not None and run.reason.why in UNKNOWN_OUTCOMES
            stretch = stretch._replace(
                outcome=run.state if run.state in FAILURES else FAILED,
                record=run.slot,
                reason=run.reason if is_unknown else None,
            )
        yield stretch


def _missed_slots(fields: Old) -> Iterator[Stretch]:
    """Yield the missed slots that a job's ledger must show as owed, as one stretch or none.

    `fields` is the job's old state. Its `watch` is where 0.2 kept the missed slots that had made
    the job `late`, or were about to.
    """
    watch = fields.get("watch") or {}
    missed = watch.get("missed")
    if missed:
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
    """Make a stretch from `first` to `last`.

    0.2 did not always record how many slots lay between, so the size counts only those two ends.
    """
    return Stretch(first, last, standing, size=1 if first == last else 2)


def _ledger(owed: Sequence[Stretch], ended: Sequence[Stretch], pipeline: _Pipeline) -> Ledger:
    """Build a job's ledger from what 0.2 kept about its slots in three places.

    `owed` comes from the job's concerns, and `ended` from the endings that the job had sent to its
    followers. `pipeline` has the endings that were stored in the job's own state. Where `owed` and
    `ended` disagree, `owed` wins, except that a success may be added inside a longer owed stretch.
    """
    stretches = {(each.first, each.last): each for each in owed}
    for each in ended:
        span = each.first, each.last
        begins_in_owed = any(other.covers(each.first) for other in owed)
        if span in stretches:  # the ending adds only the values that the job handed on
            stretches[span] = stretches[span]._replace(values=each.values)
        elif each.has_succeeded or not begins_in_owed:
            stretches[span] = each
    # A join that holds one job's ending is still waiting for the others, so its own slot is open.
    for ending in pipeline.endings:
        waiting = _spanning(ending.first, ending.last, Standing.OPEN)
        stretches.setdefault((ending.first, ending.last), waiting)
    # Parked endings had not been handed on, so the followers of those slots are yet to be decided.
    parked = (Span(each.ending.first, each.ending.last) for each in pipeline.parked)
    return Ledger(stretches=tuple(stretches.values()), unfollowed=tuple(parked))


def _endings_in(pipeline: _Pipeline) -> list[_Ending]:
    return [*pipeline.endings, *(each.ending for each in pipeline.parked)]


def _stretches_by_job(endings: Iterable[_Ending]) -> dict[str, list[Stretch]]:
    """Turn 0.2's endings into ledger stretches, and return them by job, oldest first.

    An ending with a `culprit` means that the ending's job did not run, because the culprit (a job
    above) stopped it. Such an ending gives two stretches: one for the stopped job, and one for the
    culprit.
    """
    found: dict[str, dict[Span, Stretch]] = defaultdict(dict)
    for ending in endings:
        span = Span(ending.first, ending.last)
        if ending.culprit == "":  # the job had no such slot
            continue
        if ending.culprit is None:  # the ending is the job's own
            found[ending.job][span] = _as_stretch(ending)
        else:
            found[ending.job][span] = _as_stopped(ending)
            # A clean-up job below needs to know whether the culprit had started.
            found[ending.culprit].setdefault(span, _as_stretch(ending._replace(values=None)))
    return {job: [each[span] for span in sorted(each)] for job, each in found.items()}


def _as_stretch(ending: _Ending) -> Stretch:
    """Turn a job's own ending into a stretch for its ledger.

    A failure becomes settled here, and not owed: only a job's concerns make an old slot owed.
    """
    if ending.state is SUCCEEDED:
        standing = Standing.DONE
    elif ending.state in MISHAPS:  # it failed, or was missed
        standing = Standing.SETTLED
    else:
        standing = Standing.EXCUSED
    return _spanning(ending.first, ending.last, standing)._replace(
        outcome=ending.state, has_started=ending.state not in NOT_RUN, values=ending.values or None
    )


def _as_stopped(ending: _Ending) -> Stretch:
    """Return a ledger stretch for slots that were skipped because of a job above, the culprit.

    `ending.state` is how the culprit ended. The slots are settled if the culprit failed or was
    missed, and otherwise excused.
    """
    culprit = ending.culprit or ""
    if ending.state in MISHAPS:
        standing = Standing.SETTLED
        reason = Why.HELD_UP(job=culprit, mishap=MISHAPS[ending.state])
    else:
        words = {KILLED: "was killed", SKIPPED: "was skipped"}.get(ending.state, "succeeded")
        standing = Standing.EXCUSED
        reason = Why.STOPPED_BY(job=culprit, ending=words)
    return _spanning(ending.first, ending.last, standing)._replace(outcome=SKIPPED, reason=reason)


def _history(
    job: str, last_success: float | None, stretches: Mapping[str, Sequence[Stretch]]
) -> tuple[History, ...]:
    """Return what a replay of `job` must know of the past, with one entry for each job.

    For the other jobs of its pipeline, that is what became of their slots: their `stretches`. The
    job's own slots are about to run again, so only its last success is kept.
    """
    others = (History(name, tuple(each)) for name, each in stretches.items() if name != job)
    return History(job, last_success=last_success), *others


def _backfill(job: str, old: Old) -> Replay:
    """Return a backfill of 0.2 as a replay.

    0.2 left out the done slots when it made its plan, and ran all the rest. So the replay is set to
    repeat the job and its followers, even where they are done.
    """
    beside = _stretches_by_job(named.from_named(_Ending, each) for each in old.get("beside", ()))
    # The old record has the fields of a `Replay` and those of a `Timing`, side by side.
    return named.from_named(Replay, old)._replace(
        timings=(named.from_named(Timing, {**old, "job": job}),),
        history=_history(job, old.get("last_success"), beside),
        repeats_job=True,
        repeats_followers=True,
    )


def _reruns(open_slots: Sequence[Old], pipelines: Iterable[_Pipeline]) -> dict[str, list[Replay]]:
    """Return the reruns that are under way, by the job at which each began.

    0.2 had no record of a rerun, only a journey on each of its open slots and parked endings.
    """
    # A rerun may have left several journeys. The rerun is identified by its first job and its
    # slot's time.
    journeys: dict[tuple[str, float], _Journey] = {}
    for slot in open_slots:
        if slot.get("cause") == Cause.RERUN and slot.get("journey"):
            journey = named.from_named(_Journey, slot["journey"])
            journeys[journey.origin, slot["scheduled_at"]] = journey
    for pipeline in pipelines:
        for passage in pipeline.parked:
            if passage.cause is Cause.RERUN and passage.journey:
                journeys[passage.journey.origin, passage.ending.first] = passage.journey
    reruns = defaultdict(list)
    for (origin, at), journey in journeys.items():
        reruns[origin].append(_rerun(journey, at))
    return reruns


def _rerun(journey: _Journey, at: float) -> Replay:
    """Turn a rerun that 0.2 had under way into today's record of it: a replay of the slot `at`."""
    # Some followers had already run, and 0.2 did not record how they ended. They are shown as
    # having had nothing to do, so that they neither run again nor start others.
    nothing_to_do = Stretch(at, at, Standing.DONE, SKIPPED, has_started=True)
    known = {name: [nothing_to_do] for name in journey.already_ran}
    known |= _stretches_by_job(journey.beside)
    return Replay(
        spans=(),  # no slot is left to start
        total=1,
        cause=Cause.RERUN,
        history=_history(journey.origin, journey.last_success, known),
        repeats_job=True,
        is_alone=journey.is_alone,
        going=(at,),  # its one slot is already on its way down the pipeline
    )
