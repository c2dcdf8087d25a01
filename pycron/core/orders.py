"""Carries out orders, such as `pause` and `kill`, with one rule for each in `model/orders.py`.

A rule returns the order's reply, or refuses the order by raising `PycronError`. A refusal does not
undo the rule's changes, so each rule makes its checks before it changes anything.

A slot is one time at which a job is due, and it is owed while its work is undone. A replay is a
rerun or backfill of past slots. A concern is a lasting problem, such as `suspect` for a success
that is in doubt. The state named `TASKS` holds the pause of everything.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from pycron.core import admission, concerns, endings, pauses, replays, reruns, standings, suspicion
from pycron.core.core import Core
from pycron.errors import NotFoundError, PycronError, suggest
from pycron.model.concern import Trouble
from pycron.model.evidence import NO_LESSON
from pycron.model.history import Topic
from pycron.model.job import Job
from pycron.model.orders import (
    Ack,
    Acked,
    BackfillStarted,
    Forget,
    GivenUp,
    Kill,
    Killed,
    LetGo,
    Order,
    Pause,
    Paused,
    Reran,
    Rerun,
    StartBackfill,
    Taught,
    Teach,
    Trial,
    Trigger,
    Triggered,
)
from pycron.model.requests import R_co
from pycron.model.run import FOREVER, TASKS, Cause, Run
from pycron.model.task import batch_of, is_batch_name
from pycron.model.trial import require_storable
from pycron.text import listing, plural
from pycron.units import rough_duration

_MOST_NAMED = 1000  # a reply must fit in one message
_RULES: dict[type, Callable[[Core, Any], NamedTuple]] = {}

O_co = TypeVar("O_co", covariant=True)


class _Declared(Protocol[O_co, R_co]):
    """Shows mypy both an order's own type and its reply's, so that it can check a rule.

    Every order has these two methods. They are named here only for the types that they return.
    """

    def replace(self) -> O_co: ...

    def read_reply(self, fields: dict[str, Any]) -> R_co: ...


def _rule_for(kind: type[_Declared[O_co, R_co]]) -> Callable[[Callable[[Core, O_co], R_co]], None]:
    """Return a decorator that registers a function as the rule for this kind of order."""

    def register(rule: Callable[[Core, O_co], R_co]) -> None:
        _RULES[kind] = rule

    return register


def carry_out(core: Core, order: Order[Any]) -> NamedTuple:
    """Apply the order's rule, and return its reply."""
    return _RULES[type(order)](core, order)


@_rule_for(Trigger)
def _trigger(core: Core, order: Trigger) -> Triggered:
    """Open a slot for the job now, or refuse if its overlap policy would skip it."""
    job = _loaded_job(core, order.job)
    slot = admission.open_slot(core, job, admission.time_off_schedule(core, job), Cause.MANUAL)
    if slot.reason:  # it was skipped, and got no run
        raise PycronError(
            f"{job.name} was not started: {slot.reason} (overlap={job.options.overlap})",
            "wait for it, or end it with `pycron kill`",
        )
    _note(core, order, Topic.TRIGGER, f"triggered run {slot.id}", job.name)
    return Triggered(job.name, _runs_since(core, slot.id))


@_rule_for(Trial)
def _try_out(core: Core, order: Trial) -> Triggered:
    """Open a trial run of the job, with the order's variables if a node may accept them."""
    job = _loaded_job(core, order.job)
    if order.variables:
        require_storable(order.variables, job.options)
        nodes = core.nodes_for(job) or [core.node]
        if not any(node.accepts_tasks for node in nodes):
            message = f"no node that can run {job.name} has --accept-tasks"
            raise PycronError(message, "a variable can change what a job runs, so -e needs one")
    at = admission.time_off_schedule(core, job)
    slot = admission.open_slot(core, job, at, Cause.TRIAL, variables=order.variables)
    _note(core, order, Topic.TRIGGER, f"began trial run {slot.id}", job.name)
    return Triggered(job.name, _runs_since(core, slot.id))


@_rule_for(Rerun)
def _rerun(core: Core, order: Rerun) -> Reran:
    """Begin to rerun one slot of the job, or the slots that it owes."""
    job = _loaded_job(core, order.job)
    replay = reruns.plan(core, job, order)
    first_run = core.state.next_id  # the id that its first run is about to get
    first_slot = replay.spans[0].first
    replay = replays.begin(core, job, replay)
    replays.open_next(core, job, replay)  # at once, so that the reply can name its runs
    text = f"reran {job.zone.iso(first_slot)} as run {first_run}"
    if replay.total > 1:
        text += f", the first of {replay.total:,} owed slots"
    _note(core, order, Topic.RERUN, text, job.name)
    return Reran(job.name, _runs_since(core, first_run), replay.total)


@_rule_for(LetGo)
def _let_go(core: Core, order: LetGo) -> GivenUp:
    """Give up on all the slots that the job owes, without running them."""
    job = _loaded_job(core, order.job)
    slots = core.state.of(job.name).ledger_or_empty.owed_count
    if not slots:
        raise PycronError(f"{job.name} owes no slot", "`pycron status` lists those that do")
    standings.let_go(core, job)
    # Nothing has been mended, so forget the failures and that a recovery alert was owed.
    core.state.put_job(core.state.of(job.name)._replace(streak=0, alerted_at=None))
    _note(core, order, Topic.ACK, f"let go of {plural(slots, 'owed slot')}", job.name)
    return GivenUp(job.name, slots)


@_rule_for(StartBackfill)
def _backfill(core: Core, order: StartBackfill) -> BackfillStarted:
    job = _loaded_job(core, order.job)
    replays.begin_backfill(core, job, order.backfill)
    total = order.backfill.total
    _note(core, order, Topic.BACKFILL, f"began a backfill of {plural(total, 'slot')}", job.name)
    return BackfillStarted(job.name, total)


@_rule_for(Pause)
def _pause_or_resume(core: Core, order: Pause) -> Paused:
    """Pause a job, or everything, until `order.until`. If that is None, resume instead."""
    name = _state_name(core, order.job)
    what = "" if order.job else " everything"  # a job's event shows its name already
    if order.until is None:
        _note(core, order, Topic.RESUME, f"resumed{what}", name)
        if order.job is None:
            return _resume_everything(core)
        pauses.resume(core, name)
    else:
        _note(core, order, Topic.PAUSE, f"paused{what}{_for_how_long(core, order.until)}", name)
        pauses.pause(core, name, order.until)
    return Paused(jobs=1 if order.job else len(core.jobs))


def _resume_everything(core: Core) -> Paused:
    """Lift the pause of everything if there is one, and otherwise lift each job's own pause.

    So a job that was paused by name stays paused when the pause of everything is lifted. The reply
    lists such jobs.
    """
    if not core.is_paused(TASKS):
        for job in core.jobs:
            pauses.resume(core, job)
        return Paused(len(core.jobs))
    pauses.resume(core, TASKS)
    paused = [job for job in core.jobs if core.is_paused(job)]
    return Paused(len(core.jobs) - len(paused), still_paused=tuple(paused[:_MOST_NAMED]))


@_rule_for(Kill)
def _kill(core: Core, order: Kill) -> Killed:
    """Cancel a run, or all the runs and replays of a job, a task or a batch.

    `order.dropped` counts the batch's tasks that were already taken out of their queue.
    """
    target = order.target
    found = _runs_to_kill(core, target)
    stopped = replays.stop(core, target, order.reason) if isinstance(target, str) else []
    if not (found or order.dropped or stopped):
        what = f"{target} has no run that is" if isinstance(target, str) else f"run {target} is not"
        raise PycronError(f"{what} running or waiting", "`pycron ps` lists those that are")
    for run in found:
        endings.cancel(core, run, order.reason)
    if stopped:
        what = f"the {stopped[0].cause}"
    elif len(found) == 1 and not order.dropped:
        what = f"run {found[0].id}"
    else:
        what = f"{len(found) + order.dropped:,} runs"
    name = target if isinstance(target, str) else found[0].job
    _note(core, order, Topic.KILL, f"killed {what}", name)
    return Killed(name, [run.id for run in found], order.dropped)


def _runs_to_kill(core: Core, target: str | int) -> list[Run]:
    """Return the open runs that a run's id, a batch's name or a job's name stands for."""
    runs = core.state.runs
    if isinstance(target, int):
        return [runs[target]] if target in runs else []
    if is_batch_name(target):
        return [run for run in runs.values() if batch_of(run.job) == target]
    return core.index.runs_of(target)


@_rule_for(Ack)
def _ack(core: Core, order: Ack) -> Acked:
    """Silence the open concerns of a job, or of the scheduler, until the order's time."""
    name = _state_name(core, order.job)
    quieted = concerns.acknowledge(core, name, order.until)
    if not quieted:
        whose = order.job or "the scheduler"
        raise PycronError(f"{whose} has no open concern", "`pycron status` lists them")
    kinds: list[str] = list(dict.fromkeys(concern.kind for concern in quieted))
    text = f"acknowledged {listing(kinds)}{_for_how_long(core, order.until)}"
    _note(core, order, Topic.ACK, text, name)
    return Acked(order.job, kinds)


@_rule_for(Teach)
def _teach(core: Core, order: Teach) -> Taught:
    """Declare the job's suspect run normal, so that the same signs raise no more doubt."""
    name = _loaded_job(core, order.job).name
    suspect = concerns.current(core, name, Trouble.SUSPECT)
    if not suspect:
        raise PycronError(f"{name} is not suspect", "--normal is for a success that is in doubt")
    if suspect.lesson == NO_LESSON:
        hint = "run the job again, and see whether it stays suspect"
        raise PycronError(f"there is nothing to teach from this: {suspect.reason}", hint)
    suspicion.teach(core, name, suspect.lesson)
    run = suspect.entry.run.id if suspect.entry else 0
    _note(core, order, Topic.ACK, f"declared run {run} normal", name)
    concerns.withdraw(core, suspect)
    return Taught(name, suspect.lesson)


@_rule_for(Forget)
def _forget(core: Core, order: Forget) -> Taught:
    """Undo every `ack --normal` of the job."""
    name = _loaded_job(core, order.job).name
    watch = core.state.of(name).watch_or_empty
    if watch.taught == NO_LESSON and not watch.accepted:  # `accepted` is from version 0.2
        raise PycronError(f"{name} has not been taught anything", "`pycron show` would list it")
    suspicion.forget(core, name)
    _note(core, order, Topic.ACK, "forgot what was declared normal", name)
    return Taught(name, NO_LESSON)


def _loaded_job(core: Core, name: str) -> Job:
    """Return the job of that name, or raise NotFoundError with its new name or a suggestion."""
    new_name = core.state.of(name).renamed_to
    if new_name:
        hint = "use that name, on a node that has the crontab in force"
        raise NotFoundError(f"{name} has been edited, and is now named '{new_name}'", hint)
    if name not in core.jobs:
        raise NotFoundError(f"no loaded job is named '{name}'", suggest(name, core.jobs))
    return core.jobs[name]


def _runs_since(core: Core, first_id: int) -> list[int]:
    """Return the ids of the runs that have just been created. Ids are given out in order."""
    return list(range(first_id, core.state.next_id))


def _state_name(core: Core, job: str | None) -> str:
    """Return the name of the state that holds a job's pause and concerns.

    If `job` is None, return the name of the state that holds the scheduler's own.
    """
    return TASKS if job is None else _loaded_job(core, job).name


def _note(core: Core, order: Order[Any], topic: Topic, text: str, job: str | None) -> None:
    """Record what was done, and by whom, for `pycron events`."""
    core.note(topic, f"{text}, by {order.by}" if order.by else text, job)


def _for_how_long(core: Core, until: float) -> str:
    """Return words such as " for 2h", or nothing if there is no end."""
    return f" for {rough_duration(max(0, round(until - core.now)))}" if until < FOREVER else ""
